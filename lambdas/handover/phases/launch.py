"""A launch, from top to bottom."""

from collections.abc import Callable
from itertools import islice

from handover.decide import deadlines, launch, readiness
from handover.decide.verdicts import Decision
from handover.model.action import Phase
from handover.model.groups import WARMING
from handover.model.objects import Controller, Lease, Node, Pod
from handover.phases.step import Step

REVISION_LABEL = "controller-revision-hash"
DAEMON_SAMPLE = 20


def join(step: Step) -> Decision:
    if step.action.wait_state == WARMING:
        return launch.enter_warm_pool()
    node = step.node
    facts = launch.Joining(node)
    if node and not readiness.unreadiness(node):
        facts = launch.Joining(node, _lagging_daemons(step, node), _kubelet_seen_at(step, node))
    return launch.join(facts, step.action, step.settings, step.now)


def admit(step: Step) -> Decision:
    reservations, balancers = step.services.state.reservations(), step.balancers()
    return launch.admit(launch.Admitting(step.node, balancers, reservations), step.action)


def await_health(step: Step) -> Decision:
    balancers, node = step.balancers(), step.node
    worth_reading = [b.id for b in balancers if node and launch.could_gate(b, node, step.pods)]
    readings = step.services.balancers.read(worth_reading, since=step.action.phase_started_at)
    facts = launch.Gating(node, step.pods, step.group(), balancers, readings)
    return launch.await_health(facts, step.action, step.now)


def _unless_reclaimed(phase: Callable[[Step], Decision]) -> Callable[[Step], Decision]:
    def guarded(step: Step) -> Decision:
        if step.action.reclaim_at is None:
            return phase(step)
        return deadlines.withdraw("because Spot is reclaiming the instance", step.now)

    return guarded


SEQUENCE = {
    Phase.JOIN: _unless_reclaimed(join),
    Phase.ADMIT: _unless_reclaimed(admit),
    Phase.HEALTH: _unless_reclaimed(await_health),
}


def _lagging_daemons(step: Step, node: Node) -> tuple[readiness.LaggingDaemon, ...]:
    cluster = step.services.cluster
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
    lease = step.services.cluster.get(Lease, "leases", node.name, "kube-node-lease")
    return lease.renewed_at if lease else None
