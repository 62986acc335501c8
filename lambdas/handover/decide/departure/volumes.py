"""The last phase of a departure: its volumes detach.

A Node stops listing a volume when the detach starts. Only the removal of its VolumeAttachment says
that it is over. Those cannot be selected by node, but their names follow from what the Node listed,
so that is noted before the pods go.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from handover.decide.departure.termination import conclusion
from handover.decide.effects import Warn, remember
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Wait, do
from handover.model.action import Outcome
from handover.model.objects import Node

DETACH_SECONDS = 300
DEAD_KUBELET_DETACH_SECONDS = 60
UNSEEN = (
    "the cluster does not allow get volumeattachments, so a volume may still be detaching; "
    "apply the output of handover rbac"
)


@dataclass(frozen=True)
class Detaching:
    node: Node | None
    staying: frozenset[str] = frozenset()  # the volume handles of pods that do not leave
    attachment: str | None = None  # a volume that the Node has dropped, but that is still attached
    is_forbidden: bool = False  # to read VolumeAttachments

    def leaving(self, volumes: Iterable[str]) -> list[str]:
        return [volume for volume in volumes if not volume.endswith(tuple(self.staying))]

    @property
    def listed(self) -> list[str]:
        return self.leaving(volume.name for volume in self.node.volumes) if self.node else []


def note(node: Node | None, timing: Timing) -> Decision | None:
    # A volume that is still attaching is in use, and not yet listed as attached.
    seen = {*node.volumes_in_use, *(volume.name for volume in node.volumes)} if node else set()
    if seen.issubset(timing.action.drain.volumes):
        return None
    return do(
        remember(volumes=tuple(sorted(seen.union(timing.action.drain.volumes)))), then=Again()
    )


def await_detach(facts: Detaching, timing: Timing) -> Decision:
    """An instance that stops with a volume attached delays the pod's next start by minutes."""
    node, attached = facts.node, next(iter(facts.listed), facts.attachment)
    if facts.is_forbidden:
        return do(Warn(UNSEEN), then=conclusion(timing.action, node))
    if node is None or attached is None:
        ending = conclusion(timing.action, node)
        is_lost = ending.outcome is Outcome.SUPERSEDED
        return do(*([Warn(ending.reason)] if is_lost else []), then=ending)
    patience = DEAD_KUBELET_DETACH_SECONDS if node.has_dead_kubelet else DETACH_SECONDS
    if timing.waited(is_blocked=False) < patience:
        return do(then=Wait(f"waiting for volume {attached} to detach"))
    warning = Warn(f"volume {attached} is still attached after {patience} s")
    return do(warning, then=conclusion(timing.action, node, attached))
