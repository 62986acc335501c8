"""A launch: the node joins, is admitted to its load balancers, and turns healthy there."""

from dataclasses import dataclass

from handover.decide.departure import marks, targets
from handover.decide.effects import Effect, Hold, Register, remember
from handover.decide.launch import fitness, gate, health
from handover.decide.launch.fitness import Joining
from handover.decide.launch.health import Gating
from handover.decide.verdicts import Again, Decision, Finish, Next, Wait, do
from handover.model.action import Action, Outcome
from handover.model.balancers import Balancer
from handover.model.objects import Node
from handover.settings import Settings
from handover.text import joined


@dataclass(frozen=True)
class Admitting:
    node: Node | None
    balancers: tuple[Balancer, ...]


def enter_warm_pool() -> Decision:
    return do(then=Finish(Outcome.WARMED, "entering the warm pool, not service"))


def join(facts: Joining, action: Action, settings: Settings, now: float) -> Decision:
    assessment = fitness.assess(facts, action, settings, now)
    decision = gate.weigh(assessment, facts.node, facts.refreshing, do(then=Next()))
    if any(objection.weight is gate.Weight.UNFIT for objection in assessment.objections):
        return decision
    ready = remember(node_ready_at=action.launch.node_ready_at or now)
    return do(*decision.effects, ready, then=decision.then)


def enter_balancers(facts: Admitting, action: Action, settings: Settings, now: float) -> Decision:
    """Auto Scaling registers attached groups only after the hook, so waiting would deadlock."""
    effects: list[Effect] = [*marks.clear(facts.node)] if facts.node else []
    ours = [b for b in facts.balancers if health.is_ours_to_fill(b) and b.in_use]
    effects += _register([Register(balancer, action.phase_started_at) for balancer in ours], action)
    if action.fault:  # the gate has given up, and the policy is to continue
        return do(*effects, then=Finish(Outcome.UNVERIFIED, action.fault))
    assessment = gate.LaunchAssessment(
        fitness.unready(facts.node, action, settings), action, settings, now
    )
    return gate.weigh(assessment, facts.node, True, do(*effects, then=Next()))


def await_targets(facts: Gating, action: Action, settings: Settings, now: float) -> Decision:
    if any(reading.read_at < action.phase_started_at for reading in facts.readings.values()):
        return do(then=targets.stale_readings(now))
    contexts = health.contexts(facts, action)
    assessment = health.assess(facts, action, settings, now)
    if facts.node and (unmark := marks.clear(facts.node)):
        passed = do(*unmark, then=Again())
    else:
        passed = do(then=Finish(Outcome.LAUNCHED, _findings(facts.node, contexts, assessment)))
    decision = gate.weigh(assessment, facts.node, facts.refreshing, passed)
    if not isinstance(decision.then, Wait) or fitness.unready(facts.node, action, settings):
        return decision
    missing = [context.balancer for context in contexts if context.is_unregistered]
    ours = filter(health.is_ours_to_fill, missing)
    again = _register([Register(b, facts.readings[b.id].read_at) for b in ours], action)
    return do(*decision.effects, *again, then=decision.then)


def keep_from_scale_down(
    waiting: Decision, node: Node | None, action: Action, settings: Settings, now: float
) -> Decision:
    """Cluster Autoscaler finds a new node unneeded while it is empty.

    Most launches end long before it could act, and are spared the two patches.
    """
    is_slow = now >= (action.launch.node_ready_at or now) + settings.durations.for_controller
    if node and node.is_ready and (is_slow or Hold() in waiting.effects):
        return waiting.after(*marks.disable_scale_down(node))
    return waiting


def _findings(
    node: Node | None, contexts: list[health.HealthContext], assessment: gate.LaunchAssessment
) -> str:
    if warnings := [objection.warning for objection in assessment.objections]:
        return f"let in although {joined(warnings)}"
    gates = ", ".join(str(context.balancer) for context in contexts)
    where = f"healthy in {gates}" if gates else "no load balancer gates it"
    return f"node {node} is Ready and {where}"


def _register(registrations: list[Register], action: Action) -> list[Effect]:
    """All are noted first, since another launch may make any of the calls for this one."""
    ids = (registration.balancer.id for registration in registrations)
    known = tuple(dict.fromkeys((*action.launch.registered, *ids)))
    return [
        *([remember(registered=known)] if known != action.launch.registered else []),
        *registrations,
    ]
