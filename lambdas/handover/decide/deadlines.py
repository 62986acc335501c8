"""What happens when a wait goes on for too long. Every limit runs from a time in the action."""

from handover.decide import claims, termination
from handover.decide.verdicts import (
    Again,
    Decision,
    Finish,
    Next,
    StopRefresh,
    Wait,
    Warn,
    do,
    remember,
)
from handover.model.action import Action, Outcome, Phase, Transition
from handover.model.reservations import Reservations
from handover.settings import OVERTIME_SECONDS, Settings

WITHDRAWAL_SECONDS = 300
HEALTH_CHECK_SECONDS = 180
# Of a Spot warning's two minutes, the last 45 s go to stopping whatever is still there.
SPOT_STOPPING_SECONDS = 45
SPOT_MARGIN_SECONDS = 5
# Finish this long before AWS would end the hook, and stop taking turns well before that.
HOOK_MARGIN_SECONDS = 600
LAST_CALL_SECONDS = 1800
# A forced drain goes on without the cluster only if the outage is no blip.
OUTAGE_POLLS = 6


def deadline(action: Action, settings: Settings) -> float:
    if action.phase.is_launching:
        due = action.started_at + settings.launch_timeout_seconds
        if action.phase is Phase.HEALTH:
            # A node that was admitted late, perhaps after an outage of ours, still gets its checks.
            checks = min(HEALTH_CHECK_SECONDS, settings.launch_timeout_seconds / 3)
            due = max(due, action.phase_started_at + checks)
    elif action.gave_up_at is not None:
        # Node-local pods cannot start to leave before the targets have drained.
        drained = (d.asked_at + max(d.delay, d.propagation) for d in action.departures)
        due = max([action.gave_up_at, *drained]) + min(
            WITHDRAWAL_SECONDS, settings.launch_timeout_seconds
        )
    else:
        due = action.started_at + settings.drain_timeout_seconds
    if action.reclaim_at is not None:
        due = min(due, action.reclaim_at - SPOT_STOPPING_SECONDS)
    return due


def half_time(action: Action, settings: Settings) -> float:
    return action.started_at + settings.drain_timeout_seconds / 2


def final_limit(action: Action, settings: Settings) -> float:
    limits = [action.started_at + settings.hook_limit_seconds - HOOK_MARGIN_SECONDS]
    if action.forced_at is not None:
        limits.append(action.forced_at + OVERTIME_SECONDS)
    if action.reclaim_at is not None:
        limits.append(action.reclaim_at - SPOT_MARGIN_SECONDS)
    return min(limits)


def next_limit(action: Action, settings: Settings, now: float) -> float | None:
    limits = (
        half_time(action, settings),
        deadline(action, settings),
        final_limit(action, settings),
    )
    return min((limit for limit in limits if limit > now), default=None)


def goes_on_without_cluster(action: Action, settings: Settings, now: float) -> bool:
    since = action.cluster_down_since
    lasting = since is not None and now - since >= OUTAGE_POLLS * settings.poll_seconds
    return action.is_forced and lasting


def withdraw(fault: str, now: float) -> Decision:
    """The node may already take traffic, so it leaves like any other before it is abandoned."""
    return do(remember(gave_up_at=now, fault=fault), then=Next(Phase.CORDON))


def needs_turn(action: Action, settings: Settings, now: float) -> bool:
    last_call = action.started_at + settings.hook_limit_seconds - LAST_CALL_SECONDS
    ordinary = action.transition is Transition.TERMINATE and not action.is_hurried
    return ordinary and deadline(action, settings) <= now < last_call


def escalate(
    wait: Wait, reservations: Reservations | None, action: Action, settings: Settings, now: float
) -> Decision | None:
    """None lets the wait stand. `reservations` is given when the action `needs_turn`."""
    overdue = now >= deadline(action, settings)
    if action.phase.is_launching:
        if not overdue:
            return None
        if settings.on_launch_timeout == "abandon":
            return withdraw(wait.reason, now)
        warning = f"let in unverified at the deadline while {wait.reason}"
        return do(Warn(warning), then=Finish(Outcome.UNVERIFIED, warning))

    if now >= final_limit(action, settings):
        ending = action.but(forced_at=now, fault=action.fault or wait.reason)
        warning = f"out of time while {wait.reason}"
        return do(Warn(warning), then=termination.conclusion(ending, None))
    if _sounds_alarm(wait, action, settings, now):
        why = f"blocked for half the drain timeout, {wait.reason}"
        return do(
            Warn(why), StopRefresh(why, last_try=overdue), remember(alarmed=True), then=Again()
        )
    if overdue and not action.is_forced:
        return _apply_policy(wait, reservations, action, settings, now)
    return None


def _sounds_alarm(wait: Wait, action: Action, settings: Settings, now: float) -> bool:
    ordinary = action.transition is Transition.TERMINATE and not action.is_hurried
    return ordinary and wait.blocked and not action.alarmed and now >= half_time(action, settings)


def _apply_policy(
    wait: Wait, reservations: Reservations | None, action: Action, settings: Settings, now: float
) -> Decision:
    turn = []
    if reservations is not None:
        for instance_id, claim in reservations.others(action.instance_id).items():
            if claim.turn:
                reason = f"past the deadline, behind {instance_id}; {wait.reason}"
                return do(then=Wait(reason, blocked=True))
        turn.append(claims.claim(reservations, action, settings, turn=True))
    retains = settings.on_drain_timeout == "retain" and action.reclaim_at is None
    if retains and action.transition is Transition.TERMINATE:
        reason = f"retained at the deadline while {wait.reason}"
        return do(*turn, then=Finish(Outcome.RETAINED, reason))
    warning = Warn(f"the deadline has passed while {wait.reason}; budgets no longer hold")
    forced = remember(forced_at=now, fault=action.fault or wait.reason)
    return do(*turn, warning, forced, then=Again())
