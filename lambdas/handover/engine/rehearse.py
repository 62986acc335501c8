"""The real driver with a performer that only takes notes, for `plan`, `replay` and `dry_run`."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, assert_never

from handover import names
from handover.decide.departure import drain
from handover.decide.verdicts import (
    Alarm,
    BeginCutOff,
    CheckOldNodes,
    Decision,
    Delete,
    Deregister,
    DeregisterAddresses,
    EndCutOff,
    Enqueue,
    Evict,
    Expect,
    Finish,
    Hold,
    MarkUnready,
    Object,
    PatchNode,
    Register,
    Retain,
    Surge,
    TakeTurn,
    Verdict,
    Warn,
    Write,
)
from handover.engine.driver import Driver
from handover.engine.report import Reporter
from handover.model.action import Action, Outcome, Phase
from handover.model.drain_queue import QueuePosition
from handover.model.objects import Node, Pod
from handover.model.recovery import Recovery
from handover.observe.step import Step
from handover.outside import Outside


@dataclass
class Rehearsal(Step):
    """Sees the world as it would be after the effects that were only noted."""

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
        self.assumed_pods[pod.uid] = pod.model_copy(update=changes)
        self.forget_pods()


@dataclass
class Recorder:
    step: Rehearsal
    lines: list[str] = field(default_factory=list)  # each completes the sentence "It would ..."
    effects: list[tuple[Phase, Write]] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)  # by pod UID
    holds: list[str] = field(default_factory=list)  # what it would wait for before it can drain

    @property
    def reporter(self) -> Reporter:
        return Reporter(self.step, is_silent=True)

    def decided(self, decision: Decision) -> None:
        self.verdicts += decision.verdicts

    def perform(self, effect: Write) -> str | None:
        step = self.step
        match effect:
            case Enqueue(position):
                step.assumed_position = position.model_copy(update={"rank": sys.maxsize})
                step.forget_drain_queue()
                return None
            case Expect(recovery):
                step.assumed_recovery = recovery.but(new_since=step.now)
                return None
            case Hold() | TakeTurn() | Alarm() | CheckOldNodes() | EndCutOff():
                return None
            case PatchNode(node, patch):
                step.assumed_node = _patched(node, patch)
                step.forget_reads()
            case BeginCutOff(pod, cut_off):  # Its waits are passed over.
                self.effects.append((step.action.phase, effect))
                self.lines.append(str(effect))
                if not cut_off.stays:
                    return self.perform(drain.removal(pod, step.action, step.now))
                step.assumed_pods[pod.uid] = None
                step.forget_pods()
                return None
            case Evict(pod):
                if refusal := step.outside.cluster.evict(pod, dry_run=True):
                    self.refusals[pod.uid] = refusal
                    self.lines.append(f"try to {effect} ({refusal})")
                    return refusal
                self._stop(pod, pod.spec.termination_grace_period_seconds)
            case Delete(pod, grace_seconds):
                self._stop(pod, grace_seconds)
            case Surge(pod):
                assert pod.controller
                mark = {names.SURGED_FROM_ANNOTATION: pod.controller.name}
                step.assume(pod, annotations=pod.annotations | mark)
            case Register() | Deregister() | DeregisterAddresses() | MarkUnready():
                pass
            case Retain() | Object() | Warn():
                pass
            case _:
                assert_never(effect)
        self.effects.append((step.action.phase, effect))
        self.lines.append(str(effect))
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

    def _stop(self, pod: Pod, grace_seconds: int) -> None:
        due = self.step.now + grace_seconds
        self.step.assume(pod, deletion_due=due, deletion_grace=grace_seconds)


def next_step(outside: Outside, action: Action, stop_by: float = math.inf) -> list[str]:
    """Each line completes the sentence "It would ..."."""
    recorder = Recorder(Rehearsal(outside, action, stop_by))
    Driver(recorder.step, recorder).run()
    return list(dict.fromkeys(recorder.lines))


def _patched(node: Node, patch: Mapping[str, Any]) -> Node:
    def merged(part: str) -> dict[str, str]:
        values = getattr(node, part) | patch["metadata"].get(part, {})
        return {key: value for key, value in values.items() if value is not None}

    metadata = {part: merged(part) for part in ("labels", "annotations")}
    is_cordoned = bool(patch.get("spec", {}).get("unschedulable", node.unschedulable))
    return node.model_copy(update=metadata | {"unschedulable": is_cordoned})
