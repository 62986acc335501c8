"""Fetches the pods behind a Local Service, where they run, and the budget that they are under."""

from dataclasses import replace

from handover.decide.departure.leaving import LocalEndpoints
from handover.kube import workloads
from handover.model.balancers import Balancer, Health, Reading
from handover.model.objects import Node, Pod, Service
from handover.model.selectors import Selector
from handover.model.workloads import Workload
from handover.observe import capacity, recovery
from handover.observe.step import Step


def behind(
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
        room = capacity.room_for(step, here[0], replicas)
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
