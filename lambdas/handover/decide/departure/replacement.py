"""Whether a replacement can serve while a pod stays: for its workload, a balancer or a zone.

Unless one serves already, the answer is the moment until which it is worth waiting for one. That
is `NEVER`, a time at which the wait ends by itself, or `EXPECTED`. The best of the pod's siblings
sets it, and the lack of a node limits it.

A workload that had more Ready pods before can have them again, so its replacement is expected. So
is one that cannot start, since the last pod could not either. A sibling that was never Ready may
be a standby, and is awaited only for a while.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from enum import Enum, auto

from handover.decide import losses
from handover.decide.departure import pods
from handover.decide.timing import Timing
from handover.model.balancers import Health, Reading
from handover.model.drain_queue import behind
from handover.model.objects import Pod, Service
from handover.model.selectors import Selector

NEVER, EXPECTED = 0.0, math.inf

AddressReadings = tuple[tuple[Service | None, Reading], ...]
# Until when a sibling may come to serve where it is needed. None stands for one yet to be made.
Scope = Callable[[Pod | None], float]


class Room(Enum):
    """Whether a replacement pod has a node to run on."""

    THERE = auto()
    COMING = auto()
    NONE = auto()


@dataclass(frozen=True)
class Shortfall:
    """How a workload compares with what it was before any departure took pods from it."""

    is_short: bool = False
    in_refresh: bool = False  # the departure that left it short
    is_kept: bool = False  # its last pod stays for as long as no replacement can start
    exclusive_claims: frozenset[str] = frozenset()  # ReadWriteOnce, and in use on the leaving node


@dataclass(frozen=True)
class Workload:
    """What owns a pod, with a sample of its pods that holds enough Ready ones if there are any."""

    name: str
    replicas: int
    pods: tuple[Pod, ...] = ()
    room: Room = Room.THERE
    shortfall: Shortfall = Shortfall()
    moves_one_by_one: bool = False  # its pods are members with no budget, and all are listed
    targets_ahead: frozenset[str] = frozenset()  # its nodes ahead that may wait for it to move
    unread_until: float = 0  # if set, only the nodes were read, since it is waiting for one


@dataclass(frozen=True)
class Case:
    pod: Pod
    workload: Workload
    nodes_ahead: frozenset[str]
    timing: Timing

    @property
    def siblings(self) -> list[Pod]:
        return [p for p in self.workload.pods if p.uid != self.pod.uid and not p.is_finished]

    @property
    def is_kept_for_a_node(self) -> bool:
        return self.workload.room is Room.COMING and self.workload.shortfall.is_kept


@dataclass(frozen=True)
class Outlook:
    until: float
    is_blocked: bool = False  # if the wait lasts, someone has to act
    behind: str = ""  # the end of a reason, which names the node that has to go first


def is_last(pod: Pod, workload: Workload, gone: Container[str], readings: AddressReadings) -> bool:
    """It serves, and no sibling does but those that are `gone`."""
    siblings = [other for other in workload.pods if other.uid != pod.uid]
    serving = [other for other in siblings if other.is_serving and other.uid not in gone]
    addresses = {address for other in serving for address in other.addresses}
    # Behind IP targets, a Ready pod takes no traffic until its address is healthy.
    groups = [
        reading.having(Health.HEALTHY)
        for service, reading in readings
        if service is None or any(map(service.selects, siblings))  # not one for this pod alone
    ]
    needed = [healthy for healthy in groups if pod.addresses & healthy]
    return pod.is_serving and (not serving or any(h.isdisjoint(addresses) for h in needed))


def outlook(case: Case, scope: Scope = lambda _: EXPECTED) -> Outlook | None:
    """None if nothing is worth waiting for."""
    pod, workload = case.pod, case.workload
    live = [other for other in case.siblings if not other.is_deleting]
    hopes = [min(scope(other), _starts_by(other, case)) for other in live]
    if sum(not other.surged_from for other in (pod, *live)) < workload.replicas:
        hopes.append(scope(None))
    until = max(hopes, default=NEVER)
    if pod.surged_from and workload.replicas == 1:
        # It stays for its replacement, unless that has landed out of scope or has to run beside it.
        awaited = [other for other in live if scope(other) and not _is_kept_out(other, case)]
        surged_at = case.timing.action.drain.surged_at or pod.created_at
        at_most = surged_at + case.timing.durations.for_replacement
        if awaited or not live:
            # One that is Ready, however late, is awaited like any sibling until it gets traffic.
            ready = [scope(other) for other in awaited if other.is_ready]
            until = EXPECTED if workload.shortfall.is_kept else max([at_most, *ready])
    until = EXPECTED if case.is_kept_for_a_node else min(until, room_until(case))
    if case.timing.now >= until:
        return None
    # If a pod on a node ahead cannot move, it is that node that is blocked.
    ahead = behind(p for p in case.siblings if p.spec.node_name in case.nodes_ahead and scope(p))
    # A sibling that is leaving its traffic has no replacement yet that could be late.
    is_moving = {c.pod for c in case.timing.action.drain.cut_offs} & {p.uid for p in case.siblings}
    is_soon = is_moving or (workload.room is Room.COMING and case.timing.is_early)
    return Outlook(until, until == EXPECTED and not (ahead or is_soon), ahead)


def of_members(case: Case, gone: Container[str]) -> Outlook | None:
    """Members may form a quorum. One that was down before any node left is not awaited."""
    workload, shortfall = case.workload, replace(case.workload.shortfall, is_kept=False)
    spared = replace(case, workload=replace(workload, shortfall=shortfall))
    siblings, settings, now = case.siblings, case.timing.settings, case.timing.now
    healthy = {other.uid for other in siblings if pods.is_ready_but_for_mark(other)}
    moving = [p for p in siblings if p.is_deleting or (p.uid in healthy and p.uid in gone)]
    down = (p for p in siblings if not (p.is_ready or losses.is_broken(p, settings, now)))
    is_starting = any(now < _starts_by(other, spared) for other in down)
    if workload.room is Room.NONE or not (moving or is_starting or shortfall.is_short):
        return None
    ahead = behind(other for other in moving if other.spec.node_name in case.nodes_ahead)
    # Nobody has to act while a member's startup probe still allows it time.
    has_time = any(other.is_starting(now) for other in siblings)
    return Outlook(EXPECTED, not (moving or has_time), ahead)


def room_until(case: Case) -> float:
    """With no node in sight, a rollback may bring one, or a Pending pod make an autoscaler."""
    workload, timing = case.workload, case.timing
    if workload.room is not Room.NONE or workload.shortfall.in_refresh:
        return EXPECTED
    if workload.replicas <= 1:
        return NEVER
    if workload.unread_until:  # the pod goes only once its siblings have been read again
        return max(workload.unread_until, timing.now + 1)
    pending = (other.created_at for other in case.siblings if not other.spec.node_name)
    return min(min(pending, default=timing.now) + timing.durations.for_autoscaler, timing.patience)


def _starts_by(sibling: Pod, case: Case) -> float:
    shortfall, settings, now = case.workload.shortfall, case.timing.settings, case.timing.now
    if pods.is_ready_but_for_mark(sibling):
        return EXPECTED
    if sibling.is_starting(now):
        return now + settings.poll_seconds
    if _is_kept_out(sibling, case):
        return sibling.created_at + settings.durations.for_controller
    recently = now - settings.durations.for_replacement
    is_failing = sibling.has_failed_since(recently) or pods.was_ready(sibling)
    # The last pod's replacement would fare no better, unless it would be of another revision.
    is_omen = sibling.revision == case.pod.revision and (is_failing or sibling.scheduler_refusal)
    if shortfall.is_short or (shortfall.is_kept and is_omen):
        return EXPECTED
    to_start = min(settings.recovery_timeout_seconds, settings.durations.for_replacement)
    return case.timing.patience if is_failing else sibling.unready_since + to_start


def _is_kept_out(sibling: Pod, case: Case) -> bool:
    """Whether the sibling has to run beside the last pod, which is on a cordoned node."""
    if sibling.spec.node_name:
        claims = case.workload.shortfall.exclusive_claims
        return sibling.phase == "Pending" and bool(claims & {*sibling.claims})
    selectors = (Selector.model_validate(t.get("labelSelector") or {}) for t in sibling.affinities)
    is_drawn_to_it = any(selector.matches(case.pod.labels) for selector in selectors)
    return is_drawn_to_it and "pod affinity" in sibling.scheduler_refusal
