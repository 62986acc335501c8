"""When a new node can serve, as far as is known before any load balancer has tried it."""

from collections.abc import Iterator
from dataclasses import dataclass

from handover.decide.launch.gate import Objection, Weight
from handover.decide.timing import Timing
from handover.model import placement
from handover.model.controllers import Controller
from handover.model.objects import Node, Pod
from handover.model.selectors import Toleration

# Each keeps ordinary pods off the node. A condition comes a moment before its taint.
PRESSURES = {
    "node.kubernetes.io/disk-pressure": "DiskPressure",
    "node.kubernetes.io/memory-pressure": "MemoryPressure",
    "node.kubernetes.io/pid-pressure": "PIDPressure",
    "node.kubernetes.io/out-of-service": None,
}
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


@dataclass(frozen=True)
class Joining:
    node: Node | None
    lagging: tuple[LaggingDaemon, ...] = ()
    kubelet_seen_at: float | None = None  # read only for a node that comes back
    peers: tuple[Node, ...] = ()  # a sample
    refreshing: bool = True
    refused: tuple[tuple[str, str], ...] = ()  # what would have no node after the refresh, and why


def assess(facts: Joining, timing: Timing) -> list[Objection]:
    objections = unready(facts.node, timing)
    return objections if objections or not facts.node else [*_against(facts.node, facts, timing)]


def unready(node: Node | None, timing: Timing) -> list[Objection]:
    absent = f"waiting for instance {timing.action.instance_id} to join the cluster"
    reason = unreadiness(node, timing.settings.startup_taints) if node else absent
    return [Objection(Weight.UNFIT, reason)] if reason else []


def under_pressure(node: Node) -> Iterator[Objection]:
    signs = {taint.key for taint in node.taints}
    signs |= {condition.type for condition in node.conditions if condition.status == "True"}
    for taint, condition in PRESSURES.items():
        if {taint, condition} & signs:
            yield _takes_no_pods(node, f"it has {taint}")


def _takes_no_pods(node: Node, why: str) -> Objection:
    reason = f"waiting for node {node} to take pods: {why}"
    return Objection(Weight.IMPAIRED, reason, f"node {node} cannot take pods: {why}")


def _against(node: Node, facts: Joining, timing: Timing) -> Iterator[Objection]:
    if facts.kubelet_seen_at is not None and facts.kubelet_seen_at < timing.action.started_at:
        # Its Ready condition may date from before it left.
        yield Objection(Weight.UNFIT, f"waiting for the kubelet of node {node} to report again")
    yield from under_pressure(node)
    # On a node that comes back, the cordon is ours or was there before it left.
    if node.unschedulable and not node.is_marked_leaving:
        yield _takes_no_pods(node, "it is cordoned")
    for resource in sorted(_lacking(node, facts.peers) - set(timing.settings.ignore_resources)):
        reason = f"waiting for node {node} to offer {resource}"
        yield Objection(Weight.IMPAIRED, reason, f"node {node} lacks {resource}, unlike its peers")
    for what, why in facts.refused:
        reason = f"waiting for node {node} to suit {what}: {why}"
        yield Objection(Weight.IMPAIRED, reason, f"node {node} does not suit {what}: {why}")
    for daemon in facts.lagging:
        name = f"DaemonSet {daemon.daemon_set}"
        weight, why = _blame(daemon, node, timing)
        reason = f"waiting for {name} to be Ready on node {node}"
        yield Objection(weight, reason, f"{name} {why}, so it is not awaited")


def _lacking(node: Node, peers: tuple[Node, ...]) -> set[str]:
    """The extended resources that all peers of its instance type have, and it has not."""
    alike = [peer.extended_resources for peer in peers if peer.instance_type == node.instance_type]
    return set.intersection(*alike) - node.extended_resources if alike else set()


def _blame(daemon: LaggingDaemon, node: Node, timing: Timing) -> tuple[Weight, str]:
    witnesses = daemon.on_peers or daemon.elsewhere
    if daemon.is_unplaced:
        return Weight.UNLIKELY, f"has a pod that the scheduler cannot place on node {node}"
    if witnesses and not any(pod.is_ready for pod in witnesses):
        # Young pods prove nothing: their nodes may be starting alongside this one.
        long_ago = timing.now - timing.durations.for_first_pods
        is_sure = any(pod.created_at < long_ago for pod in witnesses)
        return Weight.EXCUSED if is_sure else Weight.UNPROVEN, "is broken on other nodes too"
    if not daemon.has_pod_here:
        return Weight.UNPROVEN, f"has put no pod on node {node}"
    if not any(pod.is_ready for pod in daemon.elsewhere):
        return Weight.UNPROVEN, "has a revision that is Ready nowhere"
    return Weight.IMPAIRED, f"works elsewhere but is still not Ready on node {node}"
