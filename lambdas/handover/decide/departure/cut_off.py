"""A pod leaves its traffic before it stops.

Kubernetes stops a pod and withdraws its endpoint at the same moment, so requests go on arriving
for a while. Unless the pod's own preStop sleep covers that, it is cut off before its eviction:

1. A dry run of the eviction passes, and one of its budget's disruptions is reserved.
2. Its addresses leave their IP target groups, and the propagation time passes.
3. Its `Ready` condition is set to False, and stays so until kube-proxy has seen it.

From the first step on, every other rule sees the pod as stopping. A controller may register the
address again and the kubelet restores the condition, so either step may have to be repeated.
A DaemonSet would replace its pod at once, so that is only deregistered, and the hook waits.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from handover.decide.departure import drain, order
from handover.decide.effects import (
    BeginCutOff,
    DeregisterAddresses,
    Effect,
    EndCutOff,
    Evict,
    MarkUnready,
    Warn,
    remember,
)
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Finish, Next, Wait, do
from handover.model.action import Action, Phase
from handover.model.action_parts import Address, CutOff
from handover.model.balancers import Balancer, Health, Reading
from handover.model.controllers import DisruptionBudget
from handover.model.objects import Pod
from handover.settings import Settings

# kube-proxy syncs once a second. On real nodes a delay of 1 s lost requests, and 2 s lost none.
ENDPOINT_SECONDS = 3
# The last marks can still bring the address back, so a few more waits may follow them.
MOST_MARKS, MOST_RESTARTS = 12, 14
# ELB may go on showing an address as it was, registered or not, for this many polls.
STALE_POLLS = 2


@dataclass(frozen=True)
class Traffic:
    """How requests reach one pod."""

    pod: Pod
    has_service: bool = False
    groups: Sequence[tuple[Balancer, Reading]] = ()  # IP target groups
    budget: DisruptionBudget | None = None
    is_last_target: bool = False  # of a DaemonSet's pod, while another can come


@dataclass(frozen=True)
class Progress:
    pods: Mapping[str, Pod]  # as the cluster has them, by UID
    readings: Mapping[str, Reading] = field(default_factory=dict)
    turned_down: frozenset[str] = frozenset()  # UIDs of the pods that have to stay after all
    has_aws: bool = True
    balancers: Sequence[Balancer] = ()  # the IP target groups of the readings


def is_behind(pod: Pod, balancer: Balancer) -> bool:
    """Host-network pods share an address, so only their own Service's group is theirs."""
    if balancer.service:
        return balancer.service.selects(pod)
    return not (pod.spec.host_network or pod.stays_with_node)


def would_stop(decision: Decision, timing: Timing) -> list[Pod]:
    """The serving pods that it removes, and whose requests could go to another."""
    removed = [e.pod for e in decision.effects if isinstance(e, Evict) and not e.at_once]
    serving = [p for p in removed if p.is_serving and p.uid not in timing.action.drain.asked]
    return [] if timing.is_out_of_time else serving


def before_evictions(decision: Decision, traffic: list[Traffic], settings: Settings) -> Decision:
    plans = {each.pod.uid: _plan(each, settings) for each in traffic}
    effects = (
        BeginCutOff(effect.pod, plan.but(is_one_of_two=effect.is_one_of_two))
        if isinstance(effect, Evict) and (plan := plans.get(effect.pod.uid))
        else effect
        for effect in decision.effects
    )
    return replace(decision, effects=tuple(effects))


def before_the_end(decision: Decision, daemons: list[Traffic], timing: Timing) -> Decision:
    """Cuts off the pods that go down with the node, and keeps the hook open until that is over."""
    action, now, begun = timing.action, timing.now, []
    waits = [f"pod {c.name} to leave its traffic" for c in action.drain.cut_offs if now < c.due_at]
    for each in daemons:
        pod, plan = each.pod, _plan(each, timing.settings, stays=True)
        is_next = pod.is_daemon and order.daemon_set_of(pod) in action.drain.stopped_daemons
        if plan and each.is_last_target and timing.is_early:
            waits.append(f"another healthy target in {each.groups[0][0]}")
        elif plan:
            begun.append(BeginCutOff(pod, plan))
        elif is_next and now < pod.created_at + timing.durations.for_controller:
            waits.append(f"pod {pod}, which may yet be registered")
    if begun:
        return replace(decision, effects=(*decision.effects, *begun), then=Again())
    leaves_drain = isinstance(decision.then, Next) and action.phase is Phase.DRAIN
    if waits and (leaves_drain or isinstance(decision.then, Finish)):
        return replace(decision, then=Wait(f"waiting for {waits[0]}"))
    return decision


def _plan(traffic: Traffic, settings: Settings, *, stays: bool = False) -> CutOff | None:
    pod, budget = traffic.pod, traffic.budget
    own_delay = 0 if pod.stays_with_node else pod.shutdown_delay
    registered = [
        (balancer, Address(balancer.id, target.id, target.port))
        for balancer, reading in traffic.groups
        for address in pod.addresses
        for target in reading.of(address)
        if target.health is not Health.DRAINING
    ]
    propagation = (b.propagation(settings.propagation_seconds) for b, _ in registered)
    # Kubernetes refuses to evict an unready pod whose budget has no healthy one left.
    is_alone = budget and budget.expected_pods <= 1 and budget.unready_policy != "AlwaysAllow"
    is_needed = traffic.has_service and own_delay < ENDPOINT_SECONDS
    turns_unready = is_needed and not (stays or (is_alone and not pod.surged_from))
    if not (registered or turns_unready):
        return None
    return CutOff(
        pod=pod.uid,
        name=str(pod),
        budget=str(budget or ""),
        addresses=tuple(address for _, address in registered),
        seconds=max(0, max(propagation, default=0) - own_delay),
        turns_unready=turns_unready,
        stays=stays,
    )


def carry_on(facts: Progress, timing: Timing) -> Decision | None:
    """Each step is stored before its call, since a call whose answer is lost may have worked."""
    action, now, effects = timing.action, timing.now, list[Effect]()
    addresses, served = defaultdict[str, list[Address]](list), set[str]()
    # Whatever is left of its wait, a pod needs a moment to stop before Spot takes its node.
    is_pressed = now >= timing.last_seconds - 2 * timing.durations.poll
    stored = {c.pod: _with_new_addresses(c, facts, timing.settings) for c in action.drain.cut_offs}
    for cut_off in list(stored.values()):
        pod = facts.pods.get(cut_off.pod)
        if pod is None or pod.is_deleting or pod.is_finished:
            effects.append(EndCutOff(cut_off))
        elif pod.uid in facts.turned_down or cut_off.is_called_off:
            stored[pod.uid] = cut_off.but(is_called_off=True)
            effects.append(EndCutOff(cut_off, is_called_off=True))
        elif cut_off.stays and action.phase in (Phase.CORDON, Phase.REPLACEMENT):
            continue  # An earlier action began it, and the pod may serve until a replacement does.
        elif facts.has_aws and (left := _registered(cut_off, pod, facts, timing)):
            for address in left:
                addresses[address.balancer].append(address)
            in_doubt = {a.balancer: 0 for a in left if a.balancer in cut_off.asked_at}
            stored[pod.uid] = cut_off.but(asked_at=cut_off.asked_at | in_doubt)
            # If no mark has been undone, it was registered again before the first, at any time.
            served |= set() if pod.is_ready or cut_off.new_marks > 1 else pod.addresses
        elif cut_off.stays:
            continue
        elif now >= cut_off.due_at or (is_pressed and (pod.is_ready or not cut_off.new_marks)):
            effects += _next_step(cut_off, pod, timing)
            if MarkUnready(pod) in effects:
                stored[pod.uid] = cut_off.but(new_marks=cut_off.new_marks + 1)
    for arn, left in addresses.items():
        reading = facts.readings.get(arn)
        healthy = reading.having(Health.HEALTHY) if reading else set()
        effects.append(DeregisterAddresses(arn, tuple(left), frozenset(healthy | served)))
    if (changed := tuple(stored.values())) != action.drain.cut_offs:
        effects.insert(0, remember(cut_offs=changed))
    return do(*effects, then=Again()) if effects else None


def _with_new_addresses(cut_off: CutOff, facts: Progress, settings: Settings) -> CutOff:
    """A controller can register a pod at any time, and ELB shows that late."""
    pod = facts.pods.get(cut_off.pod)
    if pod is None or pod.uid in facts.turned_down or cut_off.is_called_off:
        return cut_off
    groups = [(b, facts.readings[b.id]) for b in facts.balancers if is_behind(pod, b)]
    if not (plan := _plan(Traffic(pod, groups=groups), settings)):
        return cut_off
    addresses = tuple(dict.fromkeys(cut_off.addresses + plan.addresses))
    return cut_off.but(addresses=addresses, seconds=max(cut_off.seconds, plan.seconds))


def _registered(cut_off: CutOff, pod: Pod, facts: Progress, timing: Timing) -> list[Address]:
    def is_registered(address: Address) -> bool:
        asked_at = cut_off.asked_at.get(address.balancer)
        if not asked_at:
            return True
        # A controller registers a pod whose mark is undone, and it may serve before ELB shows it.
        is_undone = cut_off.new_marks and pod.is_ready
        if is_undone and timing.now > max(cut_off.due_at, asked_at) + ENDPOINT_SECONDS:
            return True
        reading = facts.readings.get(address.balancer)
        is_news = reading and reading.read_at >= asked_at + STALE_POLLS * timing.durations.poll
        targets = reading.of(address.id) if reading and is_news else ()
        return any(t.port == address.port and t.health is not Health.DRAINING for t in targets)

    return list(filter(is_registered, cut_off.addresses))


def _next_step(cut_off: CutOff, pod: Pod, timing: Timing) -> list[Effect]:
    removal = drain.removal(pod, timing)
    if timing.is_out_of_time or not cut_off.turns_unready:
        return [removal]
    if not pod.is_ready:  # The answer to its mark may have been lost, so the pod tells the time.
        return [removal] if timing.now >= pod.unready_since + ENDPOINT_SECONDS else []
    if cut_off.marks < MOST_MARKS:
        return [MarkUnready(pod)]
    return [Warn(f"pod {pod} keeps turning Ready again, so requests may fail as it stops"), removal]


def is_stale(effect: Effect, action: Action, age: float) -> bool:
    """While slow calls come before its eviction, a pod can get back into its traffic."""
    cut_off = (each.pod for each in action.drain.cut_offs)
    return isinstance(effect, Evict) and age > ENDPOINT_SECONDS and effect.pod.uid in cut_off


def noted(action: Action, effect: Effect, is_done: bool, now: float) -> Action:
    """Each wait is timed from after its call, since throttling can make a call take seconds."""

    def after(cut_off: CutOff) -> CutOff | None:
        match effect:
            case EndCutOff(ended) if ended.pod == cut_off.pod:
                return None
            case MarkUnready(pod) if pod.uid == cut_off.pod and not is_done:
                return cut_off.but(turns_unready=False, new_marks=0)
            case MarkUnready(pod) if pod.uid == cut_off.pod:
                return cut_off.but(marks=cut_off.marks + 1, due_at=now + ENDPOINT_SECONDS)
            case DeregisterAddresses(arn, some, served) if own := {*some} & {*cut_off.addresses}:
                # ELB's readings lag, so an address that was registered again may have had traffic,
                # unless that followed from the kubelet undoing a mark only a moment ago.
                is_new = cut_off.new_marks and now <= cut_off.due_at + ENDPOINT_SECONDS
                restarts = not is_new or any(address.id in served for address in own)
                if restarts and is_done and cut_off.restarts < MOST_RESTARTS:
                    count = cut_off.restarts + (arn in cut_off.asked_at)
                    cut_off = cut_off.but(due_at=now + cut_off.seconds, restarts=count, new_marks=0)
                return cut_off.but(asked_at=cut_off.asked_at | {arn: now})
        return cut_off

    begun = [effect.cut_off] if isinstance(effect, BeginCutOff) and is_done else []
    return action.but(cut_offs=(*filter(None, map(after, action.drain.cut_offs)), *begun))


def as_stopping(pod: Pod, action: Action, now: float) -> Pod:
    for cut_off in action.drain.cut_offs:
        if cut_off.pod == pod.uid and not (cut_off.stays or pod.is_deleting):
            grace = pod.spec.termination_grace_period_seconds
            due = max(now, cut_off.due_at) + grace
            return pod.model_copy(update={"deletion_due": due, "deletion_grace": grace})
    return pod
