"""Takes one step: decides, performs, and goes on until the verdict is to wait or to finish.

A worker can die between any two calls. So each effect is safe to repeat, and what cannot be read
back from outside is stored before it is done.
"""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from handover import observe
from handover.decide import effects, escalation
from handover.decide.departure import cut_off, pods, targets
from handover.decide.groups import overrides
from handover.decide.verdicts import Again, Decision, Finish, Next, Wait, WaitKind, wait_out
from handover.engine import lifecycle
from handover.engine.perform import Live
from handover.engine.rehearse import Recorder, Rehearsal
from handover.engine.report import Reporter
from handover.errors import Conflict, OutOfTime, RateLimited, Unavailable, try_all
from handover.model.action import Action, Outcome
from handover.model.clock import StallKind
from handover.model.groups import Member
from handover.observe.step import Step
from handover.outside import Outside
from handover.telemetry import Metric
from handover.text import is_news, joined, storable

MOST_DECISIONS = 40

Verdict = Wait | Finish | Again


class Driver:
    def __init__(self, step: Step, performer: Live | Recorder | None = None) -> None:
        self.step, self.performer, self._reporter = step, performer or Live(step), Reporter(step)

    def run(self, confirmed: Action | None = None) -> Wait | Finish:
        """The caller holds the lease, and Auto Scaling has just confirmed that the hook is open."""
        self.step.action = confirmed or self.step.action
        self._read_tags()
        verdict = self._advance()
        if isinstance(verdict, Finish) and self.step.action.awaits_hook:
            verdict = Wait("waiting for Auto Scaling to raise the hook")
        elif isinstance(verdict, Finish) and self.step.action.has_hook:
            verdict = self._complete_hook(verdict)
        self.end_step(verdict)
        return verdict

    def end_without_hook(self, member: Member | None) -> None:
        """Auto Scaling says that the hook is not open."""
        step = self.step
        step.action, verdict = lifecycle.without_hook(step.action, member)
        was_taken = isinstance(verdict, Finish) and verdict.outcome is Outcome.TAKEN
        action, releases = step.action, step.outside.state.releases
        if was_taken and (releases.get(action.instance_id) or 0) >= action.started_at:
            verdict = Finish(Outcome.BYPASSED, f"released by an operator while {action.reason}")
        self.end_step(verdict)

    def end_step(self, verdict: Wait | Finish) -> None:
        step, stall = self.step, self.step.action.clock.stall
        if stall and stall.kind is not StallKind.STRANDED:
            self._reporter.measure(Metric.BLOCKED_SECONDS, step.now - step.action.chain.stepped_at)
        verdict = replace(verdict, reason=storable(verdict.reason))
        if isinstance(verdict, Wait):
            self._pause(verdict)
        else:  # Its hook has ended. This is safe to repeat until the last write.
            self.performer.clean_up(verdict.outcome)
            self._move(self.performer.save(lifecycle.ended(step.action, verdict, step.now)))
            self._reporter.ended(verdict.outcome)

    def perform(self, decided: tuple[effects.Effect, ...]) -> None:
        step, late_rounds = self.step, self.step.action.drain.late_rounds
        decided_at = step.now

        def write(effect: effects.Write) -> None:
            if cut_off.is_stale(effect, step.action, step.now - decided_at):
                raise Conflict(f"it is too long since the decision to {effect}")
            self._note(effect, self._write(effect), late_rounds)

        for effect in decided:
            if isinstance(effect, effects.Remember):
                changed = step.action.but(**effect.changes)
                step.is_unsaved |= changed != step.action
                step.action = changed
            elif isinstance(effect, effects.Warn):
                self._warn(effect.text)
            elif not isinstance(effect, effects.Deregister):
                write(effect)
        # One balancer that refuses must not keep the node in all the others.
        try_all(partial(write, each) for each in decided if isinstance(each, effects.Deregister))

    def _write(self, effect: effects.Write) -> str | None:
        step = self.step
        # A step that has no time left must still meet its deadlines.
        is_urgent = isinstance(effect, effects.ObjectToRefresh | effects.Share)
        if step.now > step.stop_by and not is_urgent:
            raise OutOfTime
        # Beginning a cut-off changes nothing that could not be done again.
        if step.is_unsaved and not isinstance(effect, effects.BeginCutOff):
            step.action, step.is_unsaved = self.performer.save(step.action), False
        return self.performer.perform(effect)

    def _read_tags(self) -> None:
        """Runs at each step, so that a tag can give more time to a drain that is under way."""
        step = self.step
        with suppress(Unavailable):
            from_tags = overrides.of(step.outside.group(step.action.group), step.outside.settings)
            step.action = step.action.but(overrides=from_tags.values)
            for problem in from_tags.problems:
                self._warn(problem)

    def _note(self, effect: effects.Write, refusal: str | None, late_rounds: int) -> None:
        """Records what came of a write. Reads can lag it, so none is tried twice in a step."""
        step = self.step
        match effect:
            case effects.Deregister(balancer_id):
                # Timed after the call, since throttling can make the call itself take seconds.
                step.action = targets.after_deregistering(step.action, balancer_id, step.now)
            case effects.Evict(pod) | effects.BeginCutOff(pod) if refusal:
                step.refusals[pod.uid] = refusal
            case effects.Evict(pod):
                step.asked[pod.uid] = str(pod)
                if pods.arrived_late(pod, step.action):
                    step.action = step.action.but(late_rounds=late_rounds + 1)
            case effects.CheckOldNodes():
                step.checks_old_nodes = False
            case _ if isinstance(effect, effects.CutOffStep):
                step.action = cut_off.noted(step.action, effect, not refusal, step.now)
                step.is_unsaved |= isinstance(effect, effects.BeginCutOff)
            case effects.Surge(pod):
                step.tried.add(pod.uid)
            case effects.PatchNode(purpose=purpose, once_done=changes):
                step.tried.add(purpose)
                if changes and not refusal:
                    step.action = step.action.but(**changes)
                    self._warn(f"had to {effect} again")
        if refusal and not isinstance(effect, effects.Evict | effects.BeginCutOff):
            self._warn(f"cannot {effect}, and goes on without: {refusal}")

    def _advance(self) -> Wait | Finish:
        step = self.step
        is_late = 0 < step.action.chain.due_at < step.now - cut_off.ENDPOINT_SECONDS
        for _ in range(MOST_DECISIONS):
            was_overdue = step.timing.is_overdue
            verdict = self._attempt(self._run_phase)
            if isinstance(verdict, Wait):
                # The rules have their say at the deadline before it ends their wait.
                is_stale = step.timing.is_overdue and not was_overdue
                verdict = Again() if is_stale else self._handle_wait(verdict)
            is_unlucky = is_late or any(each.restarts for each in step.action.drain.cut_offs)
            if isinstance(verdict, Wait) and is_unlucky and self._waits_for_marks():
                # Without AWS, a phase would take the node to be in no load balancer.
                verdict = self._evict_meanwhile(verdict) if step.without_aws else Again()
            if not isinstance(verdict, Again):
                return verdict
            if step.now > step.stop_by:
                break
        # A step that never gets as far as a wait must still meet its deadlines.
        wait = self._out_of_time()
        verdict = self._attempt(partial(self._escalate, wait))
        return wait if isinstance(verdict, Again) else verdict

    def _waits_for_marks(self) -> bool:
        """The one wait in a step. Behind a backlog, the kubelet would always undo a mark first."""
        step = self.step
        due_at = max((c.due_at for c in step.action.drain.cut_offs if c.new_marks), default=0)
        if not step.now < due_at < min(step.stop_by, step.now + cut_off.ENDPOINT_SECONDS + 1):
            return False
        step.outside.sleep(due_at - step.now)
        step.forget_pods()
        return True

    def _attempt(self, work: Callable[[], Verdict]) -> Verdict:
        """An outage is a wait like any other, so deadlines apply to it too."""
        try:
            return work()
        except Conflict:
            self.step.forget_reads()
            return Again()
        except OutOfTime:
            return self._out_of_time()
        except (Unavailable, RateLimited) as error:
            return wait_out(error, self.step.now)

    def _out_of_time(self) -> Wait:
        if refusals := list(self.step.refusals.values()):
            return Wait(joined(refusals), until=self.step.now, blocked=True)
        reason = "waiting for the next step, to go on with this phase"
        return Wait(reason, until=self.step.now, blocked=True, kind=WaitKind.OUT_OF_TIME)

    def _run_phase(self) -> Verdict:
        step = self.step
        with step.in_time():
            decision = lifecycle.decide(step)
        step.action = step.action.but(node=step.node_name)
        return self.apply(decision)

    def _handle_wait(self, wait: Wait) -> Verdict:
        """Meets the deadlines, and does what can be done in spite of the wait."""
        step = self.step
        if wait.stall is StallKind.CLUSTER_DOWN:
            step.is_cluster_down = True
            step.forget_reads()
            if step.timing.goes_on_without_cluster and not step.without_cluster:
                self._warn("the cluster cannot be reached, so only the targets are drained")
                step.without_cluster = True
                return Again()
        verdict = self._attempt(partial(self._escalate, wait))
        if isinstance(verdict, Wait) and verdict.is_undecided and not wait.is_undecided:
            # The pods have had their chance in this step, so the time counts all the same.
            self._reporter.log(logging.WARNING, f"cannot escalate: {verdict.reason}")
            verdict = wait
        if isinstance(verdict, Wait) and escalation.may_evict_meanwhile(wait, step.timing):
            step.without_aws |= wait.error is not None
            return self._evict_meanwhile(verdict)
        return verdict

    def _evict_meanwhile(self, wait: Wait) -> Verdict:
        """Without AWS it has a loop of its own, since asking again could use up the step."""
        for _ in range(MOST_DECISIONS):
            if not isinstance(self._attempt(partial(self._evict, wait)), Again):
                break
            if not self.step.without_aws:
                return Again()
        return wait

    def _evict(self, wait: Wait) -> Verdict:
        with self.step.in_time():
            decision = lifecycle.ask(self.step, lifecycle.MOVE_PODS)
        return self.apply(decision) if isinstance(decision.then, Again) else wait

    def _escalate(self, wait: Wait) -> Verdict:
        step, facts = self.step, observe.refresh.surroundings(self.step, wait)
        decision = escalation.escalate(wait, facts, step.timing)
        return self.apply(decision) if decision else wait

    def apply(self, decision: Decision) -> Verdict:
        step, was_forced = self.step, self.step.action.is_forced
        step.verdicts += decision.verdicts
        self.perform(decision.effects)
        if step.action.is_forced and not was_forced:
            step.refusals.clear()
            step.asked.clear()
        if isinstance(decision.then, Next):
            phase = decision.then.phase or step.action.phase.following
            self._move(step.action.but(phase=phase, phase_started_at=step.now))
            return Again()
        return decision.then

    def _move(self, moved: Action) -> None:
        before, self.step.action = self.step.action, moved
        self._reporter.left(before.phase, moved.phase_started_at - before.phase_started_at)

    def _warn(self, text: str) -> None:
        """Warns once per action, however many steps decide to."""
        step, text = self.step, storable(text)
        if warned := lifecycle.warned(step.action, text, step.now):
            step.action = warned
            self.performer.perform(effects.Warn(text))

    def _complete_hook(self, finish: Finish) -> Wait | Finish:
        # Stored first: if this worker dies after the call, the next one knows who ended the hook.
        ending = self.step.action.but(outcome=finish.outcome, reason=storable(finish.reason))
        self.step.action = self.performer.save(ending)
        try:
            # An instance counts as retained only once Auto Scaling has shown it to be.
            if self.performer.complete_hook(finish) and finish.outcome is not Outcome.RETAINED:
                return finish
            self.step.action = self.step.action.but(misses=1)
        except (Unavailable, RateLimited) as error:
            wait = wait_out(error, self.step.now)
            if wait.kind is WaitKind.RATE_LIMITED:  # the call had no effect
                self.step.action = self.step.action.but(outcome=None)
                return wait
            self._reporter.log(logging.WARNING, f"cannot complete the hook: {error}")
        return Wait(finish.reason)

    def _pause(self, wait: Wait) -> None:
        step, is_new_reason = self.step, is_news(wait.reason, self.step.action.reason)
        action = lifecycle.waiting(step.action, wait, step.now)
        seconds = step.outside.timing(action).pause(wait, jitter=step.outside.rng.uniform(1, 1.2))
        paused = lifecycle.paused(action, wait, seconds, step.settings, step.now)
        step.action = self.performer.save(paused)
        self.performer.requeue(seconds)
        self._reporter.paused(seconds, is_new_reason=is_new_reason)
        self._reporter.held_by(wait)


def rehearse(outside: Outside, action: Action, stop_by: float = math.inf) -> list[str]:
    """Its next step. Each line completes the sentence "It would ..."."""
    recorder = Recorder(Rehearsal(outside, action, stop_by))
    Driver(recorder.step, recorder).run()
    return list(dict.fromkeys(recorder.lines))
