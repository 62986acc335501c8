"""Lays out a node's whole termination, as the real driver rehearses it."""

from dataclasses import dataclass, field, replace
from itertools import chain, groupby

from handover.decide.departure import order
from handover.decide.departure.cut_off import ENDPOINT_SECONDS
from handover.decide.effects import BeginCutOff, Evict
from handover.decide.verdicts import Disposition
from handover.engine import lifecycle
from handover.errors import HandoverError
from handover.model.action import Action, Phase, Transition
from handover.model.action_parts import CutOff
from handover.model.balancers import Owner, describe
from handover.model.notice import Notice
from handover.model.objects import Pod
from handover.observe.step import Step
from handover.outside import Outside
from handover_cli import losses, output, rehearsing
from handover_cli.connection import Connection
from handover_cli.rehearsing import WholeDeparture

BEFORE_THE_HOOK, FIRST = "before the hook", "first"
MEANWHILE, ONCE_DRAINED, LAST, STAYS = "while targets drain", "once drained", "last", "stays"
ORDER = [BEFORE_THE_HOOK, FIRST, MEANWHILE, ONCE_DRAINED, LAST, STAYS]
# A pod with several of these dispositions is listed under the first.
LABELS = {Disposition.STAYS: STAYS, Disposition.LAST: LAST, Disposition.AFTER_TARGETS: ONCE_DRAINED}


@dataclass
class Item:
    when: str
    what: str
    least_seconds: float = 0
    most_seconds: float = 0
    note: str = ""
    blocked: bool = False


@dataclass
class AtStake:
    check: str
    subject: str
    text: str
    remedy: str
    blocks: bool


@dataclass
class Plan:
    instance_id: str
    node: str
    items: list[Item] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    losses: list[AtStake] = field(default_factory=list)
    least_seconds: float = 0
    most_seconds: float = 0


def make(connection: Connection, name: str) -> Plan:
    outside = connection.services()
    return lay_out(outside, _termination_of(connection, outside, name))


def lay_out(outside: Outside, action: Action) -> Plan:
    before = Step(outside, action)
    if before.node is None:
        raise HandoverError(f"Instance {action.instance_id} has no running Node in the cluster.")
    group, here = outside.group(action.group), {before.node.name: before.pods}
    foreseen = list(losses.foresee(outside, group, [before.node], here))
    held = {each.loss.pod.uid for each in foreseen if each.blocks and each.loss.pod}
    recorded = rehearsing.whole_departure(outside, action.but(node=before.node.name))
    in_order = groupby(sorted(before.pods, key=order.of), key=order.of)
    turns = [
        [_pod_item(pod, recorded, is_held=pod.uid in held) for pod in pods] for _, pods in in_order
    ]
    items = sorted(chain(_target_items(recorded), *turns), key=lambda item: ORDER.index(item.when))
    plan = Plan(action.instance_id, before.node.name, items, recorded.holds)
    plan.warnings = [*recorded.step.action.warnings, *_lost_data(before.pods)]
    plan.losses = [
        AtStake(str(f.loss.kind), f.loss.subject, f.loss.text, f.loss.remedy, f.blocks)
        for f in foreseen
    ]
    plan.least_seconds = _total(plan, turns, "least_seconds")
    plan.most_seconds = _total(plan, turns, "most_seconds")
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
                output.text(i.note, "red" if i.blocked else ""),
            ]
            for i in plan.items
        ),
    )
    for hold in plan.holds:
        output.say(f"Held first: {hold}", "yellow")
    for warning in plan.warnings:
        output.say(f"Warning: {warning}", "yellow")
    for loss in plan.losses:
        head, style = ("Holds the node", "red") if loss.blocks else ("At stake", "yellow")
        output.say(f"{head}: {loss.subject}: {loss.text} ({loss.check}: {loss.remedy})", style)
    total = _span(plan.least_seconds, plan.most_seconds) or "0 s"
    blocked = sum(item.blocked for item in plan.items)
    output.say(f"About {total}, plus any wait for replacements.")
    if blocked:
        output.say(f"{blocked} pod(s) cannot be evicted now, and would hold the node.", "red")


def _termination_of(connection: Connection, outside: Outside, name: str) -> Action:
    member = connection.member(name)
    connection.groups([member.group])
    notice = Notice(Transition.TERMINATE, member.instance_id, member.group)
    return lifecycle.begin(notice, replace(member, state="Terminating:Wait"), 0, outside.clock())


def _target_items(recorded: WholeDeparture) -> list[Item]:
    balancers = {balancer.id: balancer for balancer in recorded.step.balancers()}
    items = []
    for leaving in recorded.step.action.drain.deregistrations:
        balancer, seconds = balancers[leaving.balancer], leaving.seconds
        when = BEFORE_THE_HOOK if balancer.owner is Owner.ATTACHED else FIRST
        timing = f"delay {leaving.delay:.0f} s, propagation {leaving.propagation:.0f} s"
        note = f"{balancer.kind}, {balancer.owner}: {timing}"
        items.append(Item(when, str(balancer), seconds, seconds, note))
    return items


def _pod_item(pod: Pod, recorded: WholeDeparture, *, is_held: bool) -> Item:
    verdicts = {
        verdict.disposition: verdict
        for verdict in recorded.step.verdicts
        if verdict.pod.uid == pod.uid
    }
    # One that the drain's own rules let go would not have waited for the targets anyway.
    moves_first = Disposition.GOES not in verdicts and any(
        phase is Phase.DEREGISTER and isinstance(effect, Evict) and effect.pod.uid == pod.uid
        for phase, effect in recorded.writes
    )
    when = next(
        (label for disposition, label in LABELS.items() if disposition in verdicts), MEANWHILE
    )
    item = Item(FIRST if moves_first else when, f"pod {pod}", blocked=is_held)
    if pod.is_deleting:
        item.note = "already stopping"
    elif when != STAYS:
        item.least_seconds = pod.pre_stop_seconds
        item.most_seconds = pod.spec.termination_grace_period_seconds
    if refusal := recorded.refusals.get(pod.uid):
        item.note, item.blocked = refusal, True
    elif any(verdict.pod.surged_from for verdict in verdicts.values()):
        item.note = "its replacement starts first"
    elif Disposition.FINISHING in verdicts:
        item.note = "is left to finish, up to the drain timeout"
        item.most_seconds += recorded.step.settings.drain_timeout_seconds
    elif Disposition.HELD in verdicts:
        item.note = verdicts[Disposition.HELD].reason
    elif when != STAYS and (number := order.chosen(pod)) is not None:
        is_last = number == order.AFTER_ALL_OTHERS
        item.note = "asks to be stopped after all others" if is_last else f"drain order {number}"
    for _, effect in recorded.writes:
        if isinstance(effect, BeginCutOff) and effect.pod.uid == pod.uid:
            return _with_cut_off(item, effect.cut_off)
    return item


def _with_cut_off(item: Item, cut_off: CutOff) -> Item:
    groups = dict.fromkeys(describe(address.balancer) for address in cut_off.addresses)
    steps = [f"leaves {group}" for group in groups] + ["turns unready"] * cut_off.turns_unready
    seconds = cut_off.seconds + ENDPOINT_SECONDS * cut_off.turns_unready
    item.least_seconds += seconds
    item.most_seconds += seconds
    if not item.blocked:
        item.note = "; ".join(filter(None, [item.note, f"{' and '.join(steps)} before it stops"]))
    return item


def _lost_data(pods: tuple[Pod, ...]) -> list[str]:
    """Lists emptyDir losses. Real drains do not warn of them, since too many pods have one."""
    return [
        f"pod {pod} loses the data in its emptyDir {', '.join(names)}"
        for pod in pods
        if not (pod.stays_with_node or pod.is_finished)
        and (names := [volume.name for volume in pod.spec.volumes if volume.empty_dir is not None])
    ]


def _total(plan: Plan, turns: list[list[Item]], bound: str) -> float:
    """`turns` holds the pods of each drain order, which stop one turn after another."""

    def longest(*whens: str, among: list[Item] = plan.items) -> float:
        return float(max((getattr(item, bound) for item in among if item.when in whens), default=0))

    in_turn = longest(BEFORE_THE_HOOK, FIRST) + longest(ONCE_DRAINED)
    return max(in_turn, longest(MEANWHILE, STAYS)) + sum(
        longest(LAST, among=turn) for turn in turns
    )


def _span(least: float, most: float) -> str:
    if least == most:
        return output.duration(most) if most else ""
    return f"{output.duration(least)} to {output.duration(most)}"
