"""A launch: the node joins, is admitted to its load balancers, and turns healthy there."""

from collections.abc import Mapping
from dataclasses import dataclass

from handover.decide import marks, readiness
from handover.decide.readiness import LaggingDaemon
from handover.decide.verdicts import (
    Again,
    Decision,
    Effect,
    Finish,
    Next,
    Register,
    Reserve,
    Wait,
    Warn,
    do,
    remember,
)
from handover.model.action import Action, Outcome
from handover.model.balancers import Balancer, Health, Reading
from handover.model.groups import Group
from handover.model.objects import Node, Pod
from handover.model.reservations import Reservations
from handover.settings import Settings
from handover.text import summary


@dataclass(frozen=True)
class Joining:
    node: Node | None
    lagging: tuple[LaggingDaemon, ...] = ()
    kubelet_seen_at: float | None = None  # read only for a node that comes back


@dataclass(frozen=True)
class Admitting:
    node: Node | None
    balancers: tuple[Balancer, ...]
    reservations: Reservations


@dataclass(frozen=True)
class Gating:
    node: Node | None
    pods: tuple[Pod, ...]
    group: Group
    balancers: tuple[Balancer, ...]
    readings: Mapping[str, Reading]


def enter_warm_pool() -> Decision:
    return do(then=Finish(Outcome.WARMED, "entering the warm pool, not service"))


def join(facts: Joining, action: Action, settings: Settings, now: float) -> Decision:
    if reason := _unreadiness(facts.node, action):
        return do(then=Wait(reason))
    if facts.kubelet_seen_at is not None and facts.kubelet_seen_at < action.started_at:
        # Its Ready condition may date from before it left.
        return do(then=Wait(f"waiting for the kubelet of node {facts.node} to report again"))

    warnings, waits = [], []
    for daemon in facts.lagging:
        name = f"DaemonSet {daemon.daemon_set}"
        if readiness.is_broken_everywhere(daemon, action.started_at, settings, now):
            warnings.append(Warn(f"{name} is broken on other nodes too, so it is not awaited"))
        else:
            waits.append(f"waiting for {name} to be Ready on node {facts.node}")
    return do(*warnings, then=Wait(summary(waits)) if waits else Next())


def enter_balancers(facts: Admitting, action: Action, settings: Settings, now: float) -> Decision:
    """Auto Scaling registers attached groups only after the hook, so waiting would deadlock."""
    if reason := _unreadiness(facts.node, action):
        return do(then=Wait(reason))
    assert facts.node
    effects: list[Effect] = []
    if action.instance_id in facts.reservations.claims:
        effects.append(Reserve(facts.reservations.with_claim(action.instance_id, None)))
    # One that was noted and then not registered is found missing in the next phase.
    ours = [b for b in facts.balancers if b.is_ours and b.in_use and b.id not in action.registered]
    return do(*effects, *marks.clear(facts.node), *_register(ours, action), then=Next())


def await_targets(facts: Gating, action: Action, settings: Settings, now: float) -> Decision:
    # A flap delays the launch. It never takes the node out again.
    if reason := _unreadiness(facts.node, action):
        return do(then=Wait(reason))

    if any(reading.read_at < action.phase_started_at for reading in facts.readings.values()):
        return do(then=Wait("waiting for a fresh reading of the load balancers", until=now))

    gates = [balancer for balancer in facts.balancers if _gates(balancer, facts, action)]
    waits, missing = [], []
    for balancer in gates:
        reading = facts.readings[balancer.id]
        states = {target.health for target in reading.of(action.instance_id)}
        if states != {Health.HEALTHY}:
            state = min(states - {Health.HEALTHY}, default="not registered")
            waits.append(f"waiting to be healthy in {balancer}: {state}")
        if balancer.is_ours and states <= {Health.DRAINING}:
            missing.append(balancer)
    if waits:
        return do(*_register(missing, action), then=Wait(summary(waits)))
    if facts.node and (unmark := marks.clear(facts.node)):
        return do(*unmark, then=Again())
    where = f"healthy in {', '.join(map(str, gates))}" if gates else "no load balancer gates it"
    return do(then=Finish(Outcome.LAUNCHED, f"node {facts.node} is Ready and {where}"))


def could_gate(balancer: Balancer, node: Node, pods: tuple[Pod, ...]) -> bool:
    """What can be said without asking ELB."""
    if balancer.by_address or not balancer.in_use:
        return False
    service = balancer.local_service
    if service and not any(service.selects(pod) and _is_live(pod) for pod in pods):
        return False
    selected = balancer.node_selector is None or balancer.node_selector.matches(node.labels)
    excluded = node.is_excluded and node.exclusion not in marks.FALSE_SPELLINGS
    return balancer.is_ours or (selected and not excluded)


def _gates(balancer: Balancer, facts: Gating, action: Action) -> bool:
    if facts.node is None or not could_gate(balancer, facts.node, facts.pods):
        return False
    if balancer.is_ours:
        return True
    reading = facts.readings[balancer.id]
    own = {target.health for target in reading.of(action.instance_id)}
    members = {member.instance_id for member in facts.group.members}
    if own == {Health.UNUSED} or not (own or members & {target.id for target in reading.targets}):
        return False
    # One Service that is broken everywhere must not stop all scaling.
    return bool(reading.having(Health.HEALTHY)) or Health.INITIAL in own


def _register(balancers: list[Balancer], action: Action) -> list[Effect]:
    effects: list[Effect] = []
    known = action.registered
    for balancer in balancers:
        if balancer.id not in known:
            known = (*known, balancer.id)
            effects.append(remember(registered=known))
        effects.append(Register(balancer))
    return effects


def _unreadiness(node: Node | None, action: Action) -> str | None:
    if node is None:
        return f"waiting for instance {action.instance_id} to join the cluster"
    return readiness.unreadiness(node)


def _is_live(pod: Pod) -> bool:
    return not (pod.is_deleting or pod.is_finished)
