"""How other nodes fare, by small samples that all the launches of a group share."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from handover.decide import recovery
from handover.kube import workloads
from handover.model import placement
from handover.model.controllers import Controller
from handover.model.objects import INSTANCE_TYPE_LABEL, Node, Object, Pod
from handover.observe.step import Step

REVISION_LABEL = "controller-revision-hash"
SAMPLE = 20
MOST_PEERS = 3
MOST_UNPLACED = 1000
KEPT: dict[str, Any] = {
    **dict.fromkeys(("name", "namespace", "labels", "owners", "created_at", "conditions"), True),
    **dict.fromkeys(("provider_id", "allocatable", "taints"), True),
    "spec": {"node_name", "node_terms", "node_selector", "tolerations"},
}

T = TypeVar("T", bound=Object)


def sample(step: Step, node: Node) -> tuple[Node, ...]:
    """A few Ready peers, of the node's instance type where that can be had."""
    key = f"nodes/{step.action.group}/{node.instance_type}"
    peers = _shared(step, key, Node, islice(_peers(step, node), MOST_PEERS))
    return tuple(peer for peer in peers if peer.name != node.name)


def daemons_on(step: Step, peer: Node) -> tuple[Pod, ...]:
    pods = step.outside.cluster.pods(fields=f"spec.nodeName={peer}")
    daemons = (pod for pod in pods if pod.is_daemon and not pod.is_deleting)
    return _shared(step, f"daemons/{peer}", Pod, daemons)


def pods_elsewhere(step: Step, namespace: str, selector: str) -> tuple[Pod, ...]:
    pods = islice(step.outside.cluster.pods(namespace, selector, page=SAMPLE), SAMPLE)
    sampled = _shared(step, f"pods/{namespace}/{selector}", Pod, pods)
    return tuple(pod for pod in sampled if pod.spec.node_name not in ("", step.node_name))


def unplaced(step: Step, daemon_set: Controller) -> tuple[Pod, ...]:
    pods = step.outside.cluster.pods(daemon_set.namespace, daemon_set.selector, "spec.nodeName=")
    return _shared(step, f"unplaced/{daemon_set}", Pod, islice(pods, MOST_UNPLACED))


def refused_by(step: Step, node: Node) -> tuple[tuple[str, str], ...]:
    """The workloads and target groups that a refresh to nodes like this one leaves with no node."""
    if not (refresh := step.running_refresh()):
        return ()
    members = {m.instance_id for m in step.group().members if m.is_in_service or m.is_leaving}

    def is_old(other: Node) -> bool:
        return other.instance_id in members and other.created_at < refresh.started_at

    own = (n for n in step.outside.cluster.each(Node, "nodes") if n.instance_id in members)
    first = islice(filter(is_old, islice(own, len(members))), SAMPLE)
    old, refused = _shared(step, f"old/{refresh.id}", Node, first), {}
    node = placement.settled(node, step.settings.startup_taints)
    for peer in old:
        if not placement.differs(moved := placement.beside(node, peer, old), peer):
            continue
        for pod in _shared(step, f"placements/{peer}", Pod, _placements_on(step, peer)):
            why = placement.refusal(pod.spec, moved, peer)
            if why and not _has_room(step, pod, is_old):
                refused["{} {}/{}".format(*workloads.lineage(pod) or ())] = why
        for balancer in step.balancers():
            selector = balancer.node_selector
            if selector and selector.matches(peer.labels) and not selector.matches(moved.labels):
                refused[str(balancer)] = f"its labels do not match {selector}"
    return tuple(sorted(refused.items()))


def _placements_on(step: Step, peer: Node) -> Iterator[Pod]:
    """One of the peer's pods for each way of choosing a node."""
    pods = filter(recovery.is_expected_back, step.outside.cluster.pods_on(peer))
    owned = filter(workloads.lineage, pods)
    yield from {pod.spec.model_dump_json(include=KEPT["spec"]): pod for pod in owned}.values()


def _has_room(step: Step, pod: Pod, is_old: Callable[[Node], bool]) -> bool:
    read = partial(workloads.has_room, step.outside.cluster, pod, lambda node: not is_old(node))
    not_before = step.now - step.durations.reuse_of_peers
    return step.outside.cache.shared(f"peers/room/{pod}", not_before, read, bool)


def _peers(step: Step, node: Node) -> Iterator[Node]:
    members = [m.instance_id for m in step.group().members if m.is_in_service]
    seen = {m.instance_id for g in step.groups() for m in g.members if not m.is_in_service}
    alike = f"{INSTANCE_TYPE_LABEL}={node.instance_type}" if node.instance_type else ""
    listed = islice(
        step.outside.cluster.each(Node, "nodes", "", SAMPLE, labelSelector=alike), SAMPLE
    )
    # In a large cluster, one page may hold none of the group.
    unseen = islice((each for each in members if each not in seen), MOST_PEERS)
    for peer in filter(None, chain(listed, map(step.outside.node_of, unseen))):
        is_peer = peer.instance_id not in seen and (peer.instance_id in members or not members)
        seen.add(peer.instance_id)
        if is_peer and peer.is_ready:
            yield peer


def _shared(step: Step, key: str, view: Any, lazy: Iterator[T]) -> tuple[T, ...]:
    """The objects are read only if no other launch has shared them."""

    def read() -> tuple[T, ...]:
        return tuple(view.model_validate(each.model_dump(include=KEPT)) for each in lazy)

    since, durations = step.action.started_at, step.durations
    not_before = max(since - durations.poll, step.now - durations.reuse_of_peers)
    return step.outside.cache.shared(f"peers/{key}", not_before, read, tuple[view, ...])
