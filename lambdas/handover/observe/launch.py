"""Fetches the facts that each rule of a launch needs. Nothing here writes.

How other nodes fare is known from small samples, which all the launches of a group share.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from handover.decide import recovery
from handover.decide.launch import fitness, health
from handover.kube import workloads
from handover.model import placement
from handover.model.controllers import Controller
from handover.model.objects import INSTANCE_TYPE_LABEL, REVISION_LABELS, Lease, Node, Object, Pod
from handover.model.selectors import Selector
from handover.names import SURGED_FROM_ANNOTATION, SURGED_HASH_ANNOTATION
from handover.observe.step import Step

REVISION_LABEL = "controller-revision-hash"
SAMPLE = 20
MOST_PEERS = 3
MOST_UNPLACED = 1000
KEPT: dict[str, Any] = {
    **dict.fromkeys(("name", "namespace", "labels", "owners", "created_at", "conditions"), True),
    **dict.fromkeys(("provider_id", "allocatable", "taints"), True),
    "spec": {"node_name", "node_terms", "node_selector", "tolerations"},
    "annotations": {SURGED_FROM_ANNOTATION, SURGED_HASH_ANNOTATION},  # these stand for its owner
}

T = TypeVar("T", bound=Object)


def joining(step: Step) -> fitness.Joining:
    node, outside = step.node, step.outside
    if node is None or fitness.unready(node, step.timing):
        return fitness.Joining(node)
    sample = _peer_sample(step, node)
    listed = partial(outside.cluster.each, Controller, "daemonsets")
    lagging = tuple(
        _lagging(step, daemon_set, node, sample)
        for daemon_set in outside.cache.local("daemonsets", step.now, lambda: tuple(listed()))
        if str(daemon_set) not in step.settings.ignore_daemon_sets
        and fitness.is_lagging(daemon_set, node, step.pods)
    )
    where = "leases", node.name, "kube-node-lease"
    lease = outside.cluster.get(Lease, *where) if node.is_marked_leaving else None
    seen_at, refused = lease.renewed_at if lease else None, refused_by(step, node)
    return fitness.Joining(node, lagging, seen_at, sample, step.is_in_refresh(), refused)


def gating(step: Step) -> health.Gating:
    balancers, node, group = step.balancers(), step.node, step.group()
    gates = [b for b in balancers if node and health.could_gate(b, node, step.pods)]
    readings = step.outside.balancers.read((b.id for b in gates), step.action.phase_started_at)
    cluster = frozenset(m.instance_id for g in step.groups() for m in g.members if m.is_in_service)
    if node and gates and not group.in_service:
        cluster |= {peer.instance_id for peer in _peer_sample(step, node)}
    local = (pod for balancer in gates for pod in health.local_pods(balancer, step.pods))
    ready_nowhere = frozenset(pod.uid for pod in local if _is_ready_nowhere(step, pod))
    facts = health.Gating(node, step.pods, group, balancers, readings, cluster, ready_nowhere)
    return replace(facts, refreshing=step.is_in_refresh())


def _lagging(
    step: Step, daemon_set: Controller, node: Node, sample: tuple[Node, ...]
) -> fitness.LaggingDaemon:
    peer_pods = (fitness.pod_of(daemon_set, _daemons_on(step, peer)) for peer in sample)
    on_peers = tuple(filter(None, peer_pods))
    own = fitness.pod_of(daemon_set, step.pods)
    revision = own.labels.get(REVISION_LABEL) if own else None
    elsewhere = tuple(p for p in on_peers if revision in (None, p.labels.get(REVISION_LABEL)))
    if not any(pod.is_ready for pod in elsewhere):
        same = str(daemon_set.selector) + (f",{REVISION_LABEL}={revision}" if revision else "")
        elsewhere += _pods_elsewhere(step, daemon_set.namespace, same)
    unplaced = () if own else _unplaced(step, daemon_set)
    is_unplaced = any(fitness.is_refused_by(node, pod) for pod in unplaced)
    return fitness.LaggingDaemon(daemon_set, elsewhere, own is not None, on_peers, is_unplaced)


def _is_ready_nowhere(step: Step, pod: Pod) -> bool:
    if pod.is_ready:
        return False
    revision = {key: value for key, value in pod.labels.items() if key in REVISION_LABELS}
    selector = str(Selector(match_labels=revision or pod.labels))
    return not any(other.is_ready for other in _pods_elsewhere(step, pod.namespace, selector))


def _peer_sample(step: Step, node: Node) -> tuple[Node, ...]:
    """A few Ready peers, of the node's instance type where that can be had."""
    key = f"nodes/{step.action.group}/{node.instance_type}"
    peers = _shared(step, key, Node, islice(_peers(step, node), MOST_PEERS))
    return tuple(peer for peer in peers if peer.name != node.name)


def _daemons_on(step: Step, peer: Node) -> tuple[Pod, ...]:
    pods = step.outside.cluster.pods(fields=f"spec.nodeName={peer}")
    daemons = (pod for pod in pods if pod.is_daemon and not pod.is_deleting)
    return _shared(step, f"daemons/{peer}", Pod, daemons)


def _pods_elsewhere(step: Step, namespace: str, selector: str) -> tuple[Pod, ...]:
    pods = islice(step.outside.cluster.pods(namespace, selector, page=SAMPLE), SAMPLE)
    sampled = _shared(step, f"pods/{namespace}/{selector}", Pod, pods)
    return tuple(pod for pod in sampled if pod.spec.node_name not in ("", step.node_name))


def _unplaced(step: Step, daemon_set: Controller) -> tuple[Pod, ...]:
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
    pods = (p for p in step.outside.cluster.pods_on(peer) if p.is_ready and recovery.has_served(p))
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
    listed = step.outside.cluster.each(Node, "nodes", "", SAMPLE, labelSelector=alike)
    # In a large cluster, one page may hold none of the group.
    unseen = islice((each for each in members if each not in seen), MOST_PEERS)
    for peer in filter(None, chain(islice(listed, SAMPLE), map(step.outside.node_of, unseen))):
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
