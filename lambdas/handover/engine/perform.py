"""Every write that a step makes. `rehearse` has the other performer, which makes none."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import assert_never

from handover.decide import effects
from handover.decide.verdicts import Finish
from handover.engine import first_check, refresh_owner
from handover.engine.report import Reporter
from handover.errors import Conflict, RateLimited, Refused, Unavailable, try_all
from handover.kube.workloads import serves_elsewhere
from handover.model.action import Action, Outcome, Transition
from handover.model.action_parts import CutOff
from handover.model.controllers import DisruptionBudget
from handover.model.drain_queue import ForcedNode, QueuePosition
from handover.model.notice import Errand, Notice, Task
from handover.model.notifications import Kind
from handover.model.objects import Pod
from handover.model.recovery import Recovery
from handover.model.refreshes import Ground
from handover.observe.step import Step
from handover.outside import Outside

OBJECTIONS = {
    Outcome.ABANDONED: Ground.ABANDONED_LAUNCH,
    Outcome.UNVERIFIED: Ground.UNVERIFIED_LAUNCH,
    Outcome.FORCED: Ground.STUCK_DRAIN,
    Outcome.RETAINED: Ground.STUCK_DRAIN,
}
# A reservation that no action has a record of lapses this long after its pod should have gone.
RESERVATION_SECONDS = 900
UNDO_SECONDS = 600
# Readings of ELB are reused, so a finished node's targets go on counting as gone for a while.
LINGER_SECONDS = 300
# After these the pods stay where they are.
CALLED_OFF = (Outcome.RETAINED, Outcome.TAKEN, Outcome.BYPASSED)


def ask_for_check(outside: Outside, recovery: Recovery) -> None:
    if recovery.needs_check:
        delay = max(1, math.ceil(recovery.due_at - outside.clock()))
        outside.queues.send(Errand(Task.RECOVERY_CHECK, recovery.instance_id), delay)


@dataclass(frozen=True)
class Live:
    step: Step

    def perform(self, effect: effects.Write) -> str | None:
        """Why the cluster or ELB refuses, if it does."""
        try:
            refusal = self._write(effect)
        except Unavailable as error:
            if not self._can_do_without(effect, error):
                raise
            return str(error)
        if refusal is None and isinstance(effect, effects.Change):
            Reporter(self.step).log(logging.INFO, f"done: {effect}")
        return refusal

    def _can_do_without(self, effect: effects.Write, error: Unavailable) -> bool:
        """A departure does all that is still allowed. A launch needs its marks removed."""
        if isinstance(effect, effects.DeregisterAddresses):
            return error.code.startswith("AccessDenied")  # The controller will get to it.
        is_needed = isinstance(effect, effects.PatchNode) and not effect.is_optional
        is_launching = self.step.action.phase.is_launching
        return isinstance(error, Refused) and not (is_needed and is_launching)

    def _write(self, effect: effects.Write) -> str | None:
        step, outside, action = self.step, self.step.outside, self.step.action
        cluster = outside.cluster
        step.forget_what_is_changed_by(effect)
        match effect:
            case effects.Share(value):
                self._share(value)
            case effects.Hold():
                outside.state.held.of(action.group).put(action.instance_id, None)
            case effects.CheckOldNodes():
                first_check.take_round(step)
            case effects.Retain():
                # Noted first, so that the sweep switches it back even if this worker dies.
                outside.state.retentions.put(action.group, step.now)
                outside.autoscaling.set_retention(action.group, retains=True)
                outside.groups.refresh()
            case effects.ObjectToRefresh(ground, why):
                if effect.raises_alarm:
                    Reporter(step).raise_alarm(Kind.DRAIN_BLOCKED, why)
                refresh_owner.object_to(step, ground, why)
            case effects.Warn(text):
                Reporter(step).warned(text)
            case effects.PatchNode(node, patch):
                cluster.patch("nodes", node, patch)
            case effects.Register(balancer, since):
                outside.registrations.ensure(balancer.id, action.group, action.instance_id, since)
            case effects.Deregister(balancer_id, ports):
                outside.balancers.deregister(balancer_id, ((action.instance_id, p) for p in ports))
            case effects.BeginCutOff(pod, cut_off):
                return self._reserve(pod, cut_off)
            case effects.DeregisterAddresses(arn, addresses):
                outside.balancers.deregister(arn, ((each.id, each.port) for each in addresses))
            case effects.EndCutOff(cut_off, is_called_off):
                for each in cut_off.addresses if is_called_off else ():
                    outside.balancers.register_again(each)
                if cut_off.budget:
                    outside.state.release_disruption(cut_off.budget, cut_off.pod)
            case effects.Evict(pod):
                if effect.grace_seconds is not None:
                    return cluster.delete(pod, effect.grace_seconds)
                if effect.is_one_of_two and not serves_elsewhere(cluster, pod, step.gone_nodes):
                    raise Conflict(f"the siblings of {pod} changed since they were read")
                return cluster.evict(pod, if_unchanged=effect.if_unchanged)
            case effects.Surge(pod):
                cluster.surge(pod)
            case effects.MarkUnready(pod):
                cluster.mark_unready(pod, step.now)
            case _:
                assert_never(effect)
        return None

    def _share(self, value: ForcedNode | QueuePosition | Recovery) -> None:
        outside = self.step.outside
        if isinstance(value, ForcedNode):
            outside.state.take_turn(value)
        elif isinstance(value, QueuePosition):
            outside.state.enqueue(value)
        else:
            outside.state.save_recovery(value)
            with suppress(Unavailable):  # the sweep sends one too
                ask_for_check(outside, value)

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
        raised_at = self.step.timing.timed_from if is_unjudged else None
        notice = replace(Notice.of(action), ticket=action.next_ticket, raised_at=raised_at)
        self.step.outside.queues.send(notice, seconds)

    def complete_hook(self, finish: Finish) -> bool:
        """False if Auto Scaling says that it is not open."""
        outside, action = self.step.outside, self.step.action
        outside.groups.completions.take()
        if finish.outcome is Outcome.UNVERIFIED:
            # Sent first, so that a worker which dies in between cannot lose it.
            admission = Errand(Task.LATE_ADMISSION, action.instance_id, action.group)
            outside.queues.send(admission, outside.settings.poll_seconds)
        return outside.autoscaling.complete(Notice.of(action), finish.outcome.hook_result)

    def clean_up(self, outcome: Outcome) -> None:
        step, state, action = self.step, self.step.outside.state, self.step.action
        if not action.phase.is_launching or action.sequence > 1:
            # A launch clears the position of an earlier departure.
            until = step.now + (0 if action.phase.is_launching else LINGER_SECONDS)
            left = QueuePosition(instance_id=action.instance_id, node=action.node, expires_at=until)
            state.drain_queue.put(action.instance_id, left, until)
        if action.fault and (forced := state.forced_node()).instance_id == action.instance_id:
            # The pods of one forced drain start elsewhere before the next begins.
            with suppress(Conflict):
                state.take_turn(forced.but(expires_at=step.now + step.durations.for_controller))
        if action.node and not action.phase.is_launching:
            with suppress(Unavailable):
                state.departures.of(action.node).put("-", action.instance_id)
        if action.transition is Transition.LAUNCH:
            state.held.of(action.group).delete(action.instance_id)
        if outcome is Outcome.LAUNCHED:
            refresh_owner.note_passed_launch(step)
        elif outcome in OBJECTIONS:
            what = "launch" if action.transition is Transition.LAUNCH else "drain"
            why = f"the {what} of {action.instance_id} failed: {action.reason}"
            refresh_owner.object_to(step, OBJECTIONS[outcome], why)
        ends = (effects.EndCutOff(c, outcome is Outcome.RETAINED) for c in action.drain.cut_offs)
        undoing = [self._undo_surges] if action.drain.surged_at and outcome in CALLED_OFF else []
        try:
            try_all([*undoing, *(partial(self.perform, end) for end in ends)])
        except (Unavailable, RateLimited, Conflict) as error:
            # Nobody would look at the pods that stay again.
            if outcome in CALLED_OFF and step.now < action.chain.stepped_at + UNDO_SECONDS:
                raise Unavailable(f"cannot hand its pods back yet: {error}") from error

    def _undo_surges(self) -> None:
        self.step.forget_reads()
        for pod in (p for p in self.step.listed_pods if p.surged_from and not p.is_deleting):
            self.step.outside.cluster.undo_surge(pod)
