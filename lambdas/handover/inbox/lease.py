"""Decides which message gets the next step. Copies of an event merge into one chain.

Each pause issues a new ticket, and only the message with the current ticket is sure of the next
step. The original event has no ticket, so it gets a step at once unless one has just run, and the
chain's old message then lapses.
"""

from handover.decide.verdicts import Wait, wait_out
from handover.engine import lifecycle
from handover.engine.driver import Driver
from handover.engine.perform import Live
from handover.errors import Unavailable
from handover.inbox import verify
from handover.inbox.requeue import Delivery
from handover.model.action import Action, Outcome, Transition
from handover.model.groups import LEAVING
from handover.model.notice import Notice
from handover.observe.step import Step
from handover.outside import Outside
from handover.time_limit import LONGEST_CALL_SECONDS

# The share of an invocation in which new work may start.
WORKING_SHARE = 0.7
# No instance comes back from these, so its drain can go on while Auto Scaling is down.
IRREVERSIBLE = (LEAVING, "Terminating:Wait")


def take_step(delivery: Delivery, seconds_left: float) -> None:
    outside, notice = delivery.outside, delivery.notice
    ends_at = outside.clock() + seconds_left
    last, sequence = outside.state.newest(notice.instance_id)
    if last and last.is_open and _is_about(notice, last):
        _carry_on(delivery, last, ends_at)
    elif last and notice.ticket:
        delivery.ignore("its action has finished")
    elif isinstance(incoming := verify.confirm(outside, notice, last, sequence), verify.Denied):
        delivery.doubt(incoming.why, certain=incoming.certain)
    elif last and last.chain.leased_until > outside.clock():
        # A launch step that is still running could register the node behind our back.
        delivery.give_way()
    elif last and last.is_open and (attached := lifecycle.attach(incoming, last)):
        _resume(_lease(outside, attached, ends_at))
    else:
        if last and last.is_open:
            _lease(outside, last, ends_at).end_step(lifecycle.overtaken(last, incoming))
        _lease(outside, lifecycle.inherit_from(incoming, last) if last else incoming, ends_at).run()


def _is_about(notice: Notice, action: Action) -> bool:
    """A retained instance that someone terminates gets a new hook, perhaps before it was seen."""
    is_anew = action.outcome is Outcome.RETAINED and notice.token not in (None, action.hook.token)
    return action.transition is notice.transition and not is_anew


def _carry_on(delivery: Delivery, action: Action, ends_at: float) -> None:
    outside = delivery.outside
    now, poll_seconds = outside.clock(), outside.settings.poll_seconds
    is_copy = _is_duplicate(delivery.notice, action, poll_seconds, now)
    # This comes before the lease and every read, so that no other failure can silence the hook.
    if not is_copy or outside.timing(action).is_step_lost:
        action = verify.keep_open(outside, action)
    if action.awaits_hook and delivery.notice.token and action.chain.leased_until > now:
        delivery.give_way()
    elif is_copy:
        delivery.ignore("a copy of a message that is already being handled")
    else:
        _resume(_lease(outside, action, ends_at))


def _is_duplicate(notice: Notice, action: Action, poll_seconds: int, now: float) -> bool:
    if action.chain.leased_until > now:
        return True
    # A worker that died took the current ticket with it, so an overdue action takes any.
    if notice.ticket == action.next_ticket or now >= action.chain.due_at:
        return False
    if action.awaits_hook and notice.token:
        return False
    return notice.ticket is not None or now - action.chain.stepped_at < poll_seconds


def _lease(outside: Outside, action: Action, ends_at: float) -> Driver:
    now = outside.clock()
    leased = outside.state.save(lifecycle.leased(action, now, ends_at))
    step = Step(outside, leased, stop_by=ends_at - _reserve(ends_at - now))
    return Driver(step, Live(step))


def _reserve(seconds_left: float) -> float:
    return max(seconds_left * (1 - WORKING_SHARE), min(LONGEST_CALL_SECONDS, seconds_left / 2))


def _resume(driver: Driver) -> None:
    step, action = driver.step, driver.step.action
    if action.transition is Transition.INTERRUPT:
        driver.run()
        return
    try:
        action_or_member = verify.still_open(step.outside, action)
    except Unavailable as error:
        if action.hook.wait_state in IRREVERSIBLE and not action.outcome:
            driver.run()
        else:
            driver.end_step(Wait(action.reason) if action.outcome else wait_out(error, step.now))
        return
    if isinstance(action_or_member, Action):
        driver.resume(action_or_member)
    else:
        driver.end_without_hook(action_or_member)
