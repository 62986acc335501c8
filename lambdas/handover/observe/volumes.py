"""Fetches what is known of a leaving node's volumes. Nothing here writes."""

from dataclasses import replace

from handover.decide.departure.volumes import Detaching
from handover.errors import ClusterUnavailable
from handover.kube import attachments, workloads
from handover.observe.step import Step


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
