"""Finds a VolumeAttachment by its name, since a list of them would grow with the cluster."""

import hashlib

from handover.kube.cluster import Cluster
from handover.model.objects import Object

CSI_PREFIX = "kubernetes.io/csi/"


def exists(cluster: Cluster, volume: str, node: str) -> bool:
    """`volume` is named as in a Node's status. Only a CSI volume has a VolumeAttachment."""
    if not volume.startswith(CSI_PREFIX):
        return False
    driver, _, handle = volume.removeprefix(CSI_PREFIX).partition("^")
    digest = hashlib.sha256(f"{handle}{driver}{node}".encode()).hexdigest()
    return cluster.get(Object, "volumeattachments", f"csi-{digest}") is not None
