"""The DynamoDB table, as a store of JSON documents with revisions."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from handover.aws.api import Aws, Reply, listing
from handover.errors import Conflict, TableUnavailable, Unavailable, ignoring

# Prefer an optional field. Raise this only when an older reader would misread an item.
FORMAT = 1
KEEP_SECONDS = 14 * 24 * 3600
# The second half makes it safe for the SDK to retry a write whose answer was lost.
UNCHANGED = "revision = :revision OR write_id = :write_id"
ABSENT = "attribute_not_exists(pk) OR write_id = :write_id"
CONDITION_FAILED = "ConditionalCheckFailedException"


@dataclass(frozen=True)
class Item:
    pk: str
    sk: str
    body: str = ""  # empty if it was never stored, or is not ours to read
    revision: int = 0  # 0 until it is first stored
    expires_at: float = 0


class Table:
    """A later release's item, as after a rollback, is left alone. Ours then lives beside it."""

    def __init__(self, aws: Aws, name: str, clock: Callable[[], float]) -> None:
        self._aws = aws
        self._name = name
        self.clock = clock
        self._displaced: set[tuple[str, str]] = set()

    def call(self, service: str, operation: str, /, **parameters: Any) -> Reply:
        """Marks the table's errors, since a worker without its table can store no wait."""
        try:
            return self._aws.call(service, operation, TableName=self._name, **parameters)
        except Unavailable as error:
            raise TableUnavailable(str(error), error.code) from error

    def get(self, pk: str, sk: str) -> Item:
        reply = self.call("dynamodb", "GetItem", Key=self._key(pk, sk), ConsistentRead=True)
        if (raw := reply.get("Item")) and _is_newer(raw) and (pk, sk) not in self._displaced:
            self._displaced.add((pk, sk))
            return self.get(pk, sk)
        return _item(raw) if raw else Item(pk, sk)

    def newest_first(self, pk: str, page: int = 5000) -> Iterator[Item]:
        items = listing(
            self, "dynamodb", "Query", "Items",
            KeyConditionExpression="pk = :key", ExpressionAttributeValues={":key": {"S": pk}},
            ConsistentRead=True, ScanIndexForward=False, Limit=page,
        )  # fmt: skip
        return map(_item, items)

    def put(self, item: Item) -> int:
        """Stores it only if nobody has since `item.revision`, and returns the new revision."""
        write_id = {"S": uuid.uuid4().hex}
        values = {":write_id": write_id}
        if item.revision:
            values[":revision"] = {"N": str(item.revision)}
        stored = self._attributes(item) | {"write_id": write_id}
        with ignoring(CONDITION_FAILED):
            self.call(
                "dynamodb", "PutItem", Item=stored, ExpressionAttributeValues=values,
                ConditionExpression=UNCHANGED if item.revision else ABSENT,
            )  # fmt: skip
            return item.revision + 1
        raise Conflict(f"item {item.pk} changed since it was read")

    def overwrite(self, item: Item) -> None:
        self.call("dynamodb", "PutItem", Item=self._attributes(item))

    def delete(self, pk: str, sk: str, *, only_if_expired: bool = False) -> None:
        condition: dict[str, Any] = {}
        if only_if_expired:
            condition["ConditionExpression"] = "expires_at < :moment"
            condition["ExpressionAttributeValues"] = {":moment": {"N": str(int(self.clock()))}}
        with ignoring(CONDITION_FAILED):
            self.call("dynamodb", "DeleteItem", Key=self._key(pk, sk), **condition)

    def _key(self, pk: str, sk: str) -> Reply:
        suffix = f"/format-{FORMAT}" if (pk, sk) in self._displaced else ""
        return {"pk": {"S": pk}, "sk": {"S": sk + suffix}}

    def _attributes(self, item: Item) -> Reply:
        return self._key(item.pk, item.sk) | {
            "format": {"N": str(FORMAT)},
            "revision": {"N": str(item.revision + 1)},
            "body": {"S": item.body},
            "expires_at": {"N": str(int(item.expires_at or self.clock() + KEEP_SECONDS))},
        }


def _is_newer(raw: Reply) -> bool:
    return int(raw["format"]["N"]) > FORMAT


def _item(raw: Reply) -> Item:
    body = "" if _is_newer(raw) else raw.get("body", {}).get("S", "")
    numbers = (int(raw.get(name, {}).get("N", 0)) for name in ("revision", "expires_at"))
    return Item(raw["pk"]["S"], raw["sk"]["S"], body, *numbers)
