"""A message's way in: parse it, see that it is ours and true, lease its action, take a step."""

import logging
from contextlib import suppress

from handover.engine import recovery_check
from handover.engine.report import log
from handover.errors import (
    Conflict,
    LeaseLost,
    MalformedMessage,
    OutOfTime,
    RateLimited,
    TableUnavailable,
    Unavailable,
)
from handover.inbox import bypass, lease, parse, terminating_scan, unverified, verify
from handover.inbox.requeue import MOST_ATTEMPTS, Delivery
from handover.model.action import Transition
from handover.model.notice import Errand, Irrelevant, Notice, Task
from handover.outside import Outside


def receive(
    outside: Outside, body: str, role: Transition, seconds_left: float, *, has_time: bool = True
) -> None:
    """Returns once the message can be deleted. Raises if SQS should deliver it again."""
    try:
        notice = parse.parse(body)
    except MalformedMessage as error:
        log(outside, logging.ERROR, f"malformed message: {error}", cause=str(error))
        outside.queues.dead_letter(body, str(error))
        return
    if isinstance(notice, Errand):
        _run_errand(outside, notice, outside.clock() + seconds_left / 3)
    elif isinstance(notice, Irrelevant):
        log(outside, logging.INFO, f"ignored: {notice.why}")
    elif has_time and outside.queues.url_for(notice.transition) == outside.queues.url_for(role):
        handle(outside, notice, seconds_left)
    else:
        # It is in the other worker's queue, or the rest of its batch has used up the invocation.
        outside.queues.send(notice)


def handle(outside: Outside, notice: Notice, seconds_left: float) -> None:
    delivery, is_ours = Delivery(outside, notice), False
    try:
        if why := verify.foreign(outside, notice):
            delivery.ignore(why)
            return
        is_ours = True
        if not bypass.wave_through(delivery):
            lease.take_step(delivery, seconds_left)
    except LeaseLost:
        delivery.give_way()
    except (Unavailable, Conflict) as error:
        if is_ours and isinstance(error, TableUnavailable):
            with suppress(Unavailable, RateLimited):
                if unverified.let_in_without_table(outside, notice, error):
                    return
        if notice.attempt >= MOST_ATTEMPTS:
            raise
        delivery.outlast(error, is_ours=is_ours)


def _run_errand(outside: Outside, errand: Errand, stop_by: float) -> None:
    if errand.why is Task.LATE_ADMISSION:
        unverified.admit_late(outside, errand)
        return
    # The sweep asks for the others again, so that an outage cannot multiply their messages.
    try:
        if errand.why is Task.RECOVERY_CHECK:
            recovery_check.run(outside, errand.instance_id, stop_by)
        else:
            with outside.time_limit.until(stop_by):
                terminating_scan.scan(outside)
    except Conflict:
        pass  # A copy of the message got there first.
    except (Unavailable, OutOfTime) as error:
        log(outside, logging.WARNING, f"{errand.why} failed: {error!r}", errand.instance_id)
