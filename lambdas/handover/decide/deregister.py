"""Takes a node's targets out, but never a group's last healthy one while another can come."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from handover.decide import claims, departures, marks, pods
from handover.decide.verdicts import (
    Again,
    Decision,
    Deregister,
    Effect,
    Evict,
    Next,
    Wait,
    Warn,
    do,
    remember,
)
from handover.model.action import Action, Departure, Transition
from handover.model.balancers import Balancer, Health, Owner, Reading
from handover.model.groups import Group
from handover.model.objects import Node, Pod
from handover.model.reservations import Reservations
from handover.settings import Settings
from handover.text import summary


@dataclass(frozen=True)
class Backing:
    """The pods behind a Local Service, which decide where its targets can be healthy."""

    here: tuple[Pod, ...] = ()  # serving on the leaving node
    idle_here: tuple[Pod, ...] = ()  # on it too, but unready or stopping
    elsewhere: tuple[Pod, ...] = ()  # in any state, unscheduled ones too
    serving_instances: frozenset[str] = frozenset()
    is_replicated: bool = False
    has_room: bool = False

    @property
    def spare(self) -> Pod | None:
        """With all of them here, nothing can turn healthy elsewhere until this one moves."""
        if self.elsewhere or any(pod.is_deleting for pod in self.idle_here):
            return None
        return next(iter((*self.idle_here, *self.here[1:])), None)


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
    if not reserved:
        effects.append(claims.claim(facts.reservations, action, settings, targets=True))
    planned, ours = _plan_departures(facts, action, settings, now)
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
    going = facts.reservations.leaving_instances | {action.instance_id}
    if balancer.owner is Owner.ATTACHED:
        members = (member for group in facts.groups for member in group.members)
        going |= {m.instance_id for m in members if not (m.is_in_service or m.is_launching)}
    return going


def _hold(
    last_of: list[Balancer], facts: Leaving, action: Action, settings: Settings, now: float
) -> Decision | None:
    newcomer = any(group.expects_newcomer(action.instance_id) for group in facts.groups)
    holds: list[str] = []
    spare: dict[str, Pod] = {}
    only: dict[str, tuple[Pod, Balancer]] = {}
    for balancer in last_of:
        reason = f"waiting for another healthy target in {balancer}"
        backing = facts.backings.get(balancer.id)
        if backing is None or backing.here[0].stays_with_node:
            starting = facts.readings[balancer.id].having(Health.INITIAL)
            if newcomer or starting - _going(balancer, facts, action):
                holds.append(reason)
            continue
        pod = backing.here[0]
        if not (backing.has_room or newcomer) or pods.is_tired_of_chasing(action):
            continue
        if first := backing.spare:
            spare[first.uid] = first
            holds.append(facts.refusals.get(first.uid, reason))
        elif pod.surged_from:
            holds += [reason] if claims.awaits_surge(action, settings, now) else []
        elif backing.elsewhere or backing.idle_here or backing.is_replicated:
            holds.append(reason)
        else:
            only[pod.uid] = pod, balancer

    if movable := [pod for uid, pod in spare.items() if uid not in facts.refusals]:
        return do(*map(Evict, movable), then=Again())
    holds += [facts.refusals[uid] for uid in only if uid in facts.refusals]
    if holds:
        return do(then=Wait(summary(holds), blocked=True))
    # Its replacement cannot start until it goes, so evicting first gives the shortest gap.
    effects: list[Effect] = []
    for pod, balancer in only.values():
        warning = f"pod {pod} is the only one behind {balancer}, so requests will fail as it moves"
        effects += [Warn(warning), Evict(pod)]
    return do(*effects, then=Again()) if effects else None


def _plan_departures(
    facts: Leaving, action: Action, settings: Settings, now: float
) -> tuple[tuple[Departure, ...], list[Deregister]]:
    planned = {departure.balancer: departure for departure in action.departures}
    ours = []
    leaves = [balancer for balancer in facts.balancers if balancer.id in facts.delays]
    controlled = sum(not balancer.is_ours for balancer in leaves)
    for balancer in leaves:
        reading = facts.readings[balancer.id]
        targets = reading.of(action.instance_id)
        ports = tuple(target.port for target in targets if target.health is not Health.DRAINING)
        if not targets and balancer.id in action.registered:
            ports = (balancer.port,)  # registered so recently that ELB may not show it yet
        departure = Departure(
            balancer=balancer.id,
            ports=ports,
            delay=facts.delays[balancer.id],
            propagation=balancer.propagation(settings.propagation_seconds),
            asked_at=now,
            look_at=reading.read_at,
        )
        if not ports:
            departure, _ = departures.review(
                departure, reading, action.instance_id, settings.poll_seconds, now
            )
        elif balancer.is_ours or facts.node is None:
            ours.append(Deregister(balancer.id, ports))
        else:
            departure = departures.left_to_controller(departure, controlled, now)
        planned[balancer.id] = departure
    return tuple(planned.values()), ours
