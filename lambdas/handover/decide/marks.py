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
    patch = {
        "metadata": {"annotations": {names.LEAVING_ANNOTATION: whose}},
        "spec": {"unschedulable": True},
    }
    return [PatchNode(node, patch, "cordon")]


def exclude(node: Node) -> list[PatchNode]:
    if node.exclusion not in (None, names.EXCLUDED_AT_BIRTH, *FALSE_SPELLINGS):
        return []
    metadata = {"labels": {names.EXCLUSION_LABEL: names.EXCLUDED_TO_LEAVE}}
    if node.exclusion in FALSE_SPELLINGS:
        metadata["annotations"] = {names.REPLACED_EXCLUSION_ANNOTATION: node.exclusion}
    return [PatchNode(node, {"metadata": metadata}, "set the exclusion label on")]


def clear(node: Node) -> list[PatchNode]:
    ours = (names.LEAVING_ANNOTATION, names.REPLACED_EXCLUSION_ANNOTATION)
    metadata: dict[str, Any] = {}
    if annotations := {key: None for key in ours if key in node.annotations}:
        metadata["annotations"] = annotations
    if node.exclusion in (names.EXCLUDED_AT_BIRTH, names.EXCLUDED_TO_LEAVE):
        before = node.annotations.get(names.REPLACED_EXCLUSION_ANNOTATION)
        metadata["labels"] = {names.EXCLUSION_LABEL: before}
    patch: dict[str, Any] = {"metadata": metadata}
    if node.annotations.get(names.LEAVING_ANNOTATION) == names.OUR_CORDON:
        patch["spec"] = {"unschedulable": None}
    return [PatchNode(node, patch, "remove Handover's marks from")] if metadata else []
