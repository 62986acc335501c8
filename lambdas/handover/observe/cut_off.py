"""Fetches how requests reach a pod, and how far it has left them. Nothing here writes."""

from dataclasses import replace

from handover.decide.departure import cut_off, evictions, replacement
from handover.decide.departure.cut_off import Progress, Traffic
from handover.decide.departure.replacement import Workload
from handover.decide.verdicts import Again, Decision
from handover.kube import workloads
from handover.model.action import Phase
from handover.model.objects import Pod
from handover.model.selectors import Selector
from handover.observe.step import Step


def progress(step: Step) -> Progress:
    if not (cut_offs := step.action.drain.cut_offs):
        return Progress({})
    pods = {pod.uid: pod for pod in step.listed_pods}
    leaving = [pods[each.pod] for each in cut_offs if each.pod in pods]
    groups = () if step.timing.is_out_of_time else step.balancers(by_address=True)
    behind = [b for b in groups if any(cut_off.is_behind(pod, b) for pod in leaving)]
    readings = step.outside.balancers.read(balancer.id for balancer in behind)
    # Until its addresses are known to be out, nobody could tell whether to register them again.
    paired = (c for c in cut_offs if c.is_one_of_two and (c.asked_at or not c.addresses))
    due = (pods.get(each.pod) for each in paired if step.now >= each.due_at)
    last = (pod.uid for pod in due if pod and _has_become_last(step, pod))
    staying = frozenset({*step.refusals, *step.asked, *last})
    return Progress(pods, readings, staying, not step.without_aws, behind)


def _has_become_last(step: Step, pod: Pod) -> bool:
    can_stay = not (pod.is_deleting or step.action.is_hurried)
    return can_stay and not workloads.serves_elsewhere(step.outside.cluster, pod, step.gone_nodes)


def traffic(step: Step, pods: list[Pod]) -> list[Traffic]:
    return [_traffic(step, pod, has_service=bool(step.services_of(pod))) for pod in pods]


def daemons(step: Step, decision: Decision) -> list[Traffic]:
    """They serve for as long as the drain may last, so they are left alone while it is stalled."""
    is_stalled = any(verdict.disposition in evictions.STALLED for verdict in decision.verdicts)
    if step.action.phase is not Phase.DRAIN or is_stalled or isinstance(decision.then, Again):
        return []
    begun = {each.pod for each in step.action.drain.cut_offs}
    staying = (v.pod for v in decision.verdicts if v.pod.stays_with_node and v.pod.uid not in begun)
    found = (_traffic(step, pod) for pod in staying if not (pod.is_deleting or pod.is_finished))
    return [replace(t, is_last_target=_is_last_target(step, t)) for t in found if t.groups]


def _traffic(step: Step, pod: Pod, *, has_service: bool = False) -> Traffic:
    behind = [b for b in step.balancers(by_address=True) if cut_off.is_behind(pod, b)]
    registered_by = min(pod.unready_since + step.durations.for_controller, step.now - 1)
    shown_by = max(registered_by, pod.unready_since + cut_off.STALE_POLLS * step.durations.poll)
    readings = step.outside.balancers.read((balancer.id for balancer in behind), shown_by)
    budgets = step.budgets_of(pod) if has_service or (behind and not pod.stays_with_node) else ()
    groups = [(balancer, readings[balancer.id]) for balancer in behind]
    return Traffic(pod, has_service, groups, next(iter(budgets), None))


def _is_last_target(step: Step, traffic: Traffic) -> bool:
    pod, service = traffic.pod, traffic.groups[0][0].service
    if step.action.is_hurried or not (service and step.known_group.desired):
        return False
    leaving = step.gone_nodes
    selector, page = Selector(match_labels=service.selector), workloads.SMALL_PAGE
    pods = workloads.sample(step.outside.cluster.pods(pod.namespace, selector, page=page), leaving)
    gone = {other.uid for other in pods if other.spec.node_name in leaving}
    readings = tuple((balancer.service, reading) for balancer, reading in traffic.groups)
    return replacement.is_last(pod, Workload(str(service), len(pods), tuple(pods)), gone, readings)
