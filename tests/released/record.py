"""Prints the interface of a release, from a checkout of it. It needs Node.js on the PATH.

git worktree add ../release 846c9d0
.venv/bin/python tests/released/record.py ../release > tests/released/0.1.0.txt
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    folders = [release / folder for folder in ("", "lambdas", "infra", "tools")]
    sys.path[:1] = map(str, [*folders, Path(__file__).parents[2]])

    from tests.released import names, usage

    for package in names.PACKAGES:
        print(*names.listed(package), sep="\n")
    print(*usage.commands(), *usage.settings(), *usage.json_keys(), sep="\n")
