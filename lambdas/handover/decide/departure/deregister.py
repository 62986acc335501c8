"""Takes a node's targets out, but never a group's last healthy one while another can come."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from handover.decide.departure import last_target, marks, pods, targets, termination
from handover.decide.departure.last_target import LocalEndpoints
from handover.decide.effects import Deregister, Effect, Warn, remember
from handover.decide.verdicts import Decision, Next, Wait, WaitKind, do
from handover.model.action import Action, Transition
from handover.model.action_parts import Deregistration
from handover.model.balancers import Balancer, Health, Owner, Reading
from handover.model.drain_queue import Ahead
from handover.model.groups import Group
from handover.model.losses import Loss
from handover.model.objects import Node, Pod, Service
from handover.settings import Settings


@dataclass(frozen=True)
class Leaving:
    node: Node | None
    groups: tuple[Group, ...]
    balancers: tuple[Balancer, ...]
    readings: Mapping[str, Reading]
    delays: Mapping[str, float]  # of the balancers that the node must leave
    # The endpoints of each balancer's Local Service, by balancer id.
    endpoints: Mapping[str, LocalEndpoints] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)  # by pod UID, in this step
    ahead: Ahead = field(default_factory=Ahead)
    zonal: frozenset[str] = frozenset()  # balancers with cross-zone off, where that matters
    can_surge: frozenset[str] = frozenset()  # pod UIDs
    unrecovered: frozenset[str] = frozenset()  # balancers that a refresh has left short
    losses: tuple[Loss, ...] = ()
    services: tuple[Service, ...] = ()
    pods: tuple[Pod, ...] = ()  # the node's, if it is a last target that has to outlast them
    skips_target_waits: bool = False  # a rehearsal looks past a wait once it has noted it


def must_leave(balancer: Balancer, reading: Reading, node: Node | None, action: Action) -> bool:
    if reading.of(action.instance_id) or balancer.id in action.launch.registered:
        return True
    if not balancer.in_use:
        return False
    if action.transition is Transition.LAUNCH:
        # Its controller may have registered it too recently for ELB to show.
        return not balancer.is_ours and node is not None and not node.is_excluded
    # Someone else may have deregistered it a moment ago, and connections may still come.
    return balancer.owner is Owner.ATTACHED or (node is not None and node.is_excluded)


def decide(facts: Leaving, action: Action, settings: Settings, now: float) -> Decision:
    if any(reading.read_at < action.started_at for reading in facts.readings.values()):
        return do(then=targets.stale_readings(now))

    contexts = [] if facts.skips_target_waits else _contexts(facts, action, settings, now)
    last_of = [
        context for context in contexts if context.zone or is_last(context.balancer, facts, action)
    ]
    if facts.node and not action.is_hurried:
        remedies = [
            *map(last_target.keep_target, last_of),
            *(_keep_serving(facts, last_of) if contexts else ()),
            *filter(None, map(last_target.keep_budget, contexts)),
        ]
        if hold := last_target.decide(remedies, facts.refusals, action, now):
            if isinstance(hold.then, Wait):
                return do(then=replace(hold.then, kind=WaitKind.QUEUED))
            return hold

    effects: list[Effect] = [
        Warn(f"{context.scope} loses its last healthy target") for context in last_of
    ]
    planned, ours = _plan(facts, action, settings, now)
    effects.append(remember(deregistrations=planned))
    # The label goes first: without it, a controller would register the node again.
    return do(*effects, *(marks.exclude(facts.node) if facts.node else ()), *ours, then=Next())


def _keep_serving(
    facts: Leaving, last_of: list[last_target.TargetContext]
) -> Iterator[last_target.Remedy]:
    """A pod that stays on the node goes on being served."""
    for loss in facts.losses:
        if loss.pod and loss.pod.is_serving and pods.takes_local_traffic(loss.pod, facts.services):
            yield last_target.Remedy(str(loss), blocked=True, obstacle=loss.obstacle)
    remaining = any(
        pod.is_serving
        and not (pod.stays_with_node or pods.takes_local_traffic(pod, facts.services))
        and any(service.selects(pod) for service in facts.services)
        for pod in facts.pods
    )
    for context in (c for c in last_of if remaining and not (c.zone or c.balancer.local_service)):
        yield last_target.Remedy(f"waiting for another healthy target in {context.scope}", True)


def _contexts(
    facts: Leaving, action: Action, settings: Settings, now: float
) -> list[last_target.TargetContext]:
    """One for each balancer that this node serves."""
    contexts = []
    launching = frozenset(i for group in facts.groups for i in group.launching(action.instance_id))
    for balancer in (balancer for balancer in facts.balancers if _serves(balancer, facts, action)):
        is_zonal = balancer.id in facts.zonal and is_last_in_zone(balancer, facts, action)
        zone = facts.node.zone if facts.node and is_zonal else ""
        endpoints, reading = (
            facts.endpoints.get(balancer.id, LocalEndpoints()),
            facts.readings[balancer.id],
        )
        starting = reading.having(Health.INITIAL) - _going(balancer, facts, action)
        contexts.append(
            last_target.TargetContext(
                balancer=balancer,
                reading=reading,
                endpoints=endpoints,
                zone=zone,
                target_is_starting=bool(_within(zone, starting, balancer, facts)),
                node_can_come=_target_can_come(balancer, zone, facts, action, settings, now),
                can_surge=any(pod.uid in facts.can_surge for pod in endpoints.here[:1]),
                nodes_ahead=facts.ahead.nodes,
                action=action,
                settings=settings,
                now=now,
                awaits_new_targets=not zone and balancer.id in facts.unrecovered,
                launching=launching,
            )
        )
    return contexts


def _serves(balancer: Balancer, facts: Leaving, action: Action) -> bool:
    healths = {target.health for target in facts.readings[balancer.id].of(action.instance_id)}
    endpoints = facts.endpoints.get(balancer.id)
    return Health.HEALTHY in healths and (endpoints is None or bool(endpoints.here))


def _others(balancer: Balancer, facts: Leaving, action: Action) -> set[str]:
    """The targets that this node can count on."""
    others = facts.readings[balancer.id].having(Health.HEALTHY) - _going(balancer, facts, action)
    endpoints = facts.endpoints.get(balancer.id)
    # A slow health check still says "healthy" long after the node's pod has gone.
    return others & endpoints.serving_instances if endpoints else others


def is_last(balancer: Balancer, facts: Leaving, action: Action) -> bool:
    return not _others(balancer, facts, action)


def is_last_in_zone(balancer: Balancer, facts: Leaving, action: Action) -> bool:
    if not (facts.node and facts.node.zone and _serves(balancer, facts, action)):
        return False
    others = _others(balancer, facts, action)
    return bool(others) and not _within(facts.node.zone, others, balancer, facts)


def _within(zone: str, instances: set[str], balancer: Balancer, facts: Leaving) -> set[str]:
    """ELB does not give a target's zone. One that is not known may be this one."""
    if not zone:
        return instances
    zones = {m.instance_id: m.zone for group in facts.groups for m in group.members}
    hosts = facts.endpoints.get(balancer.id, LocalEndpoints()).hosts
    zones |= {host.instance_id: host.zone for host in hosts.values()}
    return {instance_id for instance_id in instances if zones.get(instance_id, "") in (zone, "")}


def _target_can_come(
    balancer: Balancer, zone: str, facts: Leaving, action: Action, settings: Settings, now: float
) -> bool:
    """Whether a group is bringing a node that would join this balancer, as far as is known."""
    reading = facts.readings[balancer.id]

    def supplies(group: Group) -> bool:
        coming = set(group.launching(besides=action.instance_id))
        if coming and not _within(zone, coming, balancer, facts):
            return False
        if group.name == action.group:
            return True
        if balancer.owner is Owner.ATTACHED:
            return balancer.id in (*group.target_groups, *group.classic_balancers)
        serving = [member for member in group.members if member.is_in_service]
        return not serving or any(reading.of(member.instance_id) for member in serving)

    return pods.is_early(action, settings, now) and any(
        termination.is_supplying(group, action, settings, now) and supplies(group)
        for group in facts.groups
    )


def _going(balancer: Balancer, facts: Leaving, action: Action) -> set[str]:
    """Instances that cannot be counted on, whatever ELB still says of them."""
    going = {action.instance_id, *facts.ahead.instances}
    if balancer.owner is Owner.ATTACHED:
        members = (member for group in facts.groups for member in group.members)
        going |= {m.instance_id for m in members if not (m.is_in_service or m.is_launching)}
    return going


def _plan(
    facts: Leaving, action: Action, settings: Settings, now: float
) -> tuple[tuple[Deregistration, ...], list[Deregister]]:
    planned = {departure.balancer: departure for departure in action.drain.deregistrations}
    ours = []
    leaves = [balancer for balancer in facts.balancers if balancer.id in facts.delays]
    controlled = sum(not balancer.is_ours for balancer in leaves)
    # An earlier step may have made some of the calls before it met the rate limit.
    done = {
        d.balancer
        for d in action.drain.deregistrations
        if (d.since or 0) >= action.phase_started_at
    }
    for balancer in (balancer for balancer in leaves if balancer.id not in done):
        reading = facts.readings[balancer.id]
        own = reading.of(action.instance_id)
        ports = tuple(target.port for target in own if target.health is not Health.DRAINING)
        if not own and balancer.id in action.launch.registered:
            ports = (balancer.port,)  # registered so recently that ELB may not show it yet
        departure = Deregistration(
            balancer=balancer.id,
            ports=ports,
            delay=facts.delays[balancer.id],
            propagation=balancer.propagation(settings.propagation_seconds),
            asked_at=now,
            look_at=reading.read_at,
        )
        if not ports:
            departure, _ = targets.review(
                departure, reading, action.instance_id, settings.durations, now
            )
        elif balancer.is_ours or facts.node is None:
            ours.append(Deregister(balancer.id, ports))
        else:
            departure = targets.left_to_controller(departure, controlled, now)
        planned[balancer.id] = departure
    return tuple(planned.values()), ours
