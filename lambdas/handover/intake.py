"""From a message to a step: is it ours, is it true, and is it this worker's turn?

Any number of copies of an event merge into one chain. Each pause issues a new ticket, and only
the message with the current ticket is sure of the next step. The original event has no ticket, so
it gets a step at once unless one has just run, and the chain's old message then lapses.
"""

from dataclasses import dataclass

from handover import bypass, notices, steps
from handover.decide.verdicts import Finish, Wait
from handover.delivery import MOST_ATTEMPTS, MOST_MISSES, Delivery
from handover.errors import Conflict, LeaseLost, Unavailable
from handover.events import Notice
from handover.model.action import Action, Outcome, Transition
from handover.model.groups import Member
from handover.phases.step import Step

# The share of an invocation in which new work may start.
WORKING_SHARE = 0.7


@dataclass(frozen=True)
class Intake(Delivery):
    lease_seconds: float  # how long this worker can live

    def handle(self) -> None:
        if why := notices.foreign(self.services, self.notice):
            self.ignore(why)
            return
        try:
            if not bypass.wave_through(self):
                self._take_step()
        except LeaseLost:
            self.give_way()
        except (Unavailable, Conflict) as error:
            if self.notice.attempt >= MOST_ATTEMPTS:
                raise
            self.outlast(error)

    def _take_step(self) -> None:
        notice, now = self.notice, self.services.clock()
        latest = self.services.state.latest(notice.instance_id)
        current = latest if latest and latest.is_open else None
        if current and current.transition is notice.transition:
            if current.is_overdue(now, self.services.settings.poll_seconds):
                # Before the lease: workers that die holding it must not silence the hook.
                Delivery(self.services, Notice.of(current)).keep_hook_open()
            if self._is_duplicate(current, now):
                self.ignore("a copy of a message that is already being handled")
            else:
                self._resume(self._lease(current))
        elif notice.ticket:
            self.ignore("its action has finished")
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
        why_not = notices.mismatch(notice, member)
        if not why_not and not self.heartbeat():
            why_not = "its action has finished"
        if why_not or member is None:
            seen_to_end = latest and not latest.is_open and latest.transition is notice.transition
            self.doubt(why_not or "", certain=bool(seen_to_end))
        elif latest and latest.leased_until > self.services.clock():
            # A launch step that is still running could register the node behind our back.
            self.give_way()
        else:
            steps.run(self._lease(self._succeed(latest, member)))

    def _interrupt(self, latest: Action | None) -> None:
        services, instance_id = self.services, self.notice.instance_id
        member = services.autoscaling.member(instance_id)
        if member is None or member.group not in services.settings.auto_scaling_groups:
            self.ignore("not an instance of our groups")
            return
        if services.settings.dry_run or services.group(member.group).is_bypassed:
            self.ignore("Handover is bypassed or in a dry run")
            return
        request = services.ec2.machine(instance_id).spot_request
        reclaim_at = services.ec2.reclaim_time(request) if request else None
        if reclaim_at is None:
            self.doubt("EC2 does not confirm the interruption", certain=request is None)
        elif latest and latest.reclaim_at == reclaim_at:
            self.ignore("this interruption is known")
        elif latest and latest.leased_until > services.clock():
            self.give_way()
        elif latest and latest.is_open:
            self._resume(self._lease(latest.but(reclaim_at=reclaim_at)))
        else:
            steps.run(self._lease(self._succeed(latest, member).but(reclaim_at=reclaim_at)))

    def _succeed(self, latest: Action | None, member: Member) -> Action:
        """The instance's next action, which takes over from one that is still open."""
        now = self.services.clock()
        action = notices.new_action(self.notice, member, latest.sequence + 1 if latest else 1, now)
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
                waiting and Delivery(self.services, Notice.of(action)).heartbeat()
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

    def _lease(self, action: Action) -> Step:
        now = self.services.clock()
        leased = self.services.state.save(action.but(leased_until=now + self.lease_seconds))
        return Step(self.services, leased, stop_by=now + self.lease_seconds * WORKING_SHARE)
