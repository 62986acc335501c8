"""Ends work in time for its invocation, however slow or many its calls are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from handover.aws.api import Aws, Reply
from handover.errors import OutOfTime
from handover.kube.api import Answer, Fields, Kube

# A call that starts just inside a limit can take this long.
LONGEST_CALL_SECONDS = 15


class TimeLimit:
    """Wraps the AWS and Kubernetes clients, and raises `OutOfTime` once a limit has passed."""

    def __init__(self, aws: Aws, kube: Kube, clock: Callable[[], float]) -> None:
        self._aws = aws
        self._kube = kube
        self._clock = clock
        self._stop_by = float("inf")

    @contextmanager
    def until(self, stop_by: float) -> Iterator[None]:
        before, self._stop_by = self._stop_by, min(self._stop_by, stop_by)
        try:
            yield
        finally:
            self._stop_by = before

    def call(self, service: str, operation: str, /, **parameters: Any) -> Reply:
        self._check()
        return self._aws.call(service, operation, **parameters)

    def request(self, method: str, path: str, query: Fields = None, body: Fields = None) -> Answer:
        self._check()
        return self._kube.request(method, path, query, body)

    def _check(self) -> None:
        if self._clock() > self._stop_by:
            raise OutOfTime
