"""Decides which message gets the next step. Copies of an event merge into one chain.

Each pause issues a new ticket, and only the message with the current ticket is sure of the next
step. The original event has no ticket, so it gets a step at once unless one has just run, and the
chain's old message then lapses.
"""

from contextlib import suppress

from handover.decide.verdicts import Finish, Wait, wait_out
from handover.engine import lifecycle
from handover.engine.driver import Driver
from handover.errors import Denied, LeaseLost, Unavailable
from handover.inbox import verify
from handover.model.action import Action, Outcome
from handover.model.groups import LEAVING
from handover.model.notice import Notice
from handover.observe.step import Step
from handover.outside import Outside
from handover.time_limit import LONGEST_CALL_SECONDS

# The share of an invocation in which new work may start.
WORKING_SHARE = 0.7
COPY = "a copy of a message that is already being handled"
# No instance comes back from these, so its drain can go on while Auto Scaling is down.
IRREVERSIBLE = (LEAVING, "Terminating:Wait")


def take_step(outside: Outside, notice: Notice, ends_at: float) -> None:
    last, sequence = outside.state.newest(notice.instance_id)
    if last and last.chain.leased_until == notice.own_lease:
        last = last.but(leased_until=0)
    if last and last.is_open and _is_about(notice, last):
        _resume(_lease(outside, _claimed(outside, notice, last), ends_at))
        return
    if last and notice.ticket:
        raise Denied("its action has finished")
    incoming = verify.confirm(outside, notice, last, sequence)
    if last and last.chain.leased_until > outside.clock():
        raise LeaseLost  # A launch step that is still running could register the node again.
    if last and last.is_open:
        if attached := lifecycle.attach(incoming, last):
            _resume(_lease(outside, attached, ends_at))
            return
        overtaken = Finish(Outcome.SUPERSEDED, f"overtaken by a {incoming.transition}")
        ending = Finish(last.outcome, last.reason) if last.outcome else overtaken
        _lease(outside, last, ends_at).end_step(ending)
    _lease(outside, lifecycle.inherit_from(incoming, last) if last else incoming, ends_at).run()


def _is_about(notice: Notice, action: Action) -> bool:
    """A retained instance that someone terminates gets a new hook, perhaps before it was seen."""
    is_anew = action.outcome is Outcome.RETAINED and notice.token not in (None, action.hook.token)
    return action.transition is notice.transition and not is_anew


def _claimed(outside: Outside, notice: Notice, action: Action) -> Action:
    chain, timing, now = action.chain, outside.timing(action), outside.clock()
    is_its_hook = action.awaits_hook and notice.token
    # A worker that died took the current ticket with it, so an overdue action takes any.
    is_next = notice.ticket == action.next_ticket or now >= chain.due_at or is_its_hook
    is_original = notice.ticket is None and now >= chain.stepped_at + timing.durations.poll
    is_copy = chain.leased_until > now or not (is_next or is_original)
    # This comes before the lease and every read, so that no other failure can silence the hook.
    if timing.needs_heartbeat and (timing.is_step_lost or not is_copy):
        with suppress(Unavailable):
            # A denial leaves doubt, which `verify.still_open` then settles.
            is_open, misses = outside.autoscaling.heartbeat(Notice.of(action)), action.hook.misses
            action = action.but(beat_at=now) if is_open else action.but(misses=misses or 1)
    if is_copy:
        raise LeaseLost if is_its_hook else Denied(COPY)
    return action


def _lease(outside: Outside, action: Action, ends_at: float) -> Driver:
    timing = outside.timing(action)
    leased, left = outside.state.save(lifecycle.leased(timing, ends_at)), ends_at - timing.now
    reserve = max(left * (1 - WORKING_SHARE), min(LONGEST_CALL_SECONDS, left / 2))
    return Driver(Step(outside, leased, stop_by=ends_at - reserve))


def _resume(driver: Driver) -> None:
    step, action = driver.step, driver.step.action
    try:
        found = verify.still_open(step.outside, action)
    except Unavailable as error:
        if action.outcome or action.hook.wait_state not in IRREVERSIBLE:
            driver.end_step(Wait(action.reason) if action.outcome else wait_out(error, step.now))
            return
        found = action
    if isinstance(found, Action):
        driver.run(found)
    else:
        driver.end_without_hook(found)
