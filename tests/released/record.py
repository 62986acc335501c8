"""Prints what docs/interface.md promises. Run it at a release, with Node.js on the PATH.

.venv/bin/python -m tests.released.record > tests/released/VERSION.txt
"""

from tests.released import stack, usage

if __name__ == "__main__":
    print(*usage.commands(), *usage.settings(), *usage.json_keys(), sep="\n")
    print(*stack.construct_and_ids(), *stack.metrics_and_events(), sep="\n")
