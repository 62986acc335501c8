"""Every call to AWS goes through here, for bounded retries, paging and one kind of error.

A caller names the shape of what it reads with a TypedDict from boto3's stubs. The stubs are not
installed with the product, so import them under `TYPE_CHECKING`.
"""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import boto3
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from handover.errors import Unavailable
from handover.text import shortened

Reply = dict[str, Any]

# A step gives up quickly and comes back through the queue, rather than wait here.
CLIENT_CONFIG = Config(
    connect_timeout=3,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 3},
    user_agent_extra="node-handover",
)
# A step makes many calls to the table, of milliseconds each. The legacy mode backs off from
# DynamoDB by 50 ms, where the standard one would spend the step's time in pauses of a second.
TABLE_CONFIG = Config(retries={"mode": "legacy", "total_max_attempts": 3})
# A little longer than a function can run, and no second try that would run it twice.
INVOKE_CONFIG = Config(connect_timeout=5, read_timeout=75, retries={"total_max_attempts": 1})
PAGE_TOKENS = {
    "elb": ("Marker", "NextMarker"),
    "elbv2": ("Marker", "NextMarker"),
    "dynamodb": ("ExclusiveStartKey", "LastEvaluatedKey"),
    "resourcegroupstaggingapi": ("PaginationToken", "PaginationToken"),
}


class Aws(Protocol):
    def call(self, service: str, operation: str, /, **parameters: Any) -> Reply:
        """Raises `Unavailable`, with AWS's error code if it gave one."""


class BotoAws:
    def __init__(self, session: boto3.Session, config: Config = CLIENT_CONFIG) -> None:
        self._session = session
        self._config = config
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    def call(self, service: str, operation: str, /, **parameters: Any) -> Reply:
        try:
            with self._lock:  # clients can be shared between threads, but sessions cannot
                if service not in self._clients:
                    is_table = service == "dynamodb"
                    config = self._config.merge(TABLE_CONFIG) if is_table else self._config
                    self._clients[service] = self._session.client(service, config=config)
            reply: Reply = getattr(self._clients[service], xform_name(operation))(**parameters)
        except ClientError as error:
            code, message = (error.response["Error"].get(key, "") for key in ("Code", "Message"))
            detail = shortened(f"{service} {operation}: {code}: {message}")
            raise Unavailable(detail, code) from error
        except (BotoCoreError, ResponseParserError) as error:
            detail = shortened(f"{service} {operation}: {error}")
            raise Unavailable(detail, type(error).__name__) from error
        return reply


def batches(items: Sequence[Any], size: int) -> list[list[Any]]:
    """For an operation that takes only so many at once."""
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def listing(
    aws: Aws, service: str, operation: str, key: str, /, **parameters: Any
) -> Iterator[Any]:
    """Every item under `key`, through all pages, empty ones included."""
    asking, answering = PAGE_TOKENS.get(service, ("NextToken", "NextToken"))
    while True:
        reply = aws.call(service, operation, **parameters)
        if key not in reply:
            raise Unavailable(f"{service} {operation}: the reply has no {key}", "EmptyReply")
        yield from reply[key]
        if not reply.get(answering):
            return
        parameters[asking] = reply[answering]
