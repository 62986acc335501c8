"""Takes a node's targets out, but never a group's last healthy one while another can come."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from handover.decide import claims, holds, marks, pods, targets
from handover.decide.holds import Backing
from handover.decide.verdicts import (
    Decision,
    Deregister,
    Effect,
    Next,
    Wait,
    Warn,
    do,
    remember,
)
from handover.model.action import Action, Deregistration, Transition
from handover.model.balancers import Balancer, Health, Owner, Reading
from handover.model.groups import Group
from handover.model.line import Ahead
from handover.model.objects import Node
from handover.model.reservations import Reservations
from handover.settings import Settings


@dataclass(frozen=True)
class Leaving:
    node: Node | None
    reservations: Reservations
    groups: tuple[Group, ...]
    balancers: tuple[Balancer, ...]
    readings: Mapping[str, Reading]
    delays: Mapping[str, float]  # of the balancers that the node must leave
    backings: Mapping[str, Backing] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)  # by pod UID, in this step
    ahead: Ahead = field(default_factory=Ahead)


def must_leave(balancer: Balancer, reading: Reading, node: Node | None, action: Action) -> bool:
    if reading.of(action.instance_id) or balancer.id in action.registered:
        return True
    # Someone else may have deregistered it a moment ago, and connections may still come.
    if action.transition is Transition.LAUNCH or not balancer.in_use:
        return False
    return balancer.owner is Owner.ATTACHED or (node is not None and node.is_excluded)


def decide(facts: Leaving, action: Action, settings: Settings, now: float) -> Decision:
    if any(reading.read_at < action.started_at for reading in facts.readings.values()):
        return do(then=Wait("waiting for a fresh reading of the load balancers", until=now))

    # Release 0.1.0 claimed the targets once it had settled that they could go.
    reserved = action.instance_id in facts.reservations.leaving_instances
    last_of = [] if reserved else [b for b in facts.balancers if _is_last(b, facts, action)]
    if (
        facts.node
        and not action.is_hurried
        and (hold := _hold(last_of, facts, action, settings, now))
    ):
        return hold

    effects: list[Effect] = [
        Warn(f"{balancer} loses its last healthy target") for balancer in last_of
    ]
    planned, ours = _plan(facts, action, settings, now)
    effects.append(remember(departures=planned))
    # The label goes first: without it, a controller would register the node again.
    return do(*effects, *(marks.exclude(facts.node) if facts.node else ()), *ours, then=Next())


def _is_last(balancer: Balancer, facts: Leaving, action: Action) -> bool:
    healthy = facts.readings[balancer.id].having(Health.HEALTHY)
    backing = facts.backings.get(balancer.id)
    if action.instance_id not in healthy or (backing and not backing.here):
        return False
    others = healthy - _going(balancer, facts, action)
    # A slow health check still says "healthy" long after the node's pod has gone.
    return not (others & backing.serving_instances if backing else others)


def _going(balancer: Balancer, facts: Leaving, action: Action) -> set[str]:
    """Instances that cannot be counted on, whatever ELB still says of them."""
    going = {action.instance_id, *facts.ahead.instances, *facts.reservations.leaving_instances}
    if balancer.owner is Owner.ATTACHED:
        members = (member for group in facts.groups for member in group.members)
        going |= {m.instance_id for m in members if not (m.is_in_service or m.is_launching)}
    return going


def _hold(
    last_of: list[Balancer], facts: Leaving, action: Action, settings: Settings, now: float
) -> Decision | None:
    newcomer = any(group.expects_newcomer(action.instance_id) for group in facts.groups)
    remedies = [
        holds.remedy(
            holds.Case(
                balancer=balancer,
                backing=facts.backings.get(balancer.id),
                target_can_come=newcomer or _has_starting_target(balancer, facts, action),
                newcomer=newcomer,
                awaits_surge=claims.awaits_surge(action, settings, now),
                is_tired=pods.is_tired_of_chasing(action),
            )
        )
        for balancer in last_of
    ]
    return holds.decide(remedies, facts.refusals)


def _has_starting_target(balancer: Balancer, facts: Leaving, action: Action) -> bool:
    starting = facts.readings[balancer.id].having(Health.INITIAL)
    return bool(starting - _going(balancer, facts, action))


def _plan(
    facts: Leaving, action: Action, settings: Settings, now: float
) -> tuple[tuple[Deregistration, ...], list[Deregister]]:
    planned = {departure.balancer: departure for departure in action.departures}
    ours = []
    leaves = [balancer for balancer in facts.balancers if balancer.id in facts.delays]
    controlled = sum(not balancer.is_ours for balancer in leaves)
    for balancer in leaves:
        reading = facts.readings[balancer.id]
        own = reading.of(action.instance_id)
        ports = tuple(target.port for target in own if target.health is not Health.DRAINING)
        if not own and balancer.id in action.registered:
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
                departure, reading, action.instance_id, settings.poll_seconds, now
            )
        elif balancer.is_ours or facts.node is None:
            ours.append(Deregister(balancer.id, ports))
        else:
            departure = targets.left_to_controller(departure, controlled, now)
        planned[balancer.id] = departure
    return tuple(planned.values()), ours
