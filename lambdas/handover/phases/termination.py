"""A termination, from top to bottom. A launch that is given up takes the same way out."""

from collections.abc import Callable

from handover.decide import deregister, drain, pods, termination
from handover.decide.verdicts import Decision, Next, do
from handover.kube import workloads
from handover.model.action import Phase
from handover.model.reservations import Reservations
from handover.phases import siblings
from handover.phases.step import Step


def cordon(step: Step) -> Decision:
    return termination.cordon(step.node, step.action, step.now)


def await_replacement(step: Step) -> Decision:
    if step.node is None:
        return do(then=Next())
    return termination.await_replacement(step.group(), step.action, step.settings, step.now)


def surge(step: Step) -> Decision:
    cluster = step.services.cluster
    candidates = [
        termination.SurgeCandidate(
            pod, siblings.bare_workload(step, pod), workloads.claims_of(cluster, pod)
        )
        for pod in filter(termination.asks_for_surge, () if step.action.is_forced else step.pods)
    ]
    return termination.surge(candidates, step.action, step.settings, step.now)


def leave_balancers(step: Step) -> Decision:
    return deregister.decide(leaving_facts(step), step.action, step.settings, step.now)


def leaving_facts(step: Step) -> deregister.Leaving:
    # Read first: if this is still unchanged when it is written, so is all that it rests on.
    reservations = step.services.state.reservations()
    elb, node, balancers = step.services.balancers, step.node, step.balancers()
    readings = elb.read((balancer.id for balancer in balancers), since=step.action.started_at)
    left = [b for b in balancers if deregister.must_leave(b, readings[b.id], node, step.action)]
    return deregister.Leaving(
        node=node,
        reservations=reservations,
        groups=step.groups(),
        balancers=balancers,
        readings=readings,
        delays=elb.delays(balancer.id for balancer in left),
        backings=siblings.backings(step, left, reservations),
        refusals=step.refusals,
    )


def drain_targets_and_pods(step: Step) -> Decision:
    if step.is_dead:
        return do(then=Next())
    elb, departures = step.services.balancers, step.action.departures
    due = {d.balancer: d.look_at for d in departures if not d.drained and d.look_at <= step.now}
    readings = elb.read(due, among=len(departures), since=max(due.values(), default=0))
    if update := drain.watch_targets(readings, step.action, step.settings, step.now):
        return update
    if step.node is None:
        return drain.without_node(step.action)

    reservations = step.services.state.reservations()
    step.forget_pods()
    services = elb.services(step.action.started_at)
    # Spot does not wait for the targets.
    drained = step.action.targets_drained or (
        step.action.is_forced and bool(step.action.reclaim_at)
    )
    order = pods.sort(step.pods, services, step.node, step.action, drained, step.now)
    return drain.evict(
        draining_facts(step, order, reservations), step.action, step.settings, step.now
    )


def draining_facts(step: Step, order: pods.Sorted, reservations: Reservations) -> drain.Draining:
    return drain.Draining(
        pods=order,
        workloads=siblings.workloads_of(step, order.due, reservations),
        address_readings=siblings.address_readings(step, order.due),
        reservations=reservations,
        refusals=step.refusals,
    )


def await_volumes(step: Step) -> Decision:
    still_here = [pod for pod in step.pods if not pod.is_finished] if _has_volumes(step) else []
    staying = workloads.volume_handles(step.services.cluster, still_here)
    return termination.await_volumes(step.node, staying, step.action, step.now)


def _has_volumes(step: Step) -> bool:
    return bool(step.node and step.node.volumes)


def _once_cordoned(phase: Callable[[Step], Decision]) -> Callable[[Step], Decision]:
    """A Node can join after its instance has begun to leave. It then starts from the top."""

    def guarded(step: Step) -> Decision:
        if step.action.cordoned_at is None and step.node:
            return do(then=Next(Phase.CORDON))
        return phase(step)

    return guarded


SEQUENCE = {
    Phase.CORDON: cordon,
    Phase.REPLACEMENT: await_replacement,
    Phase.SURGE: surge,
    Phase.DEREGISTER: _once_cordoned(leave_balancers),
    Phase.DRAIN: _once_cordoned(drain_targets_and_pods),
    Phase.VOLUMES: _once_cordoned(await_volumes),
}
