"""Fetches the facts that each rule of a departure needs. Nothing here writes.

Each step reads its Node and that Node's pods, so a long wait costs more reads for each evicted pod.
"""

import hashlib
import math
from dataclasses import replace

from handover.decide.departure import deregister, evictions
from handover.decide.departure.evictions import PodsOnNode
from handover.decide.departure.leaving import Leaving, LocalEndpoints, TargetContext
from handover.decide.departure.replacement import Workload
from handover.decide.departure.termination import Detaching
from handover.decide.verdicts import Disposition
from handover.errors import ignoring
from handover.kube import workloads
from handover.kube.cluster import Cluster
from handover.kube.workloads import volumes_of
from handover.model.balancers import Balancer, Health, Reading
from handover.model.groups import Group
from handover.model.objects import Node, Object, Pod, Service
from handover.model.selectors import Selector
from handover.observe import recovery, siblings
from handover.observe.step import Step

LOOK_SECONDS = 3
CSI_PREFIX = "kubernetes.io/csi/"  # Only such a volume has a VolumeAttachment.


def group_of_node(step: Step) -> Group | None:
    """A launch that is held for a recovery serves already, so it counts as in service."""
    is_up = step.node and step.node.is_ready
    has_work = is_up or any(pod.is_serving and not pod.stays_with_node for pod in step.pods)
    group = step.group() if has_work and not step.action.is_hurried else None
    if not (group and group.is_short and group.launching(besides=step.action.instance_id)):
        return group
    held = step.outside.state.held.of(group.name).all()
    members = (
        replace(m, state="InService") if m.is_launching and m.instance_id in held else m
        for m in group.members
    )
    return replace(group, members=tuple(members))


def leaving(step: Step) -> Leaving:
    elb, node, balancers = step.outside.balancers, step.node, step.balancers()
    # Delays are read first because they stay cached. Readings age, and would use up the rate limit
    # again at each try.
    delays = elb.delays([balancer.id for balancer in balancers])
    readings = elb.read((balancer.id for balancer in balancers), since=step.action.started_at)
    left = [b for b in balancers if deregister.must_leave(b, readings[b.id], node, step.action)]
    local_endpoints = _endpoints(step, left, readings)
    movable = [b for b in local_endpoints.values() if b.here and b.selects_replacements]
    obstacles = siblings.surge_obstacles(step, ((b.here[0], b.workload) for b in movable))
    lingering = {uid: evictions.lingering(name) for uid, name in step.asked.items()}
    facts = Leaving(
        node=node,
        ahead=step.ahead(),
        groups=step.groups(),
        balancers=balancers,
        readings=readings,
        delays={balancer.id: delays[balancer.id] for balancer in left},
        endpoints=local_endpoints,
        refusals=step.refusals | lingering,
        skips_target_waits=step.skips_target_waits,
        losses=step.losses(),
        services=step.services_of(*step.pods) if node else (),
        can_surge=frozenset(uid for uid, obstacle in obstacles.items() if obstacle is None),
    )
    contexts = [TargetContext(balancer, facts, step.timing) for balancer in left]
    alone = (context.balancer.id for context in contexts if context.is_last_in_zone)
    zonal = frozenset(balancer_id for balancer_id in alone if not elb.crosses_zones(balancer_id))
    if any(context.is_last for context in contexts):
        unrecovered = recovery.unrecovered_balancers(step)
        is_kept = node and siblings.is_owed_a_node(step)
        facts = replace(facts, unrecovered=unrecovered, pods=step.pods if is_kept else ())
    return replace(facts, zonal=zonal)


def due_readings(step: Step) -> dict[str, Reading]:
    draining = step.action.drain.deregistrations
    due = {d.balancer: d.look_at for d in draining if not d.drained and d.look_at <= step.now}
    return step.outside.balancers.read_some(list(due), len(draining), max(due.values(), default=0))


def pods_on_node(step: Step) -> PodsOnNode:
    if step.node is None:
        return PodsOnNode()
    facts = PodsOnNode(
        node=step.node,
        pods=step.pods,
        services=step.services_of(*step.pods),
        refusals=step.refusals,
        asked=frozenset(step.asked),
        losses=step.losses(),
    )
    verdicts = evictions.judge(facts, step.timing)
    due = tuple(verdict.pod for verdict in verdicts if verdict.disposition is Disposition.GOES)
    refused = [verdict.pod for verdict in verdicts if verdict.pod.uid in step.refusals]
    facts = replace(facts, is_stranded=bool(refused) and siblings.is_stranded(step, refused))
    facts = _with_siblings(step, facts, due)
    if any(verdict.disposition is Disposition.LAST for verdict in verdicts):
        verdicts = evictions.judge(facts, step.timing)
        waiting = (verdict.pod for verdict in verdicts if verdict.disposition is Disposition.LAST)
        overtaking = tuple(pod for pod in waiting if evictions.may_overtake(pod, verdicts))
        facts = _with_siblings(step, facts, overtaking)
    asking = [p for p in step.pods if p.uid in step.refusals or p.uid in facts.workloads]
    obstacles = siblings.surge_obstacles(step, ((p, facts.workloads.get(p.uid)) for p in asking))
    facts = replace(facts, surge_obstacles=obstacles)
    if step.timing.may_sound_alarm:
        members = [p for p in due if (w := facts.workloads.get(p.uid)) and w.moves_one_by_one]
        facts = replace(facts, moved_at=siblings.last_moved_at(step, (*refused, *members)))
    return facts


def _with_siblings(step: Step, facts: PodsOnNode, pods: tuple[Pod, ...]) -> PodsOnNode:
    if not pods:
        return facts
    # In short rounds, so that one failed read does not waste many.
    seconds = min(LOOK_SECONDS, (step.stop_by - step.now) / 2)
    workloads, unread = siblings.workloads_within(step, pods, step.now + seconds)
    readings = () if step.action.is_forced else siblings.address_readings(step, pods)
    is_any_down = any(not pod.is_ready for each in workloads.values() for pod in each.pods)
    refresh = step.running_refresh() if is_any_down and not step.without_aws else None
    return replace(
        facts,
        workloads={**facts.workloads, **workloads},
        unread=facts.unread | unread,
        ahead=step.ahead(),
        address_readings=facts.address_readings + readings,
        refreshing_since=refresh.started_at if refresh else math.inf,
    )


def detaching(step: Step) -> Detaching:
    cluster, node = step.outside.cluster, step.node
    if not (node and (node.volumes or step.action.drain.volumes)):
        return Detaching(node)
    staying = (v for pod in step.pods if not pod.is_finished for v in volumes_of(cluster, pod))
    facts = Detaching(node, frozenset(volume.handle for volume in staying if volume.handle))
    if facts.listed:
        return facts
    noted = (v for v in facts.leaving(step.action.drain.volumes) if v.startswith(CSI_PREFIX))
    with ignoring("403"):
        attached = (volume for volume in noted if _is_attached(cluster, volume, node))
        return replace(facts, attachment=next(attached, None))
    return replace(facts, is_forbidden=True)


def _is_attached(cluster: Cluster, volume: str, node: Node) -> bool:
    """Finds its VolumeAttachment by name, since a list of them would grow with the cluster."""
    driver, _, handle = volume.removeprefix(CSI_PREFIX).partition("^")
    digest = hashlib.sha256(f"{handle}{driver}{node}".encode()).hexdigest()
    return cluster.get(Object, "volumeattachments", f"csi-{digest}") is not None


def _endpoints(
    step: Step, balancers: list[Balancer], readings: dict[str, Reading]
) -> dict[str, LocalEndpoints]:
    # A Service without a selector has endpoints that say nothing about its pods.
    local = {b.id: s for b in balancers if step.node and (s := b.local_service) and s.selector}
    by_balancer: dict[str, LocalEndpoints] = {}
    for service in {str(service): service for service in local.values()}.values():
        sharing = [balancer_id for balancer_id, other in local.items() if other is service]
        healthy = [readings[balancer_id].having(Health.HEALTHY) for balancer_id in sharing]
        by_balancer |= dict.fromkeys(sharing, _local_endpoints(step, service, healthy))
    return by_balancer


def _local_endpoints(step: Step, service: Service, healthy: list[set[str]]) -> LocalEndpoints:
    selected = [pod for pod in step.pods if service.selects(pod) and not pod.is_finished]
    if not (here := tuple(pod for pod in selected if pod.is_serving)):
        return LocalEndpoints()
    if here[0].stays_with_node:
        # It goes only with its node, so its targets' health says all. There may be thousands.
        return LocalEndpoints(here=here, serving_instances=frozenset().union(*healthy))
    selector = Selector(match_labels=service.selector)
    pods = _pods(step, service.namespace, selector)
    elsewhere = [pod for pod in pods if pod.spec.node_name != step.node_name]
    budgets = step.outside.budgets_of(here[0], since=step.now - 1)
    budget = max(budgets, key=lambda budget: budget.desired_healthy, default=None)
    hosts = _hosts(step, elsewhere, healthy, budget.desired_healthy if budget else 0)
    staying = {pod.spec.node_name for pod in elsewhere if pod.is_serving} - step.ahead().nodes
    # The controller deregisters an unready node before ELB, or the node's pods, show it.
    serving = {hosts[name].instance_id for name in staying & hosts.keys() if hosts[name].is_ready}
    owner = workloads.top_owner(step.outside.cluster, here[0])
    # A Service for one pod, such as a broker or a primary, selects on a label that others lack.
    shared = owner is not None and service.selector.items() <= owner.template_labels.items()
    # It may also select the pods of other owners. One that stops on a leaving node is made anew.
    everywhere, leaving = (*selected, *elsewhere), step.gone_nodes
    owned = (pod for pod in everywhere if not pod.surged_from)
    shown = sum(not pod.is_deleting or pod.spec.node_name in leaving for pod in owned)
    replicas = max(shown, owner.replicas if owner and shared else 0)
    workload = Workload(f"Service {service}", replicas, everywhere)
    if not staying:
        shortfall = recovery.shortfall(step, here[0], everywhere, replicas)
        room = siblings.room_for(step, here[0], replicas)
        workload = replace(workload, room=room, shortfall=shortfall)
    if budget and budget.selector and budget.selector != selector:
        pods = _pods(step, service.namespace, budget.selector)
    budgeted = tuple(pod for pod in pods if budget and pod.is_serving)
    return LocalEndpoints(here, workload, frozenset(serving), hosts, budget, budgeted, shared)


def _pods(step: Step, namespace: str, selector: Selector) -> list[Pod]:
    listed = step.outside.cluster.pods(namespace, selector)
    return [pod for pod in step.as_seen(listed) if not pod.is_finished]


def _hosts(step: Step, pods: list[Pod], healthy: list[set[str]], needed: int) -> dict[str, Node]:
    """All of their nodes, or enough to find `needed` that serve, and one in this node's zone."""
    ahead, hosts, zones = step.ahead().nodes, {}, list[str]()
    zone = step.node.zone if step.node else ""
    for pod in sorted(pods, key=lambda pod: not pod.is_serving or pod.spec.node_name in ahead):
        name = pod.spec.node_name
        if name and name not in hosts and (node := step.outside.nodes.named(name)):
            instance_id = node.instance_id or _by_name(step, name, set().union(*healthy))
            hosts[name] = node.model_copy(update={"provider_id": node.provider_id or instance_id})
            serves = pod.is_serving and all(instance_id in instance_ids for instance_ids in healthy)
            zones += [node.zone] if serves and node.is_ready and name not in ahead else []
            if zone in zones and len(zones) >= needed:
                break
    return hosts


def _by_name(step: Step, node_name: str, instance_ids: set[str]) -> str:
    """Finds the instance of a Node with no providerID. Empty if it is none of these."""
    machine, ids = step.outside.ec2.machine, sorted(instance_ids)
    return next((each for each in ids if node_name in (each, machine(each).private_dns_name)), "")
