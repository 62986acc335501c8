"""Evicts pods while the targets drain, but never a replicated workload's last serving pod."""

from collections.abc import Mapping
from dataclasses import dataclass

from handover.decide import claims, departures, pods
from handover.decide.verdicts import (
    Again,
    Decision,
    Delete,
    Effect,
    Evict,
    Next,
    Wait,
    Warn,
    do,
    remember,
)
from handover.model.action import Action
from handover.model.balancers import Health, Reading
from handover.model.objects import Pod, Service, Workload
from handover.model.reservations import Reservations
from handover.settings import Settings
from handover.text import summary

AddressReadings = tuple[tuple[Service | None, Reading], ...]


@dataclass(frozen=True)
class Draining:
    pods: pods.Sorted
    workloads: Mapping[str, Workload]  # by the UID of each due pod that has one
    address_readings: AddressReadings  # the IP target groups of those pods
    reservations: Reservations
    refusals: Mapping[str, str]  # by pod UID, in this step


def watch_targets(
    readings: Mapping[str, Reading], action: Action, settings: Settings, now: float
) -> Decision | None:
    """Updates the departures from fresh readings, and steps in where the node is registered."""
    reviewed, again = departures.review_all(
        action.departures, readings, action.instance_id, settings.poll_seconds, now
    )
    if reviewed == action.departures and not again:
        return None
    return do(remember(departures=reviewed), *again, then=Again())


def without_node(action: Action) -> Decision:
    return do(then=departures.waiting(action.departures) or Next())


def evict(facts: Draining, action: Action, settings: Settings, now: float) -> Decision:
    effects: list[Effect] = [Warn(text) for text in facts.pods.given_up]
    blocks = [facts.refusals[pod.uid] for pod in facts.pods.due if pod.uid in facts.refusals]
    gone = facts.reservations.pods_of_others(action.instance_id)
    chosen = []
    # Each step starts with another pod, so that slow answers for some cannot starve the rest.
    first = action.ticket % max(1, len(facts.pods.due))
    in_turn = facts.pods.due[first:] + facts.pods.due[:first]
    for pod in (pod for pod in in_turn if pod.uid not in facts.refusals):
        workload = facts.workloads.get(pod.uid)
        if workload and _is_last(pod, workload, gone, facts.address_readings):
            awaited = workload.replicas > 1 or (
                bool(pod.surged_from) and claims.awaits_surge(action, settings, now)
            )
            if awaited and workload.has_room and not action.is_forced:
                blocks.append(f"waiting for another pod of {workload.name} to serve")
                continue
            effects.append(Warn(f"{workload.name} will have no Ready pod while {pod} moves"))
        if pod.controller is None and not pod.surged_from:
            effects.append(Warn(f"pod {pod} has no controller, so nothing will replace it"))
        chosen.append(pod)
        gone.add(pod.uid)

    # Once a pod is evicted everyone can see that, so a claim on it lasts for one round.
    claimed = tuple(pod.uid for pod in chosen if pod.uid in facts.workloads)
    if claimed != facts.reservations.pods_of(action.instance_id):
        effects.append(claims.claim(facts.reservations, action, settings, pods=claimed))
    if chosen:
        return do(*effects, *(_remove(pod, action, now) for pod in chosen), then=Again())
    return do(*effects, then=_wait(facts.pods, blocks, action, settings, now) or Next())


def _is_last(pod: Pod, workload: Workload, gone: set[str], readings: AddressReadings) -> bool:
    if not pod.is_serving:
        return False
    addresses = [
        other.address
        for other in workload.pods
        if other.is_serving and other.uid != pod.uid and other.uid not in gone
    ]
    # Behind IP targets, a Ready pod takes no traffic until its address is healthy.
    siblings = [other for other in workload.pods if other.uid != pod.uid]
    groups = [
        reading.having(Health.HEALTHY)
        for service, reading in readings
        if service is None or any(map(service.selects, siblings))  # not one for this pod alone
    ]
    needed = [healthy for healthy in groups if pod.address in healthy]
    return not addresses or any(healthy.isdisjoint(addresses) for healthy in needed)


def _remove(pod: Pod, action: Action, now: float) -> Evict | Delete:
    if not action.is_forced:
        return Evict(pod)
    grace = pod.spec.termination_grace_period_seconds
    if action.reclaim_at is not None:
        grace = min(grace, max(1, int(action.reclaim_at - now) - 10))
    return Delete(pod, grace)


def _wait(
    remaining: pods.Sorted, blocks: list[str], action: Action, settings: Settings, now: float
) -> Wait | None:
    targets = departures.waiting(action.departures)
    reasons = [*blocks, *([targets.reason] if targets else [])]
    reasons += [f"waiting for pod {pod} to stop" for pod in remaining.stopping]
    if not reasons:
        return None
    moments = [targets.until] if targets and targets.until is not None else []
    if blocks or remaining.stopping:
        stuck_for = now - (action.blocked_since or now) if not remaining.stopping else 0
        moments.append(now + backoff(stuck_for, settings))
    if remaining.stopping:
        expected = max(map(pods.expected_gone_at, remaining.stopping))
        # Just after the expected moment it is most likely a matter of one more second.
        moments += [expected] if expected > now - 2 else []
    return Wait(summary(reasons), until=min(moments), blocked=bool(blocks))


def backoff(stuck_for: float, settings: Settings) -> float:
    return min(max(settings.poll_seconds, stuck_for / 10), 6 * settings.poll_seconds)
