"""`python -m handover_lab.nodes COMMAND...` runs a command where it can start real nodes."""

import sys

from handover_lab import toolchain
from handover_lab.nodes import containment, packages


def main(command: list[str]) -> int | str:
    if not command:
        return "Name a command, as in: python -m handover_lab.nodes pytest tests/nodes"
    try:
        containment.check_machine()
        programs = [toolchain.kubelet(), toolchain.control_plane()]
        toolchain.settle_kubernetes()
        environment = packages.environment(programs)
        # The namespaces end with their first process, which has to reap the others meanwhile.
        init = packages.program("catatonit")
        return containment.run([str(init), "--", *command], environment)
    except toolchain.LabError as error:
        return str(error)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
