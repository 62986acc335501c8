"""What a wait turns into when it has lasted too long.

Only a rule's own verdict condemns a node or overrides a budget. While Handover cannot reach one,
it holds the hook, stops the refresh if the doubt lasts, and ends the hook as late as it can.

After 15 minutes without a heartbeat, pods are evicted even if the targets cannot drain. Overdue
nodes stop taking turns at the hook's last call, which by default is 7 hours 50 minutes after the
hook began.
"""

import math
from dataclasses import dataclass, replace

from handover.decide import deadlines, durations
from handover.decide.departure import termination
from handover.decide.launch import gate
from handover.decide.verdicts import (
    Again,
    Decision,
    Effect,
    Finish,
    StopRefresh,
    TakeTurn,
    Wait,
    WaitKind,
    Warn,
    do,
    remember,
)
from handover.errors import ClusterUnavailable
from handover.model.action import Action, Outcome, Phase
from handover.model.drain_queue import ForcedNode
from handover.settings import OVERTIME_SECONDS, Settings

# While the old node is still there, a launch can sit out a long outage of ours.
OUTAGE_IN_REFRESH_SECONDS = 1800
# An undecided drain is forced only for this last part of its overtime.
FORCED_UNDECIDED_SECONDS = 300
# While heartbeats fail, a drain starts evicting, and then forcing, at these shares of the hook's
# heartbeat timeout.
EVICT_WITHOUT_HEARTBEATS, FORCE_WITHOUT_HEARTBEATS = 1 / 2, 5 / 6


@dataclass(frozen=True)
class Demand:
    """How much a launch's group needs it. The defaults are for when Auto Scaling will not say."""

    is_refreshing: bool = True
    is_short: bool = False


UNKNOWN_DEMAND = Demand()


def as_timed(wait: Wait, action: Action, now: float) -> Action:
    return deadlines.before_this_outage(action, now) if wait.kind is WaitKind.OUTAGE else action


def escalate(
    wait: Wait,
    forced: ForcedNode | None,
    action: Action,
    settings: Settings,
    now: float,
    demand: Demand = UNKNOWN_DEMAND,
) -> Decision | None:
    """None lets the wait stand. `forced` is given when the action `needs_turn`."""
    overdue = now >= deadlines.deadline(action, settings)
    if action.phase.is_launching:
        return _overdue_launch(wait, demand, action, settings, now) if overdue else None
    if now >= deadlines.final_limit(action, settings):
        ending = termination.cut_short(action, wait.reason)
        return do(Warn(f"out of time while {wait.reason}"), then=ending)
    may_alarm = deadlines.may_sound_alarm(action, settings, now)
    if may_alarm and deadlines.is_blocked(wait, action, settings, now):
        why = f"blocked with half the drain timeout gone, {wait.reason}"
        stop = StopRefresh(why, last_try=overdue)
        return do(Warn(why), stop, remember(alarmed=True), then=Again())
    if action.is_forced:
        return None
    if wait.kind is WaitKind.STRANDED and now >= deadlines.stranded_limit(action, settings):
        # Nodes take turns so that pods can start elsewhere, and here no node is left for them.
        nowhere = replace(wait, reason=f"{wait.reason}, with no node left to move to")
        return _force(nowhere, None, action, settings, now)
    is_timing_out = deadlines.heartbeat_timeout_used(action, now) >= FORCE_WITHOUT_HEARTBEATS
    if is_timing_out and wait.kind is WaitKind.OUTAGE:
        return _force(wait, None, action, settings, now)
    postponement = _postponement(wait, action, settings, now)
    if now >= deadlines.deadline(action, settings) + postponement:
        return _force(wait, forced, action, settings, now - postponement)
    return None


def may_evict_meanwhile(wait: Wait, action: Action, settings: Settings, now: float) -> bool:
    """The node's targets have to wait, which need not hold up the pods that do not serve them."""
    if wait.kind is WaitKind.QUEUED:
        return True
    lacks_aws = wait.kind in (WaitKind.RATE_LIMITED, WaitKind.OUTAGE) and not _lacks_cluster(wait)
    is_late = now >= min(
        deadlines.half_time(action, settings), deadlines.deadline(action, settings)
    )
    may_time_out = deadlines.heartbeat_timeout_used(action, now) >= EVICT_WITHOUT_HEARTBEATS
    is_pressed = is_late or action.is_hurried or may_time_out
    return lacks_aws and is_pressed and action.drain.cordoned_at is not None


def _lacks_cluster(wait: Wait) -> bool:
    return isinstance(wait.error, ClusterUnavailable)


def _postponement(wait: Wait, action: Action, settings: Settings, now: float) -> float:
    """For how long after the deadline budgets still hold, since they have not had their chance."""
    # Without the cluster no pod can move, and forcing only lets the targets drain.
    is_cluster_down = wait.kind is WaitKind.OUTAGE and _lacks_cluster(wait)
    is_hard = action.hook.reclaim_at is not None or now >= deadlines.last_call(action, settings)
    if is_hard or is_cluster_down or not wait.is_undecided:
        return 0
    # A launch that is withdrawn may be a sound node that serves, and nothing waits for it to go.
    is_withdrawn = action.launch.gave_up_at is not None
    return math.inf if is_withdrawn else OVERTIME_SECONDS - FORCED_UNDECIDED_SECONDS


def _force(
    wait: Wait,
    forced: ForcedNode | None,
    action: Action,
    settings: Settings,
    overtime_from: float,
) -> Decision:
    effects: list[Effect] = []
    if forced is not None:
        if forced.instance_id != action.instance_id and forced.expires_at > overtime_from:
            reason = f"past the deadline, behind {forced.node or forced.instance_id}; {wait.reason}"
            return do(then=replace(wait, reason=reason, until=None))
        until = deadlines.hook_limit(action, settings)
        own = forced.but(instance_id=action.instance_id, node=action.node, expires_at=until)
        effects.append(TakeTurn(own))
    if deadlines.is_routine(action):
        # The next batch would meet the same obstacle.
        node = action.node or action.instance_id
        why = f"the drain of {node} ran out of time while {wait.reason}"
        effects.append(StopRefresh(why, last_try=True, is_blocked=False))
        if settings.on_drain_timeout == "retain":
            reason = f"retained at the deadline while {wait.reason}"
            return do(*effects, then=Finish(Outcome.RETAINED, reason))
    effects += [
        Warn(f"the deadline has passed while {wait.reason}; budgets no longer hold"),
        remember(forced_at=overtime_from, fault=action.fault or wait.reason),
    ]
    if _lacks_cluster(wait) and not (action.was_unforced or action.is_hurried):
        effects.append(remember(is_forced_unseen=True))
    return do(*effects, then=Again())


def unforce(action: Action) -> Decision:
    """The drain was forced while the cluster was down, so no budget has had its chance yet."""
    fault = action.fault if action.launch.gave_up_at is not None else ""
    undone = remember(forced_at=None, fault=fault, is_forced_unseen=False, was_unforced=True)
    return do(undone, Warn("the cluster is back, so budgets hold again"), then=Again())


def _overdue_launch(
    wait: Wait, demand: Demand, action: Action, settings: Settings, now: float
) -> Decision | None:
    """Handles a launch that is overdue in a step where `gate` could not give its verdict."""
    if not wait.is_undecided:
        was_never_ready = action.phase is Phase.JOIN and action.launch.node_ready_at is None
        return gate.give_up(wait.reason, None, settings, now) if was_never_ready else None
    is_outage, due = wait.kind is WaitKind.OUTAGE, deadlines.deadline(action, settings)
    is_let_in_anyway = is_outage and settings.on_launch_timeout == "continue"
    if is_let_in_anyway or now >= deadlines.last_call(action, settings):
        return gate.give_up(wait.reason, None, settings, now)
    since = (action.failing_since or now) if is_outage else due
    if now < since + durations.for_health_check(settings):
        return None  # a blip is no reason to stop checking
    if demand.is_refreshing:
        if now < due + OUTAGE_IN_REFRESH_SECONDS:
            return None
        if not action.alarmed:
            why = f"the launch of {action.instance_id} cannot be checked while {wait.reason}"
            stop = StopRefresh(why, is_blocked=False)
            return do(Warn(why), stop, remember(alarmed=True), then=Again())
    # For a surplus node that is let in, Auto Scaling would terminate one that is known to work.
    is_surplus = (demand.is_refreshing or action.alarmed) and not demand.is_short
    if is_surplus or settings.strict_launches:
        return None
    warning = f"let in unverified at the deadline while {wait.reason}"
    return do(Warn(warning), then=Finish(Outcome.UNVERIFIED, warning))
