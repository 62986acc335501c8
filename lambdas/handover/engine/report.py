"""Turns what happens into logs, metrics, Events and notifications."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from handover.errors import OutOfTime, Unavailable
from handover.model.action import Outcome, Phase
from handover.model.notifications import Kind, Notification
from handover.observe.step import Step
from handover.outside import Outside
from handover.telemetry import Metric, phase_metric
from handover.text import brief

QUIET_OUTCOMES = (Outcome.LAUNCHED, Outcome.WARMED, Outcome.DRAINED, Outcome.SUPERSEDED)
NOTIFIED_OUTCOMES = {
    Outcome.FORCED: Kind.DRAIN_FORCED,
    Outcome.RETAINED: Kind.NODE_RETAINED,
    Outcome.ABANDONED: Kind.LAUNCH_ABANDONED,
    Outcome.UNVERIFIED: Kind.LAUNCH_UNVERIFIED,
}


def log(outside: Outside, level: int, text: str, instance_id: str = "", **fields: object) -> None:
    """For what happens outside any action."""
    outside.telemetry.log(
        level, text, **({"instance_id": instance_id} if instance_id else {}), **fields
    )


@dataclass(frozen=True)
class Reporter:
    step: Step
    is_silent: bool = False  # a rehearsal tells nobody

    def log(self, level: int, text: str, **more: object) -> None:
        if not self.is_silent:
            about = self.step.action.model_dump(include={"group", "transition", "phase", "node"})
            about |= {key: brief(str(v)) if key == "reason" else v for key, v in more.items()}
            log(self.step.outside, level, brief(text), self.step.action.instance_id, **about)

    def measure(self, name: str, value: float = 1) -> None:
        if not self.is_silent:
            self.step.outside.telemetry.measure(name, value)

    def left(self, phase: Phase, seconds: float) -> None:
        self.measure(phase_metric(phase), seconds)
        if (action := self.step.action).is_open:
            when = {"entered": action.phase, "entered_at": action.phase_started_at}
            self.log(logging.INFO, f"entering {action.phase}", **when)

    def warned(self, text: str) -> None:
        self.log(logging.WARNING, text)
        self._post_on_node(text, warning=True)

    def paused(self, seconds: int, *, is_new_reason: bool) -> None:
        reason = self.step.action.reason
        self.log(logging.INFO, reason, reason=reason, next_step_seconds=seconds)
        if is_new_reason:
            self._post_on_node(reason)

    def blocked(self, why: str) -> None:
        self.measure(Metric.BLOCKED_DRAIN)
        self._notify(Kind.DRAIN_BLOCKED, why)

    def loss_ahead(self, why: str) -> None:
        self.log(logging.ERROR, why, reason=why)
        self.measure(Metric.BLOCKED_DRAIN)
        self._notify(Kind.LOSS_AHEAD, why)

    def overdue(self, why: str, *, in_refresh: bool) -> None:
        self.log(logging.ERROR, f"overdue: {why}", reason=why)
        if in_refresh:
            self.measure(Metric.RECOVERY_OVERDUE)
            self._notify(Kind.RECOVERY_OVERDUE, why)

    def refresh_stopped(self, why: str) -> None:
        self._notify(Kind.REFRESH_STOPPED, why)
        self.measure(Metric.REFRESH_STOPPED)
        self.log(logging.WARNING, f"stopped the instance refresh: {why}")

    def ended(self, outcome: Outcome) -> None:
        action, reason = self.step.action, self.step.action.reason
        # Nothing was wrong with a surplus node, and the stop of its refresh has been told.
        is_surplus = action.launch.is_surplus and outcome is Outcome.ABANDONED
        quiet = is_surplus or outcome in QUIET_OUTCOMES
        if not is_surplus:
            self.measure(outcome)
        if outcome in NOTIFIED_OUTCOMES and not quiet:
            self._notify(NOTIFIED_OUTCOMES[outcome], reason)
        self.log(logging.INFO if quiet else logging.WARNING, reason, reason=reason, outcome=outcome)
        self._post_on_node(reason, warning=not quiet)

    def _post_on_node(self, text: str, *, warning: bool = False) -> None:
        """An Event is never worth a failed step, nor a wait for a cluster that is down."""
        step, outside, action = self.step, self.step.outside, self.step.action
        if action.node and not (self.is_silent or step.is_cluster_down):
            with suppress(Unavailable, OutOfTime), outside.time_limit.until(step.stop_by):
                reason = f"Handover{action.phase.capitalize()}"
                outside.cluster.record_event(action.node, reason, brief(text), warning, step.now)

    def _notify(self, kind: Kind, why: str) -> None:
        """Failing to store a notification is no error, since an alarm says the same."""
        step, outside, action = self.step, self.step.outside, self.step.action
        if outside.topic and not self.is_silent:
            about = action.group, action.instance_id, action.node or action.instance_id
            with suppress(Unavailable, OutOfTime), outside.time_limit.until(step.stop_by):
                outside.state.post(Notification(kind, *about, brief(why), step.now))
