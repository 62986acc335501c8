"""Predicates about one pod on a leaving node. `evictions` combines them into verdicts."""

import math
import re

from handover import names
from handover.model.action import Action
from handover.model.objects import Node, Pod, Service
from handover.model.selectors import Taint
from handover.settings import Settings

# How long past its grace period a pod is awaited. Finalizers and dead kubelets outlast any wait.
PATIENCE_SECONDS = 60
# A pod that tolerates the cordon can come back for ever, so late pods are evicted only this many
# times.
MOST_LATE_ROUNDS = 3
SCHEDULER_LAG_SECONDS = 10
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
KARPENTER_ANNOTATION = "karpenter.sh/do-not-disrupt"
AUTOSCALER_ANNOTATION = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# A kubelet writes a pod's start time and its first conditions within this time of each other.
FIRST_STATUS_SECONDS = 2
# A match starts only at the first of some digits, or the search would take quadratic time.
GO_DURATION = re.compile(r"(?<!\d)(\d+(?:\.\d+)?)(h|ms|m|s)")
UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


def takes_local_traffic(pod: Pod, services: tuple[Service, ...]) -> bool:
    return (
        pod.spec.host_network
        or any(port.host_port for container in pod.spec.containers for port in container.ports)
        or pod.says(names.EVICT_LAST_ANNOTATION) == "true"
        or any(service.is_local and service.selects(pod) for service in services)
    )


def arrived_late(pod: Pod, action: Action) -> bool:
    """Whether the pod got past the cordon, and was not just scheduled at the same moment."""
    if action.drain.cordoned_at is None:
        return False
    tolerant = any(toleration.tolerates(CORDON) for toleration in pod.spec.tolerations)
    lag = 0 if tolerant else SCHEDULER_LAG_SECONDS
    return pod.created_at >= int(action.drain.cordoned_at) + lag


def give_up_at(pod: Pod, node: Node) -> float:
    assert pod.deletion_due is not None
    unserved_grace = pod.deletion_grace if node.has_dead_kubelet else 0
    return pod.deletion_due - unserved_grace + PATIENCE_SECONDS


def expected_gone_at(pod: Pod) -> float:
    """Estimates from its preStop sleep. The extra second covers the timestamp's rounding."""
    assert pod.deletion_due is not None
    return pod.deletion_due - pod.deletion_grace + pod.pre_stop_seconds + 1


def late_pod_limit_reached(action: Action) -> bool:
    return action.drain.late_rounds >= MOST_LATE_ROUNDS


def waives_keep_last(pod: Pod) -> bool:
    return pod.says(names.KEEP_LAST_ANNOTATION) == "false"


def runs_to_completion(pod: Pod) -> bool:
    return pod.restart_policy != "Always"


def was_ready(unready: Pod) -> bool:
    """Its condition has changed since it started, so it is neither slow to start nor a standby."""
    started_at = unready.started_at or math.inf
    return unready.unready_since > started_at + FIRST_STATUS_SECONDS


def is_marked_unready(pod: Pod) -> bool:
    """A pod that a departure has marked is in good health, and about to be replaced."""
    return not pod.is_ready and pod.condition("Ready").reason == names.CUT_OFF_REASON


def is_ready_but_for_mark(pod: Pod) -> bool:
    return pod.is_ready or is_marked_unready(pod)


def waives_finishing(pod: Pod) -> bool:
    return pod.says(names.LET_FINISH_ANNOTATION) == "false"


def is_safe_to_evict(pod: Pod) -> bool:
    return pod.says(AUTOSCALER_ANNOTATION) == "true"


def protected_until(pod: Pod) -> float:
    """By Karpenter's annotation, which is `true` or a duration from the pod's start."""
    text = pod.says(KARPENTER_ANNOTATION)
    seconds = sum(float(n) * UNIT_SECONDS[unit] for n, unit in GO_DURATION.findall(text))
    return math.inf if text == "true" else seconds and (pod.started_at or math.inf) + seconds


def asks_to_finish(pod: Pod, now: float) -> bool:
    wishes = pod.says(names.LET_FINISH_ANNOTATION) == "true"
    return wishes or pod.says(AUTOSCALER_ANNOTATION) == "false" or now < protected_until(pod)


def may_finish(pod: Pod, settings: Settings, now: float) -> bool:
    if not runs_to_completion(pod) or settings.wait_for_jobs == "none" or waives_finishing(pod):
        return False
    # Longhorn's instance manager is never restarted, and yet it never finishes.
    is_endless = pod.controller is not None and pod.controller.kind == "InstanceManager"
    is_work = pod.has_run and not (is_endless or is_safe_to_evict(pod))
    return asks_to_finish(pod, now) or (settings.wait_for_jobs == "all" and is_work)
