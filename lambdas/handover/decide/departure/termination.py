"""The short phases of a termination. The two long ones are `deregister` and `drain`."""

from collections.abc import Iterable

from handover.decide.departure import causes, marks, pods
from handover.decide.effects import Warn, remember
from handover.decide.verdicts import Decision, Finish, Next, Wait, do
from handover.model.action import Action, Outcome, Transition
from handover.model.groups import Group
from handover.model.objects import Node, Pod
from handover.settings import Settings


def mark_leaving(node: Node | None, action: Action, settings: Settings, now: float) -> Decision:
    if node is None:
        return do(then=Next())
    return do(
        *marks.cordon(node), remember(cordoned_at=action.drain.cordoned_at or now), then=Next()
    )


def await_replacement(
    group: Group | None, action: Action, settings: Settings, now: float
) -> Decision:
    """The group is None if there is no node, or one that is down with all its pods."""
    waited = now - action.started_at
    if not (group and group.is_short and causes.of(action).awaits_node) or action.is_forced:
        return do(then=Next())
    if not pods.is_early(action, settings, now):
        return do(Warn(f"group {group.name} has no replacement in service yet"), then=Next())
    coming = group.launching(besides=action.instance_id)
    may_start = group.expects_newcomer(action.instance_id)
    if not coming and not (may_start and waited < settings.durations.for_launch_to_begin):
        return do(then=Next())
    capacity = f"group {group.name} has {group.in_service} of {group.desired} in service"
    return do(remember(is_replaced=True), then=Wait(f"waiting for a replacement: {capacity}"))


def still_serves(pods_on_node: Iterable[Pod]) -> bool:
    return any(pod.is_serving and not pod.stays_with_node for pod in pods_on_node)


def is_supplying(group: Group, action: Action, settings: Settings, now: float) -> bool:
    """Whether the group is bringing a node. Another group gets only a moment to start one."""
    if group.launching(besides=action.instance_id):
        return True
    is_soon = now < action.started_at + settings.durations.for_launch_to_begin
    return group.expects_newcomer(action.instance_id) and (group.name == action.group or is_soon)


def conclusion(action: Action, node: Node | None, attached_volume: str | None = None) -> Finish:
    """The last phase has ended. The outcome claims no more than was seen."""
    cause, name = causes.of(action), node or action.node
    is_unseen = (
        node is None
        and action.drain.cordoned_at is not None
        and action.drain.pods_left_behind is None
    )
    if action.transition is Transition.LAUNCH and cause.outcome:
        return Finish(cause.outcome, f"gave up {action.fault}")
    if action.is_forced and cause.is_routine:
        return Finish(Outcome.FORCED, f"forced out at the deadline while {action.fault}")
    if is_unseen:
        reason = f"node {name} was lost before its pods were seen to leave"
        return Finish(cause.outcome or Outcome.SUPERSEDED, reason)
    if action.drain.cordoned_at is None and node is None:
        reason = "deregistered; there is no running node to drain"
        return Finish(cause.outcome or Outcome.DRAINED, reason)
    reason = f"targets, pods and volumes have left node {name}"
    if cause.outcome:
        reason = "drained ahead of a Spot interruption"
    exceptions = (
        [f"{action.drain.pods_left_behind} pod(s)"] if action.drain.pods_left_behind else []
    )
    exceptions += [f"volume {attached_volume}"] if attached_volume else []
    reason += f", except for {' and '.join(exceptions)}" if exceptions else ""
    reason += f", by force after {action.fault}" if action.is_forced else ""
    return Finish(cause.outcome or Outcome.DRAINED, reason)


def cut_short(action: Action, awaited: str) -> Finish:
    """The hook's limit or a Spot reclaim has come before the last phase has ended."""
    if causes.of(action) is causes.SPOT:
        return Finish(Outcome.INTERRUPTED, f"a Spot interruption ended the drain while {awaited}")
    return conclusion(action.but(forced_at=0, fault=action.fault or awaited), None)
