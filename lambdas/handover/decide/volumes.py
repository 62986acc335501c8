"""The last phase of a departure: its volumes detach."""

from dataclasses import dataclass

from handover.decide.termination import conclusion
from handover.decide.verdicts import Decision, Wait, Warn, do
from handover.model.action import Action
from handover.model.objects import Node
from handover.settings import Settings

DETACH_SECONDS = 300
DEAD_KUBELET_DETACH_SECONDS = 60


@dataclass(frozen=True)
class Detaching:
    node: Node | None
    staying: frozenset[str] = frozenset()  # the volume handles of pods that do not leave


def await_detach(facts: Detaching, action: Action, settings: Settings, now: float) -> Decision:
    """An instance that stops with a volume attached delays the pod's next start by minutes."""
    node = facts.node
    attached = [
        volume.name
        for volume in (node.volumes if node else ())
        if not any(volume.name.endswith(handle) for handle in facts.staying)
    ]
    if node is None or not attached:
        return do(then=conclusion(action, node))
    patience = DEAD_KUBELET_DETACH_SECONDS if node.has_dead_kubelet else DETACH_SECONDS
    if now < action.phase_started_at + patience:
        return do(then=Wait(f"waiting for volume {attached[0]} to detach"))
    warning = Warn(f"volume {attached[0]} is still attached after {patience} s")
    return do(warning, then=conclusion(action, node))
