"""The short phases of a termination. The two long ones are `deregister` and `drain`."""

from handover.decide.departure import marks
from handover.decide.effects import Share, Warn, remember
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Finish, Next, Wait, do
from handover.model.action import Action, Outcome, Transition
from handover.model.drain_queue import QueuePosition
from handover.model.groups import Group
from handover.model.objects import Node


def mark_leaving(node: Node | None, timing: Timing) -> Decision:
    cordoned = remember(cordoned_at=timing.action.drain.cordoned_at or timing.now)
    return do(*([*marks.cordon(node), cordoned] if node else ()), then=Next())


def await_replacement(group: Group | None, timing: Timing) -> Decision:
    """The group is None if there is no node, or one that is down with all its pods."""
    action = timing.action
    if not (group and group.is_short and action.gives_up_place) or action.is_forced:
        return do(then=Next())
    if not timing.is_early:
        return do(Warn(f"group {group.name} has no replacement in service yet"), then=Next())
    if not _is_launching(group, timing):
        return do(then=Next())
    capacity = f"group {group.name} has {group.in_service} of {group.desired} in service"
    return do(remember(is_replaced=True), then=Wait(f"waiting for a replacement: {capacity}"))


def enqueue(node_name: str | None, timing: Timing) -> Decision | None:
    """Joins the drain queue, and joins again once hurried, as others can then not count on it."""
    action, until = timing.action, timing.outlasting_any_hook
    if action.drain.queued_as_hurried == action.is_hurried:
        return None
    position = QueuePosition(
        instance_id=action.instance_id, node=node_name, hurried=action.is_hurried, expires_at=until
    )
    return do(Share(position), remember(queued_as_hurried=action.is_hurried), then=Again())


def _is_launching(group: Group, timing: Timing) -> bool:
    """Auto Scaling gets only a moment to start an instance that the group is short of."""
    own = timing.action.instance_id
    is_soon = timing.now < timing.action.started_at + timing.durations.for_launch_to_begin
    return group.expects_newcomer(own) if is_soon else bool(group.launching(besides=own))


def is_supplying(group: Group, timing: Timing) -> bool:
    """Whether the group is bringing a node. Its own is awaited for longer than another."""
    is_own = group.name == timing.action.group and group.expects_newcomer(timing.action.instance_id)
    return is_own or _is_launching(group, timing)


def conclusion(action: Action, node: Node | None, attached_volume: str | None = None) -> Finish:
    """The last phase has ended. The outcome claims no more than was seen."""
    drain, name, is_reclaimed = (
        action.drain,
        node or action.node,
        action.hook.reclaim_at is not None,
    )
    if action.transition is Transition.LAUNCH:
        outcome = Outcome.RECLAIMED if is_reclaimed else Outcome.ABANDONED
        return Finish(outcome, f"gave up {action.fault}")
    if action.is_forced and not is_reclaimed:
        return Finish(Outcome.FORCED, f"forced out at the deadline while {action.fault}")
    outcome = Outcome.INTERRUPTED if is_reclaimed else Outcome.DRAINED
    if node is None and drain.cordoned_at is None:
        return Finish(outcome, "deregistered; there is no running node to drain")
    if node is None and drain.pods_left_behind is None:
        reason = f"node {name} was lost before its pods were seen to leave"
        return Finish(outcome if is_reclaimed else Outcome.SUPERSEDED, reason)
    reason = f"targets, pods and volumes have left node {name}"
    reason = "drained ahead of a Spot interruption" if is_reclaimed else reason
    exceptions = [f"{drain.pods_left_behind} pod(s)"] if drain.pods_left_behind else []
    exceptions += [f"volume {attached_volume}"] if attached_volume else []
    reason += f", except for {' and '.join(exceptions)}" if exceptions else ""
    reason += f", by force after {action.fault}" if action.is_forced else ""
    return Finish(outcome, reason)


def cut_short(action: Action, awaited: str) -> Finish:
    """The hook's limit or a Spot reclaim has come before the last phase has ended."""
    if action.transition is not Transition.LAUNCH and action.hook.reclaim_at is not None:
        return Finish(Outcome.INTERRUPTED, f"a Spot interruption ended the drain while {awaited}")
    return conclusion(action.but(forced_at=0, fault=action.fault or awaited), None)
