"""Fetches the pods behind a Local Service, where they run, and the budget that they are under."""

from handover.decide.departure.last_target import Host, LocalEndpoints
from handover.kube import workloads
from handover.model.balancers import Balancer, Health, Reading
from handover.model.controllers import DisruptionBudget
from handover.model.objects import Pod, Service
from handover.model.selectors import Selector
from handover.model.workloads import Shortfall
from handover.names import EXCLUDED_TO_LEAVE
from handover.observe import capacity, recovery
from handover.observe.step import Step


def behind(
    step: Step, balancers: list[Balancer], readings: dict[str, Reading]
) -> dict[str, LocalEndpoints]:
    if step.node is None:
        return {}
    by_service: dict[str, list[Balancer]] = {}
    for balancer in balancers:
        # A Service without a selector has endpoints that say nothing about its pods.
        if (service := balancer.local_service) and service.selector:
            by_service.setdefault(str(service), []).append(balancer)
    by_balancer: dict[str, LocalEndpoints] = {}
    for sharing in by_service.values():
        assert sharing[0].service
        healthy = [readings[b.id].having(Health.HEALTHY) for b in sharing if b.id in readings]
        by_balancer |= dict.fromkeys(
            (b.id for b in sharing), _local_endpoints(step, sharing[0].service, healthy)
        )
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
    budget = _budget(step, here[0])
    hosts = _hosts(step, elsewhere, healthy, budget.desired_healthy if budget else 0)
    staying = {pod.spec.node_name for pod in elsewhere if pod.is_serving} - step.ahead().nodes
    # The controller deregisters an unready node before ELB, or the node's pods, show it.
    serving = {hosts[name].instance_id for name in staying & hosts.keys() if hosts[name].is_ready}
    _, owner = workloads.top_owner(step.outside.cluster, here[0]) or ("", None)
    # A Service for one pod, such as a broker or a primary, selects on a label that others lack.
    shared = owner is not None and service.selector.items() <= owner.template_labels.items()
    replicas = owner.replicas if owner and shared else 0
    if budget and budget.selector and budget.selector != selector:
        pods = _pods(step, service.namespace, budget.selector)
    has_room = bool(staying) or capacity.on_a_node(step, here[0])
    return LocalEndpoints(
        here=here,
        elsewhere=tuple(elsewhere),
        serving_instances=frozenset(serving),
        idle_here=tuple(pod for pod in selected if not pod.is_serving),
        is_replicated=replicas > 1,
        has_room=has_room or (replicas > 1 and capacity.is_being_made(step)),
        replicas=replicas,
        hosts=hosts,
        budget=budget,
        budgeted=tuple(pod for pod in pods if budget and pod.is_serving),
        shortfall=Shortfall()
        if staying
        else recovery.shortfall(step, here[0], [*selected, *elsewhere], replicas),
    )


def _pods(step: Step, namespace: str, selector: Selector) -> list[Pod]:
    listed = step.outside.cluster.each(Pod, "pods", namespace, labelSelector=str(selector))
    return [pod for pod in step.as_seen(listed) if not pod.is_finished]


def _hosts(step: Step, pods: list[Pod], healthy: list[set[str]], needed: int) -> dict[str, Host]:
    """All of their nodes, or enough to find `needed` that serve, and one in this node's zone."""
    ahead, hosts, zones = step.ahead().nodes, {}, list[str]()
    zone = step.node.zone if step.node else ""
    for pod in sorted(pods, key=lambda pod: not pod.is_serving or pod.spec.node_name in ahead):
        name = pod.spec.node_name
        if name and name not in hosts and (node := step.outside.nodes.named(name)):
            instance_id = node.instance_id or _by_name(step, name, set().union(*healthy))
            has_left = node.exclusion == EXCLUDED_TO_LEAVE
            hosts[name] = Host(instance_id, node.zone, node.unschedulable, node.is_ready, has_left)
            serves = pod.is_serving and all(instance_id in instance_ids for instance_ids in healthy)
            zones += [node.zone] if serves and node.is_ready and name not in ahead else []
            if zone in zones and len(zones) >= needed:
                break
    return hosts


def _by_name(step: Step, node_name: str, instance_ids: set[str]) -> str:
    """Finds the instance of a Node with no providerID. Empty if it is none of these."""
    for instance_id in sorted(instance_ids):
        if node_name in (instance_id, step.outside.ec2.machine(instance_id).private_dns_name):
            return instance_id
    return ""


def _budget(step: Step, pod: Pod) -> DisruptionBudget | None:
    budgets = step.outside.cluster.each(DisruptionBudget, "poddisruptionbudgets", pod.namespace)
    covering = (budget for budget in budgets if budget.covers(pod))
    return max(covering, key=lambda budget: budget.desired_healthy, default=None)
