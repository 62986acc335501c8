"""Where a pod can run: by its selectors, its tolerations and its volumes.

This is no scheduler. Free resources, and rules that involve other pods, show only once a pod is
Pending. `kube.workloads.has_room` asks the same of the cluster's nodes.
"""

from collections.abc import Iterable, Sequence

from handover.model.objects import CONTROLLER_EXCLUSION_TAINTS, Node, PodSpec
from handover.model.selectors import Selector, Taint
from handover.model.volumes import PersistentVolume

STARTUP_TAINTS = (
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "readiness.k8s.io/",
)
# These tell of one node's state, such as a cordon or a full disk, and nothing of its image.
STATE_TAINTS = ("node.kubernetes.io/", *CONTROLLER_EXCLUSION_TAINTS)
TOPOLOGY_LABELS = ("kubernetes.io/hostname", "zone", "zone-id")


def can_run(spec: PodSpec, node: Node, volumes: Iterable[PersistentVolume] = ()) -> bool:
    reached = all(_allows(volume.node_terms, node) for volume in volumes)
    return reached and selects(spec, node) and not _barrier(spec, node)


def selects(spec: PodSpec, node: Node) -> bool:
    return spec.node_selector.items() <= node.labels.items() and _allows(spec.node_terms, node)


def _allows(terms: Sequence[Selector], node: Node) -> bool:
    # Unlike an empty label selector, an empty term matches nothing.
    return not terms or any(not t.is_empty and t.matches(node.labels, node.name) for t in terms)


def _barrier(spec: PodSpec, node: Node) -> Taint | None:
    barriers = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    return next((b for b in barriers if not any(t.tolerates(b) for t in spec.tolerations)), None)


def is_startup_taint(taint: Taint, also: tuple[str, ...] = ()) -> bool:
    """`also` has keys, and prefixes that end in a slash."""
    is_listed = {taint.key, f"{taint.key.partition('/')[0]}/"} & {*STARTUP_TAINTS, *also}
    # The suffix covers Kubernetes' own taint and the "agent-not-ready" of CNI and CSI drivers.
    return bool(is_listed) or taint.key.endswith("not-ready")


def settled(node: Node, startup_taints: tuple[str, ...]) -> Node:
    """Without its temporary taints, as it stands for the other nodes of its kind."""
    temporary = startup_taints + STATE_TAINTS
    lasting = tuple(taint for taint in node.taints if not is_startup_taint(taint, temporary))
    return node.model_copy(update={"taints": lasting})


def beside(node: Node, peer: Node, peers: Sequence[Node]) -> Node:
    """The new node as it would be in the peer's zone, and with the peer's instance type.

    Where the old nodes differ among themselves, so will the new ones, whatever their image.
    """

    def varies(key: str) -> bool:
        values = {other.labels[key] for other in peers if key in other.labels}
        return key.endswith(TOPOLOGY_LABELS) or len(values) > 1

    borrowed = {key: peer.labels[key] for key in node.labels.keys() & peer.labels if varies(key)}
    return node.model_copy(update={"name": peer.name, "labels": node.labels | borrowed})


def differs(node: Node, peer: Node) -> bool:
    return node.labels != peer.labels or not set(node.taints) <= set(peer.taints)


def refusal(spec: PodSpec, node: Node, peer: Node) -> str | None:
    """Why the new node would refuse a pod that runs on the peer."""
    if can_run(spec, node) or not selects(spec, peer):
        return None
    if taint := _barrier(spec, node):
        return f"it has the taint {taint.key}"
    selected = {*spec.node_selector}
    selected |= {rule.key for term in spec.node_terms for rule in term.match_expressions}
    changed = (key for key in sorted(selected) if node.labels.get(key) != peer.labels.get(key))
    if (key := next(changed, None)) is None:
        return None
    if key in peer.labels:
        return f"it lacks the label {key}={peer.labels[key]}"
    return f"it has the label {key}={node.labels[key]}"
