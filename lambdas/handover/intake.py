"""From a message to a step: is it ours, is it true, and is it this worker's turn?

Any number of copies of an event merge into one chain. Each pause issues a new ticket, and only
the message with the current ticket is sure of the next step. The original event has no ticket, so
it gets a step at once unless one has just run, and the chain's old message then lapses.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from handover import preview, steps
from handover.decide.drain import backoff
from handover.decide.verdicts import Finish, Wait
from handover.errors import Conflict, LeaseLost, Unavailable
from handover.events import Notice
from handover.model.action import Action, Outcome, Phase, Transition
from handover.model.groups import HOOKS, MISSING_GROUP, WAIT_STATES, WARMING, Member
from handover.phases.step import Step
from handover.services import Services

# Auto Scaling's answers lag, and "No active Lifecycle Action" has been seen for an open one.
MOST_MISSES = 3
# After this many failures in a row, leave the message to SQS's retries and its dead-letter queue.
MOST_ATTEMPTS = 200
# The share of an invocation in which new work may start.
WORKING_SHARE = 0.7


@dataclass(frozen=True)
class Intake:
    services: Services
    notice: Notice
    lease_seconds: float  # how long this worker can live

    def handle(self) -> None:
        if why := foreign(self.services, self.notice):
            self._ignore(why)
            return
        try:
            if not self._wave_through():
                self._take_step()
        except LeaseLost:
            self._give_way()
        except (Unavailable, Conflict) as error:
            if self.notice.attempt >= MOST_ATTEMPTS:
                raise
            self._outlast(error)

    def _take_step(self) -> None:
        notice, now = self.notice, self.services.clock()
        latest = self.services.state.latest(notice.instance_id)
        current = latest if latest and latest.is_open else None
        if current and current.transition is notice.transition:
            if self._is_duplicate(current, now):
                self._ignore("a copy of a message that is already being handled")
            else:
                self._resume(self._lease(current))
        elif notice.ticket:
            self._ignore("its action has finished")
        elif notice.transition is Transition.INTERRUPT:
            self._interrupt(latest)
        else:
            self._begin(latest)

    def _is_duplicate(self, action: Action, now: float) -> bool:
        if action.leased_until > now:
            return True
        # A worker that died took the current ticket with it, so an overdue action takes any.
        if self.notice.ticket == action.next_ticket or now >= action.due_at:
            return False
        just_stepped = now - action.stepped_at < self.services.settings.poll_seconds
        return self.notice.ticket is not None or just_stepped

    def _begin(self, latest: Action | None) -> None:
        notice = self.notice
        member = self.services.autoscaling.member(notice.instance_id)
        why_not = mismatch(notice, member)
        if not why_not and not self._heartbeat(notice):
            why_not = "its action has finished"
        if why_not or member is None:
            seen_to_end = latest and not latest.is_open and latest.transition is notice.transition
            self._doubt(why_not or "", certain=bool(seen_to_end))
        elif latest and latest.leased_until > self.services.clock():
            # A launch step that is still running could register the node behind our back.
            self._give_way()
        else:
            steps.run(self._lease(self._succeed(latest, member)))

    def _interrupt(self, latest: Action | None) -> None:
        services, instance_id = self.services, self.notice.instance_id
        member = services.autoscaling.member(instance_id)
        if member is None or member.group not in services.settings.auto_scaling_groups:
            self._ignore("not an instance of our groups")
            return
        if services.settings.dry_run or services.group(member.group).is_bypassed:
            self._ignore("Handover is bypassed or in a dry run")
            return
        request = services.ec2.machine(instance_id).spot_request
        reclaim_at = services.ec2.reclaim_time(request) if request else None
        if reclaim_at is None:
            self._doubt("EC2 does not confirm the interruption", certain=request is None)
        elif latest and latest.reclaim_at == reclaim_at:
            self._ignore("this interruption is known")
        elif latest and latest.leased_until > services.clock():
            self._give_way()
        elif latest and latest.is_open:
            self._resume(self._lease(latest.but(reclaim_at=reclaim_at)))
        else:
            steps.run(self._lease(self._succeed(latest, member).but(reclaim_at=reclaim_at)))

    def _succeed(self, latest: Action | None, member: Member) -> Action:
        """The instance's next action, which takes over from one that is still open."""
        now = self.services.clock()
        action = new_action(self.notice, member, latest.sequence + 1 if latest else 1, now)
        if latest is None:
            return action
        if latest.is_open:
            ending = f"overtaken by a {action.transition}"
            finish = Finish(latest.outcome, latest.reason) if latest.outcome else None
            steps.close(self._lease(latest), finish or Finish(Outcome.SUPERSEDED, ending))
        overtakes = (
            latest.transition is Transition.LAUNCH and latest.outcome is not Outcome.LAUNCHED
        )
        same_reclaim = latest.reclaim_at is not None and now < latest.reclaim_at
        return action.but(
            registered=latest.registered if overtakes else (),
            reclaim_at=latest.reclaim_at if same_reclaim else None,
            departures=latest.departures if same_reclaim else (),
        )

    def _resume(self, step: Step) -> None:
        action = step.action
        try:
            member = self.services.autoscaling.member(action.instance_id)
            waiting = member is not None and member.state == action.wait_state
            is_open = action.transition is Transition.INTERRUPT or (
                waiting and self._heartbeat(Notice.of(action))
            )
        except Unavailable as error:
            steps.pause(
                step, Wait(action.reason if action.outcome else f"waiting for AWS: {error}")
            )
            return
        if is_open:
            step.action = action.but(misses=0, outcome=None)
            steps.run(step)
        elif action.outcome and member and not waiting:
            steps.close(step, Finish(action.outcome, action.reason))
        elif action.misses < MOST_MISSES:
            step.action = action.but(misses=action.misses + 1)
            steps.pause(step, Wait(action.reason))
        elif action.outcome:
            steps.close(step, Finish(action.outcome, action.reason))
        else:
            steps.close(step, self._ended_elsewhere(action, member))

    def _ended_elsewhere(self, action: Action, member: Member | None) -> Finish:
        state = member.state if member else "gone"
        if action.transition is Transition.LAUNCH and state.startswith("Terminating"):
            return Finish(Outcome.SUPERSEDED, f"the instance is {state}; was {action.reason}")
        return Finish(Outcome.TAKEN, f"the hook ended without Handover while {action.reason}")

    def _wave_through(self) -> bool:
        """Bypass and dry run complete the hook at once, and need neither table nor cluster."""
        services, notice = self.services, self.notice
        if notice.transition is Transition.INTERRUPT:
            return False
        try:
            bypassed = services.group(notice.group).is_bypassed
        except Unavailable as error:
            if error.code != MISSING_GROUP:
                raise
            return False  # its open actions still have to be closed
        if not (bypassed or services.settings.dry_run):
            return False
        member = services.autoscaling.member(notice.instance_id)
        why_not = mismatch(notice, member)
        if member and not why_not:
            if not bypassed:
                self._log_plan(member)
            done = services.autoscaling.complete(
                notice.group, notice.hook, notice.instance_id, "CONTINUE", notice.token
            )
            why_not = None if done else "its action has finished"
        reason = "the group has the bypass tag" if bypassed else "this is a dry run"
        closed = self._close_waved_through(reason)
        if not why_not:
            self._log(logging.WARNING, f"completed the hook at once: {reason}")
        elif not closed:
            self._doubt(why_not, certain=notice.ticket is not None)
        return True

    def _close_waved_through(self, reason: str) -> bool:
        with suppress(Unavailable, Conflict, LeaseLost):
            latest = self.services.state.latest(self.notice.instance_id)
            if latest and latest.is_open and latest.transition is self.notice.transition:
                steps.close(Step(self.services, latest), Finish(Outcome.BYPASSED, reason))
                return True
        return False

    def _log_plan(self, member: Member) -> None:
        action = new_action(self.notice, member, 1, self.services.clock())
        try:
            lines = preview.next_step(Step(self.services, action))
        except Unavailable as error:
            lines = [f"wait out an error: {error}"]
        self._log(logging.INFO, "dry run; would " + ", then ".join(lines), plan=lines)

    def _lease(self, action: Action) -> Step:
        now = self.services.clock()
        leased = self.services.state.save(action.but(leased_until=now + self.lease_seconds))
        return Step(self.services, leased, stop_by=now + self.lease_seconds * WORKING_SHARE)

    def _heartbeat(self, notice: Notice) -> bool:
        autoscaling = self.services.autoscaling
        return autoscaling.heartbeat(notice.group, notice.hook, notice.instance_id, notice.token)

    def _outlast(self, error: Exception) -> None:
        """Without the table nothing can be done safely, but the hook must not time out."""
        if self.notice.transition is not Transition.INTERRUPT:
            with suppress(Unavailable):
                self._heartbeat(self.notice)
        settings = self.services.settings
        delay = backoff(self.notice.attempt * 10 * settings.poll_seconds / 2, settings)
        # Without its ticket it is an original event again, which is always valid.
        retry = replace(self.notice.again(), ticket=None)
        self.services.queues.send(retry, min(round(delay), settings.longest_delay_seconds))
        self._log(logging.WARNING, f"waiting out an error: {error}")

    def _give_way(self) -> None:
        """A message from outside the chain may carry news, such as a Spot warning, so it stays."""
        why = "another worker has this action"
        if self.notice.ticket or self.notice.attempt >= MOST_ATTEMPTS:
            self._ignore(why)
        else:
            # At a random time, or it could meet the chain's step on every try.
            self._send_back(why, self.services.rng.randint(1, 3))

    def _doubt(self, why: str, *, certain: bool) -> None:
        if certain or self.notice.attempt >= MOST_MISSES:
            self._ignore(why)
        else:
            self._send_back(why, self.services.settings.poll_seconds)

    def _send_back(self, why: str, seconds: int) -> None:
        delay = min(seconds, self.services.settings.longest_delay_seconds)
        self.services.queues.send(self.notice.again(), delay)
        self._log(logging.DEBUG, f"will look again: {why}")

    def _ignore(self, why: str) -> None:
        self._log(logging.INFO, f"ignored: {why}")

    def _log(self, level: int, text: str, **more: object) -> None:
        notice = self.notice
        self.services.telemetry.log(
            level, text, instance_id=notice.instance_id, group=notice.group,
            transition=notice.transition, **more,
        )  # fmt: skip


def foreign(services: Services, notice: Notice) -> str | None:
    if notice.transition is Transition.INTERRUPT:
        return None if services.settings.spot_interruptions else "spot_interruptions is off"
    if notice.group not in services.settings.auto_scaling_groups:
        return f"group {notice.group} is not one of ours"
    if notice.hook != HOOKS[notice.transition]:
        return f"hook {notice.hook} is not our {notice.transition} hook"
    return None


def mismatch(notice: Notice, member: Member | None) -> str | None:
    """How Auto Scaling contradicts the message, if it does."""
    if member is None or member.group != notice.group:
        return f"Auto Scaling does not list the instance in group {notice.group}"
    # Believing a stale "warming" would let a node into service unchecked.
    stale = member.state == WARMING and notice.destination == "AutoScalingGroup"
    if stale or member.state not in WAIT_STATES[notice.transition]:
        return f"Auto Scaling reports the instance as {member.state}"
    return None


def new_action(notice: Notice, member: Member, sequence: int, now: float) -> Action:
    return Action(
        instance_id=notice.instance_id,
        sequence=sequence,
        transition=notice.transition,
        group=member.group,
        wait_state=member.state,
        token=notice.token,
        started_at=now,
        phase=Phase.JOIN if notice.transition is Transition.LAUNCH else Phase.CORDON,
        phase_started_at=now,
    ).noting(f"started in {member.state}", now)
