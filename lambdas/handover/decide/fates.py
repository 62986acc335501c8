"""What becomes of each pod on a leaving node. The first filter that has a verdict decides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from handover.decide import claims, pods
from handover.decide.verdicts import Fate, Verdict
from handover.model.action import Action
from handover.model.balancers import Health, Reading
from handover.model.line import Ahead
from handover.model.objects import Node, Pod, Service, Workload
from handover.model.reservations import Reservations
from handover.settings import Settings

AddressReadings = tuple[tuple[Service | None, Reading], ...]


@dataclass(frozen=True)
class Residents:
    node: Node | None = None
    pods: tuple[Pod, ...] = ()
    services: tuple[Service, ...] = ()
    reservations: Reservations = field(default_factory=Reservations)
    refusals: Mapping[str, str] = field(default_factory=dict)  # by pod UID, in this step
    # These cost reads, so they are given only for pods that would go without them.
    workloads: Mapping[str, Workload] = field(default_factory=dict)  # by pod UID
    address_readings: AddressReadings = ()
    ahead: Ahead = field(default_factory=Ahead)
    unread: frozenset[str] = frozenset()  # UIDs of the pods that this step had no time for


@dataclass(frozen=True)
class Case:
    facts: Residents
    action: Action
    settings: Settings
    now: float
    earlier: list[Verdict]  # on the pods that were judged before this one


Filter = Callable[[Pod, Case], Verdict | None]


def judge(facts: Residents, action: Action, settings: Settings, now: float) -> tuple[Verdict, ...]:
    return apply(WHEN + WHETHER, Case(facts, action, settings, now, []))


def apply(filters: tuple[Filter, ...], case: Case) -> tuple[Verdict, ...]:
    facts, action = case.facts, case.action
    # Each step starts with another pod, so that slow answers for some cannot starve the rest.
    first = action.ticket % max(1, len(facts.pods))
    in_turn = facts.pods[first:] + facts.pods[:first]
    for pod in sorted(in_turn, key=lambda pod: pod.is_critical):
        verdicts = (verdict for rule in filters if (verdict := rule(pod, case)))
        case.earlier.append(next(verdicts, Verdict(pod, Fate.GOES)))
    return tuple(case.earlier)


def _stays_with_node(pod: Pod, case: Case) -> Verdict | None:
    return Verdict(pod, Fate.STAYS) if pod.stays_with_node or pod.is_finished else None


def _is_stopping(pod: Pod, case: Case) -> Verdict | None:
    if not (pod.is_deleting and case.facts.node):
        return None
    if case.now < pods.give_up_at(pod, case.facts.node):
        return Verdict(pod, Fate.STOPPING, f"waiting for pod {pod} to stop")
    holder = f"finalizer {pod.finalizers[0]}" if pod.finalizers else "its kubelet"
    return Verdict(pod, Fate.LEFT_BEHIND, f"pod {pod} is left behind: {holder} has not let it go")


def _keeps_arriving(pod: Pod, case: Case) -> Verdict | None:
    if pods.arrived_late(pod, case.action) and pods.is_tired_of_chasing(case.action):
        why = "pods keep arriving despite the cordon"
        return Verdict(pod, Fate.LEFT_BEHIND, f"pod {pod} is left behind: {why}")
    return None


def _is_critical(pod: Pod, case: Case) -> Verdict | None:
    others = (found for found in case.earlier if found.fate not in (Fate.STAYS, Fate.LEFT_BEHIND))
    if pod.is_critical and any(not found.pod.is_critical for found in others):
        return Verdict(pod, Fate.LAST, "the other pods may need it while they stop")
    return None


def _takes_local_traffic(pod: Pod, case: Case) -> Verdict | None:
    action = case.action
    has_time = action.reclaim_at is None or not action.is_forced
    is_routed_to = has_time and not action.targets_drained
    if is_routed_to and pods.takes_local_traffic(pod, case.facts.services):
        return Verdict(pod, Fate.AFTER_TARGETS, "the node's targets still send it requests")
    return None


def _was_refused(pod: Pod, case: Case) -> Verdict | None:
    refusal = case.facts.refusals.get(pod.uid)
    return Verdict(pod, Fate.HELD, refusal) if refusal else None


def _is_unread(pod: Pod, case: Case) -> Verdict | None:
    if pod.uid in case.facts.unread and not case.action.is_forced:
        return Verdict(pod, Fate.UNREAD, "its siblings are yet to be read")
    return None


def _is_last_of_workload(pod: Pod, case: Case) -> Verdict | None:
    facts, action = case.facts, case.action
    workload = facts.workloads.get(pod.uid)
    if workload is None:
        return None
    gone = facts.reservations.pods_of_others(action.instance_id)
    gone |= {found.pod.uid for found in case.earlier if found.fate is Fate.GOES}
    gone |= {other.uid for other in workload.pods if other.spec.node_name in facts.ahead.nodes}
    if not is_last(pod, workload, gone, facts.address_readings):
        return None
    is_surging = bool(pod.surged_from) and claims.awaits_surge(action, case.settings, case.now)
    if (workload.replicas > 1 or is_surging) and workload.has_room and not action.is_forced:
        return Verdict(pod, Fate.HELD, f"waiting for another pod of {workload.name} to serve")
    return Verdict(pod, Fate.GOES, f"{workload.name} will have no Ready pod while {pod} moves")


def _has_no_controller(pod: Pod, case: Case) -> Verdict | None:
    if pod.controller is None and not pod.surged_from:
        return Verdict(pod, Fate.GOES, f"pod {pod} has no controller, so nothing will replace it")
    return None


# First whether its turn has come, and then whether it can go.
WHEN: tuple[Filter, ...] = (
    _stays_with_node,
    _is_stopping,
    _keeps_arriving,
    _is_critical,
    _takes_local_traffic,
)
WHETHER: tuple[Filter, ...] = (
    _was_refused,
    _is_unread,
    _is_last_of_workload,
    _has_no_controller,
)


def is_last(pod: Pod, workload: Workload, gone: set[str], readings: AddressReadings) -> bool:
    if not pod.is_serving:
        return False
    siblings = [other for other in workload.pods if other.uid != pod.uid]
    addresses = [other.address for other in siblings if other.is_serving and other.uid not in gone]
    # Behind IP targets, a Ready pod takes no traffic until its address is healthy.
    groups = [
        reading.having(Health.HEALTHY)
        for service, reading in readings
        if service is None or any(map(service.selects, siblings))  # not one for this pod alone
    ]
    needed = [healthy for healthy in groups if pod.address in healthy]
    return not addresses or any(healthy.isdisjoint(addresses) for healthy in needed)
