"""When a new node can serve."""

from dataclasses import dataclass

from handover.model import placement
from handover.model.controllers import Controller
from handover.model.objects import Node, Pod
from handover.model.selectors import Toleration

# The DaemonSet controller adds these to every pod that it makes.
DAEMON_TOLERATIONS = tuple(
    Toleration(key=f"node.kubernetes.io/{condition}", operator="Exists")
    for condition in ("unschedulable", "disk-pressure", "memory-pressure", "pid-pressure")
)


@dataclass(frozen=True)
class LaggingDaemon:
    """A DaemonSet with no Ready pod on the new node, and how the same revision fares elsewhere."""

    daemon_set: Controller
    elsewhere: tuple[Pod, ...]
    has_pod_here: bool
    on_peers: tuple[Pod, ...] = ()  # of any revision
    is_unplaced: bool = False  # it has a pod for this node, which the scheduler cannot place


def unreadiness(node: Node, startup_taints: tuple[str, ...] = ()) -> str | None:
    if not node.is_ready:
        return f"waiting for node {node} to be Ready"
    for taint in (t for t in node.taints if placement.is_startup_taint(t, startup_taints)):
        return f"waiting for node {node} to lose its startup taint {taint.key}"
    return None


def pod_of(daemon_set: Controller, pods: tuple[Pod, ...]) -> Pod | None:
    for pod in pods:
        owner = pod.controller if pod.is_daemon and not pod.is_deleting else None
        if owner and (pod.namespace, owner.name) == (daemon_set.namespace, daemon_set.name):
            return pod
    return None


def is_lagging(daemon_set: Controller, node: Node, pods: tuple[Pod, ...]) -> bool:
    if pod := pod_of(daemon_set, pods):
        return not pod.is_ready
    if daemon_set.template.node_name not in ("", node.name):
        return False
    # Its pod is made only once the node is Ready, so a missing one may be about to come.
    tolerations = daemon_set.template.tolerations + DAEMON_TOLERATIONS
    template = daemon_set.template.model_copy(update={"tolerations": tolerations})
    return placement.can_run(template, node)


def is_refused_by(node: Node, pod: Pod) -> bool:
    """Until a DaemonSet's pod is placed, only its node affinity says where it belongs."""
    is_meant = any(node.name in r.values for t in pod.spec.node_terms for r in t.match_fields)
    return is_meant and pod.condition("PodScheduled").status == "False"
