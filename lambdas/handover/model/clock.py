"""The one clock, by which actions and recoveries are timed.

It stands still while Handover cannot act. Each step that gets as far as a verdict winds it until
the next step is due. So an outage, a rate limit, a backlog and a dead worker all stop it alike.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Self

from handover.model.stored import Stored


class StallKind(StrEnum):
    BLOCKED = "blocked"  # time alone will not end the wait
    STRANDED = "stranded"  # the pods have no node left to go to
    CLUSTER_DOWN = "cluster-down"
    AWS_DOWN = "aws-down"

    @property
    def is_outage(self) -> bool:
        return self in (StallKind.CLUSTER_DOWN, StallKind.AWS_DOWN)


class Stall(Stored):
    kind: StallKind
    since: float


class Clock(Stored):
    started_at: float  # it moves on by the time for which the clock has stood still
    runs_until: float | None = None  # None: it needs no winding
    stall: Stall | None = None

    def lost(self, now: float) -> float:
        """For how long it has been standing still."""
        return 0 if self.runs_until is None else max(0, now - self.runs_until)

    def timed_from(self, now: float) -> float:
        return self.started_at + self.lost(now)

    def stalled_for(self, kind: StallKind | None, now: float) -> float:
        """An outage is timed by the wall, since it stops this clock."""
        if self.stall is None or self.stall.kind is not kind:
            return 0
        return now - self.stall.since - (0 if self.stall.kind.is_outage else self.lost(now))

    def wound(self, now: float, until: float) -> Self:
        stall = self.stall and self.stall.but(since=self.stall.since + self.lost(now))
        return self.but(started_at=self.timed_from(now), runs_until=until, stall=stall)

    def unwatched(self, since: float, now: float) -> Self:
        """Two failed calls show no outage in the time between them when nothing was tried."""
        if not (self.stall and self.stall.kind.is_outage):
            return self
        return self.but(stall=self.stall.but(since=min(now, self.stall.since + now - since)))

    def stopped(self, now: float) -> Self:
        return self.but(runs_until=now - self.lost(now))

    def restarted(self, now: float) -> Self:
        return self.but(started_at=now - self.lost(now))

    def stalled(self, kind: StallKind | None, now: float, moved_at: float = 0) -> Self:
        since = self.stall.since if self.stall and self.stall.kind is kind else now
        return self.but(stall=Stall(kind=kind, since=max(since, moved_at)) if kind else None)

    @classmethod
    def of_release_0_3(cls, action: Mapping[str, Any]) -> Self:
        """Up to 0.3.0, an action had a field for each kind of trouble."""
        restarted_at = action.get("gave_up_at") or action.get("hooked_at") or action["started_at"]
        started_at = action.get("forced_at") or restarted_at + action.get("lost_seconds", 0)
        fields = {
            "cluster_down_since": StallKind.CLUSTER_DOWN,
            "failing_since": StallKind.AWS_DOWN,
            "stranded_since": StallKind.STRANDED,
            "blocked_since": StallKind.BLOCKED,
        }
        stalls = (Stall(kind=kind, since=action[f]) for f, kind in fields.items() if action.get(f))
        is_stopped = action.get("failing_since") or action.get("is_rate_limited")
        runs_until = action.get("stepped_at" if is_stopped else "due_at")
        return cls(started_at=started_at, runs_until=runs_until, stall=next(stalls, None))
