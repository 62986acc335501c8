"""Every write that a step makes. `rehearse` has the other performer, which makes none."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, assert_never

from handover.decide import deadlines, durations
from handover.decide.departure import queueing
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
    Warn,
    Write,
)
from handover.engine import first_check, refresh_owner
from handover.engine.report import Reporter
from handover.errors import Conflict, RateLimited, Refused, Unavailable, try_all
from handover.model.action import Action, Outcome, Transition
from handover.model.action_parts import CutOff
from handover.model.controllers import DisruptionBudget
from handover.model.groups import HOOKS
from handover.model.notice import Errand, Notice, Task
from handover.model.objects import Pod
from handover.model.refreshes import Ground
from handover.observe.step import Step

OBJECTIONS = {
    Outcome.ABANDONED: Ground.ABANDONED_LAUNCH,
    Outcome.UNVERIFIED: Ground.UNVERIFIED_LAUNCH,
    Outcome.FORCED: Ground.STUCK_DRAIN,
    Outcome.RETAINED: Ground.STUCK_DRAIN,
}
# A reservation that nobody has released lapses this long after its pod should have gone.
RESERVATION_SECONDS = 900
UNDO_SECONDS = 600
# After these the pods stay where they are.
CALLED_OFF = (Outcome.RETAINED, Outcome.TAKEN, Outcome.BYPASSED)


class Performer(Protocol):
    @property
    def reporter(self) -> Reporter: ...

    def decided(self, decision: Decision) -> None: ...

    def perform(self, effect: Write) -> str | None:
        """Why the cluster refuses, if it does."""

    def save(self, action: Action) -> Action: ...

    def requeue(self, seconds: int) -> None: ...

    def complete_hook(self, finish: Finish) -> bool:
        """False if Auto Scaling says that it is not open."""

    def clean_up(self, outcome: Outcome) -> None:
        """Safe to repeat."""


@dataclass(frozen=True)
class Live:
    step: Step

    @property
    def reporter(self) -> Reporter:
        return Reporter(self.step)

    def decided(self, decision: Decision) -> None:
        """Its effects are reported as they are performed."""

    def perform(self, effect: Write) -> str | None:
        step, outside, instance_id = self.step, self.step.outside, self.step.action.instance_id
        refusal = None
        match effect:
            case TakeTurn(forced):
                outside.state.take_turn(forced)
                return None
            case Enqueue(position):
                step.forget_drain_queue()
                outside.state.enqueue(position)
                return None
            case Expect(recovery):
                outside.state.save_recovery(recovery)
                outside.cache.forget("recoveries")
                if recovery.needs_check:
                    delay = max(0, math.ceil(recovery.due_at - step.now))
                    with suppress(Unavailable):  # the sweep sends one too
                        outside.queues.send_errands(
                            [(Errand(Task.RECOVERY_CHECK, instance_id), delay)]
                        )
                return None
            case Hold():
                outside.state.note_held(step.action.group, instance_id)
                return None
            case CheckOldNodes():
                first_check.take_round(step)
                return None
            case Retain():
                # Noted first, so that the sweep switches it back even if this worker dies.
                outside.state.note_retention(step.action.group)
                outside.autoscaling.set_retention(step.action.group, retains=True)
                outside.groups.refresh()
            case Object(ground, why):
                refresh_owner.object_to(step, ground, why)
                return None
            case Alarm(why):
                self.reporter.blocked(why)
                return None
            case Warn(text):
                self.reporter.warned(text)
                return None
            case PatchNode(node, patch):
                step.forget_reads()
                try:
                    outside.cluster.patch("nodes", node, patch)
                except Refused as error:
                    # A departure does all that is still allowed. A launch needs its marks removed.
                    if step.action.phase.is_launching and not effect.is_optional:
                        raise
                    refusal = str(error)
            case Register(balancer, since):
                outside.registrations.ensure(balancer.id, step.action.group, instance_id, since)
            case Deregister(balancer_id, ports):
                outside.balancers.deregister(balancer_id, instance_id, ports)
            case BeginCutOff(pod, cut_off):
                refusal = self._reserve(pod, cut_off)
            case DeregisterAddresses(arn, addresses):
                try:
                    outside.balancers.set_addresses(arn, addresses, are_registered=False)
                except Unavailable as error:
                    if not error.code.startswith("AccessDenied"):
                        raise
                    refusal = str(error)  # the controller will get to it, so the drain goes on
            case EndCutOff(cut_off, is_called_off):
                for address in cut_off.addresses if is_called_off else ():
                    outside.balancers.set_addresses(
                        address.balancer, [address], are_registered=True
                    )
                if cut_off.budget:
                    outside.state.release_disruption(cut_off.budget, cut_off.pod)
                return None
            case Evict(pod):
                step.forget_reads()
                refusal = outside.cluster.evict(pod, if_unchanged=effect.if_unchanged)
            case Delete(pod, grace_seconds):
                step.forget_pods()
                refusal = outside.cluster.delete(pod, grace_seconds)
            case Surge(pod) | MarkUnready(pod):
                step.forget_pods()
                try:
                    if isinstance(effect, Surge):
                        outside.cluster.surge(pod)
                    else:
                        outside.cluster.mark_unready(pod, step.now)
                except Refused as error:
                    refusal = str(error)
            case _:
                assert_never(effect)
        if refusal is None:
            self.reporter.log(logging.INFO, f"done: {effect}")
        return refusal

    def _reserve(self, pod: Pod, cut_off: CutOff) -> str | None:
        """A budget counts a pod that is cut off as healthy, so two dry runs could both pass."""
        step, cluster = self.step, self.step.outside.cluster
        if cut_off.stays or step.action.is_forced:
            return None
        if (refusal := cluster.evict(pod, dry_run=True)) or not cut_off.budget:
            return refusal

        def allowed() -> float:
            name = cut_off.budget.partition("/")[2]
            budget = cluster.get(DisruptionBudget, "poddisruptionbudgets", name, pod.namespace)
            return budget.allowed if budget else math.inf

        until = step.now + cut_off.seconds + RESERVATION_SECONDS
        if step.outside.state.reserve_disruption(cut_off.budget, pod.uid, until, allowed):
            return None
        return f"waiting for PodDisruptionBudget {cut_off.budget}: other pods are leaving"

    def save(self, action: Action) -> Action:
        return self.step.outside.state.save(action)

    def requeue(self, seconds: int) -> None:
        action = self.step.action
        # Without the table, only the message can say since when a launch has awaited its verdict.
        is_unjudged = action.phase.is_launching and action.launch.held_since is None
        raised_at = deadlines.timed_from(action, self.step.now) if is_unjudged else None
        notice = replace(Notice.of(action), ticket=action.next_ticket, raised_at=raised_at)
        self.step.outside.queues.send(notice, seconds)

    def complete_hook(self, finish: Finish) -> bool:
        outside, action = self.step.outside, self.step.action
        outside.groups.completions.take()
        if finish.outcome is Outcome.UNVERIFIED:
            # Sent first, so that a worker which dies in between cannot lose it.
            admission = Errand(Task.LATE_ADMISSION, action.instance_id, action.group)
            outside.queues.send_errands([(admission, outside.settings.poll_seconds)])
        return outside.autoscaling.complete(
            action.group, HOOKS[action.transition], action.instance_id,
            finish.outcome.hook_result, action.hook.token,
        )  # fmt: skip

    def clean_up(self, outcome: Outcome) -> None:
        step, state, action = self.step, self.step.outside.state, self.step.action
        if not action.phase.is_launching or action.sequence > 1:
            state.put_position(queueing.final_position(action, step.now))
        if not action.phase.is_launching:
            pause = durations.between_forced_drains(step.settings)
            state.end_turn(action.instance_id, step.now + pause)
        if action.node and not action.phase.is_launching:
            with suppress(Unavailable):
                state.note_departure(action.node, action.instance_id)
        if action.transition is Transition.LAUNCH:
            state.forget_held(action.group, action.instance_id)
        if outcome is Outcome.LAUNCHED:
            refresh_owner.note_passed_launch(step)
        elif outcome in OBJECTIONS:
            what = "launch" if action.transition is Transition.LAUNCH else "drain"
            why = f"the {what} of {action.instance_id} failed: {action.reason}"
            refresh_owner.object_to(step, OBJECTIONS[outcome], why)
        ends = (EndCutOff(each, outcome is Outcome.RETAINED) for each in action.drain.cut_offs)
        undoing = [self._undo_surges] if action.drain.surged_at and outcome in CALLED_OFF else []
        try:
            try_all([*undoing, *(partial(self.perform, end) for end in ends)])
        except (Unavailable, RateLimited, Conflict) as error:
            # Nobody would look at the pods that stay again.
            if outcome in CALLED_OFF and step.now < action.chain.stepped_at + UNDO_SECONDS:
                raise Unavailable(f"cannot hand its pods back yet: {error}") from error

    def _undo_surges(self) -> None:
        self.step.forget_reads()
        for pod in self.step.listed_pods:
            if pod.surged_from and not pod.is_deleting:
                self.step.outside.cluster.undo_surge(pod)
