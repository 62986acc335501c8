"""The order in which pods leave a node, and when to stop waiting for one."""

from dataclasses import dataclass
from enum import IntEnum

from handover.model.action import Action
from handover.model.objects import Node, Pod, Service
from handover.model.selectors import Taint
from handover.names import EVICT_LAST_ANNOTATION

# How long past its grace period a pod is awaited. Finalizers and dead kubelets outlast any wait.
PATIENCE_SECONDS = 60
# A pod that tolerates the cordon can be put back for ever, so chase late arrivals only so often.
MOST_LATE_ROUNDS = 3
SCHEDULER_LAG_SECONDS = 10
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


class Wave(IntEnum):
    AT_ONCE = 1
    AFTER_TARGETS = 2
    LAST = 3
    NEVER = 4


@dataclass(frozen=True)
class Sorted:
    due: tuple[Pod, ...]  # may be evicted now, as far as order goes
    later: tuple[Pod, ...]
    stopping: tuple[Pod, ...]
    given_up: tuple[str, ...]  # why each is left behind


def takes_local_traffic(pod: Pod, services: tuple[Service, ...]) -> bool:
    return (
        pod.spec.host_network
        or any(port.host_port for container in pod.spec.containers for port in container.ports)
        or pod.annotations.get(EVICT_LAST_ANNOTATION) == "true"
        or any(service.is_local and service.selects(pod) for service in services)
    )


def wave_of(pod: Pod, services: tuple[Service, ...]) -> Wave:
    if pod.stays_with_node or pod.is_finished:
        return Wave.NEVER
    if pod.is_critical:
        return Wave.LAST
    return Wave.AFTER_TARGETS if takes_local_traffic(pod, services) else Wave.AT_ONCE


def arrived_late(pod: Pod, action: Action) -> bool:
    """It got past the cordon, as opposed to being scheduled at about the same moment."""
    if action.cordoned_at is None:
        return False
    tolerant = any(toleration.tolerates(CORDON) for toleration in pod.spec.tolerations)
    return pod.created_at >= int(action.cordoned_at) + (0 if tolerant else SCHEDULER_LAG_SECONDS)


def give_up_at(pod: Pod, node: Node) -> float:
    assert pod.deletion_due is not None
    unserved_grace = pod.deletion_grace if node.has_dead_kubelet else 0
    return pod.deletion_due - unserved_grace + PATIENCE_SECONDS


def expected_gone_at(pod: Pod) -> float:
    """A guess from its preStop sleep. The second covers the timestamp's rounding."""
    assert pod.deletion_due is not None
    return pod.deletion_due - pod.deletion_grace + pod.pre_stop_seconds + 1


def sort(
    pods: tuple[Pod, ...],
    services: tuple[Service, ...],
    node: Node,
    action: Action,
    targets_drained: bool,
    now: float,
) -> Sorted:
    present, given_up = [], []
    for pod in pods:
        if wave_of(pod, services) is Wave.NEVER:
            continue
        if pod.is_deleting and now >= give_up_at(pod, node):
            cause = f"finalizer {pod.finalizers[0]}" if pod.finalizers else "its kubelet"
            given_up.append(f"pod {pod} is left behind: {cause} has not let it go")
        elif not pod.is_deleting and arrived_late(pod, action) and is_tired_of_chasing(action):
            given_up.append(f"pod {pod} is left behind: pods keep arriving despite the cordon")
        else:
            present.append(pod)

    only_critical_left = all(pod.is_critical for pod in present)
    due: list[Pod] = []
    later: list[Pod] = []
    for pod in (pod for pod in present if not pod.is_deleting):
        waits_for_targets = takes_local_traffic(pod, services) and not targets_drained
        waits_for_pods = pod.is_critical and not only_critical_left
        (later if waits_for_targets or waits_for_pods else due).append(pod)
    stopping = tuple(pod for pod in present if pod.is_deleting)
    return Sorted(tuple(due), tuple(later), stopping, tuple(given_up))


def is_tired_of_chasing(action: Action) -> bool:
    return action.late_rounds >= MOST_LATE_ROUNDS
