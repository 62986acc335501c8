"""A message's way in: parse it, see that it is ours and true, lease its action, take a step.

Without the table, the message itself waits and carries the time of the first failure, and the sweep
sends heartbeats in place of more messages. Handover then gives no node up, and lets none in that it
sees to be unready.
"""

import logging
import zlib
from contextlib import suppress
from dataclasses import replace

from handover.durations import LONGEST_PAUSE_SECONDS
from handover.engine import recovery_check
from handover.engine.lifecycle import MOST_MISSES
from handover.errors import (
    Conflict,
    Denied,
    LeaseLost,
    MalformedMessage,
    OutOfTime,
    RateLimited,
    Unavailable,
)
from handover.inbox import bypass, lease, parse, terminating_scan, unverified, verify
from handover.model.action import Transition
from handover.model.notice import Errand, Irrelevant, Notice, Task
from handover.outside import Outside

# After this many failures in a row, leave the message to SQS's retries and its dead-letter queue.
MOST_ATTEMPTS = 400
ATTEMPTS_PER_HEARTBEAT = 8


def receive(outside: Outside, body: str, role: Transition, seconds_left: float) -> None:
    """Returns once the message can be deleted. Raises if SQS should deliver it again."""
    try:
        notice = parse.parse(body)
    except MalformedMessage as error:
        outside.log(logging.ERROR, f"malformed message: {error}", cause=str(error))
        outside.queues.dead_letter(body, str(error))
        return
    if isinstance(notice, Errand):
        _run_errand(outside, notice, outside.clock() + seconds_left / 3)
    elif isinstance(notice, Irrelevant):
        outside.log(logging.INFO, f"ignored: {notice.why}")
    elif outside.queues.url_for(notice.transition) == outside.queues.url_for(role):
        handle(outside, notice, seconds_left)
    else:
        outside.queues.send(notice)  # It is in the other worker's queue.


def handle(outside: Outside, notice: Notice, seconds_left: float) -> None:
    # The last digits tell this lease from any other that is taken at the same moment.
    is_ours, ends_at = False, outside.clock() + seconds_left - outside.rng.random() / 1000
    try:
        if why := verify.foreign(outside, notice):
            raise Denied(why)
        is_ours = True
        if not bypass.wave_through(outside, notice):
            lease.take_step(outside, notice, ends_at)
    except Denied as denial:
        tries = 0 if denial.is_certain else MOST_MISSES
        _send_back(outside, notice, denial, tries, outside.settings.poll_seconds)
    except LeaseLost as error:
        # One from outside the chain may carry a new deadline. It comes back at a random time, or
        # it could meet the chain's step on every try.
        tries = 0 if notice.ticket else MOST_ATTEMPTS
        _send_back(outside, notice, error, tries, outside.rng.randint(1, 3))
    except (Unavailable, Conflict) as error:
        with suppress(Unavailable, RateLimited):
            if is_ours and unverified.let_in_without_table(outside, notice, error):
                return
        if notice.attempt >= MOST_ATTEMPTS:
            raise
        own_lease = notice.own_lease if notice.own_lease > outside.clock() else ends_at
        _outlast(outside, replace(notice, own_lease=own_lease), error, is_ours)


def _send_back(outside: Outside, notice: Notice, why: Exception, tries: int, delay: int) -> None:
    if notice.attempt >= tries:
        outside.log(logging.INFO, f"ignored: {why}", **notice.about)
        return
    again = replace(notice, attempt=notice.attempt + 1)
    outside.queues.send(again, min(delay, LONGEST_PAUSE_SECONDS))
    outside.log(logging.DEBUG, f"will look again: {why}", **notice.about)


def _outlast(outside: Outside, notice: Notice, error: Exception, is_ours: bool) -> None:
    """No wait can be stored, so the message itself waits, and keeps the hook open."""
    outside.log(logging.WARNING, f"waiting out an error: {error}", **notice.about)
    # Instances take turns, so that many of them do not use up Auto Scaling's rate limit.
    turn = notice.attempt + zlib.crc32(notice.instance_id.encode())
    if is_ours and notice.hook and turn % ATTEMPTS_PER_HEARTBEAT == 0:
        with suppress(Unavailable):
            outside.autoscaling.heartbeat(notice)
    if not notice.is_reminder:
        durations, since = outside.settings.durations, notice.failing_since or outside.clock()
        delay = durations.backoff(notice.attempt * durations.outage_per_attempt)
        delay = min(round(delay * outside.rng.uniform(0.8, 1)), LONGEST_PAUSE_SECONDS)
        # Without its ticket it is an original event again, which is always valid.
        again = replace(notice, attempt=notice.attempt + 1, ticket=None, failing_since=since)
        outside.queues.send(again, delay)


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
        text = f"{errand.why} failed: {error!r}"
        outside.log(logging.WARNING, text, instance_id=errand.instance_id)
