"""How other nodes fare, by small samples that all the launches of a group share."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from handover.engine.step import Step
from handover.model.objects import INSTANCE_TYPE_LABEL, Controller, Node, Object, Pod

REVISION_LABEL = "controller-revision-hash"
DAEMON_SAMPLE = 20
NODE_PAGE = 20
MOST_PEERS = 3
MOST_UNPLACED = 1000
REUSE_POLLS = 6
KEPT: dict[str, Any] = {
    **dict.fromkeys(("name", "namespace", "labels", "owners", "created_at", "conditions"), True),
    **dict.fromkeys(("provider_id", "allocatable"), True),
    "spec": {"node_name", "node_terms"},
}

T = TypeVar("T", bound=Object)


def sample(step: Step, node: Node) -> tuple[Node, ...]:
    """A few Ready peers, of the node's instance type where that can be had."""
    key = f"nodes/{step.action.group}/{node.instance_type}"
    found = _shared(step, key, Node, lambda: islice(_peers(step, node), MOST_PEERS))
    return tuple(peer for peer in found if peer.name != node.name)


def daemons_on(step: Step, peer: Node) -> tuple[Pod, ...]:
    def read() -> Iterable[Pod]:
        return (p for p in step.outside.cluster.pods_on(peer) if p.is_daemon and not p.is_deleting)

    return _shared(step, f"daemons/{peer.name}", Pod, read)


def pods_elsewhere(step: Step, namespace: str, selector: str) -> tuple[Pod, ...]:
    def read() -> Iterable[Pod]:
        cluster = step.outside.cluster
        pods = cluster.each(Pod, "pods", namespace, DAEMON_SAMPLE, labelSelector=selector)
        return islice(pods, DAEMON_SAMPLE)

    found = _shared(step, f"pods/{namespace}/{selector}", Pod, read)
    return tuple(pod for pod in found if pod.spec.node_name not in ("", step.node_name))


def unplaced(step: Step, daemon_set: Controller) -> tuple[Pod, ...]:
    def read() -> Iterable[Pod]:
        pods = step.outside.cluster.each(
            Pod, "pods", daemon_set.namespace,
            labelSelector=str(daemon_set.selector), fieldSelector="spec.nodeName=",
        )  # fmt: skip
        return islice(pods, MOST_UNPLACED)

    return _shared(step, f"unplaced/{daemon_set}", Pod, read)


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
        for member in [found for found in members if found not in seen][:MOST_PEERS]:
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
            found.model_dump(mode="json", include=KEPT, exclude_defaults=True) for found in read()
        ]

    poll = step.settings.poll_seconds
    not_before = max(step.action.started_at - poll, step.now - REUSE_POLLS * poll)
    held = step.outside.groups.cache.get(f"peers/{key}", not_before, packed)
    return tuple(map(view.model_validate, held.value))
