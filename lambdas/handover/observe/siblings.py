"""Fetches what would go on serving if this node's pods left, and where others could start.

One short list of a pod's siblings settles most pods. Their owner is read only if none of those is
staying.
"""

import math
from collections.abc import Iterable
from functools import partial
from itertools import islice

from handover.decide.departure import surge, termination
from handover.decide.departure.replacement import AddressReadings, Room, Workload
from handover.kube import workloads
from handover.kube.workloads import SMALL_PAGE
from handover.model import placement
from handover.model.action import Phase
from handover.model.balancers import Health
from handover.model.groups import Group
from handover.model.losses import LossKind
from handover.model.objects import Pod
from handover.model.recovery import WorkloadKey
from handover.model.selectors import Selector
from handover.names import ROLLOUT_HASH_LABEL
from handover.observe import recovery
from handover.observe.step import Step

SMALL_WORKLOAD = 20
NODES_ASKED = 2


def workloads_within(
    step: Step, pods: tuple[Pod, ...], until: float
) -> tuple[dict[str, Workload], frozenset[str]]:
    """By pod UID, and the UIDs of the pods that there was no time for."""
    by_lineage: dict[object, Workload | None] = {}
    by_uid, unread = {}, set()
    for pod in (pod for pod in pods if pod.is_serving):
        lineage = workloads.lineage(pod)
        key = lineage, pod.labels.get(ROLLOUT_HASH_LABEL)
        if lineage and key not in by_lineage:
            if by_lineage and step.now > until:
                unread.add(pod.uid)
                continue
            by_lineage[key] = _workload(step, pod, lineage)
        if workload := by_lineage.get(key):
            by_uid[pod.uid] = workload
    return by_uid, frozenset(unread)


def address_readings(step: Step, pods: tuple[Pod, ...]) -> AddressReadings:
    serving = [pod for pod in pods if pod.is_serving and pod.uid not in step.refusals]
    groups = step.balancers(by_address=True) if serving else ()
    relevant = [b for b in groups if b.service is None or any(map(b.service.selects, serving))]
    readings = step.outside.balancers.read(balancer.id for balancer in relevant)
    return tuple((balancer.service, readings[balancer.id]) for balancer in relevant)


def surge_obstacles(
    step: Step, pods: Iterable[tuple[Pod, Workload | None]]
) -> dict[str, str | None]:
    """For each pod that would gain by a surge, why it cannot have one."""
    cluster, found = step.outside.cluster, {}
    for pod, workload in () if step.action.is_forced else pods:
        may_ask = pod.uid not in step.tried and not (workload and workload.room is Room.NONE)
        is_single = workload is not None and workload.replicas <= 1
        if may_ask and surge.is_needed(pod, is_single, step.budgets_of(pod)):
            owner = workloads.top_owner(cluster, pod)
            claims = workloads.claims_of(cluster, pod)
            found[pod.uid] = surge.obstacle(pod, owner, claims, step.settings)
    return found


def last_moved_at(step: Step, pods: Iterable[Pod]) -> float:
    """When the workload that has stood still for longest last had a pod that was starting."""
    cluster, now = step.outside.cluster, step.now

    def moved_at(key: WorkloadKey | None, pod: Pod) -> float:
        listed = cluster.pods(pod.namespace, workloads.selector_of(cluster, pod))
        own = (other for other in listed if workloads.lineage(other) == key)
        return max((now if each.is_starting(now) else each.created_at for each in own), default=0)

    one_of_each = {workloads.lineage(pod): pod for pod in pods}
    return min((moved_at(key, pod) for key, pod in one_of_each.items()), default=0)


def _workload(step: Step, pod: Pod, lineage: WorkloadKey) -> Workload | None:
    cluster, leaving = step.outside.cluster, step.gone_nodes
    name = "{} {}/{}".format(*lineage)
    # While it waits for a node, only the nodes are read. This stand-in can only keep the pod.
    until = 0 if step.action.is_hurried else step.action.drain.no_node_until.get(pod.uid, 0)
    if step.now < until and room_for(step, pod, 2) is Room.NONE:
        return Workload(name, 2, (pod,), Room.NONE, unread_until=until)

    key = workloads.owner_key(pod)
    one_by_one = (not key or key[0] == "StatefulSet") and not step.budgets_of(pod)
    # A short sample can miss the siblings that have failed, which a check would have found.
    enough = SMALL_WORKLOAD if recovery.is_check_late(step) else workloads.ENOUGH_SIBLINGS

    def siblings(selector: Selector, running_only: bool = True) -> tuple[Pod, ...]:
        phase = workloads.RUNNING if running_only and not one_by_one else ""
        listed = cluster.pods(pod.namespace, selector, phase, SMALL_PAGE)
        # Selectors can overlap. Only the owner says whose a pod is.
        own = (other for other in listed if workloads.lineage(other) == lineage)
        return tuple(
            step.as_seen(workloads.sample(own, leaving, math.inf if one_by_one else enough))
        )

    def one_stays(pods: Iterable[Pod]) -> bool:
        return any(other.is_serving and other.spec.node_name not in leaving for other in pods)

    # Most pods have a twin that stays. That takes one read to see, or none just after a count.
    counted_at, counted = step.counted.pop(lineage, (0, []))
    is_fresh = step.now < counted_at + step.settings.poll_seconds and lineage[0] != "Rollout"
    pods = tuple(counted) if is_fresh else siblings(workloads.twin_selector(pod))
    if one_stays(pods) and not (pod.surged_from or one_by_one):
        return Workload(name, max(2, len(pods)), pods)
    owner = workloads.top_owner(cluster, pod)
    wanted = owner.replicas if owner else 0
    # If a Service selects its revision alone, a Rollout's preview pods cannot stand in for it.
    is_apart = wanted > 1 and any(ROLLOUT_HASH_LABEL in s.selector for s in step.services_of(pod))
    if (lineage[0] == "Rollout" and not is_apart) or not key:  # only its pods show what it wishes
        pods = siblings(workloads.selector_of(cluster, pod), running_only=False)
        live = sum(not other.is_finished for other in pods)
        replicas = max(wanted, live, recovery.most_counted(step, lineage))
    elif owner:
        replicas = wanted
        # Pending siblings say why none serves, but a large workload can have thousands.
        pods = siblings(owner.selector, running_only=replicas > SMALL_WORKLOAD)
        if replicas > SMALL_WORKLOAD and not one_stays(pods):
            pending = cluster.pods(pod.namespace, owner.selector, workloads.PENDING, SMALL_PAGE)
            pods += tuple(islice(pending, SMALL_PAGE))
    else:
        return None
    room = Room.THERE if one_stays(pods) else room_for(step, pod, replicas)
    shortfall = recovery.shortfall(step, pod, pods, replicas)
    targets = frozenset(() if one_by_one else _targets_ahead(step, pod, pods))
    return Workload(name, replicas, pods, room, shortfall, one_by_one, targets)


def _targets_ahead(step: Step, pod: Pod, siblings: Iterable[Pod]) -> list[str]:
    """No target counts on a pod that gets no traffic, and one may be waiting for it to move."""
    ahead = {other.spec.node_name for other in siblings} & step.ahead().nodes
    balancers = step.balancers() if ahead and step.action.phase is Phase.DRAIN else ()
    local = (b.id for b in balancers if b.local_service and b.local_service.selects(pod))
    readings = step.outside.balancers.read(local).values()
    is_target = any(Health.HEALTHY in each.healths(*step.ahead().instances) for each in readings)
    nodes = map(step.outside.nodes.named, sorted(ahead if is_target else ()))
    return [node.name for node in nodes if node and not node.is_excluded]


def room_for(step: Step, pod: Pod, replicas: int) -> Room:
    """A node is coming if a group is bringing one that suits, and there is time to wait for it."""
    if _has_node(step, pod):
        return Room.THERE
    may_wait = step.keeps(LossKind.LAST_POD) or step.timing.is_early
    # Its siblings need its own group's next node, however long that takes.
    is_coming = is_owed_a_node(step, or_waits=step.timing.is_early) or any(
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


def is_owed_a_node(step: Step, *, or_waits: bool = False) -> bool:
    """Until its group is emptied, a last pod with nowhere to go stays where it is."""
    may_stay = step.keeps(LossKind.LAST_POD) or (or_waits and not step.action.is_hurried)
    return may_stay and step.known_group.desired > 0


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
