"""The driver: one step of one action.

A step does all that can be done now, and never waits. It decides the current phase, performs the
effects and goes on until a phase says to wait or to finish. A wait stores the action and sends its
message back with a delay. A worker can die between any two calls, so each effect is safe to
repeat, and what cannot be read back from outside is stored before it is done.
"""

import logging
import math
from contextlib import suppress
from dataclasses import replace

from handover import effects, phases
from handover.decide import claims, deadlines
from handover.decide.drain import backoff
from handover.decide.verdicts import Again, Decision, Finish, Next, Wait
from handover.errors import ClusterUnavailable, Conflict, Unavailable
from handover.events import Notice
from handover.model.action import Outcome, Phase, Transition
from handover.model.groups import HOOKS
from handover.phases.step import Step
from handover.telemetry import Metric, phase_metric
from handover.text import printable, summary

MOST_DECISIONS = 40
ABANDONED_IN_A_ROW = 3
QUIET_OUTCOMES = (Outcome.LAUNCHED, Outcome.WARMED, Outcome.DRAINED, Outcome.SUPERSEDED)


def run(step: Step) -> None:
    """The caller holds the action's lease, and has just seen that its hook is open."""
    verdict = _advance(step)
    if isinstance(verdict, Finish):
        verdict = _complete(step, verdict)
    if isinstance(verdict, Finish):
        close(step, verdict)
    else:
        pause(step, verdict)


def _advance(step: Step) -> Wait | Finish:
    for _ in range(MOST_DECISIONS):
        try:
            verdict = _try_phase(step)
            if isinstance(verdict, Wait) and (escalation := _escalate(step, verdict)):
                verdict = _apply(step, escalation)
        except Conflict:
            step.forget_reads()
            continue
        except effects.OutOfTime:
            break
        except Unavailable as error:
            return Wait(f"waiting out an error: {error}", blocked=True)
        if isinstance(verdict, Wait | Finish):
            return verdict
        if step.now > step.stop_by:
            break
    return _out_of_time(step)


def _out_of_time(step: Step) -> Wait | Finish:
    """A step that never gets as far as a wait must still meet its deadlines."""
    refusals = list(step.refusals.values())
    wait = Wait(summary(refusals) or step.action.reason, until=step.now, blocked=bool(refusals))
    with suppress(Conflict, Unavailable):
        escalation = _escalate(step, wait)
        if escalation and not isinstance(verdict := _apply(step, escalation), Again):
            return verdict
    return wait


def _try_phase(step: Step) -> Wait | Finish | Again:
    """An outage is a wait like any other, so deadlines apply to it too."""
    try:
        verdict = _apply(step, phases.decide(step))
    except ClusterUnavailable as error:
        since = step.action.cluster_down_since or step.now
        step.action = step.action.but(cluster_down_since=since)
        step.forget_reads()
        if deadlines.goes_on_without_cluster(step.action, step.settings, step.now):
            effects.warn(step, "the cluster cannot be reached, so only the targets are drained")
            step.without_cluster = True
            return Again()
        return Wait(f"waiting for the cluster: {error}", blocked=True)
    except Unavailable as error:
        return Wait(f"waiting for AWS: {error}", blocked=True)
    if isinstance(verdict, Wait | Finish) and not step.without_cluster:
        step.action = step.action.but(cluster_down_since=None)
    return verdict


def _escalate(step: Step, wait: Wait) -> Decision | None:
    action, settings, now = step.action, step.settings, step.now
    takes_turns = deadlines.needs_turn(action, settings, now)
    reservations = step.services.state.reservations() if takes_turns else None
    return deadlines.escalate(wait, reservations, action, settings, now)


def _apply(step: Step, decision: Decision) -> Wait | Finish | Again:
    was_forced = step.action.is_forced
    effects.perform(step, decision.effects)
    if step.action.is_forced and not was_forced:
        step.refusals.clear()
    if isinstance(decision.then, Next):
        _enter(step, decision.then.phase or step.action.phase.following)
        return Again()
    return decision.then


def _enter(step: Step, phase: Phase) -> None:
    action = step.action
    step.services.telemetry.measure(phase_metric(action.phase), step.now - action.phase_started_at)
    step.action = action.but(phase=phase, phase_started_at=step.now)
    if phase is not Phase.DONE:
        when = {"entered": phase, "entered_at": step.now}
        effects.log(step.services, step.action, logging.INFO, f"entering {phase}", **when)


def _complete(step: Step, finish: Finish) -> Wait | Finish:
    if step.action.transition is Transition.INTERRUPT:
        return finish
    # Stored first: if this worker dies after the call, the next one knows who ended the hook.
    reason = printable(finish.reason)
    action = step.action = step.services.state.save(
        step.action.but(outcome=finish.outcome, reason=reason)
    )
    try:
        completed = step.services.autoscaling.complete(
            action.group, HOOKS[action.transition], action.instance_id,
            finish.outcome.hook_result, action.token,
        )  # fmt: skip
    except Unavailable as error:
        effects.log(step.services, action, logging.WARNING, f"cannot complete the hook: {error}")
        completed = False
    return finish if completed else Wait(reason)


def pause(step: Step, wait: Wait) -> None:
    """Ends the step, and arranges the next."""
    services, reason = step.services, printable(wait.reason)
    _account_for_blocked_time(step, blocked=wait.blocked)
    if reason != step.action.reason:
        step.action = step.action.but(reason=reason).noting(reason, step.now)
        effects.record_event(step, reason)
    delay = _delay(step, wait)
    action = services.state.save(
        step.action.but(
            ticket=step.action.ticket + 1,
            stepped_at=step.now,
            due_at=step.now + delay,
            leased_until=0,
        )
    )
    services.queues.send(replace(Notice.of(action), ticket=action.next_ticket), delay)
    effects.log(services, action, logging.INFO, reason, reason=reason, next_step_seconds=delay)


def _delay(step: Step, wait: Wait) -> int:
    action, settings, now = step.action, step.settings, step.now
    if wait.until is not None:
        seconds = wait.until - now
    elif wait.blocked and not action.is_hurried:
        stuck_for = now - (action.blocked_since or now)
        seconds = round(backoff(stuck_for, settings) * step.services.rng.uniform(1, 1.2))
    else:
        seconds = settings.poll_seconds
    if limit := deadlines.next_limit(action, settings, now):
        seconds = min(seconds, limit - now)
    return max(1, min(math.ceil(seconds), settings.longest_delay_seconds))


def _account_for_blocked_time(step: Step, *, blocked: bool) -> None:
    action = step.action
    if action.blocked_since is not None:
        step.services.telemetry.measure(Metric.BLOCKED_SECONDS, step.now - action.stepped_at)
    since = (action.blocked_since or step.now) if blocked else None
    step.action = action.but(blocked_since=since)


def close(step: Step, finish: Finish) -> None:
    """Tidies up after a hook has ended, whoever ended it. Safe to repeat until the last write."""
    services, outcome, reason = step.services, finish.outcome, printable(finish.reason)
    action = step.action
    if not action.phase.is_launching:
        services.state.change_reservations(
            lambda held: claims.released(held, action, step.settings, step.now)
        )
    if outcome in (Outcome.LAUNCHED, Outcome.ABANDONED):
        in_a_row = services.state.record_launch(action, abandoned=outcome is Outcome.ABANDONED)
        if in_a_row >= ABANDONED_IN_A_ROW:
            effects.stop_refresh(services, action, f"{in_a_row} launches in a row were abandoned")
    if action.surged_at is not None and outcome in (
        Outcome.RETAINED,
        Outcome.TAKEN,
        Outcome.BYPASSED,
    ):
        _undo_surges(step)

    _account_for_blocked_time(step, blocked=False)
    _enter(step, Phase.DONE)
    ended = step.action.but(outcome=outcome, reason=reason, ended_at=step.now, leased_until=0)
    step.action = services.state.save(ended.noting(f"{outcome}: {reason}", step.now))
    quiet = outcome in QUIET_OUTCOMES
    services.telemetry.measure(outcome)
    level = logging.INFO if quiet else logging.WARNING
    effects.log(services, step.action, level, reason, reason=reason, outcome=outcome)
    effects.record_event(step, reason, warning=not quiet)


def _undo_surges(step: Step) -> None:
    step.forget_reads()
    with suppress(Unavailable, Conflict):
        for pod in step.pods:
            if pod.surged_from and not pod.is_deleting:
                step.services.cluster.undo_surge(pod)
