"""How other nodes fare, by small samples that all the launches of a group share."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from handover.decide import recovery
from handover.kube import workloads
from handover.model import placement
from handover.model.controllers import Controller
from handover.model.objects import INSTANCE_TYPE_LABEL, Node, Object, Pod
from handover.observe.step import Step

REVISION_LABEL = "controller-revision-hash"
DAEMON_SAMPLE = 20
NODE_PAGE = 20
MOST_PEERS = 3
MOST_UNPLACED = 1000
MOST_OLD_NODES = 20
KEPT: dict[str, Any] = {
    **dict.fromkeys(("name", "namespace", "labels", "owners", "created_at", "conditions"), True),
    **dict.fromkeys(("provider_id", "allocatable", "taints"), True),
    "spec": {"node_name", "node_terms", "node_selector", "tolerations"},
}

T = TypeVar("T", bound=Object)


def sample(step: Step, node: Node) -> tuple[Node, ...]:
    """A few Ready peers, of the node's instance type where that can be had."""
    key = f"nodes/{step.action.group}/{node.instance_type}"
    peers = _shared(step, key, Node, lambda: islice(_peers(step, node), MOST_PEERS))
    return tuple(peer for peer in peers if peer.name != node.name)


def daemons_on(step: Step, peer: Node) -> tuple[Pod, ...]:
    def read() -> Iterable[Pod]:
        return (p for p in step.outside.cluster.pods_on(peer) if p.is_daemon and not p.is_deleting)

    return _shared(step, f"daemons/{peer.name}", Pod, read)


def pods_elsewhere(step: Step, namespace: str, selector: str) -> tuple[Pod, ...]:
    def read() -> Iterable[Pod]:
        cluster = step.outside.cluster
        pods = cluster.each(Pod, "pods", namespace, DAEMON_SAMPLE, labelSelector=selector)
        return islice(pods, DAEMON_SAMPLE)

    sampled = _shared(step, f"pods/{namespace}/{selector}", Pod, read)
    return tuple(pod for pod in sampled if pod.spec.node_name not in ("", step.node_name))


def unplaced(step: Step, daemon_set: Controller) -> tuple[Pod, ...]:
    def read() -> Iterable[Pod]:
        pods = step.outside.cluster.each(
            Pod, "pods", daemon_set.namespace,
            labelSelector=str(daemon_set.selector), fieldSelector="spec.nodeName=",
        )  # fmt: skip
        return islice(pods, MOST_UNPLACED)

    return _shared(step, f"unplaced/{daemon_set}", Pod, read)


def refused_by(step: Step, node: Node) -> tuple[tuple[str, str], ...]:
    """The workloads and target groups that a refresh to nodes like this one leaves with no node."""
    refresh = step.refresh()
    if not (refresh and refresh.is_running):
        return ()
    members = {m.instance_id for m in step.group().members if m.is_in_service or m.is_leaving}

    def is_old(other: Node) -> bool:
        return other.instance_id in members and other.created_at < refresh.started_at

    def read() -> Iterable[Node]:
        nodes = (n for n in step.outside.cluster.each(Node, "nodes") if n.instance_id in members)
        return islice(filter(is_old, islice(nodes, len(members))), MOST_OLD_NODES)

    old, refused = _shared(step, f"old/{refresh.id}", Node, read), {}
    node = placement.settled(node, step.settings.startup_taints)
    for peer in old:
        if not placement.differs(moved := placement.beside(node, peer, old), peer):
            continue
        for pod in _placements_on(step, peer):
            if (why := placement.refusal(pod.spec, moved, peer)) and not _has_room(
                step, pod, is_old
            ):
                refused["{} {}/{}".format(*workloads.lineage(pod) or ())] = why
        for balancer in step.balancers():
            selector = balancer.node_selector
            if selector and selector.matches(peer.labels) and not selector.matches(moved.labels):
                refused[str(balancer)] = f"its labels do not match {selector}"
    return tuple(sorted(refused.items()))


def _placements_on(step: Step, peer: Node) -> tuple[Pod, ...]:
    """One of the peer's pods for each way of choosing a node."""

    def read() -> Iterable[Pod]:
        pods = filter(recovery.is_expected_back, step.outside.cluster.pods_on(peer))
        return {
            pod.spec.model_dump_json(include=KEPT["spec"]): pod
            for pod in pods
            if workloads.lineage(pod)
        }.values()

    return _shared(step, f"placements/{peer.name}", Pod, read)


def _has_room(step: Step, pod: Pod, is_old: Callable[[Node], bool]) -> bool:
    def read() -> bool:
        return workloads.has_room(step.outside.cluster, pod, lambda node: not is_old(node))

    not_before = step.now - step.durations.reuse_of_peers
    return bool(step.outside.cache.shared(f"peers/room/{pod}", not_before, read).value)


def _peers(step: Step, node: Node) -> Iterable[Node]:
    outside = step.outside
    members = [m.instance_id for m in step.group().members if m.is_in_service]
    in_transit = {m.instance_id for g in step.groups() for m in g.members if not m.is_in_service}

    def candidates() -> Iterable[Node | None]:
        alike = f"{INSTANCE_TYPE_LABEL}={node.instance_type}"
        selectors = {"labelSelector": alike} if node.instance_type else {}
        yield from islice(
            outside.cluster.each(Node, "nodes", "", NODE_PAGE, **selectors), NODE_PAGE
        )
        # In a large cluster, one page may hold none of the group.
        for member in [instance_id for instance_id in members if instance_id not in seen][
            :MOST_PEERS
        ]:
            yield outside.nodes.find(member, outside.ec2.machine(member), since=0)

    seen = set(in_transit)
    for peer in filter(None, candidates()):
        is_peer = peer.instance_id not in seen and (peer.instance_id in members or not members)
        seen.add(peer.instance_id)
        if is_peer and peer.is_ready:
            yield peer


def _shared(step: Step, key: str, view: type[T], read: Callable[[], Iterable[T]]) -> tuple[T, ...]:
    def packed() -> list[dict[str, Any]]:
        return [
            resource.model_dump(mode="json", include=KEPT, exclude_defaults=True)
            for resource in read()
        ]

    poll = step.settings.poll_seconds
    not_before = max(step.action.started_at - poll, step.now - step.durations.reuse_of_peers)
    held = step.outside.cache.shared(f"peers/{key}", not_before, packed)
    return tuple(map(view.model_validate, held.value))
