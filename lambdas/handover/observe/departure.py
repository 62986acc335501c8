"""Fetches the facts that each rule of a departure needs. Nothing here writes.

Each step reads its Node and that Node's pods, so a long wait costs more reads for each evicted pod.
"""

import math
from dataclasses import replace

from handover.decide.departure import deregister, evictions
from handover.decide.departure.evictions import PodsOnNode
from handover.decide.departure.leaving import Leaving, TargetContext
from handover.decide.verdicts import Disposition
from handover.model.balancers import Reading
from handover.model.groups import Group
from handover.model.objects import Pod
from handover.observe import capacity, endpoints, recovery, siblings
from handover.observe.step import Step

LOOK_SECONDS = 3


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
    local_endpoints = endpoints.behind(step, left, readings)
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
        is_kept = node and capacity.is_owed_a_node(step)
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
    facts = replace(facts, is_stranded=bool(refused) and capacity.is_stranded(step, refused))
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
