"""The short phases of a termination. The two long ones are `deregister` and `drain`."""

from dataclasses import dataclass

from handover.decide import marks
from handover.decide.verdicts import Decision, Effect, Finish, Next, Surge, Wait, Warn, do, remember
from handover.model.action import Action, Outcome, Transition
from handover.model.groups import Group
from handover.model.objects import Claim, Node, Pod, Workload
from handover.names import SURGE_ANNOTATION
from handover.settings import Settings

# How many polls Auto Scaling gets to start the replacement that the group is short of.
LAUNCH_START_POLLS = 6
DETACH_SECONDS = 300
DEAD_KUBELET_DETACH_SECONDS = 60


@dataclass(frozen=True)
class SurgeCandidate:
    pod: Pod
    workload: Workload | None
    claims: tuple[Claim, ...]


def cordon(node: Node | None, action: Action, now: float) -> Decision:
    if node is None:
        return do(then=Next())
    return do(*marks.cordon(node), remember(cordoned_at=action.cordoned_at or now), then=Next())


def await_replacement(group: Group, action: Action, settings: Settings, now: float) -> Decision:
    is_replaced = action.transition is Transition.TERMINATE and (
        action.wait_state != "ReplacingRootVolume:Wait"
    )
    waited = now - action.started_at
    if not (is_replaced and group.is_short) or action.is_hurried:
        return do(then=Next())
    if waited >= settings.drain_timeout_seconds / 3:
        return do(Warn(f"group {group.name} has no replacement in service yet"), then=Next())
    coming = group.launching(besides=action.instance_id)
    may_start = group.expects_newcomer(action.instance_id)
    if not coming and not (may_start and waited < LAUNCH_START_POLLS * settings.poll_seconds):
        return do(then=Next())
    capacity = f"group {group.name} has {group.in_service} of {group.desired} in service"
    return do(then=Wait(f"waiting for a replacement: {capacity}"))


def asks_for_surge(pod: Pod) -> bool:
    wanted = pod.annotations.get(SURGE_ANNOTATION) == "true"
    return wanted and pod.is_serving and not pod.surged_from and not pod.stays_with_node


def surge(
    candidates: list[SurgeCandidate], action: Action, settings: Settings, now: float
) -> Decision:
    effects: list[Effect] = []
    for candidate in candidates:
        if candidate.workload and candidate.workload.replicas > 1:
            continue
        if obstacle := surge_obstacle(candidate, settings):
            effects.append(Warn(f"pod {candidate.pod} cannot surge: {obstacle}"))
        else:
            effects += [remember(surged_at=action.surged_at or now), Surge(candidate.pod)]
    return do(*effects, then=Next())


def surge_obstacle(candidate: SurgeCandidate, settings: Settings) -> str | None:
    if not settings.surge:
        return "the surge setting is off"
    if not (candidate.workload and candidate.workload.is_deployment):
        return "it does not belong to a Deployment"
    for claim in candidate.claims:
        if claim.is_single_node:
            return f"its volume claim {claim} is ReadWriteOnce"
    return None


def await_volumes(node: Node | None, staying: set[str], action: Action, now: float) -> Decision:
    """An instance that stops with a volume attached delays the pod's next start by minutes."""
    attached = [
        volume.name
        for volume in (node.volumes if node else ())
        if not any(volume.name.endswith(handle) for handle in staying)
    ]
    if node is None or not attached:
        return do(then=conclusion(action, node))
    patience = DEAD_KUBELET_DETACH_SECONDS if node.has_dead_kubelet else DETACH_SECONDS
    if now < action.phase_started_at + patience:
        return do(then=Wait(f"waiting for volume {attached[0]} to detach"))
    warning = Warn(f"volume {attached[0]} is still attached after {patience} s")
    return do(warning, then=conclusion(action, node))


def conclusion(action: Action, node: Node | None) -> Finish:
    if action.transition is Transition.LAUNCH:
        outcome = Outcome.ABANDONED if action.reclaim_at is None else Outcome.RECLAIMED
        return Finish(outcome, f"gave up {action.fault}")
    if action.reclaim_at is not None:
        return Finish(Outcome.INTERRUPTED, "drained ahead of a Spot interruption")
    if action.is_forced:
        return Finish(Outcome.FORCED, f"forced out at the deadline while {action.fault}")
    if node is None:
        return Finish(Outcome.DRAINED, "deregistered; there is no running node to drain")
    return Finish(Outcome.DRAINED, f"targets, pods and volumes have left node {node}")
