"""Turns what happens into logs, metrics, Events and notifications. Nothing else writes any."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import assert_never

from handover.decide.verdicts import Write
from handover.errors import OutOfTime, Unavailable
from handover.model.action import Action, Outcome, Phase
from handover.model.notice import Notice
from handover.model.notifications import Kind, Notification
from handover.observe.step import Step
from handover.outside import Outside
from handover.telemetry import Metric, phase_metric

QUIET_OUTCOMES = (Outcome.LAUNCHED, Outcome.WARMED, Outcome.DRAINED, Outcome.SUPERSEDED)
NOTIFIED_OUTCOMES = {
    Outcome.FORCED: Kind.DRAIN_FORCED,
    Outcome.RETAINED: Kind.NODE_RETAINED,
    Outcome.ABANDONED: Kind.LAUNCH_ABANDONED,
    Outcome.UNVERIFIED: Kind.LAUNCH_UNVERIFIED,
}


@dataclass(frozen=True)
class Note:
    """For the log alone."""

    text: str
    level: int = logging.INFO
    fields: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Counted:
    metric: Metric
    value: float = 1


@dataclass(frozen=True)
class Left:
    phase: Phase
    seconds: float


@dataclass(frozen=True)
class Performed:
    effect: Write


@dataclass(frozen=True)
class Warned:
    text: str


@dataclass(frozen=True)
class Paused:
    seconds: int
    is_new_reason: bool  # it waits for something else than before


@dataclass(frozen=True)
class Blocked:
    why: str


@dataclass(frozen=True)
class Overdue:
    why: str
    in_refresh: bool


@dataclass(frozen=True)
class RefreshStopped:
    why: str


@dataclass(frozen=True)
class Ended:
    outcome: Outcome


Progress = Left | Performed | Warned | Paused | Blocked | Overdue | RefreshStopped | Ended
Event = Note | Counted | Progress


def tell(outside: Outside, event: Note | Counted, about: Notice | None = None) -> None:
    """Reports something that happens outside any action."""
    if isinstance(event, Counted):
        outside.telemetry.measure(event.metric, event.value)
        return
    subject = _identity(about) if about else {}
    outside.telemetry.log(event.level, event.text, **subject | event.fields)


def report(step: Step, event: Event) -> None:
    outside, action = step.outside, step.action

    def log(level: int, text: str, **more: object) -> None:
        subject = _identity(action) | {"phase": action.phase, "node": action.node}
        outside.telemetry.log(level, text, **subject | more)

    measure, reason = outside.telemetry.measure, action.reason
    match event:
        case Note(text, level, fields):
            log(level, text, **fields)
        case Counted(metric, value):
            measure(metric, value)
        case Left(phase, seconds):
            measure(phase_metric(phase), seconds)
            if action.is_open:
                when = {"entered": action.phase, "entered_at": action.phase_started_at}
                log(logging.INFO, f"entering {action.phase}", **when)
        case Performed(effect):
            log(logging.INFO, f"done: {effect}")
        case Warned(text):
            log(logging.WARNING, text)
            post_on_node(step, text, warning=True)
        case Paused(seconds, is_new_reason):
            log(logging.INFO, reason, reason=reason, next_step_seconds=seconds)
            if is_new_reason:
                post_on_node(step, reason)
        case Blocked(why):
            measure(Metric.BLOCKED_DRAIN)
            _notify(outside, action, Kind.DRAIN_BLOCKED, why)
        case Overdue(why, in_refresh):
            log(logging.ERROR, f"overdue: {why}", reason=why)
            if in_refresh:
                measure(Metric.RECOVERY_OVERDUE)
                _notify(outside, action, Kind.RECOVERY_OVERDUE, why)
        case RefreshStopped(why):
            _notify(outside, action, Kind.REFRESH_STOPPED, why)
            measure(Metric.REFRESH_STOPPED)
            log(logging.WARNING, f"stopped the instance refresh: {why}")
        case Ended(outcome):
            # Nothing was wrong with a surplus node, and the stop of its refresh has been told.
            is_surplus = action.launch.is_surplus and outcome is Outcome.ABANDONED
            quiet = is_surplus or outcome in QUIET_OUTCOMES
            if not is_surplus:
                measure(outcome)
            if outcome in NOTIFIED_OUTCOMES and not quiet:
                _notify(outside, action, NOTIFIED_OUTCOMES[outcome], reason)
            log(logging.INFO if quiet else logging.WARNING, reason, reason=reason, outcome=outcome)
            post_on_node(step, reason, warning=not quiet)
        case _:
            assert_never(event)


def post_on_node(step: Step, text: str, *, warning: bool = False) -> None:
    """Best effort: an Event is never worth a failed step, nor a wait for a cluster that is down."""
    outside, action = step.outside, step.action
    if action.node and not step.is_cluster_down:
        with suppress(Unavailable, OutOfTime):
            reason = f"Handover{action.phase.capitalize()}"
            outside.cluster.record_event(action.node, reason, text, warning, outside.clock())


def _notify(outside: Outside, action: Action, kind: Kind, why: str) -> None:
    """Failing to store a notification is no error, since an alarm says the same."""
    if outside.settings.notification_topic_arn:
        node, now = action.node or action.instance_id, outside.clock()
        with suppress(Unavailable, OutOfTime):
            outside.state.post(Notification(kind, action.group, action.instance_id, node, why, now))


def _identity(about: Action | Notice) -> dict[str, object]:
    return {"instance_id": about.instance_id, "group": about.group, "transition": about.transition}
