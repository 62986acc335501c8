"""Follows one instance refresh to its end."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from handover.aws.api import listing
from handover.errors import Unavailable
from handover.model.action import Transition
from handover.model.groups import LEAVING
from handover_cli import following, output, rollback
from handover_cli.doctor import pace
from handover_cli.following import Follower, Progress
from handover_cli.history import GroupHistory
from handover_cli.refreshing import pauses
from handover_cli.report import Report, late_failure
from handover_cli.report.way_back import Invocation

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef

ENDED = ("Successful", "Failed", "Cancelled", "RollbackSuccessful", "RollbackFailed")


class Watch:
    def __init__(
        self, follower: Follower, history: GroupHistory, refresh_id: str, why: str | None = None
    ) -> None:
        """`why` is given for a refresh that this command has stopped."""
        self._follower, self.history, self._services = follower, history, follower.services
        self._group, self._id = history.group.name, refresh_id
        self.refresh: InstanceRefreshTypeDef = {
            "InstanceRefreshId": refresh_id,
            "Status": "Pending",
        }
        self._why = why  # This is set if the command or the Lambdas stopped it.
        self._ended_at: float | None = None
        self._overdue: set[str] = set()  # when the refresh ended, or since

    def run(self, invocation: Invocation) -> dict[str, Any]:
        output.tell(
            f"Following {self._id} of {self._group}. Ctrl-C stops watching, not the refresh."
        )
        has_ended = self._follower.follow(self.history, self._poll)
        is_checked = not self.history.is_behind
        self.history.complete()
        facts = Report(self._services, self.refresh, self.history, invocation, self._why).facts()
        reason = facts["reason"]
        if self._overdue and self.refresh["Status"] == "Successful":
            reason = late_failure(self._overdue)
        elif not has_ended and self._ended_at is not None:
            reason = "--timeout has passed before everything was back: see handover status"
        elif not has_ended:
            reason = "--timeout has passed. The refresh goes on: run this again to follow it"
            reason = f"{self._why}. {reason}" if self._why else reason
        return facts | {
            "reason": reason,
            "timed_out": not has_ended,
            "recovery_overdue": bool(self._overdue),
            "recovery_checked": is_checked,
        }

    @cached_property
    def _group_warmup(self) -> int:
        described = self._services.autoscaling.named([self._group])
        return pace.warmup_of(described[0]) if described else 0

    def _poll(self) -> Progress:
        status = self._read()
        if self._follower.probe.should_stop_refresh and not self._why:
            self._stop_for_probe()
        if not self._why and status.startswith(("Cancel", "Rollback", "Failed")):
            with suppress(Unavailable):
                record = self._services.state.refresh(self._group, self._id)
                if record and record.stop:
                    self._why = f"Handover stopped it: {record.stop.why}"
                    output.tell(self._why)
        text = f"{self._group}: {status}, {self.refresh.get('PercentageComplete', 0)}%"
        if status not in ENDED:
            text = f"{text}. {self.refresh.get('StatusReason', '')}".removesuffix(". ")
            now = self._services.clock()
            held_by = pauses.explain(self.refresh, self.history, self._group_warmup, now)
            return Progress(text, waits_for=held_by)
        self._overdue.update(self.history.overdue)
        if self._ended_at is None:  # One more poll reads the records of its last nodes.
            self._ended_at = self._services.clock()
            return Progress(text)
        if status != "Successful" or self._overdue or self.history.is_denied:
            return Progress(text, has_ended=True)
        if self.history.is_behind:
            raise Unavailable(
                f"Refresh {self._id} has ended, but the table does not say if everything is back."
            )
        if self._is_draining(self._ended_at) or self.history.awaits_outcome:
            return Progress(text)
        return following.await_recovery(self.history, text)

    def _stop_for_probe(self) -> None:
        probe = self._follower.probe
        failed = f"{len(probe.failures)} probe request(s) failed"
        if probe.rolls_back:
            if outcome := rollback.start_or_cancel(self._services, self._group):
                self._why = f"{failed}, and {outcome}"
        elif self._services.autoscaling.stop_refresh(self._group):
            self._why = failed
        if self._why:
            output.tell(self._why)

    def _is_draining(self, ended_at: float) -> bool:
        """AWS may call it a success while its last nodes still drain, or have yet to begin."""
        members, actions = self.history.group.members, self.history.actions
        departures = [action for action in actions if action.transition is Transition.TERMINATE]
        leaving = {m.instance_id for m in members if m.state in (LEAVING, f"{LEAVING}:Wait")}
        return bool(leaving - {action.instance_id for action in departures}) or any(
            action.is_open and action.started_at < ended_at for action in departures
        )

    def _read(self) -> str:
        refreshes: Iterator[InstanceRefreshTypeDef] = listing(
            self._services.aws, "autoscaling", "DescribeInstanceRefreshes", "InstanceRefreshes",
            AutoScalingGroupName=self._group, InstanceRefreshIds=[self._id],
        )  # fmt: skip
        if (refresh := next(refreshes, None)) is None:
            raise Unavailable(f"Auto Scaling does not list refresh {self._id}")
        self.refresh = refresh
        return refresh["Status"]
