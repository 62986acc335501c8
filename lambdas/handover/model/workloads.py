"""What Handover has worked out about the workload that owns a pod."""

from dataclasses import dataclass

from handover.model.objects import Pod


@dataclass(frozen=True)
class Shortfall:
    """How a workload compares with what it was before any departure took pods from it."""

    is_short: bool = False
    in_refresh: bool = False  # the departure that left it short
    is_kept: bool = False  # its last pod stays for as long as no replacement can start
    exclusive_claims: frozenset[str] = frozenset()  # ReadWriteOnce, and in use on the leaving node


@dataclass(frozen=True)
class Workload:
    """What owns a pod, with a sample of its pods that holds enough Ready ones if there are any."""

    name: str
    replicas: int
    pods: tuple[Pod, ...] = ()
    has_room: bool = True  # a replacement pod has, or will have, a node to run on
    awaits_node: bool = False  # that node has yet to come
    shortfall: Shortfall = Shortfall()
    moves_one_by_one: bool = False  # its pods are members with no budget, and all are listed
    targets_ahead: frozenset[str] = frozenset()  # its nodes ahead that have yet to be deregistered

    @property
    def is_deployment(self) -> bool:
        return self.name.startswith("Deployment ")
