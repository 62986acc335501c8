"""Fetches what is known of a leaving node's volumes. Nothing here writes."""

from handover.decide.volumes import Detaching
from handover.engine.step import Step
from handover.kube import workloads


def detaching(step: Step) -> Detaching:
    if not (step.node and step.node.volumes):
        return Detaching(step.node)
    still_here = [pod for pod in step.pods if not pod.is_finished]
    staying = workloads.volume_handles(step.outside.cluster, still_here)
    return Detaching(step.node, frozenset(staying))
