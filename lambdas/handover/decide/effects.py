"""What a rule can ask the driver to do. The text of an effect follows "it would"."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from handover.model.action import Action
from handover.model.action_parts import Address, CutOff
from handover.model.balancers import Balancer, describe
from handover.model.drain_queue import ForcedNode, QueuePosition
from handover.model.objects import Node, Pod
from handover.model.recovery import Recovery
from handover.model.refreshes import Ground


@dataclass(frozen=True)
class Remember:
    """Change the action. It is stored before any later effect, so a crash cannot lose it."""

    changes: Mapping[str, object]


def remember(**changes: object) -> Remember:
    return Remember(changes)


@dataclass(frozen=True)
class Share:
    """Store it for other actions to see. If another has just got there first, decide again."""

    value: ForcedNode | QueuePosition | Recovery


@dataclass(frozen=True)
class Hold:
    """Tell the group's departures that this launch serves, although its hook stays open."""


@dataclass(frozen=True)
class Warn:
    text: str

    def __str__(self) -> str:
        return f"warn that {self.text}"


@dataclass(frozen=True)
class PatchNode:
    node: Node
    patch: Mapping[str, Any]
    purpose: str
    once_done: Mapping[str, object] | None = None  # remembered unless the cluster refuses
    is_optional: bool = False  # even a launch goes on if the cluster refuses it

    def __str__(self) -> str:
        return f"{self.purpose} node {self.node}"


@dataclass(frozen=True)
class Register:
    balancer: Balancer
    since: float = math.inf  # it is enough that another launch has registered this one since then

    def __str__(self) -> str:
        return f"register with {self.balancer}"


@dataclass(frozen=True)
class Deregister:
    balancer: str
    ports: tuple[int, ...]

    def __str__(self) -> str:
        return f"deregister from {describe(self.balancer)}"


@dataclass(frozen=True)
class DeregisterAddresses:
    balancer: str
    addresses: tuple[Address, ...]
    healthy: frozenset[str] = frozenset()  # the group's addresses that may be so

    def __str__(self) -> str:
        addresses = ", ".join(address.id for address in self.addresses)
        return f"deregister {addresses} from {describe(self.balancer)}"


@dataclass(frozen=True)
class BeginCutOff:
    """Ask whether the pod could be evicted, and reserve one of its budget's disruptions."""

    pod: Pod
    cut_off: CutOff

    def __str__(self) -> str:
        return f"start to take pod {self.pod} out of its traffic"


@dataclass(frozen=True)
class MarkUnready:
    pod: Pod

    def __str__(self) -> str:
        return f"mark pod {self.pod} unready"


@dataclass(frozen=True)
class EndCutOff:
    cut_off: CutOff
    is_called_off: bool = False  # so its addresses are registered again


@dataclass(frozen=True)
class Evict:
    pod: Pod
    at_once: bool = False  # no other pod could take its requests, so a cut-off would only delay
    if_unchanged: bool = False  # the kubelet may have made it Ready since it was read
    is_one_of_two: bool = False  # that serve, so its siblings are read once more first
    grace_seconds: int | None = None  # if set, it is deleted instead, whatever its budget says

    def __str__(self) -> str:
        deletion = f"delete pod {self.pod} with {self.grace_seconds} s of grace"
        return f"evict pod {self.pod}" if self.grace_seconds is None else deletion


@dataclass(frozen=True)
class Surge:
    pod: Pod

    def __str__(self) -> str:
        return f"start a replacement for pod {self.pod}"


def surging(pods: Iterable[Pod], action: Action, now: float) -> list[Remember | Surge]:
    surges = [Surge(pod) for pod in pods]
    return [remember(surged_at=action.drain.surged_at or now), *surges] if surges else []


@dataclass(frozen=True)
class Retain:
    def __str__(self) -> str:
        return "switch the group's lifecycle policy to retain"


@dataclass(frozen=True)
class CheckOldNodes:
    """Take a round of the refresh's first check."""


@dataclass(frozen=True)
class ObjectToRefresh:
    """Tell the refresh that the action is part of. Its owner decides what follows."""

    ground: Ground
    why: str
    raises_alarm: bool = False  # people are told too that the drain is blocked

    def __str__(self) -> str:
        return f"object to the instance refresh: {self.why}"


CutOffStep = BeginCutOff | DeregisterAddresses | MarkUnready | EndCutOff
Bookkeeping = Share | Hold | CheckOldNodes | EndCutOff
TargetChange = Register | Deregister | DeregisterAddresses
Change = TargetChange | PatchNode | BeginCutOff | MarkUnready | Evict | Surge | Retain
Write = Bookkeeping | Change | ObjectToRefresh | Warn
Effect = Remember | Write
