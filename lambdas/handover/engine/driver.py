"""Takes one step: decides, performs, and goes on until the verdict is to wait or to finish.

A worker can die between any two calls. So each effect is safe to repeat, and what cannot be read
back from outside is stored before it is done.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from handover.decide import deadlines, overrides, pods
from handover.decide.verdicts import (
    Again,
    Decision,
    Delete,
    Deregister,
    Effect,
    Evict,
    Finish,
    Next,
    PatchNode,
    Remember,
    Reserve,
    StopRefresh,
    Surge,
    Wait,
    Warn,
    Write,
)
from handover.engine import lifecycle
from handover.engine.perform import Performer
from handover.engine.report import Counted, Ended, Left, Note, Paused, Warned
from handover.engine.step import Step
from handover.errors import ClusterUnavailable, Conflict, OutOfTime, Rationed, Unavailable
from handover.model.action import Action
from handover.telemetry import Metric
from handover.text import printable, summary

MOST_DECISIONS = 40
LONGEST_WARNING = 500


@dataclass(frozen=True)
class Driver:
    step: Step
    performer: Performer

    def run(self) -> Wait | Finish:
        """The caller holds the action's lease, and has just seen that its hook is open."""
        self._read_tags()
        verdict = self._advance()
        if isinstance(verdict, Finish) and self.step.action.awaits_hook:
            verdict = Wait("waiting for Auto Scaling to raise the hook")
        elif isinstance(verdict, Finish) and self.step.action.has_hook:
            verdict = self._complete_hook(verdict)
        self.end_step(verdict)
        return verdict

    def end_step(self, verdict: Wait | Finish) -> None:
        step = self.step
        if step.action.blocked_since or step.action.failing_since:
            blocked_for = step.now - step.action.stepped_at
            self.performer.report(Counted(Metric.BLOCKED_SECONDS, blocked_for))
        if isinstance(verdict, Wait):
            self._pause(replace(verdict, reason=printable(verdict.reason)))
        else:
            self._close(replace(verdict, reason=printable(verdict.reason)))

    def perform(self, effects: tuple[Effect, ...]) -> None:
        step, late_rounds, unsaved = self.step, self.step.action.late_rounds, False
        for effect in effects:
            if isinstance(effect, Remember):
                step.action, unsaved = step.action.but(**effect.changes), True
                continue
            if step.now > step.stop_by and not isinstance(effect, Reserve | Warn | StopRefresh):
                raise OutOfTime
            if unsaved:
                step.action, unsaved = self.performer.save(step.action), False
            if isinstance(effect, Warn):
                self._warn(effect.text)
                continue
            self._note(effect, self.performer.perform(effect), late_rounds)

    def _read_tags(self) -> None:
        """At each step, so that a tag can give more time to a drain that is under way."""
        step = self.step
        with suppress(Unavailable):
            found = overrides.of(step.outside.group(step.action.group), step.outside.settings)
            step.action = step.action.but(overrides=found.values)
            for problem in found.problems:
                self._warn(problem)

    def _note(self, effect: Write, refusal: str | None, late_rounds: int) -> None:
        """What came of a write. An answer is not the fact, so none is tried twice in a step."""
        step = self.step
        match effect:
            case Deregister(balancer_id):
                # Timed after the call, since throttling can make the call itself take seconds.
                step.action = lifecycle.deregistered(step.action, balancer_id, step.now)
            case Evict(pod) | Delete(pod) if refusal:
                step.refusals[pod.uid] = refusal
            case Evict(pod) | Delete(pod):
                step.asked[pod.uid] = str(pod)
                if pods.arrived_late(pod, step.action):
                    step.action = step.action.but(late_rounds=late_rounds + 1)
            case PatchNode() | Surge():
                step.tried.add(effect.pod.uid if isinstance(effect, Surge) else effect.purpose)
                if refusal:
                    self._warn(f"cannot {effect}, and goes on without: {refusal}")
                elif isinstance(effect, PatchNode) and effect.once_done:
                    step.action = step.action.but(**effect.once_done)
                    self._warn(f"had to {effect} again")

    def _advance(self) -> Wait | Finish:
        step = self.step
        for _ in range(MOST_DECISIONS):
            try:
                verdict = self._try_phase()
                if isinstance(verdict, Wait):
                    verdict = self._escalate(verdict)
            except Conflict:
                step.forget_reads()
                continue
            except OutOfTime:
                break
            except Unavailable as error:
                return Wait(f"waiting out an error: {error}", blocked=True, error=error)
            if not isinstance(verdict, Again):
                return verdict
            if step.now > step.stop_by:
                break
        return self._out_of_time()

    def _out_of_time(self) -> Wait | Finish:
        """A step that never gets as far as a wait must still meet its deadlines."""
        step, refusals = self.step, list(self.step.refusals.values())
        reason = summary(refusals) or "waiting for the next step, to go on with this phase"
        wait = Wait(reason, until=step.now, blocked=bool(refusals), undecided=not refusals)
        with suppress(Conflict, Unavailable):
            if not isinstance(verdict := self._escalate(wait), Again):
                return verdict
        return wait

    def _try_phase(self) -> Wait | Finish | Again:
        """An outage is a wait like any other, so deadlines apply to it too."""
        step = self.step
        try:
            with step.outside.time_limit.until(step.stop_by):
                decision = lifecycle.decide(step)
            step.action = step.action.but(node=step.node_name)
            verdict = self._apply(decision)
        except Rationed as error:
            return Wait(str(error), undecided=True)
        except ClusterUnavailable as error:
            return self._without_cluster(error)
        except Unavailable as error:
            return Wait(f"waiting for AWS: {error}", blocked=True, error=error)
        if not isinstance(verdict, Again) and not step.without_cluster:
            step.action = step.action.but(cluster_down_since=None)
        return verdict

    def _without_cluster(self, error: ClusterUnavailable) -> Wait | Again:
        step = self.step
        step.action = step.action.but(cluster_down_since=step.action.cluster_down_since or step.now)
        step.forget_reads()
        if not deadlines.goes_on_without_cluster(step.action, step.settings, step.now):
            return Wait(f"waiting for the cluster: {error}", blocked=True, error=error)
        self._warn("the cluster cannot be reached, so only the targets are drained")
        step.without_cluster = True
        return Again()

    def _escalate(self, wait: Wait) -> Wait | Finish | Again:
        action, settings, now = self.step.action, self.step.settings, self.step.now
        takes_turns = deadlines.needs_turn(action, settings, now)
        reservations = self.step.reservations() if takes_turns else None
        decision = lifecycle.escalate(wait, reservations, action, settings, now)
        return self._apply(decision) if decision else wait

    def _apply(self, decision: Decision) -> Wait | Finish | Again:
        step, was_forced = self.step, self.step.action.is_forced
        self.performer.decided(decision)
        self.perform(decision.effects)
        if step.action.is_forced and not was_forced:
            step.refusals.clear()
            step.asked.clear()
        if isinstance(decision.then, Next):
            self._move(lifecycle.enter(step.action, decision.then.phase, step.now))
            return Again()
        return decision.then

    def _move(self, moved: Action) -> None:
        before, self.step.action = self.step.action, moved
        self.performer.report(Left(before.phase, moved.phase_started_at - before.phase_started_at))

    def _warn(self, text: str) -> None:
        """Once per action, however many steps decide it."""
        step, text = self.step, printable(text, LONGEST_WARNING)
        if text not in step.action.warnings:
            step.action = lifecycle.warned(step.action, text, step.now)
            self.performer.report(Warned(text))

    def _complete_hook(self, finish: Finish) -> Wait | Finish:
        # Stored first: if this worker dies after the call, the next one knows who ended the hook.
        ending = self.step.action.but(outcome=finish.outcome, reason=printable(finish.reason))
        self.step.action = self.performer.save(ending)
        try:
            if self.performer.complete_hook(finish):
                return finish
            self.step.action = self.step.action.but(misses=1)
        except Rationed as error:
            self.step.action = self.step.action.but(outcome=None)
            return Wait(str(error), undecided=True)
        except Unavailable as error:
            self.performer.report(Note(f"cannot complete the hook: {error}", logging.WARNING))
        return Wait(finish.reason)

    def _pause(self, wait: Wait) -> None:
        step, is_news = self.step, wait.reason != self.step.action.reason
        action = lifecycle.waiting(step.action, wait, step.now)
        jitter = step.outside.rng.uniform(1, 1.2)
        seconds = deadlines.pause_seconds(wait, action, step.settings, step.now, jitter)
        step.action = self.performer.save(lifecycle.paused(action, seconds, step.now))
        self.performer.requeue(seconds)
        self.performer.report(Paused(seconds, is_news))

    def _close(self, finish: Finish) -> None:
        """After a hook has ended, whoever ended it. Safe to repeat until the last write."""
        self.performer.tidy_up(finish.outcome)
        self._move(self.performer.save(lifecycle.ended(self.step.action, finish, self.step.now)))
        self.performer.report(Ended(finish.outcome))
