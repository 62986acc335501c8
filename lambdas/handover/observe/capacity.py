"""Finds out whether a pod's replacement has a node to run on, or can get one."""

from itertools import islice

from handover.decide.departure import pods, termination
from handover.kube import workloads
from handover.model.groups import Group
from handover.model.losses import LossKind
from handover.model.objects import Node, Pod
from handover.observe.step import Step

NODES_ASKED = 2


def on_a_node(step: Step, pod: Pod) -> bool:
    return workloads.has_room(step.outside.cluster, pod)


def is_being_made(step: Step) -> bool:
    """The node's own group is still trying to launch capacity, which a sibling pod will need."""
    own = (group for group in step.groups() if group.name == step.action.group)
    return any(termination.is_supplying(g, step.action, step.settings, step.now) for g in own)


def is_owed_a_node(step: Step) -> bool:
    """Until its group is emptied, a last pod with nowhere to go stays where it is."""
    return step.keeps(LossKind.LAST_POD) and step.known_group.desired > 0


def can_come(step: Step, pod: Pod) -> bool:
    """Some group is bringing a node that would suit it, and there is still time to wait for it."""
    if is_owed_a_node(step):
        return True
    if not (step.keeps(LossKind.LAST_POD) or pods.is_early(step.action, step.settings, step.now)):
        return False
    return any(
        termination.is_supplying(group, step.action, step.settings, step.now)
        and (group.name == step.action.group or _would_suit(step, group, pod))
        for group in step.groups()
    )


def is_stranded(step: Step, refused: list[Pod]) -> bool:
    """No node is left or coming: in the cluster or, once their group is emptied, for these pods."""
    action = step.action
    if any(termination.is_supplying(g, action, step.settings, step.now) for g in step.groups()):
        return False
    if step.groups() and not step.group().desired and not any(on_a_node(step, p) for p in refused):
        return True
    schedulable = step.outside.cluster.each(
        Node, "nodes", page=workloads.SMALL_PAGE, fieldSelector="spec.unschedulable=false"
    )
    leaving = {step.node_name, *step.ahead().nodes}
    return all(node.name in leaving or node.is_fargate for node in schedulable)


def _would_suit(step: Step, group: Group, pod: Pod) -> bool:
    """Judges by the nodes that the group has. A group with none is assumed to suit the pod."""
    members = sorted(group.members, key=lambda member: not member.is_in_service)
    for member in islice(members, NODES_ASKED):
        machine = step.outside.ec2.machine(member.instance_id)
        if node := step.outside.nodes.find(member.instance_id, machine, since=0):
            lasting = tuple(taint for taint in node.taints if not taint.key.startswith("node."))
            return pod.spec.fits(node.model_copy(update={"taints": lasting}))
    return True
