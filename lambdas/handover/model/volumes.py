"""Views of PersistentVolumes and their claims."""

from typing import Any

from handover.model.objects import Node, Object
from handover.model.selectors import Selector, at


class VolumeClaim(Object):
    access_modes: tuple[str, ...] = at("spec.accessModes", ())
    volume: str = at("spec.volumeName", "")

    @property
    def is_single_node(self) -> bool:
        return not {"ReadWriteMany", "ReadOnlyMany"} & set(self.access_modes)


class PersistentVolume(Object):
    csi_handle: str = at("spec.csi.volumeHandle", "")
    ebs_id: str = at("spec.awsElasticBlockStore.volumeID", "")
    host_path: dict[str, Any] | None = at("spec.hostPath", None)
    node_terms: tuple[Selector, ...] = at("spec.nodeAffinity.required.nodeSelectorTerms", ())
    claim_name: str = at("spec.claimRef.name", "")
    claim_namespace: str = at("spec.claimRef.namespace", "")
    storage_class: str = at("spec.storageClassName", "")

    @property
    def handle(self) -> str:
        """How its name ends in a Node's list of attached volumes."""
        return self.csi_handle or self.ebs_id.rpartition("/")[2]

    @property
    def pinned_to(self) -> set[str]:
        """The values that could be a node's name. A zone is none, and may have thousands."""
        rules = (r for t in self.node_terms for r in (*t.match_expressions, *t.match_fields))
        named = (r for r in rules if not r.key.endswith(("zone", "zone-id", "region")))
        return {value for rule in named if rule.operator == "In" for value in rule.values}

    def is_stored_on(self, node: Node) -> bool:
        """Its data is on a disk of this node, and ends with it.

        Local volumes, and CSI drivers for a node's own disks, each pin the volume by a label of
        their own. What they share is that the label's only value names the node.
        """
        if not self.node_terms:
            return self.host_path is not None
        return all(
            any(
                rule.operator == "In" and node.aliases.issuperset(rule.values)
                for rule in (*term.match_expressions, *term.match_fields)
            )
            for term in self.node_terms
        )
