"""A launch: the node joins, is admitted to its load balancers, and turns healthy there."""

from dataclasses import dataclass

from handover.decide.departure import marks
from handover.decide.effects import Effect, Hold, Register, remember
from handover.decide.launch import fitness, gate, health
from handover.decide.launch.fitness import Joining
from handover.decide.launch.gate import Objection
from handover.decide.launch.health import Gating, HealthContext
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Finish, Next, Wait, do
from handover.model.action import Action, Outcome
from handover.model.balancers import Balancer
from handover.model.objects import Node
from handover.text import joined


@dataclass(frozen=True)
class Admitting:
    node: Node | None
    balancers: tuple[Balancer, ...]


def join(facts: Joining, timing: Timing) -> Decision:
    objections = fitness.assess(facts, timing)
    decision = gate.weigh(objections, facts.node, facts.refreshing, timing)
    if any(objection.weight is gate.Weight.UNFIT for objection in objections):
        return decision
    return decision.after(remember(node_ready_at=timing.action.launch.node_ready_at or timing.now))


def enter_balancers(facts: Admitting, timing: Timing) -> Decision:
    """Auto Scaling registers attached groups only after the hook, so waiting would deadlock."""
    action, node = timing.action, facts.node
    ours = [b for b in facts.balancers if health.is_ours_to_fill(b) and b.in_use]
    effects: list[Effect] = [*marks.clear(node)] if node else []
    effects += _register([Register(balancer, action.phase_started_at) for balancer in ours], action)
    if action.fault:  # the gate has given up, and the policy is to continue
        return do(*effects, then=Finish(Outcome.UNVERIFIED, action.fault))
    decision = gate.weigh(fitness.unready(node, timing), node, True, timing)
    return decision.after(*effects) if decision.then == Next() else decision


def await_targets(facts: Gating, timing: Timing) -> Decision:
    action, node = timing.action, facts.node
    # A flap delays the launch. It never takes the node out again.
    contexts, unready = health.contexts(facts, action), fitness.unready(node, timing)
    objections = unready or health.assess(facts, contexts)
    decision = gate.weigh(objections, node, facts.refreshing, timing)
    if decision.then == Next():
        unmark = marks.clear(node) if node else []
        passed = Finish(Outcome.LAUNCHED, _findings(node, contexts, objections))
        return do(*decision.effects, *unmark, then=Again() if unmark else passed)
    if unready or not isinstance(decision.then, Wait):
        return decision
    ours = filter(health.is_ours_to_fill, (c.balancer for c in contexts if c.is_unregistered))
    again = _register([Register(b, facts.readings[b.id].read_at) for b in ours], action)
    return do(*decision.effects, *again, then=decision.then)


def keep_from_scale_down(waiting: Decision, node: Node | None, timing: Timing) -> Decision:
    """Cluster Autoscaler finds a new node unneeded while it is empty.

    Most launches end long before it could act, and are spared the two patches.
    """
    ready_at = timing.action.launch.node_ready_at or timing.now
    is_slow = timing.now >= ready_at + timing.durations.for_controller
    if node and node.is_ready and (is_slow or Hold() in waiting.effects):
        return waiting.after(*marks.disable_scale_down(node))
    return waiting


def _findings(node: Node | None, contexts: list[HealthContext], waived: list[Objection]) -> str:
    if waived:
        return f"let in although {joined(objection.warning for objection in waived)}"
    gates = ", ".join(str(context.balancer) for context in contexts)
    where = f"healthy in {gates}" if gates else "no load balancer gates it"
    return f"node {node} is Ready and {where}"


def _register(registrations: list[Register], action: Action) -> list[Effect]:
    """All are noted first, since another launch may make any of the calls for this one."""
    ids = (registration.balancer.id for registration in registrations)
    known = tuple(dict.fromkeys((*action.launch.registered, *ids)))
    return [remember(registered=known), *registrations]
