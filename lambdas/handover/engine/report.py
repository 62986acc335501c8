"""Turns what happens into logs, metrics, Events and notifications."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from handover.decide.departure import marks, obstacles
from handover.decide.verdicts import Wait
from handover.errors import ClusterUnavailable, Conflict, OutOfTime, Unavailable
from handover.model.action import Outcome, Phase
from handover.model.losses import Obstacle
from handover.model.notifications import Kind, Notification
from handover.model.objects import Node, Pod
from handover.observe.step import Step
from handover.outside import Outside
from handover.telemetry import Metric, phase_metric
from handover.text import brief

# Kubernetes forgets an Event after an hour, and a hold can last for two days.
RETELL_SECONDS = 45 * 60
LOGGED = {"instance_id", "group", "transition", "phase", "node"}
QUIET_OUTCOMES = (Outcome.LAUNCHED, Outcome.WARMED, Outcome.DRAINED, Outcome.SUPERSEDED)
NOTIFIED_OUTCOMES = {
    Outcome.FORCED: Kind.DRAIN_FORCED,
    Outcome.RETAINED: Kind.NODE_RETAINED,
    Outcome.ABANDONED: Kind.LAUNCH_ABANDONED,
    Outcome.UNVERIFIED: Kind.LAUNCH_UNVERIFIED,
}

ALARMS = {
    Kind.DRAIN_BLOCKED: (Metric.BLOCKED_DRAIN, logging.DEBUG, ""),  # The drain warns of it too.
    Kind.LOSS_AHEAD: (Metric.BLOCKED_DRAIN, logging.ERROR, ""),
    Kind.RECOVERY_OVERDUE: (Metric.RECOVERY_OVERDUE, logging.ERROR, "overdue: "),
    Kind.REFRESH_STOPPED: (Metric.REFRESH_STOPPED, logging.WARNING, "stopped the refresh: "),
}


def tell_teams(outside: Outside, found: Iterable[Obstacle], held: str) -> None:
    """All workers give an object's Event the same name in each period, so it gets only one."""
    now = outside.clock()
    period = int(now // RETELL_SECONDS)
    with suppress(Unavailable, OutOfTime):
        for obstacle in obstacles.first_few(found):
            holder, name = obstacle.holder, f"node-handover.{obstacle.holder.uid}.{period}"
            text = f"This keeps {held} from being replaced: {obstacle.text}. "
            text += f"To go on, {obstacle.remedy}."
            event = holder, "HandoverBlocked", text, now
            post = partial(outside.cluster.post_event, *event, kind="Warning", name=name)
            outside.cache.local(f"told/{holder.uid}", period * RETELL_SECONDS, post)


@dataclass(frozen=True)
class Reporter:
    step: Step

    def log(self, level: int, text: str, **more: object) -> None:
        if not self.step.is_rehearsal:
            about = self.step.action.model_dump(include=LOGGED)
            about |= {key: brief(str(v)) if key == "reason" else v for key, v in more.items()}
            self.step.outside.log(level, brief(text), **about)

    def measure(self, name: str, value: float = 1) -> None:
        if not self.step.is_rehearsal:
            self.step.outside.measure(name, value)

    def left(self, phase: Phase, seconds: float) -> None:
        self.measure(phase_metric(phase), seconds)
        if (action := self.step.action).is_open:
            when = {"entered": action.phase, "entered_at": action.phase_started_at}
            self.log(logging.INFO, f"entering {action.phase}", **when)

    def warned(self, text: str) -> None:
        self.log(logging.WARNING, text)
        self._post_on_node(text, "Warning")

    def paused(self, seconds: int, *, is_new_reason: bool) -> None:
        reason = self.step.action.reason
        self.log(logging.INFO, reason, reason=reason, next_step_seconds=seconds)
        if is_new_reason:
            self._post_on_node(reason)

    def held_by(self, wait: Wait) -> None:
        """The next step has been asked for by now, so nothing here can delay it."""
        step, outside, node = self.step, self.step.outside, self.step.node_as_read
        if step.is_rehearsal or isinstance(wait.error, ClusterUnavailable):
            return
        # The next step may begin when it is due, and a patch would then be in its way.
        with suppress(Unavailable, Conflict, OutOfTime), step.in_time(step.action.chain.due_at):
            for mark in marks.show_wait(node, step.timing) if node else ():
                outside.cluster.patch("nodes", mark.node, mark.patch)
        due = chain.from_iterable(map(self._addressed, obstacles.worth_telling(wait, step.timing)))
        with step.in_time():
            tell_teams(outside, due, f"node {step.action.node}")

    def _addressed(self, obstacle: Obstacle) -> list[Obstacle]:
        """An eviction's refusal does not give its budget's UID."""
        if obstacles.BUDGET in obstacle.text and isinstance(pod := obstacle.holder, Pod):
            return [replace(obstacle, holder=budget) for budget in self.step.budgets_of(pod)]
        return [obstacle]

    def raise_alarm(self, kind: Kind, why: str, **about: str) -> None:
        """`about` are fields of its notification, such as its refresh or another node."""
        metric, level, heading = ALARMS[kind]
        self.log(level, heading + why, reason=why)
        self.measure(metric)
        self._notify(kind, why, **about)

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
        self._post_on_node(reason, "Normal" if quiet else "Warning")

    def _post_on_node(self, text: str, kind: str = "Normal") -> None:
        """An Event is never worth a failed step, nor a wait for a cluster that is down."""
        step, outside, action = self.step, self.step.outside, self.step.action
        if action.node and not (step.is_rehearsal or step.is_cluster_down):
            with suppress(Unavailable, OutOfTime), step.in_time():
                reason = f"Handover{action.phase.capitalize()}"
                # The kubelet puts the name in place of the UID, and kubectl looks for either.
                node = Node(name=action.node, uid=action.node)
                outside.cluster.post_event(node, reason, brief(text), step.now, kind=kind)

    def _notify(self, kind: Kind, why: str, **about: Any) -> None:
        """Failing to store a notification is no error, since an alarm says the same."""
        step, outside, action = self.step, self.step.outside, self.step.action
        if outside.topic and not step.is_rehearsal:
            own = action.instance_id, action.node or action.instance_id
            notification = Notification(kind, action.group, *own, brief(why), step.now)
            with suppress(Unavailable, OutOfTime), step.in_time():
                outside.state.post(replace(notification, **about))
