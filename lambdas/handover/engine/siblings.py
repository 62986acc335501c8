"""Fetches what would go on serving if this node's pods and targets left."""

from handover.decide.fates import AddressReadings
from handover.decide.holds import Backing
from handover.engine.step import Step
from handover.kube import workloads
from handover.model.balancers import Balancer
from handover.model.objects import Node, Pod, Service, Workload
from handover.model.reservations import Reservations
from handover.model.selectors import Selector


def bare_workload(step: Step, pod: Pod) -> Workload | None:
    found = workloads.top_owner(step.outside.cluster, pod)
    return Workload(f"{found[0]} {found[1]}", found[1].replicas) if found else None


def workloads_of(step: Step, pods: tuple[Pod, ...], reserved: Reservations) -> dict[str, Workload]:
    by_owner: dict[object, Workload | None] = {}
    found = {}
    for pod in (pod for pod in pods if pod.is_serving and pod.uid not in step.refusals):
        key = workloads.owner_key(pod)
        if key not in by_owner:
            by_owner[key] = _workload(step, pod, reserved)
        if workload := by_owner[key]:
            found[pod.uid] = workload
    return found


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


def backings(step: Step, balancers: list[Balancer], reserved: Reservations) -> dict[str, Backing]:
    if step.node is None:
        return {}
    by_service: dict[str, Backing] = {}
    found = {}
    for balancer in balancers:
        # A Service without a selector has endpoints that say nothing about its pods.
        if (service := balancer.local_service) and service.selector:
            if str(service) not in by_service:
                by_service[str(service)] = _backing(step, service, reserved)
            found[balancer.id] = by_service[str(service)]
    return found


def _workload(step: Step, pod: Pod, reserved: Reservations) -> Workload | None:
    if not (found := workloads.top_owner(step.outside.cluster, pod)):
        return None
    kind, owner = found
    leaving = _leaving_nodes(step, reserved)
    pods = step.sample(pod.namespace, owner.selector, leaving)
    staying = sum(other.is_serving and other.spec.node_name not in leaving for other in pods)
    # With a replacement already placed, or plenty of siblings, there is no need to ask.
    has_room = staying > 0 or _has_room(step, pod)
    return Workload(f"{kind} {owner}", owner.replicas, tuple(pods), has_room)


def _backing(step: Step, service: Service, reserved: Reservations) -> Backing:
    cluster = step.outside.cluster
    selected = [pod for pod in step.pods if service.selects(pod) and not pod.is_finished]
    if not (here := tuple(pod for pod in selected if pod.is_serving)):
        return Backing()
    leaving = _leaving_nodes(step, reserved)
    pods = step.sample(service.namespace, Selector(match_labels=service.selector), leaving)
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


def _leaving_nodes(step: Step, reserved: Reservations) -> set[str]:
    return reserved.leaving_nodes | {step.node_name or ""}
