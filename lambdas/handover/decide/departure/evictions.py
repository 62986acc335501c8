"""What becomes of each pod on a leaving node. The first filter that has a verdict decides."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from handover.decide.departure import order, pods, replacement
from handover.decide.departure.replacement import AddressReadings, Room, Workload
from handover.decide.timing import Timing
from handover.decide.verdicts import Disposition, Verdict
from handover.model.action import Phase
from handover.model.drain_queue import Ahead
from handover.model.losses import Loss, LossKind
from handover.model.objects import Node, Pod, Service

# A pod with one of these dispositions can stay until the deadline.
STALLED = (Disposition.HELD, Disposition.FINISHING, Disposition.LAST)


@dataclass(frozen=True)
class PodsOnNode:
    node: Node | None = None
    pods: tuple[Pod, ...] = ()
    services: tuple[Service, ...] = ()
    refusals: Mapping[str, str] = field(default_factory=dict)  # by pod UID, in this step
    losses: tuple[Loss, ...] = ()
    # These cost reads, so they are given only for pods that would go without them.
    workloads: Mapping[str, Workload] = field(default_factory=dict)  # by pod UID
    address_readings: AddressReadings = ()
    ahead: Ahead = field(default_factory=Ahead)
    refreshing_since: float = math.inf
    unread: frozenset[str] = frozenset()  # UIDs of the pods that this step had no time for
    asked: frozenset[str] = frozenset()  # UIDs of the pods that this step has evicted
    surge_obstacles: Mapping[str, str | None] = field(default_factory=dict)  # of those that need it
    # These are looked up only for pods that were refused.
    is_stranded: bool = False
    moved_at: float = 0

    @property
    def can_surge(self) -> set[str]:
        return {uid for uid, obstacle in self.surge_obstacles.items() if obstacle is None}

    def is_one_of_two(self, pod: Pod) -> bool:
        """Just one other pod of its workload serves on a node which it can count on."""
        gone, workload = {pod.spec.node_name, *self.ahead.nodes}, self.workloads.get(pod.uid)
        listed = workload.pods if workload else ()
        return sum(other.is_serving and other.spec.node_name not in gone for other in listed) == 1


@dataclass(frozen=True)
class DrainContext(Timing):
    facts: PodsOnNode
    earlier: list[Verdict]  # on the pods that were judged before this one


def judge(facts: PodsOnNode, timing: Timing) -> tuple[Verdict, ...]:
    action, context = timing.action, DrainContext(**vars(timing), facts=facts, earlier=[])
    # Each step starts with another pod, so that slow answers for some cannot starve the rest.
    first = action.chain.ticket % max(1, len(facts.pods))
    in_turn = facts.pods[first:] + facts.pods[:first]
    for pod in sorted(in_turn, key=lambda pod: (order.of(pod), pod.uid not in action.drain.asked)):
        verdicts = (verdict for rule in FILTERS if (verdict := rule(pod, context)))
        context.earlier.append(next(verdicts, Verdict(pod, Disposition.GOES)))
    return tuple(context.earlier)


def _left_behind(pod: Pod, why: str) -> Verdict:
    return Verdict(pod, Disposition.LEFT_BEHIND, f"pod {pod} is left behind: {why}")


def _stays_with_node(pod: Pod, context: DrainContext) -> Verdict | None:
    node = context.facts.node
    cannot_be_stopped = pod.is_daemon and node is not None and node.has_dead_kubelet
    stays = pod.is_finished or cannot_be_stopped or not order.takes_part(pod, context.action)
    return Verdict(pod, Disposition.STAYS) if stays else None


def _is_stopping(pod: Pod, context: DrainContext) -> Verdict | None:
    if not (pod.is_deleting and context.facts.node):
        return None
    outlasts = (pod.deletion_due or 0) > context.final_limit
    if context.is_out_of_time and outlasts and pod.uid not in context.facts.asked:
        return Verdict(pod, Disposition.GOES, f"pod {pod} cannot have its whole grace period")
    if context.now < pods.give_up_at(pod, context.facts.node):
        return Verdict(pod, Disposition.STOPPING, f"waiting for pod {pod} to stop")
    holder = f"finalizer {pod.finalizers[0]}" if pod.finalizers else "its kubelet"
    return _left_behind(pod, f"{holder} has not let it go")


def _keeps_arriving(pod: Pod, context: DrainContext) -> Verdict | None:
    if pods.arrived_late(pod, context.action) and pods.late_pod_limit_reached(context.action):
        return _left_behind(pod, "pods keep arriving despite the cordon")
    return None


def _asks_to_finish(pod: Pod, context: DrainContext) -> Verdict | None:
    node, settings, now = context.facts.node, context.settings, context.now
    can_run = node and not (node.has_dead_kubelet or context.action.is_forced)
    if not (can_run and pods.may_finish(pod, settings, now)):
        return None
    # Where the deadline ends a drain, it also decides about work that has asked to finish.
    is_left_to_deadline = settings.on_drain_timeout != "hold" and pods.asks_to_finish(pod, now)
    if is_left_to_deadline or not context.is_overdue:
        return Verdict(pod, Disposition.FINISHING, f"waiting for pod {pod} to finish")
    return None


def _would_be_lost(pod: Pod, context: DrainContext) -> Verdict | None:
    """Running work has the drain timeout before anyone need hear of it."""
    for loss in context.facts.losses:
        if loss.pod and loss.pod.uid == pod.uid:
            if loss.kind is LossKind.WORK and not context.is_overdue:
                return Verdict(pod, Disposition.FINISHING, f"waiting for pod {pod} to finish")
            return Verdict(pod, Disposition.HELD, str(loss), blocked=True)
    return None


def _awaits_its_turn(pod: Pod, context: DrainContext) -> Verdict | None:
    if context.is_out_of_time or not (before := _still_before(pod, context.earlier)):
        return None
    workload = context.facts.workloads.get(pod.uid)
    others = workload.pods if workload else ()
    serves_elsewhere = any(p.is_serving and p.spec.node_name != pod.spec.node_name for p in others)
    # A budget often recovers within moments, and an operator moves its pod once it sees the cordon.
    has_waited = context.waited(is_blocked=False) >= context.durations.for_controller
    is_free = serves_elsewhere and has_waited and context.action.drain.targets_drained
    if is_free and may_overtake(pod, context.earlier):
        return None
    return Verdict(pod, Disposition.LAST, f"pod {before[0].pod} may need it until it has stopped")


def may_overtake(pod: Pod, verdicts: Sequence[Verdict]) -> bool:
    """Only its priority puts it behind pods that are stalled, so a replica elsewhere will do.

    If it stayed, that replica's node could not leave either.
    """
    before = _still_before(pod, verdicts)
    is_by_priority = pod.is_critical and order.chosen(pod) is None
    stuck = (v.disposition in STALLED and not (v.may_go_soon or v.pod.surged_from) for v in before)
    return is_by_priority and all(stuck)


def _still_before(pod: Pod, verdicts: Sequence[Verdict]) -> list[Verdict]:
    number = order.of(pod)
    lower = takewhile(lambda verdict: order.of(verdict.pod) < number, verdicts)
    return [v for v in lower if v.disposition not in (Disposition.STAYS, Disposition.LEFT_BEHIND)]


def _takes_local_traffic(pod: Pod, context: DrainContext) -> Verdict | None:
    action = context.action
    has_yet_to_deregister = action.phase in (Phase.REPLACEMENT, Phase.SURGE, Phase.DEREGISTER)
    is_registered = has_yet_to_deregister or not action.drain.targets_drained
    is_routed_to = is_registered and not context.is_out_of_time
    if is_routed_to and pods.takes_local_traffic(pod, context.facts.services):
        return Verdict(pod, Disposition.AFTER_TARGETS, "the node's targets still send it requests")
    return None


def _was_asked(pod: Pod, context: DrainContext) -> Verdict | None:
    """A webhook can also accept an eviction, and move the pod in its own time. Ask once a step."""
    if pod.uid in context.facts.asked:
        return Verdict(pod, Disposition.HELD, lingering(str(pod)), blocked=True, may_go_soon=True)
    if not (refusal := context.facts.refusals.get(pod.uid)):
        return None
    # Its budget cannot recover while the Node exists. Whoever retains nodes wants this one too.
    is_down = not pod.is_ready and context.now >= pod.unready_since + pods.PATIENCE_SECONDS
    is_lost = is_down and context.facts.node is not None and context.facts.node.has_dead_kubelet
    if is_lost and context.settings.on_drain_timeout != "retain":
        return _left_behind(pod, "it is down already, on a node whose kubelet is dead")
    return Verdict(pod, Disposition.HELD, refusal, blocked=True)


def lingering(pod: str) -> str:
    return f"waiting for pod {pod}, whose eviction was accepted, to stop"


def _is_still_marked(pod: Pod, context: DrainContext) -> Verdict | None:
    """Its cut-off was called off. As an unready pod it would go, although it may be the last."""
    is_recent = context.now < pod.unready_since + context.durations.for_controller
    if pods.is_marked_unready(pod) and is_recent and not context.action.is_hurried:
        reason = f"waiting for pod {pod} to be Ready"
        return Verdict(pod, Disposition.HELD, reason, may_go_soon=True)
    return None


def _is_unread(pod: Pod, context: DrainContext) -> Verdict | None:
    if pod.uid in context.facts.unread and not context.action.is_forced:
        return Verdict(pod, Disposition.UNREAD, "its siblings are yet to be read")
    return None


def _has_failing_sibling(pod: Pod, context: DrainContext) -> Verdict | None:
    """A recovery can be late in finding a pod that fails, and these could be the last."""
    workload, since = context.facts.workloads.get(pod.uid), context.facts.refreshing_since
    is_exempt = context.action.is_hurried or pods.waives_keep_last(pod)
    if is_exempt or not (workload and context.is_early):
        return None
    recently = context.now - context.durations.until_checks_are_down
    for other in (p for p in workload.pods if p.revision == pod.revision and p.created_at >= since):
        is_down = not (other.is_deleting or pods.is_ready_but_for_mark(other))
        has_failed = pods.was_ready(other) or other.has_failed_since(other.unready_since)
        if is_down and has_failed and other.unready_since > recently:
            return Verdict(pod, Disposition.HELD, f"waiting for pod {other} to be Ready")
    return None


def _is_last_of_workload(pod: Pod, context: DrainContext) -> Verdict | None:
    facts, action = context.facts, context.action
    workload = facts.workloads.get(pod.uid)
    if workload is None or pods.waives_keep_last(pod):
        return None
    ahead, gone = facts.ahead.nodes - workload.targets_ahead, {*action.drain.asked, *facts.asked}
    gone |= {other.uid for other in workload.pods if other.spec.node_name in ahead}
    gone |= {v.pod.uid for v in context.earlier if v.disposition is Disposition.GOES}
    case = replacement.Case(pod, workload, facts.ahead.nodes, context)
    if replacement.is_last(pod, workload, gone, facts.address_readings):
        awaited, outlook = "another pod", None if action.is_forced else replacement.outlook(case)
        if not outlook and pod.uid in facts.can_surge:
            outlook = replacement.Outlook(replacement.EXPECTED)
        if not outlook:
            gap = f"{workload.name} will have no Ready pod while {pod} moves"
            if obstacle := facts.surge_obstacles.get(pod.uid):
                gap += f", and cannot surge: {obstacle}"
            hosts = {other.spec.node_name for other in workload.pods if other.is_serving}
            return Verdict(pod, Disposition.GOES, gap, leaves_gap=hosts <= {pod.spec.node_name})
    else:
        takes_turns = workload.moves_one_by_one and pod.is_serving and not action.is_hurried
        awaited = "the other members"
        if not (takes_turns and (outlook := replacement.of_members(case, gone))):
            return None
    reason = f"waiting for {awaited} of {workload.name} to serve{outlook.behind}"
    lacks_node = workload.room is Room.NONE and outlook.until < replacement.EXPECTED
    until = outlook.until if lacks_node else None
    held = Verdict(pod, Disposition.HELD, reason, outlook.is_blocked, no_node_until=until)
    return replace(held, may_go_soon=workload.replicas <= 1)


def _does_not_come_back(pod: Pod, context: DrainContext) -> Verdict | None:
    if not (pod.controller or pod.surged_from):
        warning = f"pod {pod} has no controller, so nothing will replace it"
        return Verdict(pod, Disposition.GOES, warning)
    if pod.controller and pods.runs_to_completion(pod):
        owner = f"{pod.controller.kind} {pod.namespace}/{pod.controller.name}"
        return Verdict(pod, Disposition.GOES, f"pod {pod} of {owner} is cut short")
    return None


FILTERS = (
    # Has the pod's turn come?
    _stays_with_node,
    _is_stopping,
    _would_be_lost,
    _keeps_arriving,
    _asks_to_finish,
    _awaits_its_turn,
    _takes_local_traffic,
    # Can it go?
    _was_asked,
    _is_still_marked,
    _is_unread,
    _has_failing_sibling,
    _is_last_of_workload,
    _does_not_come_back,
)
