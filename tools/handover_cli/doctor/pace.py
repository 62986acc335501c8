"""Estimates how long a refresh takes. Unknown figures are guessed on the low side."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from handover.decide.departure import pods as pod_rules
from handover.model.groups import Group
from handover.model.objects import Pod
from handover_cli.doctor.survey import Survey, Timed
from handover_cli.doctor.views import Budget

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

USUAL_MAX_HEALTHY = 110
# A node is assumed to turn healthy this long after its launch, since no API predicts it.
LAUNCH_SECONDS = 180
# A pod that has been unready for longer is not merely starting.
STARTING_SECONDS = 600


@dataclass(frozen=True)
class EvictionQueue:
    """The pods of one batch that have to pass one budget."""

    pods: int
    at_once: int
    turn_seconds: float

    @property
    def seconds(self) -> float:
        """Returns the time until the last of these pods may be evicted."""
        return max(0, math.ceil(self.pods / self.at_once) - 1) * self.turn_seconds


def is_broken(pod: Pod, now: float) -> bool:
    """True if the pod has long been unready.

    A crash loop counts from the pod's creation, since a pod with no readiness probe is Ready
    between crashes.
    """
    is_looping = any(status.waiting_reason == "CrashLoopBackOff" for status in pod.statuses)
    since = pod.created_at if is_looping else pod.unready_since
    return not pod.is_ready and now >= since + STARTING_SECONDS


def batch_size(survey: Survey, group: Group) -> int:
    raw = survey.described.get(group.name)
    own = raw.get("InstanceMaintenancePolicy", {}).get("MaxHealthyPercentage", -1) if raw else -1
    most = survey.max_healthy or (own if own > 100 else USUAL_MAX_HEALTHY)
    return max(1, group.desired * (most - 100) // 100)


def worst_batch(survey: Survey, group: Group, pods: Iterable[Pod]) -> list[Pod]:
    """The most of these pods that one batch of the group's nodes can hold."""
    here = [pod for pod in pods if survey.group_of.get(pod.spec.node_name) is group]
    counts = Counter(pod.spec.node_name for pod in here)
    fullest = dict(counts.most_common(batch_size(survey, group)))
    return [pod for pod in here if pod.spec.node_name in fullest]


def batches(survey: Survey, group: Group) -> int:
    return math.ceil(group.desired / batch_size(survey, group))


def warmup_of(group: AutoScalingGroupTypeDef) -> int:
    seconds = group.get("DefaultInstanceWarmup", -1)
    return seconds if seconds >= 0 else group.get("HealthCheckGracePeriod", 0)


def warmup(survey: Survey, group: Group) -> int:
    """Returns the value of --warmup, or else the group's own warmup."""
    return warmup_of(survey.described[group.name]) if survey.warmup is None else survey.warmup


def draining_seconds(survey: Survey, timed: Timed) -> int:
    return max(timed.delay, timed.balancer.propagation(survey.settings.propagation_seconds))


def queue(survey: Survey, group: Group, budget: Budget, covered: list[Pod]) -> EvictionQueue | None:
    """Returns the worst batch's queue, or None if the budget covers none of it or allows no
    eviction.
    """
    here = worst_batch(survey, group, covered)
    if not here or (at_once := survey.spare_pods(budget)) < 1:
        return None
    # A pod that has flapped seems to have started slowly, so the quickest start is used.
    starts = (pod.unready_since - pod.created_at for pod in covered if pod.is_ready)
    turn = min((seconds for seconds in starts if seconds < STARTING_SECONDS), default=0)
    cut_off = [
        draining_seconds(survey, timed)
        for timed in survey.balancers
        if (service := timed.balancer.local_service) and not timed.balancer.by_address
        if service.selects(here[0])
    ]
    cut_off.append(_propagation(survey, here[0]) - here[0].shutdown_delay)
    return EvictionQueue(len(here), at_once, turn + max(0, *cut_off))


def _propagation(survey: Survey, pod: Pod) -> int:
    """How long the pod must go on serving once its address has left its IP target groups."""
    by_address = (b for b in survey.address_groups if b.service and b.service.selects(pod))
    return max((b.propagation(survey.settings.propagation_seconds) for b in by_address), default=0)


def length(survey: Survey) -> tuple[float, float]:
    """Estimates the whole refresh in seconds: with batches that overlap, and with none that do."""
    least = most = 0.0
    drain = _drain_seconds(survey)
    for group in survey.groups:
        launch = LAUNCH_SECONDS + warmup(survey, group)
        own_drain = max(drain, _queue_seconds(survey, group))
        if count := batches(survey, group):
            least += count * launch + own_drain
            most += count * (launch + own_drain)
    return least, most


def batch_drain_seconds(survey: Survey, group: Group) -> float:
    """Estimates one batch's drain: its pods wait for their budget, and then take time to stop."""
    return _queue_seconds(survey, group) + _drain_seconds(survey)


def _queue_seconds(survey: Survey, group: Group) -> float:
    queues = (queue(survey, group, *pair) for pair in survey.budgeted)
    return max((eviction_queue.seconds for eviction_queue in queues if eviction_queue), default=0)


def _drain_seconds(survey: Survey) -> float:
    by_instance = [timed for timed in survey.balancers if not timed.balancer.by_address]
    targets = max((draining_seconds(survey, timed) for timed in by_instance), default=0)
    local = tuple(service for timed in by_instance if (service := timed.balancer.local_service))
    stops = (
        pod.pre_stop_seconds + (targets if pod_rules.takes_local_traffic(pod, local) else 0)
        for app in survey.drained_apps
        for pod in app.pods[:1]
    )
    addresses = (
        balancer.propagation(survey.settings.propagation_seconds)
        for balancer in survey.address_groups
        if any(map(survey.leaving, survey.behind(balancer.service)))
    )
    return max([targets, *stops, *addresses])
