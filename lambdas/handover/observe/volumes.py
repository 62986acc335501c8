"""Fetches what is known of a leaving node's volumes. Nothing here writes."""

import hashlib
from dataclasses import replace

from handover.decide.departure.volumes import Detaching
from handover.errors import ignoring
from handover.kube.cluster import Cluster
from handover.kube.workloads import volumes_of
from handover.model.objects import Node, Object
from handover.observe.step import Step

CSI_PREFIX = "kubernetes.io/csi/"  # Only such a volume has a VolumeAttachment.


def detaching(step: Step) -> Detaching:
    cluster, node = step.outside.cluster, step.node
    if not (node and (node.volumes or step.action.drain.volumes)):
        return Detaching(node)
    staying = (v for pod in step.pods if not pod.is_finished for v in volumes_of(cluster, pod))
    facts = Detaching(node, frozenset(volume.handle for volume in staying if volume.handle))
    if facts.listed:
        return facts
    noted = (v for v in facts.leaving(step.action.drain.volumes) if v.startswith(CSI_PREFIX))
    with ignoring("403"):
        attached = (volume for volume in noted if _is_attached(cluster, volume, node))
        return replace(facts, attachment=next(attached, None))
    return replace(facts, is_forbidden=True)


def _is_attached(cluster: Cluster, volume: str, node: Node) -> bool:
    """Finds its VolumeAttachment by name, since a list of them would grow with the cluster."""
    driver, _, handle = volume.removeprefix(CSI_PREFIX).partition("^")
    digest = hashlib.sha256(f"{handle}{driver}{node}".encode()).hexdigest()
    return cluster.get(Object, "volumeattachments", f"csi-{digest}") is not None
