"""The ways in which a step can fail."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

THROTTLING_CODES = (
    "429",
    "RateExceeded",
    "RequestLimitExceeded",
    "ProvisionedThroughputExceededException",
)


class HandoverError(Exception):
    """An expected failure, whose text is one sentence fit for an operator."""


class SettingsError(HandoverError):
    """A setting is missing, misspelt or out of range."""


class MalformedMessage(HandoverError):
    """No retry will make this message readable."""


class Unavailable(HandoverError):
    """An outside API gave no usable answer. This never means "not there"."""

    def __init__(self, detail: str, code: str = "", retry_after: float = 0) -> None:
        super().__init__(detail)
        self.code = code
        self.retry_after = retry_after  # in seconds, if the server named a time

    @property
    def is_throttling(self) -> bool:
        """The API works, and asks its callers to slow down."""
        return self.code in THROTTLING_CODES or "Throttl" in self.code


class ClusterUnavailable(Unavailable):
    """The Kubernetes API gave no usable answer. The code is the HTTP status, if there was one."""


class TableUnavailable(Unavailable):
    """DynamoDB gave no usable answer."""


class GroupMissing(Unavailable):
    """Auto Scaling answered, but does not list the group."""

    def __init__(self, name: str) -> None:
        super().__init__(f"Auto Scaling reports no group named {name}", "GroupNotFound")


class Refused(ClusterUnavailable):
    """The cluster works, and a webhook, a policy or RBAC forbids this one change."""


class Conflict(HandoverError):
    """Someone else wrote first, so what was read is out of date."""


class LeaseLost(HandoverError):
    def __init__(self) -> None:
        super().__init__("another worker has this action")


class Denied(HandoverError):
    """What a message claims is not so."""

    def __init__(self, why: str, *, is_certain: bool = True) -> None:
        super().__init__(why)
        self.is_certain = is_certain  # or else AWS may only be lagging


class OutOfTime(Exception):
    """The invocation is nearly over. What is left goes to the next step."""


class RateLimited(HandoverError):
    """The workers have used up their share of a rate limit, for a moment."""


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """For the error codes that are an answer, such as "there is no such thing"."""
    try:
        yield
    except Unavailable as error:
        if error.code not in codes:
            raise


def try_all(tasks: Iterable[Callable[[], object]]) -> None:
    """One that fails must not starve the rest, so its error comes last. Throttling ends all."""
    failures = []
    for task in tasks:
        try:
            task()
        except Unavailable as error:
            if error.is_throttling:
                raise
            failures.append(error)
    if failures:
        raise failures[0]
