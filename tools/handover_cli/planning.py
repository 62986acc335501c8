"""Lays out a node's whole termination, from the decisions that the Lambdas make."""

import re
from dataclasses import dataclass, field

from handover import notices
from handover.decide import deregister, drain, pods
from handover.decide.pods import Wave
from handover.decide.verdicts import Decision, Evict, Surge, Wait, Warn
from handover.errors import HandoverError
from handover.events import INSTANCE_ID, Notice
from handover.model.action import Phase, Transition
from handover.model.balancers import Owner
from handover.model.objects import Node, Pod
from handover.phases import termination as phases
from handover.phases.step import Step
from handover_cli import output
from handover_cli.connection import Connection

BEFORE_THE_HOOK, FIRST = "before the hook", "first"
WHEN = {
    Wave.AT_ONCE: "while targets drain",
    Wave.AFTER_TARGETS: "once drained",
    Wave.LAST: "last",
    Wave.NEVER: "stays",
}
ORDER = [BEFORE_THE_HOOK, FIRST, *WHEN.values()]


@dataclass
class Item:
    when: str
    what: str
    least_seconds: float = 0
    most_seconds: float = 0
    note: str = ""
    blocked: bool = False


@dataclass
class Plan:
    instance_id: str
    node: str
    items: list[Item] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    least_seconds: float = 0
    most_seconds: float = 0


def make(connection: Connection, name: str) -> Plan:
    step = _step_for(connection, name)
    if step.node is None:
        raise HandoverError(
            f"Instance {step.action.instance_id} has no running Node in the cluster."
        )
    plan = Plan(step.action.instance_id, step.node.name)
    surge = phases.surge(step)
    surged = {effect.pod.uid for effect in surge.effects if isinstance(effect, Surge)}
    facts = phases.leaving_facts(step)
    leave = deregister.decide(facts, step.action, step.settings, step.now)
    first = {effect.pod.uid for effect in leave.effects if isinstance(effect, Evict)} - surged
    if isinstance(leave.then, Wait):
        plan.holds.append(leave.then.reason)

    _add_targets(plan, step, facts)
    evictions = _add_pods(plan, step, facts, first, surged)
    replaced = [str(pod) for pod in step.pods if pod.uid in surged]
    warnings = (e.text for d in (surge, leave, evictions) for e in d.effects if isinstance(e, Warn))
    plan.warnings = [text for text in warnings if not any(name in text for name in replaced)]
    plan.items.sort(key=lambda item: ORDER.index(item.when))
    plan.least_seconds, plan.most_seconds = (
        _total(plan, f) for f in ("least_seconds", "most_seconds")
    )
    return plan


def show(plan: Plan) -> None:
    output.say(f"How node {plan.node} ({plan.instance_id}) would leave", "bold")
    output.table(
        ["When", "What", "Takes", "Note"],
        (
            [
                i.when,
                i.what,
                _span(i.least_seconds, i.most_seconds),
                output.text(i.note, "red" * i.blocked),
            ]
            for i in plan.items
        ),
    )
    for hold in plan.holds:
        output.say(f"Held first: {hold}", "yellow")
    for warning in plan.warnings:
        output.say(f"Warning: {warning}", "yellow")
    total = _span(plan.least_seconds, plan.most_seconds) or "0 s"
    blocked = sum(item.blocked for item in plan.items)
    output.say(f"About {total}, plus any wait for replacements.")
    if blocked:
        output.say(f"{blocked} pod(s) cannot be evicted now, and would hold the node.", "red")


def _step_for(connection: Connection, name: str) -> Step:
    services = connection.services()
    instance_id = name
    if not re.fullmatch(INSTANCE_ID, name):
        if (node := services.cluster.get(Node, "nodes", name)) is None:
            raise HandoverError(f"The cluster has no node named {name}.")
        if not re.fullmatch(INSTANCE_ID, instance_id := node.instance_id):
            raise HandoverError(f"Node {name} is not an EC2 instance, by its providerID.")
    member = connection.member(instance_id)
    connection.groups([member.group])
    notice = Notice(Transition.TERMINATE, instance_id, member.group)
    action = notices.new_action(notice, member, 0, services.clock())
    return Step(services, action.but(phase=Phase.DEREGISTER))


def _add_targets(plan: Plan, step: Step, facts: deregister.Leaving) -> None:
    for balancer in facts.balancers:
        if not facts.readings[balancer.id].of(plan.instance_id):
            continue
        delay, quiet = (
            facts.delays[balancer.id],
            balancer.propagation(step.settings.propagation_seconds),
        )
        by_aws = balancer.owner is Owner.ATTACHED
        note = f"{balancer.kind}, {balancer.owner}: delay {delay:.0f} s, propagation {quiet} s"
        seconds = max(delay, quiet)
        plan.items.append(
            Item(BEFORE_THE_HOOK if by_aws else FIRST, str(balancer), seconds, seconds, note)
        )


def _add_pods(
    plan: Plan, step: Step, facts: deregister.Leaving, first: set[str], surged: set[str]
) -> Decision:
    services = step.services.balancers.services(step.action.started_at)
    waves = {pod.uid: pods.wave_of(pod, services) for pod in step.pods}
    going = tuple(p for p in step.pods if waves[p.uid] is not Wave.NEVER and not p.is_deleting)
    for pod in (pod for pod in going if pod.uid not in surged):
        if refusal := step.services.cluster.evict(pod, dry_run=True):
            step.refusals[pod.uid] = refusal
    draining = phases.draining_facts(step, pods.Sorted(going, (), (), ()), facts.reservations)
    decision = drain.evict(draining, step.action, step.settings, step.now)
    free = {effect.pod.uid for effect in decision.effects if isinstance(effect, Evict)}

    def note(pod: Pod) -> str:
        if pod.uid in surged or pod.surged_from:
            return "its replacement starts first"
        if pod not in going:
            return "already stopping" if pod.is_deleting else ""
        return step.refusals.get(
            pod.uid, "" if pod.uid in free else "waits for another replica to serve"
        )

    for pod in step.pods:
        when = FIRST if pod.uid in first else WHEN[waves[pod.uid]]
        span = (
            (pod.pre_stop_seconds, pod.spec.termination_grace_period_seconds)
            if pod in going
            else (0, 0)
        )
        plan.items.append(Item(when, f"pod {pod}", *span, note(pod), pod.uid in step.refusals))
    return decision


def _total(plan: Plan, bound: str) -> float:
    def longest(*whens: str) -> float:
        return float(
            max((getattr(item, bound) for item in plan.items if item.when in whens), default=0)
        )

    in_turn = longest(FIRST) + longest(WHEN[Wave.AFTER_TARGETS])
    return (
        longest(BEFORE_THE_HOOK)
        + max(in_turn, longest(WHEN[Wave.AT_ONCE]))
        + longest(WHEN[Wave.LAST])
    )


def _span(least: float, most: float) -> str:
    if least == most:
        return output.duration(most) if most else ""
    return f"{output.duration(least)} to {output.duration(most)}"
