"""One delivery of a message, and what becomes of it when it gets no step.

Without the table, the message itself waits and carries the time of the first failure, and the sweep
sends heartbeats in place of more messages. Handover then gives no node up, and lets none in that it
sees to be unready.
"""

import logging
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace

from handover.durations import LONGEST_PAUSE_SECONDS
from handover.engine.lifecycle import MOST_MISSES
from handover.engine.report import log
from handover.errors import Unavailable
from handover.inbox import verify
from handover.model.notice import Notice
from handover.outside import Outside

# After this many failures in a row, leave the message to SQS's retries and its dead-letter queue.
MOST_ATTEMPTS = 400
ATTEMPTS_PER_HEARTBEAT = 8


@dataclass(frozen=True)
class Delivery:
    outside: Outside
    notice: Notice

    def keep_hook_open(self) -> None:
        if self.notice.hook:
            with suppress(Unavailable):
                verify.heartbeat(self.outside, self.notice)

    def outlast(self, error: Exception, *, is_ours: bool = True) -> None:
        """No wait can be stored, so the message itself waits, and keeps the hook open."""
        notice, outside, settings = self.notice, self.outside, self.outside.settings
        self.log(logging.WARNING, f"waiting out an error: {error}")
        # Instances take turns, so that many of them do not use up Auto Scaling's rate limit.
        turn = notice.attempt + zlib.crc32(notice.instance_id.encode())
        if is_ours and turn % ATTEMPTS_PER_HEARTBEAT == 0:
            self.keep_hook_open()
        if notice.is_reminder:
            return
        delay = settings.durations.backoff(notice.attempt * settings.durations.outage_per_attempt)
        delay = min(round(delay * outside.rng.uniform(0.8, 1)), LONGEST_PAUSE_SECONDS)
        # Without its ticket it is an original event again, which is always valid.
        since = notice.failing_since or outside.clock()
        outside.queues.send(replace(notice.again(), ticket=None, failing_since=since), delay)

    def give_way(self) -> None:
        """Sends a message from outside the chain back, since it may carry a new deadline."""
        why = "another worker has this action"
        if self.notice.ticket or self.notice.attempt >= MOST_ATTEMPTS:
            self.ignore(why)
        else:
            # At a random time, or it could meet the chain's step on every try.
            self._send_back(why, self.outside.rng.randint(1, 3))

    def doubt(self, why: str, *, certain: bool) -> None:
        if certain or self.notice.attempt >= MOST_MISSES:
            self.ignore(why)
        else:
            self._send_back(why, self.outside.settings.poll_seconds)

    def ignore(self, why: str) -> None:
        self.log(logging.INFO, f"ignored: {why}")

    def log(self, level: int, text: str, **more: object) -> None:
        about = {"group": self.notice.group, "transition": self.notice.transition}
        log(self.outside, level, text, self.notice.instance_id, **about | more)

    def _send_back(self, why: str, seconds: int) -> None:
        delay = min(seconds, LONGEST_PAUSE_SECONDS)
        self.outside.queues.send(self.notice.again(), delay)
        self.log(logging.DEBUG, f"will look again: {why}")
