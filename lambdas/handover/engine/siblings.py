"""Fetches what would go on serving if this node's pods and targets left."""

from handover.decide.fates import AddressReadings
from handover.decide.holds import Backing
from handover.engine.step import Step
from handover.kube import workloads
from handover.model.balancers import Balancer
from handover.model.objects import Node, Pod, Service, Workload
from handover.model.selectors import Selector


def bare_workload(step: Step, pod: Pod) -> Workload | None:
    found = workloads.top_owner(step.outside.cluster, pod)
    return Workload(f"{found[0]} {found[1]}", found[1].replicas) if found else None


def workloads_within(
    step: Step, pods: tuple[Pod, ...], until: float
) -> tuple[dict[str, Workload], frozenset[str]]:
    """By pod UID, and the UIDs of the pods that there was no time for."""
    by_lineage: dict[object, Workload | None] = {}
    found, unread = {}, set()
    for pod in (pod for pod in pods if pod.is_serving):
        key = workloads.lineage(pod)
        if key and key not in by_lineage:
            if by_lineage and step.now > until:
                unread.add(pod.uid)
                continue
            by_lineage[key] = _workload(step, pod, key)
        if workload := by_lineage.get(key):
            found[pod.uid] = workload
    return found, frozenset(unread)


def address_readings(step: Step, pods: tuple[Pod, ...]) -> AddressReadings:
    serving = [pod for pod in pods if pod.is_serving and pod.uid not in step.refusals]
    if not serving:
        return ()
    relevant = [
        balancer
        for balancer in step.balancers(by_address=True)
        if balancer.service is None or any(map(balancer.service.selects, serving))
    ]
    readings = step.outside.balancers.read(balancer.id for balancer in relevant)
    return tuple((balancer.service, readings[balancer.id]) for balancer in relevant)


def backings_of(step: Step, balancers: list[Balancer]) -> dict[str, Backing]:
    if step.node is None:
        return {}
    by_service: dict[str, Backing] = {}
    found = {}
    for balancer in balancers:
        # A Service without a selector has endpoints that say nothing about its pods.
        if (service := balancer.local_service) and service.selector:
            if str(service) not in by_service:
                by_service[str(service)] = _backing(step, service)
            found[balancer.id] = by_service[str(service)]
    return found


def _workload(step: Step, pod: Pod, lineage: tuple[str, str, str]) -> Workload | None:
    cluster, leaving = step.outside.cluster, _leaving_nodes(step)

    def siblings(selector: Selector) -> tuple[tuple[Pod, ...], bool]:
        # Selectors can overlap. Only the owner says whose a pod is.
        pods = step.as_seen(workloads.sample(
            cluster, pod.namespace, selector, leaving,
            running_only=True, counts=lambda other: workloads.lineage(other) == lineage,
        ))  # fmt: skip
        return tuple(pods), any(p.is_serving and p.spec.node_name not in leaving for p in pods)

    # Most pods have a twin that stays, and that takes one read to see.
    pods, one_stays = siblings(workloads.twin_selector(pod))
    if one_stays and not pod.surged_from:
        kind, namespace, name = lineage
        return Workload(f"{kind} {namespace}/{name}", max(2, len(pods)), pods)
    if not (found := workloads.top_owner(cluster, pod)):
        return None
    kind, owner = found
    pods, one_stays = siblings(owner.selector)
    return Workload(f"{kind} {owner}", owner.replicas, pods, one_stays or _has_room(step, pod))


def _backing(step: Step, service: Service) -> Backing:
    cluster = step.outside.cluster
    selected = [pod for pod in step.pods if service.selects(pod) and not pod.is_finished]
    if not (here := tuple(pod for pod in selected if pod.is_serving)):
        return Backing()
    leaving, selector = _leaving_nodes(step), Selector(match_labels=service.selector)
    pods = step.as_seen(workloads.sample(cluster, service.namespace, selector, leaving))
    elsewhere = [p for p in pods if p.spec.node_name != step.node_name and not p.is_finished]
    hosts = {pod.spec.node_name for pod in elsewhere if pod.is_serving} - leaving
    nodes = (cluster.get(Node, "nodes", name) for name in sorted(hosts))
    _, owner = workloads.top_owner(cluster, here[0]) or ("", None)
    # A Service for one pod, such as a broker or a primary, selects on a label that others lack.
    shared = owner is not None and service.selector.items() <= owner.template_labels.items()
    return Backing(
        here=here,
        elsewhere=tuple(elsewhere),
        serving_instances=frozenset(node.instance_id for node in nodes if node),
        idle_here=tuple(pod for pod in selected if not pod.is_serving),
        is_replicated=bool(shared and owner and owner.replicas > 1),
        has_room=bool(hosts) or _has_room(step, here[0]),
    )


def _has_room(step: Step, pod: Pod) -> bool:
    newcomer = any(group.expects_newcomer(step.action.instance_id) for group in step.groups())
    return newcomer or workloads.has_room(step.outside.cluster, pod)


def _leaving_nodes(step: Step) -> set[str]:
    return {step.node_name or "", *step.ahead().nodes}
