"""When things are due: an action's alarm, its deadline, and AWS's limit.

The first two are read off its clock, so they move while Handover cannot act. AWS's limit does not.
It is the end of the hook, or a Spot reclaim.
"""

import math

from handover.decide.departure import causes
from handover.decide.verdicts import Wait
from handover.durations import LONGEST_PAUSE_SECONDS
from handover.model.action import Action, Phase
from handover.model.clock import StallKind
from handover.settings import AWS_HOOK_LIMIT_SECONDS, OVERTIME_SECONDS, Settings

WITHDRAWAL_SECONDS = 300
# The last seconds before AWS's limit go to stopping whatever is still there.
STOPPING_SECONDS = 45
HARD_MARGIN_SECONDS = 5
# The last call comes this share of a limit before it, and half an hour at most.
LAST_CALL_SHARE, LAST_CALL_SECONDS = 1 / 6, 1800
LONGEST_DEREGISTRATION_SECONDS = 3600
# AWS ends a hook after this many heartbeat timeouts.
MOST_HEARTBEATS = 100
# Two heartbeats in a row can fail before the hook times out.
HEARTBEATS_PER_TIMEOUT = 3


def timed_from(action: Action, now: float) -> float:
    return action.clock.timed_from(now) + _until_hook(action)


def _until_hook(action: Action) -> float:
    """The drain timeout runs from the hook, even if the drain began before it."""
    return LONGEST_DEREGISTRATION_SECONDS if action.awaits_hook else 0


def by_the_wall(action: Action) -> Action:
    """As if its clock had not stopped, for what has to happen in the middle of an outage."""
    return action.but(clock=action.clock.but(runs_until=None))


def half_time(action: Action, settings: Settings, now: float) -> float:
    due = timed_from(action, now) + settings.durations.until_drain_alarm
    return min(due, deadline(action, settings, now))


def deadline(action: Action, settings: Settings, now: float) -> float:
    due = timed_from(action, now)
    if action.launch.held_since is not None:
        due = math.inf
    elif action.phase.is_launching:
        due += settings.launch_timeout_seconds
        if action.phase is Phase.HEALTH:
            # A node that was admitted late still gets its checks.
            due = max(due, action.phase_started_at + settings.durations.for_health_check)
    elif (gave_up_at := action.launch.gave_up_at) and not action.launch.is_surplus:
        # Node-local pods cannot start to leave before the targets have drained.
        drained = (d.asked_at + max(d.delay, d.propagation) for d in action.drain.deregistrations)
        due += max([gave_up_at, *drained]) - gave_up_at
        due += min(WITHDRAWAL_SECONDS, settings.launch_timeout_seconds)
    else:
        due += settings.drain_timeout_seconds
    return min(due, last_call(action))


def _hook_limit(action: Action) -> tuple[float, float]:
    """When AWS ends the hook whatever its heartbeats, and how long before is the last call."""
    seconds = min(AWS_HOOK_LIMIT_SECONDS, MOST_HEARTBEATS * action.hook.heartbeat_seconds)
    raised_at = (action.hook.raised_at or action.started_at) + _until_hook(action)
    return raised_at + seconds, min(LAST_CALL_SECONDS, seconds * LAST_CALL_SHARE)


def outlasting_any_hook(action: Action) -> float:
    """An expiry for items that must outlast the drain, however far its deadline moves."""
    return action.started_at + LONGEST_DEREGISTRATION_SECONDS + AWS_HOOK_LIMIT_SECONDS


def last_call(action: Action) -> float:
    """AWS's limit is so near that nothing can be waited for any more."""
    hook, (limit, notice) = action.hook, _hook_limit(action)
    calls = [limit - notice]
    if hook.reclaim_at is not None:
        calls.append(hook.reclaim_at - STOPPING_SECONDS)
    stall = action.clock.stall
    # The sweep's heartbeats are not stored, so an old one says nothing unless AWS is down.
    if stall and stall.kind is StallKind.AWS_DOWN and causes.of(action).is_routine:
        calls.append(heartbeats_fail_for(action, 1 - LAST_CALL_SHARE))
    return min(calls)


def last_chance_to_retain(action: Action) -> float:
    limit, notice = _hook_limit(action)
    return limit - notice * 2 / 3


def heartbeats_fail_for(action: Action, share: float) -> float:
    """When this share of the hook's heartbeat timeout will have passed with no heartbeat."""
    hook = action.hook
    return hook.beat_at + share * hook.heartbeat_seconds if action.has_hook else math.inf


def needs_heartbeat(action: Action, now: float) -> bool:
    return now >= heartbeats_fail_for(action, 1 / HEARTBEATS_PER_TIMEOUT)


def final_limit(action: Action, now: float) -> float:
    """The hook ends then, drained or not."""
    limit, notice = _hook_limit(action)
    limits = [limit - notice / 3]
    if action.is_forced:
        limits.append(timed_from(action, now) + OVERTIME_SECONDS)
    if action.hook.reclaim_at is not None:
        limits.append(action.hook.reclaim_at - HARD_MARGIN_SECONDS)
    return min(limits)


def last_seconds(action: Action, now: float) -> float:
    """From then on every pod has to be stopping, in whatever order."""
    return final_limit(action, now) - (STOPPING_SECONDS - HARD_MARGIN_SECONDS)


def is_out_of_time(action: Action, now: float) -> bool:
    return action.is_forced and now >= last_seconds(action, now)


def stranded_limit(action: Action, settings: Settings, now: float) -> float:
    """Until then an autoscaler may bring a node for pods that have none to go to."""
    lasted = action.clock.stalled_for(StallKind.STRANDED, now)
    return now - lasted + settings.durations.for_autoscaler if lasted else math.inf


def may_sound_alarm(action: Action, settings: Settings, now: float) -> bool:
    return is_routine(action) and not action.alarmed and now >= half_time(action, settings, now)


def is_blocked(wait: Wait, action: Action, settings: Settings, now: float) -> bool:
    """Whether the wait is stuck. A single error does not count, nor does a queue that moves."""
    stuck_for = min(action.clock.stalled_for(wait.stall, now), now - wait.moved_at)
    return wait.blocked and stuck_for >= settings.durations.until_blocked


def next_limit(action: Action, settings: Settings, now: float) -> float | None:
    limits = (
        half_time(action, settings, now),
        deadline(action, settings, now),
        last_seconds(action, now),
        final_limit(action, now),
        stranded_limit(action, settings, now),
        *(cut_off.due_at for cut_off in action.drain.cut_offs),
    )
    return min((limit for limit in limits if now < limit < math.inf), default=None)


def goes_on_without_cluster(action: Action, settings: Settings, now: float) -> bool:
    down_for = action.clock.stalled_for(StallKind.CLUSTER_DOWN, now)
    return action.is_forced and down_for >= settings.durations.until_outage


def is_routine(action: Action) -> bool:
    """The drain timeout's alarm and policy apply to it."""
    return causes.of(action).is_routine and not action.is_forced


def pause_seconds(wait: Wait, action: Action, settings: Settings, now: float, jitter: float) -> int:
    if wait.until is not None:
        seconds = wait.until - now
    elif wait.blocked and not action.is_hurried:
        seconds = round(
            settings.durations.backoff(action.clock.stalled_for(wait.stall, now)) * jitter
        )
    elif action.phase is Phase.DEREGISTER and not (action.is_hurried or wait.is_undecided):
        seconds = settings.durations.backoff(now - action.phase_started_at)
    else:
        seconds = settings.poll_seconds
    if limit := next_limit(by_the_wall(action), settings, now):
        seconds = min(seconds, limit - now)
    longest = min(LONGEST_PAUSE_SECONDS, action.hook.heartbeat_seconds // HEARTBEATS_PER_TIMEOUT)
    return max(1, min(math.ceil(seconds), longest))
