"""Which pods get a replacement before they go, and which may not."""

from collections.abc import Iterable

from handover.model.controllers import Controller, DisruptionBudget
from handover.model.objects import Pod
from handover.model.volumes import VolumeClaim
from handover.names import SURGE_ANNOTATION, TEMPLATE_HASH_LABEL
from handover.settings import Settings


def is_needed(pod: Pod, is_single: bool, budgets: Iterable[DisruptionBudget]) -> bool:
    """It is its workload's only pod, its budget could never let it go, or it has asked."""
    is_stuck = any(0 < budget.expected_pods <= budget.desired_healthy for budget in budgets)
    can_move = pod.is_serving and not (pod.surged_from or pod.stays_with_node)
    return can_move and (is_single or is_stuck or pod.says(SURGE_ANNOTATION) == "true")


def obstacle(
    pod: Pod, owner: Controller | None, claims: Iterable[VolumeClaim], settings: Settings
) -> str | None:
    """Why it cannot surge. The owner is its workload, and not its ReplicaSet."""
    if not settings.surge:
        return "the surge setting is off"
    if pod.says(SURGE_ANNOTATION) == "false":
        return f'it is annotated {SURGE_ANNOTATION}: "false"'
    parent = pod.controller if TEMPLATE_HASH_LABEL in pod.labels else None
    if not (owner and parent and parent.kind == "ReplicaSet" and parent.name != owner.name):
        return "it does not belong to a Deployment"
    if not (owner.may_run_extra_pod or pod.says(SURGE_ANNOTATION) == "true"):
        return "its Deployment's strategy allows no extra pod"
    exclusive = (claim for claim in claims if claim.is_single_node)
    return next((f"its volume claim {claim} is ReadWriteOnce" for claim in exclusive), None)
