"""What can be said of one pod on a leaving node. `fates` puts it together."""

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


def takes_local_traffic(pod: Pod, services: tuple[Service, ...]) -> bool:
    return (
        pod.spec.host_network
        or any(port.host_port for container in pod.spec.containers for port in container.ports)
        or pod.annotations.get(EVICT_LAST_ANNOTATION) == "true"
        or any(service.is_local and service.selects(pod) for service in services)
    )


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


def is_tired_of_chasing(action: Action) -> bool:
    return action.late_rounds >= MOST_LATE_ROUNDS
