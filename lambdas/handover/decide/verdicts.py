"""What a phase can decide: some effects, in order, and then what happens next."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from handover.decide.effects import Effect
from handover.errors import ClusterUnavailable, RateLimited, Unavailable
from handover.model.action import Outcome, Phase
from handover.model.clock import StallKind
from handover.model.losses import Obstacle
from handover.model.objects import Pod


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
    leaves_gap: bool = False  # it goes although no other node has a pod that serves
    may_go_soon: bool = False  # it is held only until a node is there, or a webhook moves it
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

    def after(self, *effects: Effect) -> Self:
        return replace(self, effects=(*effects, *self.effects))


def do(*effects: Effect, then: Wait | Next | Again | Finish) -> Decision:
    return Decision(then, effects)
