"""What a wait turns into when it has lasted too long: an alarm, the deadline, or AWS's limit.

A drain that would lose something raises the alarm and holds its hook. At AWS's limit its instance
is retained. Only a rule's own verdict condemns a node or overrides a budget. While Handover cannot
reach one, it holds the hook too, and objects to the refresh if the doubt lasts.
"""

from dataclasses import dataclass, replace

from handover.decide.departure import termination
from handover.decide.departure.obstacles import with_remedy
from handover.decide.effects import Effect, ObjectToRefresh, Retain, Share, Warn, remember
from handover.decide.launch import gate
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Finish, Wait, WaitKind, do
from handover.errors import ClusterUnavailable
from handover.model.action import Outcome, Phase
from handover.model.clock import StallKind
from handover.model.drain_queue import ForcedNode
from handover.model.groups import Group
from handover.model.losses import Loss
from handover.model.refreshes import Ground
from handover.settings import OVERTIME_SECONDS
from handover.text import joined, storable

# While the old node is still there, a launch can sit out a long outage of ours.
OUTAGE_IN_REFRESH_SECONDS = 1800
# While heartbeats fail, a drain starts evicting at this share of the hook's heartbeat timeout.
EVICT_WITHOUT_HEARTBEATS = 1 / 2
NO_CLUSTER = "ResourceNotFoundException"


@dataclass(frozen=True)
class Surroundings:
    """The defaults are for when Auto Scaling will not say."""

    group: Group | None = None
    is_refreshing: bool = True
    forced: ForcedNode | None = None  # None unless the drain is overdue
    losses: tuple[Loss, ...] | None = None  # None if they have not been read


def escalate(wait: Wait, facts: Surroundings, timing: Timing) -> Decision | None:
    """None lets the wait stand."""
    action, settings, now, timed = timing.action, timing.settings, timing.now, timing.during(wait)
    if action.phase.is_launching:
        return _overdue_launch(wait, facts, timed) if timed.is_overdue else None
    # Nobody will mend an outage of what is being deleted.
    is_deleted = bool(facts.group and facts.group.is_being_deleted)
    is_deleted = is_deleted or bool(wait.error and wait.error.code == NO_CLUSTER)
    timing = timed if is_deleted else timing
    if now >= timing.final_limit:
        ending = termination.cut_short(action, wait.reason)
        return do(Warn(f"out of time while {wait.reason}"), then=ending)
    if action.is_forced:
        return None
    is_kept = not is_deleted and (settings.keeps_what_would_be_lost or facts.losses != ())
    if now >= timing.last_call:
        return (is_kept and _retain_at_last(wait, facts, timing)) or _force(wait, timing)
    if why := _cause_for_alarm(wait, facts, timed):
        objection = ObjectToRefresh(Ground.STUCK_DRAIN, why, raises_alarm=True)
        return do(Warn(why), objection, remember(alarmed=True), then=Again())
    is_stranded = now >= timing.stranded_limit and facts.losses == ()
    is_retained = settings.on_drain_timeout == "retain"
    if wait.kind is WaitKind.STRANDED and is_stranded and not is_retained:
        # Nodes take turns so that pods can start elsewhere, and here no node is left for them.
        nowhere = replace(wait, reason=f"{wait.reason}, with no node left to move to")
        return _overdue_drain(nowhere, None, timing)
    if not timing.is_overdue or (wait.is_undecided and not is_deleted):
        return None
    # Work that had the whole timeout still has to stop, and so do the pods that come after it.
    is_winding_up = action.drain.has_cut_work_short and not (wait.blocked or wait.obstacles)
    if is_winding_up and now < timing.deadline + timing.durations.until_blocked:
        return None
    if not is_kept:
        return _overdue_drain(wait, facts.forced, timing)
    if not action.is_routine:
        # A launch hook cannot retain. The termination hook that follows it goes on with the drain.
        return do(then=termination.cut_short(action, wait.reason))
    can_retain = is_retained and facts.group and facts.group.retains_abandoned
    return _retained(wait) if can_retain else None


def _cause_for_alarm(wait: Wait, facts: Surroundings, timing: Timing) -> str | None:
    action, now, is_overdue = timing.action, timing.now, timing.is_overdue
    if action.alarmed or wait.kind is WaitKind.STRANDED or not action.is_routine:
        return None
    if certain := [str(loss) for loss in facts.losses or () if loss.is_lasting or is_overdue]:
        return joined(certain)
    if now >= timing.half_time and timing.is_blocked(wait):
        return f"blocked with half the drain timeout gone, {with_remedy(wait.reason)}"
    # Any wait may turn out to be endless, and a drain that is held has no other end.
    changed_at = action.timeline[-1].at if action.timeline and wait.reason == action.reason else now
    moved_at = max(changed_at, action.chain.shrunk_at, wait.moved_at)
    stands_still = now >= moved_at + timing.durations.until_blocked
    if is_overdue and stands_still and timing.settings.on_drain_timeout == "hold":
        return f"blocked with the drain timeout gone, {with_remedy(wait.reason)}"
    return None


def may_evict_meanwhile(wait: Wait, timing: Timing) -> bool:
    """The node's targets have to wait, which need not hold up the pods that do not serve them."""
    action, now = timing.action, timing.now
    lacks_aws = wait.stops_clock and not isinstance(wait.error, ClusterUnavailable)
    if not (lacks_aws and action.drain.cordoned_at):
        return wait.kind is WaitKind.QUEUED
    # Without AWS a pod cannot leave its target groups first.
    has_lasted = timing.has_lasted(StallKind.AWS_DOWN)
    is_late = (has_lasted or not wait.error) and now >= timing.during(wait).half_time
    return action.is_hurried or is_late or now >= timing.unheard_for(EVICT_WITHOUT_HEARTBEATS)


def _overdue_drain(wait: Wait, forced: ForcedNode | None, timing: Timing) -> Decision:
    action, now, effects = timing.action, timing.now, list[Effect]()
    if action.is_routine and not action.fault:
        # The next batch would meet the same obstacle.
        node = action.node or action.instance_id
        why = f"the drain of {node} ran out of time while {wait.reason}"
        effects += [ObjectToRefresh(Ground.STUCK_DRAIN, why), remember(fault=storable(wait.reason))]
    if forced:
        if forced.instance_id != action.instance_id and forced.expires_at > now:
            reason = f"past the deadline, behind {forced.node or forced.instance_id}; {wait.reason}"
            return do(*effects, then=replace(wait, reason=reason, until=None))
        own = {"instance_id": action.instance_id, "node": action.node}
        effects.append(Share(forced.but(**own, expires_at=now + OVERTIME_SECONDS)))
    return _force(wait, timing).after(*effects)


def _retain_at_last(wait: Wait, facts: Surroundings, timing: Timing) -> Decision | None:
    """None if the instance cannot be retained, and had better be drained while there is time."""
    if not (facts.group and timing.action.gives_up_place):
        return None
    if facts.group.retains_abandoned:
        return _retained(wait)
    return do(Retain(), then=Again()) if timing.now < timing.before_hook_ends(2 / 3) else None


def _retained(wait: Wait) -> Decision:
    return do(then=Finish(Outcome.RETAINED, f"given up at the deadline while {wait.reason}"))


def _force(wait: Wait, timing: Timing) -> Decision:
    fault, clock = timing.action.fault or storable(wait.reason), timing.action.clock
    forced = remember(forced_at=timing.now, clock=clock.restarted(timing.now), fault=fault)
    warning = Warn(f"budgets no longer hold, since the deadline has passed while {wait.reason}")
    return do(warning, forced, then=Again())


def _overdue_launch(wait: Wait, facts: Surroundings, timing: Timing) -> Decision | None:
    """Handles a launch that is overdue in a step where `gate` could not give its verdict."""
    action, settings, now = timing.action, timing.settings, timing.now
    if not wait.is_undecided:
        was_never_ready = action.phase is Phase.JOIN and action.launch.node_ready_at is None
        return gate.give_up(wait.reason, None, timing) if was_never_ready else None
    is_outage = wait.kind is WaitKind.OUTAGE
    is_down = is_outage and timing.has_lasted(wait.stall)
    if (is_down and settings.on_launch_timeout == "continue") or now >= timing.last_call:
        return gate.give_up(wait.reason, None, timing)
    lasted = timing.stalled_for(wait.stall) if is_outage else now - timing.deadline
    if lasted < timing.durations.for_health_check:
        return None  # a blip is no reason to stop checking
    if facts.is_refreshing:
        if now < timing.deadline + OUTAGE_IN_REFRESH_SECONDS:
            return None
        if not action.alarmed:
            why = f"the launch of {action.instance_id} cannot be checked while {wait.reason}"
            objection = ObjectToRefresh(Ground.UNCHECKED_LAUNCH, why)
            return do(Warn(why), objection, remember(alarmed=True), then=Again())
    # For a surplus node that is let in, Auto Scaling would terminate one that is known to work.
    is_needed = facts.group and facts.group.is_short
    if settings.strict_launches or not is_needed:
        return None
    return gate.let_in_unverified(wait.reason, None)
