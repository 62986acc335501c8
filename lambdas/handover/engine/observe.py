"""Fetches the facts that each rule of a departure needs. Nothing here writes."""

from dataclasses import replace

from handover.decide import deregister, fates, termination
from handover.decide.verdicts import Fate
from handover.engine import siblings
from handover.engine.step import Step
from handover.kube import workloads
from handover.model.balancers import Reading
from handover.model.groups import Group
from handover.model.objects import Node

FORCED_LOOK_SECONDS = 2


def node(step: Step) -> Node | None:
    return step.node


def node_name(step: Step) -> str | None:
    return step.node_name


def group_of_node(step: Step) -> Group | None:
    return step.group() if step.node else None


def surge_candidates(step: Step) -> list[termination.SurgeCandidate]:
    if step.action.is_forced:
        return []
    return [
        termination.SurgeCandidate(
            pod, siblings.bare_workload(step, pod), workloads.claims_of(step.outside.cluster, pod)
        )
        for pod in filter(termination.asks_for_surge, step.pods)
    ]


def leaving(step: Step) -> deregister.Leaving:
    elb, node, balancers = step.outside.balancers, step.node, step.balancers()
    readings = elb.read((balancer.id for balancer in balancers), since=step.action.started_at)
    left = [b for b in balancers if deregister.must_leave(b, readings[b.id], node, step.action)]
    return deregister.Leaving(
        node=node,
        reservations=step.reservations(),
        ahead=step.ahead(),
        groups=step.groups(),
        balancers=balancers,
        readings=readings,
        delays=elb.delays(balancer.id for balancer in left),
        backings=siblings.backings_of(step, left),
        refusals=step.refusals,
    )


def due_readings(step: Step) -> dict[str, Reading]:
    draining = step.action.departures
    due = {d.balancer: d.look_at for d in draining if not d.drained and d.look_at <= step.now}
    return step.outside.balancers.read_some(list(due), len(draining), max(due.values(), default=0))


def residents(step: Step) -> fates.Residents:
    if step.node is None:
        return fates.Residents()
    facts = fates.Residents(
        node=step.node,
        pods=step.pods,
        services=step.outside.balancers.services(step.action.started_at),
        refusals=step.refusals,
    )
    verdicts = fates.judge(facts, step.action, step.settings, step.now)
    due = tuple(found.pod for found in verdicts if found.fate is Fate.GOES)
    if not due:
        return facts
    # Some time must be left to act on what was read. Once forced, it is read only to warn.
    seconds = FORCED_LOOK_SECONDS if step.action.is_forced else (step.stop_by - step.now) / 2
    found, unread = siblings.workloads_within(step, due, step.now + seconds)
    return replace(
        facts,
        workloads=found,
        unread=unread,
        ahead=step.ahead(),
        reservations=step.reservations(),
        address_readings=() if step.action.is_forced else siblings.address_readings(step, due),
    )
