"""When things are due. Every limit runs from a time that is stored in the action.

Time in which Handover could not act is added to every deadline. AWS's own limit on the hook and a
Spot reclaim stay where they are.
"""

import math

from handover.decide import durations
from handover.decide.departure import causes
from handover.decide.verdicts import Wait, WaitKind
from handover.model.action import Action, Phase
from handover.settings import AWS_HOOK_LIMIT_SECONDS, OVERTIME_SECONDS, Settings

WITHDRAWAL_SECONDS = 300
# The last seconds before a hard deadline go to stopping whatever is still there.
STOPPING_SECONDS = 45
HARD_MARGIN_SECONDS = 5
# An action ends this long before AWS would end its hook. Overdue nodes stop waiting for each other
# earlier still, at the last call.
HOOK_MARGIN_SECONDS = 600
LAST_CALL_SECONDS = 1800
LONGEST_DEREGISTRATION_SECONDS = 3600
# AWS ends a hook after this many heartbeat timeouts.
MOST_HEARTBEATS = 100
# Two heartbeats in a row can fail before the hook times out.
HEARTBEATS_PER_TIMEOUT = 3
# A wait pauses for this share of the time that it has been stuck.
BACKOFF_SHARE = 0.1


def timed_from(action: Action) -> float:
    return _hook_began_at(action) + action.lost_seconds


def _hook_began_at(action: Action) -> float:
    """The drain timeout runs from the hook, even if the drain began before it."""
    if action.awaits_hook:
        return action.started_at + LONGEST_DEREGISTRATION_SECONDS
    return action.hook.raised_at or action.started_at


def hook_limit(action: Action, settings: Settings) -> float:
    aws_limit = min(AWS_HOOK_LIMIT_SECONDS, MOST_HEARTBEATS * action.hook.heartbeat_seconds)
    extended = min(settings.hook_limit_seconds + action.lost_seconds, aws_limit)
    return _hook_began_at(action) + max(settings.hook_limit_seconds, extended)


def outlasting_any_hook(action: Action) -> float:
    """An expiry for items that must outlast the drain, however far its deadline moves."""
    return _hook_began_at(action) + AWS_HOOK_LIMIT_SECONDS


def lost_since_last_step(action: Action, settings: Settings, now: float) -> float:
    """The whole pause if the last step met trouble of ours. Otherwise how late this step is."""
    if action.is_rate_limited or action.failing_since is not None:
        return max(0, now - action.chain.stepped_at)
    was_due_at = max(action.chain.due_at, action.started_at)
    return now - was_due_at if action.is_overdue(now, settings.poll_seconds) else 0


def before_this_outage(action: Action, now: float) -> Action:
    """Times an outage by the deadlines that stood when it began, or it would never end."""
    lasted = now - (action.failing_since or now)
    return action.but(lost_seconds=max(0, action.lost_seconds - lasted))


def needs_heartbeat(action: Action, now: float) -> bool:
    return (
        action.has_hook
        and now >= action.hook.beat_at + action.hook.heartbeat_seconds / HEARTBEATS_PER_TIMEOUT
    )


def heartbeat_timeout_used(action: Action, now: float) -> float:
    """At 1, Auto Scaling ends the hook. It passes a third only while heartbeats fail."""
    return (now - action.hook.beat_at) / action.hook.heartbeat_seconds if action.has_hook else 0


def deadline(action: Action, settings: Settings) -> float:
    if action.launch.held_since is not None:
        due = last_call(action, settings)
    elif action.phase.is_launching:
        due = _capped(timed_from(action) + settings.launch_timeout_seconds, action, settings)
        if action.phase is Phase.HEALTH:
            # A node that was admitted late still gets its checks.
            due = max(due, action.phase_started_at + durations.for_health_check(settings))
    elif action.launch.gave_up_at is not None:
        # Node-local pods cannot start to leave before the targets have drained.
        drained = (d.asked_at + max(d.delay, d.propagation) for d in action.drain.deregistrations)
        for_budgets = min(WITHDRAWAL_SECONDS, settings.launch_timeout_seconds)
        for_budgets = settings.drain_timeout_seconds if action.launch.is_surplus else for_budgets
        due = max([action.launch.gave_up_at, *drained]) + for_budgets + action.lost_seconds
        due = min(due, last_call(action, settings))
    else:
        due = _capped(timed_from(action) + settings.drain_timeout_seconds, action, settings)
    if action.hook.reclaim_at is not None:
        due = min(due, action.hook.reclaim_at - STOPPING_SECONDS)
    return due


def _capped(due: float, action: Action, settings: Settings) -> float:
    return min(due, hook_limit(action, settings) - OVERTIME_SECONDS)


def last_call(action: Action, settings: Settings) -> float:
    return hook_limit(action, settings) - LAST_CALL_SECONDS


def half_time(action: Action, settings: Settings) -> float:
    return timed_from(action) + durations.until_drain_alarm(settings)


def final_limit(action: Action, settings: Settings) -> float:
    limits = [hook_limit(action, settings) - HOOK_MARGIN_SECONDS]
    if action.drain.forced_at is not None:
        limits.append(action.drain.forced_at + OVERTIME_SECONDS)
    if action.hook.reclaim_at is not None:
        limits.append(action.hook.reclaim_at - HARD_MARGIN_SECONDS)
    return min(limits)


def last_seconds(action: Action, settings: Settings) -> float:
    """From then on every pod has to be stopping, in whatever order."""
    return final_limit(action, settings) - (STOPPING_SECONDS - HARD_MARGIN_SECONDS)


def is_out_of_time(action: Action, settings: Settings, now: float) -> bool:
    return action.is_forced and now >= last_seconds(action, settings)


def stranded_limit(action: Action, settings: Settings) -> float:
    since = action.stranded_since
    return math.inf if since is None else since + durations.for_autoscaler(settings)


def may_sound_alarm(action: Action, settings: Settings, now: float) -> bool:
    return is_routine(action) and not action.alarmed and now >= half_time(action, settings)


def stuck_since(wait: Wait, action: Action) -> float | None:
    return action.failing_since if wait.kind is WaitKind.OUTAGE else action.blocked_since


def is_blocked(wait: Wait, action: Action, settings: Settings, now: float) -> bool:
    """Whether the wait is stuck. A single error does not count, nor does a queue that moves."""
    since = stuck_since(wait, action)
    if not wait.blocked or since is None:
        return False
    return now - max(since, wait.moved_at) >= durations.until_blocked(settings)


def next_limit(action: Action, settings: Settings, now: float) -> float | None:
    limits = (
        half_time(action, settings),
        deadline(action, settings),
        last_seconds(action, settings),
        final_limit(action, settings),
        stranded_limit(action, settings),
        *(evicted.step_in_at for evicted in action.drain.evicted_addresses),
    )
    return min((limit for limit in limits if now < limit < math.inf), default=None)


def goes_on_without_cluster(action: Action, settings: Settings, now: float) -> bool:
    since = action.cluster_down_since
    lasting = since is not None and now - since >= durations.until_cluster_is_down(settings)
    return action.is_forced and lasting


def is_routine(action: Action) -> bool:
    """The drain timeout's alarm and policy apply to it."""
    return causes.of(action).is_routine and not action.is_forced


def needs_turn(action: Action, settings: Settings, now: float) -> bool:
    takes_turns = causes.of(action).takes_turns and not (
        action.is_forced or action.phase.is_launching
    )
    return takes_turns and deadline(action, settings) <= now < last_call(action, settings)


def backoff(stuck_for: float, settings: Settings) -> float:
    pause = max(settings.poll_seconds, stuck_for * BACKOFF_SHARE)
    return min(pause, durations.longest_backoff(settings.poll_seconds))


def pause_seconds(wait: Wait, action: Action, settings: Settings, now: float, jitter: float) -> int:
    if wait.until is not None:
        seconds = wait.until - now
    elif wait.blocked and not action.is_hurried:
        seconds = round(backoff(now - (stuck_since(wait, action) or now), settings) * jitter)
    elif wait.kind is WaitKind.QUEUED and not action.is_hurried:
        seconds = backoff(now - action.phase_started_at, settings)
    else:
        seconds = settings.poll_seconds
    timed = before_this_outage(action, now) if wait.kind is WaitKind.OUTAGE else action
    if limit := next_limit(timed, settings, now):
        seconds = min(seconds, limit - now)
    longest = min(
        settings.longest_delay_seconds, action.hook.heartbeat_seconds // HEARTBEATS_PER_TIMEOUT
    )
    return max(1, min(math.ceil(seconds), longest))
