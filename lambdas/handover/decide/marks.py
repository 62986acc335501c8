"""Handover's marks on a Node. Each records enough to undo it, and nothing of anyone else's."""

from typing import Any

from handover import names
from handover.decide.verdicts import PatchNode
from handover.model.objects import Node

# The cloud provider's service controller takes these values to mean "not excluded".
FALSE_SPELLINGS = ("0", "f", "F", "false", "False", "FALSE")


def cordon(node: Node) -> list[PatchNode]:
    if node.is_marked_leaving and node.unschedulable:
        return []
    whose = names.FOREIGN_CORDON if node.unschedulable else names.OUR_CORDON
    patch = {"metadata": {"labels": {names.LEAVING_LABEL: whose}}, "spec": {"unschedulable": True}}
    return [PatchNode(node, patch, "cordon")]


def exclude(node: Node) -> list[PatchNode]:
    if node.exclusion not in (None, names.EXCLUDED_AT_BIRTH, *FALSE_SPELLINGS):
        return []
    metadata = {"labels": {names.EXCLUSION_LABEL: names.EXCLUDED_TO_LEAVE}}
    if node.exclusion in FALSE_SPELLINGS:
        metadata["annotations"] = {names.REPLACED_EXCLUSION_ANNOTATION: node.exclusion}
    return [PatchNode(node, {"metadata": metadata}, "set the exclusion label on")]


def clear(node: Node) -> list[PatchNode]:
    replaced = node.annotations.get(names.REPLACED_EXCLUSION_ANNOTATION)
    labels: dict[str, str | None] = {names.LEAVING_LABEL: None} if node.is_marked_leaving else {}
    if node.exclusion in (names.EXCLUDED_AT_BIRTH, names.EXCLUDED_TO_LEAVE):
        labels[names.EXCLUSION_LABEL] = replaced
    if not labels:
        return []
    patch: dict[str, Any] = {"metadata": {"labels": labels}}
    if replaced is not None:
        patch["metadata"]["annotations"] = {names.REPLACED_EXCLUSION_ANNOTATION: None}
    if node.labels.get(names.LEAVING_LABEL) == names.OUR_CORDON:
        patch["spec"] = {"unschedulable": None}
    return [PatchNode(node, patch, "remove Handover's marks from")]
