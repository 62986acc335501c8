"""What Handover has worked out about the workload that owns a pod."""

from dataclasses import dataclass
from enum import Enum, auto

from handover.model.objects import Pod


class Room(Enum):
    """Whether a replacement pod has a node to run on."""

    THERE = auto()
    COMING = auto()
    NONE = auto()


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
    room: Room = Room.THERE
    shortfall: Shortfall = Shortfall()
    moves_one_by_one: bool = False  # its pods are members with no budget, and all are listed
    targets_ahead: frozenset[str] = frozenset()  # its nodes ahead that have yet to be deregistered
    unread_until: float = 0  # if set, only the nodes were read, since it is waiting for one
