"""Follows one instance refresh to its end."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from handover.aws.api import listing
from handover.errors import Unavailable
from handover.model.action import Transition
from handover_cli import output
from handover_cli.following import Follower, Progress
from handover_cli.journal import Journal

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef

ENDED = ("Successful", "Failed", "Cancelled", "RollbackSuccessful", "RollbackFailed")


class Watch:
    def __init__(self, follower: Follower, journal: Journal, refresh_id: str) -> None:
        self._follower, self._journal, self._services = follower, journal, follower.services
        self._group, self._id = journal.group.name, refresh_id
        self.refresh: InstanceRefreshTypeDef = {"Status": "Pending"}
        self._why: str | None = None  # if we, or Handover's workers, stopped it
        self._ended_at: float | None = None

    def run(self) -> dict[str, Any]:
        output.tell(
            f"Following {self._id} of {self._group}. Ctrl-C stops watching, not the refresh."
        )
        has_ended = self._follower.follow(self._journal, self._look)
        reason = self._why or self.refresh.get("StatusReason")
        if not has_ended:
            reason = "--timeout has passed. The refresh goes on: run this again to follow it"
        return {
            "id": self._id,
            "status": self.refresh["Status"],
            "reason": reason,
            "timed_out": not has_ended,
        } | self._journal.summary()

    def _look(self) -> Progress:
        probe, status = self._follower.probe, self._read()
        if (
            probe.calls_it_off
            and not self._why
            and self._services.autoscaling.stop_refresh(self._group)
        ):
            self._why = f"{len(probe.failures)} probe request(s) failed"
            output.tell(self._why)
        if not self._why and status.startswith(("Cancel", "Rollback", "Failed")):
            with suppress(Unavailable):
                if why := self._services.state.why_stopped(self._group, self._id):
                    self._why = f"Handover stopped it: {why}"
                    output.tell(self._why)
        text = f"{self._group}: {status}, {self.refresh.get('PercentageComplete', 0)}%"
        if status not in ENDED:
            return Progress(f"{text}. {self.refresh.get('StatusReason', '')}".removesuffix(". "))
        if self._ended_at is None:  # one more look, for the records of its last nodes
            self._ended_at = self._services.clock()
            return Progress(text)
        # AWS may call it a success while its last nodes still drain.
        is_draining = not self._journal.is_behind and any(
            action.transition is Transition.TERMINATE and action.started_at < self._ended_at
            for action in self._journal.open
        )
        return Progress(text, has_ended=not (is_draining and status == "Successful"))

    def _read(self) -> str:
        found: Iterator[InstanceRefreshTypeDef] = listing(
            self._services.aws, "autoscaling", "DescribeInstanceRefreshes", "InstanceRefreshes",
            AutoScalingGroupName=self._group, InstanceRefreshIds=[self._id],
        )  # fmt: skip
        if (refresh := next(found, None)) is None:
            raise Unavailable(f"Auto Scaling does not list refresh {self._id}")
        self.refresh = refresh
        return refresh["Status"]
