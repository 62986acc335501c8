"""Fetches what is known of a leaving node's volumes. Nothing here writes."""

from contextlib import suppress
from dataclasses import replace

from handover.decide.departure.termination import LocalVolume
from handover.decide.departure.volumes import Detaching
from handover.errors import ClusterUnavailable, OutOfTime
from handover.kube import attachments, workloads
from handover.observe.step import Step

# A warning is not worth delaying the drain for longer.
SEARCH_SECONDS = 5


def stored_on_node(step: Step) -> list[LocalVolume]:
    volumes: list[LocalVolume] = []
    stop_by = min(step.now + SEARCH_SECONDS, (step.now + step.stop_by) / 2)
    with suppress(ClusterUnavailable, OutOfTime):
        node, pods = step.node, step.pods
        with step.outside.time_limit.until(stop_by):
            for pod in (pod for pod in pods if not pod.stays_with_node):
                # An ephemeral volume is meant to end with its pod.
                claims = [volume.claim for volume in pod.spec.volumes if volume.claim]
                volumes += (
                    LocalVolume(pod, volume)
                    for volume in workloads.bound_to(step.outside.cluster, pod.namespace, claims)
                    if node and volume.is_stored_on(node)
                )
    return volumes


def detaching(step: Step) -> Detaching:
    cluster, node = step.outside.cluster, step.node
    if not (node and (node.volumes or step.action.drain.volumes)):
        return Detaching(node)
    still_here = [pod for pod in step.pods if not pod.is_finished]
    facts = Detaching(node, frozenset(workloads.volume_handles(cluster, still_here)))
    if facts.listed:
        return facts
    noted = facts.leaving(step.action.drain.volumes)
    try:
        attached = next((v for v in noted if attachments.exists(cluster, v, node.name)), None)
    except ClusterUnavailable as error:
        if error.code != "403":
            raise
        return replace(facts, is_forbidden=True)
    return replace(facts, attachment=attached)
