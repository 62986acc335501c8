"""Ways to make the simulated AWS misbehave."""

import random
import time
from collections.abc import Callable

from handover_lab.aws.basics import AwsError
from handover_lab.aws.endpoint import Call, Fault


def throttling(share: float, seed: int = 0) -> Fault:
    rng = random.Random(seed)
    return lambda call: _throttled() if rng.random() < share else None


def outage(*services: str) -> Fault:
    error = AwsError("ServiceUnavailable", "The service is unavailable", 503)
    return lambda call: error if call.service in services else None


class Bucket:
    def __init__(self, size: float, refill: float, clock: Callable[[], float] = time.time) -> None:
        self._size, self._refill, self._clock = size, refill, clock
        self._tokens, self._at = float(size), clock()

    def take(self, amount: float = 1) -> bool:
        now = self._clock()
        self._tokens = min(self._size, self._tokens + (now - self._at) * self._refill)
        self._at = now
        granted = self._tokens >= amount
        if granted:
            self._tokens -= amount
        return granted


class ElbRateLimits:
    """The lowest figures that AWS publishes: 40 and 10 a second in all, 20 and 4 for writes."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._account, self._writes = Bucket(40, 10, clock), Bucket(20, 4, clock)

    def allows(self, *, write: bool) -> bool:
        return (not write or self._writes.take()) and self._account.take()

    def __call__(self, call: Call) -> AwsError | None:
        if call.service != "elbv2" or self.allows(write=not call.operation.startswith("Describe")):
            return None
        return _throttled()


def _throttled() -> AwsError:
    return AwsError("ThrottlingException", "Rate exceeded")
