"""Fetches the facts that each rule of a launch needs. Nothing here writes."""

from itertools import islice

from handover.decide import launch, readiness
from handover.engine.step import Step
from handover.model.objects import Controller, Lease, Node, Pod

REVISION_LABEL = "controller-revision-hash"
DAEMON_SAMPLE = 20


def joining(step: Step) -> launch.Joining:
    node = step.node
    if node is None or readiness.unreadiness(node):
        return launch.Joining(node)
    return launch.Joining(node, _lagging_daemons(step, node), _kubelet_seen_at(step, node))


def admitting(step: Step) -> launch.Admitting:
    return launch.Admitting(step.node, step.balancers(), step.reservations())


def gating(step: Step) -> launch.Gating:
    balancers, node = step.balancers(), step.node
    worth_reading = [b.id for b in balancers if node and launch.could_gate(b, node, step.pods)]
    readings = step.outside.balancers.read(worth_reading, since=step.action.phase_started_at)
    return launch.Gating(node, step.pods, step.group(), balancers, readings)


def _lagging_daemons(step: Step, node: Node) -> tuple[readiness.LaggingDaemon, ...]:
    cluster = step.outside.cluster
    lagging = []
    for daemon_set in cluster.each(Controller, "daemonsets"):
        if not readiness.is_lagging(daemon_set, node, step.pods):
            continue
        selector = str(daemon_set.selector)
        own = readiness.pod_of(daemon_set, step.pods)
        if own and REVISION_LABEL in own.labels:
            selector += f",{REVISION_LABEL}={own.labels[REVISION_LABEL]}"
        pods = cluster.each(
            Pod, "pods", daemon_set.namespace, DAEMON_SAMPLE, labelSelector=selector
        )
        elsewhere = [pod for pod in islice(pods, DAEMON_SAMPLE) if pod.spec.node_name != node.name]
        lagging.append(readiness.LaggingDaemon(daemon_set, tuple(elsewhere), own is not None))
    return tuple(lagging)


def _kubelet_seen_at(step: Step, node: Node) -> float | None:
    if not node.is_marked_leaving:
        return None
    lease = step.outside.cluster.get(Lease, "leases", node.name, "kube-node-lease")
    return lease.renewed_at if lease else None
