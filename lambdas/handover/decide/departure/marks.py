"""Handover's marks on a Node. Each records enough to undo it, and nothing of anyone else's."""

from dataclasses import dataclass, replace
from typing import Any

from handover import names
from handover.decide.departure import targets
from handover.decide.effects import PatchNode
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, do
from handover.model.action import Phase
from handover.model.objects import Node
from handover.text import brief

# The cloud provider's service controller takes these values to mean "not excluded".
FALSE_SPELLINGS = ("0", "f", "F", "false", "False", "FALSE")
# If something keeps removing a mark, the drain starts over only so often.
MOST_MARKS_REAPPLIED = 3


@dataclass(frozen=True)
class Marked:
    node: Node | None
    tried: frozenset[str] = frozenset()  # the purposes of this step's patches


def keep(facts: Marked, timing: Timing) -> Decision | None:
    """Sets a mark again that has gone, and distrusts what happened without it."""
    if not (node := facts.node):
        return None
    action, drain, now = timing.action, timing.action.drain, timing.now
    is_out = action.phase in (Phase.DRAIN, Phase.VOLUMES)
    # Nothing will hold a hurried node, and controllers can start while ELB is still being read.
    is_going = action.phase is Phase.DEREGISTER and action.is_hurried
    reopened = tuple(targets.reopened(each, now) for each in drain.deregistrations)
    wanted: list[tuple[list[PatchNode], dict[str, object]]] = [
        (cordon(node), {"cordoned_at": now, "late_rounds": 0}),
        (exclude(node) if is_out else [], {"deregistrations": reopened}),
        ([*(exclude(node) if is_going else ()), *disable_scale_down(node)], {}),
    ]
    for patches, changes in wanted:
        for patch in (patch for patch in patches if patch.purpose not in facts.tried):
            is_counted = bool(changes) and drain.marks_reapplied < MOST_MARKS_REAPPLIED
            changes["marks_reapplied"] = drain.marks_reapplied + 1
            return do(replace(patch, once_done=changes if is_counted else None), then=Again())
    return None


def cordon(node: Node) -> list[PatchNode]:
    """Cluster Autoscaler would find a nearly drained node unneeded, and evict the pods we hold."""
    if node.is_marked_leaving and node.unschedulable:
        return []
    whose = names.FOREIGN_CORDON if node.unschedulable else names.OUR_CORDON
    metadata = _disabling_scale_down(node)
    metadata.setdefault("labels", {})[names.LEAVING_LABEL] = whose
    return [PatchNode(node, {"metadata": metadata, "spec": {"unschedulable": True}}, "cordon")]


def disable_scale_down(node: Node) -> list[PatchNode]:
    if not (metadata := _disabling_scale_down(node)):
        return []
    return [PatchNode(node, {"metadata": metadata}, "disable scale-down of", is_optional=True)]


def _disabling_scale_down(node: Node) -> dict[str, dict[str, str]]:
    before = node.annotations.get(names.SCALE_DOWN_ANNOTATION)
    if before == "true":
        return {}
    return {
        "labels": {names.SCALE_DOWN_LABEL: names.WAS_UNSET if before is None else names.WAS_FALSE},
        "annotations": {names.SCALE_DOWN_ANNOTATION: "true"},
    }


def exclude(node: Node) -> list[PatchNode]:
    if node.exclusion not in (None, names.EXCLUDED_AT_BIRTH, *FALSE_SPELLINGS):
        return []
    metadata = {"labels": {names.EXCLUSION_LABEL: names.EXCLUDED_TO_LEAVE}}
    if node.exclusion in FALSE_SPELLINGS:
        metadata["annotations"] = {names.REPLACED_EXCLUSION_ANNOTATION: node.exclusion}
    return [PatchNode(node, {"metadata": metadata}, "set the exclusion label on")]


def show_wait(node: Node, timing: Timing) -> list[PatchNode]:
    """Every controller that watches the Node hears of a patch, so they are few.

    After the first, only a pause that runs into the drain's next minute gets one.
    """
    action, period = timing.action, timing.durations.for_controller
    text, shown = brief(action.reason), node.annotations.get(names.WAITING_ANNOTATION)
    since = action.drain.cordoned_at or action.started_at
    begins, ends = ((at - since) // period for at in (action.chain.stepped_at, action.chain.due_at))
    is_due = begins != ends or (shown is None and begins == 0)
    if not (is_due and node.is_marked_leaving) or text == shown or action.outcome:
        return []
    patch = {"metadata": {"annotations": {names.WAITING_ANNOTATION: text}}}
    return [PatchNode(node, patch, "note the wait on")]


def clear(node: Node) -> list[PatchNode]:
    replaced = node.annotations.get(names.REPLACED_EXCLUSION_ANNOTATION)
    labels: dict[str, str | None] = {names.LEAVING_LABEL: None} if node.is_marked_leaving else {}
    if node.exclusion in (names.EXCLUDED_AT_BIRTH, names.EXCLUDED_TO_LEAVE):
        labels[names.EXCLUSION_LABEL] = replaced
    annotations: dict[str, str | None] = {}
    if replaced is not None:
        annotations[names.REPLACED_EXCLUSION_ANNOTATION] = None
    if names.WAITING_ANNOTATION in node.annotations:
        annotations[names.WAITING_ANNOTATION] = None
    if before := node.labels.get(names.SCALE_DOWN_LABEL):
        labels[names.SCALE_DOWN_LABEL] = None
        annotations[names.SCALE_DOWN_ANNOTATION] = "false" if before == names.WAS_FALSE else None
    if not labels:
        return []
    patch: dict[str, Any] = {"metadata": {"labels": labels}}
    if annotations:
        patch["metadata"]["annotations"] = annotations
    if node.labels.get(names.LEAVING_LABEL) == names.OUR_CORDON:
        patch["spec"] = {"unschedulable": None}
    return [PatchNode(node, patch, "remove Handover's marks from")]
