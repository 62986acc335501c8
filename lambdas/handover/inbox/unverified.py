"""Lets a launch in when the table is down at its timeout, and later does what it skipped.

A late admission message is queued before such a node is let in. It comes back until the node is in
`target_group_arns` and the outcome is stored, for about two days at most.
"""

import logging
from contextlib import suppress
from dataclasses import replace

from handover import observe
from handover.decide import escalation
from handover.decide.groups import overrides
from handover.decide.launch import fitness, health
from handover.decide.verdicts import Finish, Wait, wait_out
from handover.durations import LONGEST_PAUSE_SECONDS
from handover.engine import lifecycle
from handover.engine.driver import Driver
from handover.engine.lifecycle import MOST_MISSES
from handover.engine.perform import Live
from handover.engine.report import Reporter
from handover.errors import LeaseLost, RateLimited, TableUnavailable, Unavailable
from handover.inbox import verify
from handover.model.action import Action, Outcome, Transition
from handover.model.notice import MOST_ADMISSION_ATTEMPTS, Errand, Notice
from handover.observe.step import Step
from handover.outside import Outside


class _WithoutTable(Live):
    def save(self, action: Action) -> Action:
        return action


def let_in_without_table(outside: Outside, notice: Notice, error: Exception) -> bool:
    """Applies the same rule as in any other outage. True if the hook has been completed."""
    is_launch = notice.transition is Transition.LAUNCH
    if not (is_launch and notice.raised_at and isinstance(error, TableUnavailable)):
        return False
    tags = overrides.of(outside.group(notice.group), outside.settings).values
    timeout = outside.settings.overridden(tags).launch_timeout_seconds
    member = outside.clock() >= notice.raised_at + timeout and verify.member_for(outside, notice)
    if not member or verify.mismatch(notice, member):
        return False
    action = lifecycle.begin(notice, member, 1, notice.raised_at)
    wait = wait_out(error, outside.clock())
    clock = action.clock.stalled(wait.stall, notice.failing_since or outside.clock())
    step = Step(outside, action.but(overrides=tags, clock=clock))
    facts, live = observe.refresh.surroundings(step, wait), _WithoutTable(step)
    for _ in range(2):  # the first decision may be to stop the refresh
        decision = escalation.escalate(wait, facts, step.timing)
        if decision is None or (isinstance(decision.then, Finish) and _is_seen_unready(step)):
            return False
        Driver(step, live).perform(decision.effects)
        if isinstance(decision.then, Finish) and live.complete_hook(decision.then):
            ended = lifecycle.ended(step.action, decision.then, step.now)
            Reporter(replace(step, action=ended)).ended(decision.then.outcome)
            return True
    return False


def _is_seen_unready(step: Step) -> bool:
    with suppress(Unavailable):
        return bool(fitness.unready(step.node, step.timing))
    return False


def admit_late(outside: Outside, message: Errand) -> None:
    """Comes back until it is done, or the instance has left."""
    try:
        wait = _admit(outside, message)
    except (Unavailable, RateLimited) as error:
        wait = wait_out(error, outside.clock())
    except LeaseLost as error:
        wait = Wait(str(error))
    if wait is None:
        return
    outside.log(logging.WARNING, f"late admission: {wait.reason}", instance_id=message.instance_id)
    if message.attempt < MOST_ADMISSION_ATTEMPTS:
        settings, attempt = outside.settings, message.attempt + 1
        # Once the table is back, this must get there before a step takes the hook for lost.
        polls = MOST_MISSES - 1 if isinstance(wait.error, TableUnavailable) else attempt
        delay = min(polls * settings.poll_seconds, LONGEST_PAUSE_SECONDS)
        outside.queues.send(replace(message, attempt=attempt), delay)


def _admit(outside: Outside, message: Errand) -> Wait | None:
    if outside.settings.dry_run or not outside.groups.is_ours(message.group):
        return None
    member = outside.groups.member(message.instance_id, lambda listed: listed.is_in_service)
    if member and member.is_launching:
        return Wait("waiting for the instance to enter service")
    # Auto Scaling registers the node with attached load balancers itself.
    named = outside.settings.target_group_arns
    if named and member and member.is_in_service and member.group == message.group:
        notice = Notice(Transition.LAUNCH, member.instance_id, member.group)
        step = Step(outside, lifecycle.begin(notice, member, 1, outside.clock()))
        if not step.node or fitness.unready(step.node, step.timing):
            return Wait("waiting for the node to be Ready")
        for balancer in () if step.node.is_marked_leaving else step.balancers():
            if balancer.id in named and balancer.in_use and health.is_ours_to_fill(balancer):
                outside.registrations.ensure(balancer.id, member.group, member.instance_id, 0)
    # The table may have been down when the hook was completed.
    last = outside.state.latest(message.instance_id)
    if last and last.transition is Transition.LAUNCH and last.outcome in (None, Outcome.TAKEN):
        finish = Finish(Outcome.UNVERIFIED, "let in unverified while the table was down")
        outside.state.save(lifecycle.ended(last, finish, outside.clock()))
    return None
