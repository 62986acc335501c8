"""The performer that only takes notes, for `plan`, `replay` and `dry_run`."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from handover import names
from handover.decide import effects
from handover.decide.departure import drain
from handover.decide.verdicts import Finish
from handover.model.action import Action, Outcome, Phase
from handover.model.drain_queue import QueuePosition
from handover.model.objects import Node, Pod
from handover.model.recovery import Recovery
from handover.observe.step import Step


@dataclass
class Rehearsal(Step):
    """Sees the world as it would be after the effects that were only noted."""

    is_rehearsal: bool = True
    assumed_position: QueuePosition | None = None
    assumed_node: Node | None = None
    assumed_pods: dict[str, Pod | None] = field(default_factory=dict)  # by UID; None has gone
    assumed_recovery: Recovery | None = None

    @cached_property
    def node(self) -> Node | None:
        return self.assumed_node or super().node

    def as_listed(self, pods: Iterable[Pod]) -> list[Pod]:
        return [seen for pod in pods if (seen := self.assumed_pods.get(pod.uid, pod))]

    def drain_queue(self) -> list[QueuePosition]:
        return [*super().drain_queue(), *filter(None, [self.assumed_position])]

    def own_recovery(self) -> Recovery | None:
        return self.assumed_recovery or super().own_recovery()

    def recoveries(self, *, afresh: bool = False) -> list[Recovery]:
        return [*super().recoveries(afresh=afresh), *filter(None, [self.assumed_recovery])]

    def assume(self, pod: Pod, **changes: object) -> None:
        """With no changes, it has gone."""
        self.assumed_pods[pod.uid] = pod.model_copy(update=changes) if changes else None
        self.forget_pods()


@dataclass
class Recorder:
    step: Rehearsal
    lines: list[str] = field(default_factory=list)  # each completes the sentence "It would ..."
    writes: list[tuple[Phase, effects.Write]] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)  # by pod UID

    def perform(self, effect: effects.Write) -> str | None:
        step = self.step
        step.forget_what_is_changed_by(effect)
        match effect:
            case effects.Share(QueuePosition() as position):
                step.assumed_position = position.but(rank=sys.maxsize)
            case effects.Share(Recovery() as recovery):
                step.assumed_recovery = recovery.but(new_since=step.now)
            case effects.PatchNode(node, patch):
                step.assumed_node = _patched(node, patch)
            case effects.BeginCutOff(pod, cut_off) if cut_off.stays:
                step.assume(pod)
            case effects.Evict(pod, grace_seconds=grace):
                if grace is None and (refusal := step.outside.cluster.evict(pod, dry_run=True)):
                    self.refusals[pod.uid] = refusal
                    self.lines.append(f"try to {effect} ({refusal})")
                    return refusal
                grace = grace or pod.spec.termination_grace_period_seconds
                step.assume(pod, deletion_due=step.now + grace, deletion_grace=grace)
            case effects.Surge(pod) if pod.controller:
                mark = {names.SURGED_FROM_ANNOTATION: pod.controller.name}
                step.assume(pod, annotations=pod.annotations | mark)
        if not isinstance(effect, effects.Bookkeeping):
            self.writes.append((step.action.phase, effect))
            self.lines.append(str(effect))
        if isinstance(effect, effects.BeginCutOff) and not effect.cut_off.stays:
            # Its waits are passed over.
            return self.perform(drain.removal(effect.pod, step.timing))
        return None

    def save(self, action: Action) -> Action:
        return action

    def requeue(self, seconds: int) -> None:
        self.lines.append(f"come back later, {self.step.action.reason}")

    def complete_hook(self, finish: Finish) -> bool:
        self.lines.append(f"complete the hook with {finish.outcome.hook_result}: {finish.reason}")
        return True

    def clean_up(self, outcome: Outcome) -> None:
        """There is nothing to undo."""


def _patched(node: Node, patch: Mapping[str, Any]) -> Node:
    def merged(part: str) -> dict[str, str]:
        values = getattr(node, part) | patch["metadata"].get(part, {})
        return {key: value for key, value in values.items() if value is not None}

    metadata = {part: merged(part) for part in ("labels", "annotations")}
    is_cordoned = bool(patch.get("spec", {}).get("unschedulable", node.unschedulable))
    return node.model_copy(update=metadata | {"unschedulable": is_cordoned})
