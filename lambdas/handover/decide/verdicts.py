"""What a phase can decide: some effects, in order, and then what happens next."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from handover.errors import ClusterUnavailable, RateLimited, Unavailable
from handover.model.action import Action, Outcome, Phase
from handover.model.action_parts import Address, CutOff
from handover.model.balancers import Balancer, describe
from handover.model.clock import StallKind
from handover.model.drain_queue import ForcedNode, QueuePosition
from handover.model.losses import Obstacle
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
class TakeTurn:
    """Be the node that is forced out. If another has just become that, decide again."""

    forced: ForcedNode


@dataclass(frozen=True)
class Enqueue:
    """Take a position at the back of the drain queue."""

    position: QueuePosition


@dataclass(frozen=True)
class Expect:
    """Store what the departure is about to take and, once that is complete, start checking."""

    recovery: Recovery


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
    healthy: frozenset[str] = frozenset()  # the group's addresses that were last seen to be so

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

    def __str__(self) -> str:
        return f"evict pod {self.pod}"


@dataclass(frozen=True)
class Delete:
    pod: Pod
    grace_seconds: int
    at_once: bool = False

    def __str__(self) -> str:
        return f"delete pod {self.pod} with {self.grace_seconds} s of grace"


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
class Alarm:
    """Tell people that the drain is blocked."""

    why: str


@dataclass(frozen=True)
class Object:
    """Tell the refresh that the action is part of. Its owner decides what follows."""

    ground: Ground
    why: str

    def __str__(self) -> str:
        return f"object to the instance refresh: {self.why}"


TableWrite = TakeTurn | Enqueue | Expect | Hold | CheckOldNodes
TargetWrite = Register | Deregister | DeregisterAddresses | EndCutOff
ClusterWrite = PatchNode | BeginCutOff | MarkUnready | Evict | Delete | Surge
Write = TableWrite | TargetWrite | ClusterWrite | Retain | Object | Alarm | Warn
Effect = Remember | Write


class Disposition(Enum):
    STAYS = auto()
    LEFT_BEHIND = auto()
    STOPPING = auto()
    AFTER_TARGETS = auto()
    LAST = auto()
    FINISHING = auto()
    UNREAD = auto()
    HELD = auto()
    GOES = auto()


@dataclass(frozen=True)
class Verdict:
    """What becomes of one pod, for now. For one that goes or is left, the reason is a warning."""

    pod: Pod
    disposition: Disposition
    reason: str = ""
    blocked: bool = False  # time alone will not end its wait
    leaves_gap: bool = False  # it goes although no other pod serves
    no_node_until: float | None = None  # it is held till then only in the hope of a node


class WaitKind(Enum):
    # A rule has said what it waits for.
    ORDINARY = auto()
    STRANDED = auto()  # for budgets that no replacement can ever satisfy
    QUEUED = auto()  # for its targets' turn, which need not hold up its other pods
    # The step ended before a rule could say so.
    OUT_OF_TIME = auto()
    RATE_LIMITED = auto()
    OUTAGE = auto()


@dataclass(frozen=True)
class Wait:
    reason: str
    until: float | None = None  # when nothing can change before then; otherwise poll
    blocked: bool = False  # time alone will not end this wait
    kind: WaitKind = WaitKind.ORDINARY
    error: Unavailable | None = None  # the outage or the throttling that it waits out
    moved_at: float = 0  # when the queue behind the obstacle last moved, if that was looked up
    obstacles: tuple[Obstacle, ...] = ()  # those that a team could remove

    @property
    def is_undecided(self) -> bool:
        return self.stops_clock or self.kind is WaitKind.OUT_OF_TIME

    @property
    def stops_clock(self) -> bool:
        return self.kind in (WaitKind.RATE_LIMITED, WaitKind.OUTAGE)

    @property
    def is_aws_error(self) -> bool:
        return self.error is not None and not isinstance(self.error, ClusterUnavailable)

    @property
    def stall(self) -> StallKind | None:
        if self.kind is WaitKind.OUTAGE:
            lacks_cluster = isinstance(self.error, ClusterUnavailable)
            return StallKind.CLUSTER_DOWN if lacks_cluster else StallKind.AWS_DOWN
        if self.kind is WaitKind.STRANDED:
            return StallKind.STRANDED
        return StallKind.BLOCKED if self.blocked else None


def wait_out(error: Unavailable | RateLimited, now: float) -> Wait:
    """The one place where Handover's own trouble becomes a wait."""
    if isinstance(error, RateLimited):
        return Wait(str(error), kind=WaitKind.RATE_LIMITED)
    api = "the cluster" if isinstance(error, ClusterUnavailable) else "AWS"
    if error.is_throttling:
        until = now + error.retry_after if error.retry_after else None
        reason = f"waiting for {api} to stop throttling: {error}"
        return Wait(reason, until, kind=WaitKind.RATE_LIMITED, error=error)
    return Wait(f"waiting for {api}: {error}", blocked=True, kind=WaitKind.OUTAGE, error=error)


@dataclass(frozen=True)
class Next:
    phase: Phase | None = None  # the following one, unless named


@dataclass(frozen=True)
class Again:
    """Read afresh and decide the same phase again, in this step."""


@dataclass(frozen=True)
class Finish:
    outcome: Outcome
    reason: str


@dataclass(frozen=True)
class Decision:
    then: Wait | Next | Again | Finish
    effects: tuple[Effect, ...] = ()
    verdicts: tuple[Verdict, ...] = ()  # the grounds, where it is about pods


def do(*effects: Effect, then: Wait | Next | Again | Finish) -> Decision:
    return Decision(then, effects)
