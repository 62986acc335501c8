"""Finds out whether a pod's replacement has a node to run on, or can get one."""

from functools import partial
from itertools import islice

from handover.decide.departure import termination
from handover.kube import workloads
from handover.model import placement
from handover.model.groups import Group
from handover.model.losses import LossKind
from handover.model.objects import Pod
from handover.model.workloads import Room
from handover.observe.step import Step

NODES_ASKED = 2


def room_for(step: Step, pod: Pod, replicas: int) -> Room:
    """A node is coming if a group is bringing one that suits, and there is time to wait for it."""
    if _has_node(step, pod):
        return Room.THERE
    may_wait = step.keeps(LossKind.LAST_POD) or step.timing.is_early
    # Its siblings need its own group's next node, however long that takes.
    is_coming = is_owed_a_node(step) or any(
        (may_wait or replicas > 1)
        if group.name == step.action.group
        else (may_wait and _would_suit(step, group, pod))
        for group in step.groups()
        if termination.is_supplying(group, step.timing)
    )
    return Room.COMING if is_coming else Room.NONE


def _has_node(step: Step, pod: Pod) -> bool:
    """Its siblings have volumes of their own, and `losses` sees to the zone of this pod's."""
    needs = pod.spec.node_name, pod.spec.node_selector, pod.spec.node_terms, pod.spec.tolerations
    read = partial(workloads.has_room, step.outside.cluster, pod, volumes=())
    return step.outside.cache.local(f"room/{needs}", step.now - step.durations.brief_reuse, read)


def is_owed_a_node(step: Step) -> bool:
    """Until its group is emptied, a last pod with nowhere to go stays where it is."""
    return step.keeps(LossKind.LAST_POD) and step.known_group.desired > 0


def is_stranded(step: Step, refused: list[Pod]) -> bool:
    """No node is left or coming: in the cluster or, once their group is emptied, for these pods."""
    if any(termination.is_supplying(g, step.timing) for g in step.groups()):
        return False
    if step.groups() and not step.group().desired and not any(_has_node(step, p) for p in refused):
        return True
    schedulable, gone = workloads.schedulable(step.outside.cluster), step.gone_nodes
    return all(node.name in gone or node.is_fargate for node in schedulable)


def _would_suit(step: Step, group: Group, pod: Pod) -> bool:
    """Judges by the nodes that the group has. A group with none is assumed to suit the pod."""
    members = sorted(group.members, key=lambda member: not member.is_in_service)
    for member in islice(members, NODES_ASKED):
        if node := step.outside.node_of(member.instance_id):
            settled = placement.settled(node, step.settings.startup_taints)
            return placement.can_run(pod.spec, settled)
    return True
