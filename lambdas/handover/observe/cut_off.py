"""Fetches how requests reach a pod, and how far it has left them. Nothing here writes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from handover.decide.departure import cut_off, evictions, replacement
from handover.decide.departure.cut_off import Progress, Traffic
from handover.decide.verdicts import Again, Decision
from handover.errors import RateLimited, Unavailable
from handover.kube import workloads
from handover.model.action import Phase
from handover.model.balancers import Balancer, Reading
from handover.model.objects import Pod
from handover.model.selectors import Selector
from handover.model.workloads import Workload
from handover.observe.step import Step


def progress(step: Step) -> Progress:
    """Trouble with ELB must not hold up the pods, so it only leaves the addresses unchecked."""
    if not (cut_offs := step.action.drain.cut_offs):
        return Progress({})
    groups = [] if step.without_aws else sorted({arn for each in cut_offs for arn in each.asked_at})
    readings: dict[str, Reading] = {}
    with suppress(Unavailable, RateLimited):
        since = step.now - step.settings.poll_seconds
        readings = step.outside.balancers.read_some(groups, len(groups), since)
    pods = {pod.uid: pod for pod in step.listed_pods}
    return Progress(pods, readings, frozenset({*step.refusals, *step.asked}), not step.without_aws)


def traffic(step: Step, pods: list[Pod]) -> list[Traffic]:
    found, groups = [], step.balancers(by_address=True) if pods else ()
    for pod in pods:
        services = step.outside.balancers.services(step.action.started_at)
        each = replace(
            _by_address(step, pod, groups), has_service=any(s.selects(pod) for s in services)
        )
        budgets = step.budgets_of(pod) if each.has_service or each.groups else ()
        found.append(replace(each, budget=next(iter(budgets), None)))
    return found


def daemons(step: Step, decision: Decision) -> list[Traffic]:
    """They serve for as long as the drain may last, so they are left alone while it is stalled."""
    is_stalled = any(verdict.disposition in evictions.STALLED for verdict in decision.verdicts)
    if step.action.phase is not Phase.DRAIN or is_stalled or isinstance(decision.then, Again):
        return []
    begun = {each.pod for each in step.action.drain.cut_offs}
    staying = (v.pod for v in decision.verdicts if v.pod.stays_with_node and v.pod.uid not in begun)
    running = [pod for pod in staying if not (pod.is_deleting or pod.is_finished)]
    groups = step.balancers(by_address=True) if running else ()
    found = (_by_address(step, pod, groups) for pod in running)
    return [replace(t, is_last_target=_is_last_target(step, t)) for t in found if t.groups]


def _by_address(step: Step, pod: Pod, groups: Iterable[Balancer]) -> Traffic:
    behind = [b for b in groups if cut_off.is_behind(pod, b)]
    readings = step.outside.balancers.read(balancer.id for balancer in behind)
    return Traffic(pod, groups=[(balancer, readings[balancer.id]) for balancer in behind])


def _is_last_target(step: Step, traffic: Traffic) -> bool:
    pod, service = traffic.pod, traffic.groups[0][0].service
    if step.action.is_hurried or not (service and step.known_group.desired):
        return False
    leaving = {pod.spec.node_name, *step.ahead().nodes}
    selector = Selector(match_labels=service.selector)
    pods = workloads.sample(step.outside.cluster, pod.namespace, selector, leaving)
    gone = {other.uid for other in pods if other.spec.node_name in leaving}
    readings = tuple((balancer.service, reading) for balancer, reading in traffic.groups)
    return replacement.is_last(pod, Workload(str(service), len(pods), tuple(pods)), gone, readings)
