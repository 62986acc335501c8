"""One delivery of a message, and what becomes of it when it gets no step."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from handover.decide.drain import backoff
from handover.errors import Unavailable
from handover.events import Notice
from handover.model.action import Transition
from handover.services import Services

# Auto Scaling's answers lag, and "No active Lifecycle Action" has been seen for an open one.
MOST_MISSES = 3
# After this many failures in a row, leave the message to SQS's retries and its dead-letter queue.
MOST_ATTEMPTS = 200


@dataclass(frozen=True)
class Delivery:
    services: Services
    notice: Notice

    def heartbeat(self) -> bool:
        autoscaling, notice = self.services.autoscaling, self.notice
        return autoscaling.heartbeat(notice.group, notice.hook, notice.instance_id, notice.token)

    def keep_hook_open(self) -> None:
        if self.notice.transition is not Transition.INTERRUPT:
            with suppress(Unavailable):
                self.heartbeat()

    def outlast(self, error: Exception) -> None:
        """Without the table nothing can be done safely, but the hook must not time out."""
        self.keep_hook_open()
        settings = self.services.settings
        delay = backoff(self.notice.attempt * 10 * settings.poll_seconds / 2, settings)
        # Without its ticket it is an original event again, which is always valid.
        retry = replace(self.notice.again(), ticket=None)
        self.services.queues.send(retry, min(round(delay), settings.longest_delay_seconds))
        self.log(logging.WARNING, f"waiting out an error: {error}")

    def give_way(self) -> None:
        """A message from outside the chain may carry news, such as a Spot warning, so it stays."""
        why = "another worker has this action"
        if self.notice.ticket or self.notice.attempt >= MOST_ATTEMPTS:
            self.ignore(why)
        else:
            # At a random time, or it could meet the chain's step on every try.
            self._send_back(why, self.services.rng.randint(1, 3))

    def doubt(self, why: str, *, certain: bool) -> None:
        if certain or self.notice.attempt >= MOST_MISSES:
            self.ignore(why)
        else:
            self._send_back(why, self.services.settings.poll_seconds)

    def _send_back(self, why: str, seconds: int) -> None:
        delay = min(seconds, self.services.settings.longest_delay_seconds)
        self.services.queues.send(self.notice.again(), delay)
        self.log(logging.DEBUG, f"will look again: {why}")

    def ignore(self, why: str) -> None:
        self.log(logging.INFO, f"ignored: {why}")

    def log(self, level: int, text: str, **more: object) -> None:
        notice = self.notice
        self.services.telemetry.log(
            level, text, instance_id=notice.instance_id, group=notice.group,
            transition=notice.transition, **more,
        )  # fmt: skip
