"""The short phases of a termination. The two long ones are `deregister` and `drain`.

A Node stops listing a volume when the detach starts. Only the removal of its VolumeAttachment says
that it is over. Those cannot be selected by node, but their names follow from what the Node listed,
so that is noted before the pods go.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from handover.decide.departure import marks
from handover.decide.effects import Share, Warn, remember
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Finish, Next, Wait, do
from handover.model.action import Action, Outcome, Transition
from handover.model.drain_queue import QueuePosition
from handover.model.groups import Group
from handover.model.objects import Node

DETACH_SECONDS = 300
DEAD_KUBELET_DETACH_SECONDS = 60
UNSEEN = (
    "the cluster does not allow get volumeattachments, so a volume may still be detaching; "
    "apply the output of handover rbac"
)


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
    """Joins the drain queue, and joins again once hurried, as others can then not count on it.

    A blocked drain goes to the back, since what blocks it may be waiting for a node behind it.
    """
    action, drain, until = timing.action, timing.action.drain, timing.outlasting_any_hook
    stuck_for = min(timing.waited(is_blocked=True), timing.now - drain.queued_at)
    is_at_rest = drain.targets_drained and not (drain.cut_offs or drain.asked)
    gives_way = is_at_rest and stuck_for >= timing.durations.until_blocked
    if drain.queued_as_hurried == action.is_hurried and not gives_way:
        return None
    position = QueuePosition(
        instance_id=action.instance_id, node=node_name, hurried=action.is_hurried, expires_at=until
    )
    queued = remember(queued_as_hurried=action.is_hurried, queued_at=timing.now)
    # If a worker died halfway and nobody drew again, every other node would count as ahead.
    return do(remember(queued_as_hurried=None), Share(position), queued, then=Again())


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
    drain, name = action.drain, node or action.node
    is_reclaimed = action.hook.reclaim_at is not None
    if action.transition is Transition.LAUNCH:
        outcome = Outcome.RECLAIMED if is_reclaimed else Outcome.ABANDONED
        return Finish(outcome, f"gave up {action.fault}")
    if action.is_forced and not is_reclaimed:
        return Finish(Outcome.FORCED, f"forced out at the deadline while {action.fault}")
    outcome = Outcome.INTERRUPTED if is_reclaimed else Outcome.DRAINED
    if node is None and drain.cordoned_at is None:
        return Finish(outcome, "deregistered; there is no running node to drain")
    if drain.pods_left_behind is None:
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


@dataclass(frozen=True)
class Detaching:
    node: Node | None
    staying: frozenset[str] = frozenset()  # the volume handles of pods that do not leave
    attachment: str | None = None  # a volume that the Node has dropped, but that is still attached
    is_forbidden: bool = False  # to read VolumeAttachments

    def leaving(self, volumes: Iterable[str]) -> list[str]:
        return [volume for volume in volumes if not volume.endswith(tuple(self.staying))]

    @property
    def listed(self) -> list[str]:
        return self.leaving(volume.name for volume in self.node.volumes) if self.node else []


def note_volumes(node: Node | None, timing: Timing) -> Decision | None:
    # A volume that is still attaching is in use, and not yet listed as attached.
    seen = {*node.volumes_in_use, *(volume.name for volume in node.volumes)} if node else set()
    if seen.issubset(timing.action.drain.volumes):
        return None
    return do(remember(volumes=tuple(sorted({*seen, *timing.action.drain.volumes}))), then=Again())


def await_detach(facts: Detaching, timing: Timing) -> Decision:
    """An instance that stops with a volume attached delays the pod's next start by minutes."""
    node, attached = facts.node, next(iter(facts.listed), facts.attachment)
    if facts.is_forbidden:
        return do(Warn(UNSEEN), then=conclusion(timing.action, node))
    if node is None or attached is None:
        ending = conclusion(timing.action, node)
        is_lost = ending.outcome is Outcome.SUPERSEDED
        return do(*([Warn(ending.reason)] if is_lost else []), then=ending)
    patience = DEAD_KUBELET_DETACH_SECONDS if node.has_dead_kubelet else DETACH_SECONDS
    if timing.waited(is_blocked=False) < patience:
        return do(then=Wait(f"waiting for volume {attached} to detach"))
    warning = Warn(f"volume {attached} is still attached after {patience} s")
    return do(warning, then=conclusion(timing.action, node, attached))
