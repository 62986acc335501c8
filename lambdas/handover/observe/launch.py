"""Fetches the facts that each rule of a launch needs. Nothing here writes."""

from dataclasses import replace

from handover.decide.launch import fitness, health, readiness
from handover.model.controllers import Controller
from handover.model.objects import REVISION_LABELS, Lease, Node, Pod
from handover.model.selectors import Selector
from handover.observe import peers
from handover.observe.peers import REVISION_LABEL
from handover.observe.step import Step


def joining(step: Step) -> fitness.Joining:
    node, outside = step.node, step.outside
    if node is None or fitness.unready(node, step.timing):
        return fitness.Joining(node)
    sample, listed = peers.sample(step, node), outside.cluster.each(Controller, "daemonsets")
    lagging = tuple(
        _lagging(step, daemon_set, node, sample)
        for daemon_set in outside.cache.local("daemonsets", step.now, lambda: tuple(listed))
        if str(daemon_set) not in step.settings.ignore_daemon_sets
        and readiness.is_lagging(daemon_set, node, step.pods)
    )
    where = "leases", node.name, "kube-node-lease"
    lease = outside.cluster.get(Lease, *where) if node.is_marked_leaving else None
    seen_at, refused = lease.renewed_at if lease else None, peers.refused_by(step, node)
    return fitness.Joining(node, lagging, seen_at, sample, step.is_in_refresh(), refused)


def gating(step: Step) -> health.Gating:
    balancers, node, group = step.balancers(), step.node, step.group()
    gates = [b for b in balancers if node and health.could_gate(b, node, step.pods)]
    readings = step.outside.balancers.read((b.id for b in gates), step.action.phase_started_at)
    cluster = frozenset(m.instance_id for g in step.groups() for m in g.members if m.is_in_service)
    if node and gates and not group.in_service:
        cluster |= {peer.instance_id for peer in peers.sample(step, node)}
    local = (pod for balancer in gates for pod in health.local_pods(balancer, step.pods))
    ready_nowhere = frozenset(pod.uid for pod in local if _is_ready_nowhere(step, pod))
    facts = health.Gating(node, step.pods, group, balancers, readings, cluster, ready_nowhere)
    return replace(facts, refreshing=step.is_in_refresh())


def _lagging(
    step: Step, daemon_set: Controller, node: Node, sample: tuple[Node, ...]
) -> readiness.LaggingDaemon:
    peer_pods = (readiness.pod_of(daemon_set, peers.daemons_on(step, peer)) for peer in sample)
    on_peers = tuple(filter(None, peer_pods))
    own = readiness.pod_of(daemon_set, step.pods)
    revision = own.labels.get(REVISION_LABEL) if own else None
    elsewhere = tuple(p for p in on_peers if revision in (None, p.labels.get(REVISION_LABEL)))
    if not any(pod.is_ready for pod in elsewhere):
        same = str(daemon_set.selector) + (f",{REVISION_LABEL}={revision}" if revision else "")
        elsewhere += peers.pods_elsewhere(step, daemon_set.namespace, same)
    unplaced = () if own else peers.unplaced(step, daemon_set)
    is_unplaced = any(readiness.is_refused_by(node, pod) for pod in unplaced)
    return readiness.LaggingDaemon(daemon_set, elsewhere, own is not None, on_peers, is_unplaced)


def _is_ready_nowhere(step: Step, pod: Pod) -> bool:
    if pod.is_ready:
        return False
    revision = {key: value for key, value in pod.labels.items() if key in REVISION_LABELS}
    selector = str(Selector(match_labels=revision or pod.labels))
    return not any(other.is_ready for other in peers.pods_elsewhere(step, pod.namespace, selector))
