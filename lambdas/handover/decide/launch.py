"""A launch: the node joins, is admitted to its load balancers, and turns healthy there."""

from dataclasses import dataclass

from handover.decide import deadlines, fitness, gate, health, marks
from handover.decide.fitness import Joining
from handover.decide.health import Gating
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
from handover.model.action import Action, Outcome, Phase
from handover.model.balancers import Balancer, Health
from handover.model.objects import Node
from handover.model.reservations import Reservations
from handover.settings import Settings
from handover.text import summary

# While the old node is still there, a launch can sit out a long outage of ours.
OUTAGE_IN_REFRESH_SECONDS = 1800


@dataclass(frozen=True)
class Admitting:
    node: Node | None
    balancers: tuple[Balancer, ...]
    reservations: Reservations


def enter_warm_pool() -> Decision:
    return do(then=Finish(Outcome.WARMED, "entering the warm pool, not service"))


def join(facts: Joining, action: Action, settings: Settings, now: float) -> Decision:
    hearing = fitness.hear(facts, action, settings, now)
    decision = gate.weigh(hearing, facts.node, facts.refreshing, do(then=Next()))
    if any(found.weight is gate.Weight.UNFIT for found in hearing.objections):
        return decision
    ready = remember(node_ready_at=action.node_ready_at or now)
    return do(*decision.effects, ready, then=decision.then)


def enter_balancers(facts: Admitting, action: Action, settings: Settings, now: float) -> Decision:
    """Auto Scaling registers attached groups only after the hook, so waiting would deadlock."""
    effects: list[Effect] = []
    if action.instance_id in facts.reservations.claims:
        effects.append(Reserve(facts.reservations.with_claim(action.instance_id, None)))
    if facts.node:
        effects += marks.clear(facts.node)
    # One that was noted and then not registered is found missing in the next phase.
    ours = [b for b in facts.balancers if health.is_ours_to_fill(b) and b.in_use]
    # If there is to be no next phase, the last one that was noted is made sure of here.
    done = action.registered[:-1] if action.fault else action.registered
    effects += _register([balancer for balancer in ours if balancer.id not in done], action)
    if action.fault:  # the gate has given up, and the policy is to continue
        return do(*effects, then=Finish(Outcome.UNVERIFIED, action.fault))
    hearing = gate.Hearing(fitness.unready(facts.node, action, settings), action, settings, now)
    return gate.weigh(hearing, facts.node, None, do(*effects, then=Next()))


def await_targets(facts: Gating, action: Action, settings: Settings, now: float) -> Decision:
    if any(reading.read_at < action.phase_started_at for reading in facts.readings.values()):
        return do(then=Wait("waiting for a fresh reading of the load balancers", until=now))
    cases, hearing = health.cases(facts, action), health.hear(facts, action, settings, now)
    if facts.node and (unmark := marks.clear(facts.node)):
        passed = do(*unmark, then=Again())
    else:
        passed = do(then=Finish(Outcome.LAUNCHED, _findings(facts.node, cases, hearing)))
    decision = gate.weigh(hearing, facts.node, facts.refreshing, passed)
    if not isinstance(decision.then, Wait) or fitness.unready(facts.node, action, settings):
        return decision
    missing = [case.balancer for case in cases if case.own <= {Health.DRAINING}]
    again = _register(list(filter(health.is_ours_to_fill, missing)), action)
    return do(*decision.effects, *again, then=decision.then)


def out_of_time(wait: Wait, action: Action, settings: Settings, now: float) -> Decision | None:
    """The deadline has come in a step that could not weigh the node. None lets the wait stand."""
    due = deadlines.deadline(action, settings)
    was_never_ready = action.phase is Phase.JOIN and action.node_ready_at is None
    is_decided = settings.on_launch_timeout == "continue" if wait.error else was_never_ready
    if is_decided or now >= due + OUTAGE_IN_REFRESH_SECONDS:
        return gate.give_up(wait.reason, None, settings, now)
    # An outage of ours is not the node's fault, and a blip is no reason to stop checking.
    since = (action.failing_since or now) if wait.error else due
    patience = min(deadlines.HEALTH_CHECK_SECONDS, settings.launch_timeout_seconds / 3)
    if now < since + patience or action.in_refresh is not False:
        return None
    warning = f"let in unverified at the deadline while {wait.reason}"
    return do(Warn(warning), then=Finish(Outcome.LAUNCHED, warning))


def _findings(node: Node | None, cases: list[health.Case], hearing: gate.Hearing) -> str:
    if hearing.objections:
        return f"let in although {summary([found.warning for found in hearing.objections])}"
    gates = ", ".join(str(case.balancer) for case in cases)
    where = f"healthy in {gates}" if gates else "no load balancer gates it"
    return f"node {node} is Ready and {where}"


def _register(balancers: list[Balancer], action: Action) -> list[Effect]:
    effects: list[Effect] = []
    known = action.registered
    for balancer in balancers:
        if balancer.id not in known:
            known = (*known, balancer.id)
            effects.append(remember(registered=known))
        effects.append(Register(balancer))
    return effects
