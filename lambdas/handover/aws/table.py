"""The DynamoDB table, as a store of JSON documents with revisions."""

import base64
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from handover.aws.api import Aws, Reply, listing
from handover.errors import Conflict, TableUnavailable, Unavailable, ignoring

# Prefer an optional field. Raise this only when an older reader would misread an item.
FORMAT = 1
# The second half makes it safe for the SDK to retry a write whose answer was lost.
UNCHANGED = "revision = :revision OR write_id = :write_id"
ABSENT = "attribute_not_exists(pk) OR write_id = :write_id"
CONDITION_FAILED = "ConditionalCheckFailedException"


@dataclass(frozen=True)
class Item:
    pk: str
    sk: str
    body: str
    revision: int = 0  # 0 until it is first stored
    format: int = FORMAT
    expires_at: int = 0  # as it was read

    @property
    def is_newer(self) -> bool:
        """A later release wrote it before a rollback, so its body is not ours to read or change."""
        return self.format > FORMAT


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    def call(self, service: str, operation: str, /, **parameters: Any) -> Reply:
        """Marks the table's errors, since a worker without its table can store no wait."""
        try:
            return self._aws.call(service, operation, TableName=self._name, **parameters)
        except Unavailable as error:
            raise TableUnavailable(str(error), error.code) from error

    def get(self, pk: str, sk: str) -> Item | None:
        key = {"pk": {"S": pk}, "sk": {"S": sk}}
        reply = self.call("dynamodb", "GetItem", Key=key, ConsistentRead=True)
        return _item(reply["Item"]) if "Item" in reply else None

    def newest_first(self, pk: str, page: int = 5000) -> Iterator[Item]:
        items = listing(
            self, "dynamodb", "Query", "Items",
            KeyConditionExpression="pk = :key", ExpressionAttributeValues={":key": {"S": pk}},
            ConsistentRead=True, ScanIndexForward=False, Limit=page,
        )  # fmt: skip
        return map(_item, items)

    def put(self, item: Item, expires_at: float) -> int:
        """Stores it only if nobody has since `item.revision`, and returns the new revision."""
        write_id = {"S": uuid.uuid4().hex}
        values = {":write_id": write_id}
        if item.revision:
            values[":revision"] = {"N": str(item.revision)}
        stored = _attributes(item, expires_at) | {"write_id": write_id}
        with ignoring(CONDITION_FAILED):
            self.call(
                "dynamodb", "PutItem", Item=stored, ExpressionAttributeValues=values,
                ConditionExpression=UNCHANGED if item.revision else ABSENT,
            )  # fmt: skip
            return item.revision + 1
        raise Conflict(f"item {item.pk} changed since it was read")

    def overwrite(self, item: Item, expires_at: float) -> None:
        self.call("dynamodb", "PutItem", Item=_attributes(item, expires_at))

    def delete(self, pk: str, sk: str, *, if_expired_by: float | None = None) -> None:
        condition: dict[str, Any] = {}
        if if_expired_by is not None:
            condition["ConditionExpression"] = "expires_at < :moment"
            condition["ExpressionAttributeValues"] = {":moment": {"N": str(int(if_expired_by))}}
        key = {"pk": {"S": pk}, "sk": {"S": sk}}
        with ignoring(CONDITION_FAILED):
            self.call("dynamodb", "DeleteItem", Key=key, **condition)


def compressed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()


def decompressed(body: str) -> str:
    return zlib.decompress(base64.b64decode(body)).decode()


def _attributes(item: Item, expires_at: float) -> Reply:
    return {
        "pk": {"S": item.pk},
        "sk": {"S": item.sk},
        "format": {"N": str(FORMAT)},
        "revision": {"N": str(item.revision + 1)},
        "body": {"S": item.body},
        "expires_at": {"N": str(int(expires_at))},
    }


def _item(raw: Reply) -> Item:
    body, revision = raw.get("body", {}).get("S", ""), int(raw.get("revision", {}).get("N", 0))
    expires_at = int(raw.get("expires_at", {}).get("N", 0))
    return Item(raw["pk"]["S"], raw["sk"]["S"], body, revision, int(raw["format"]["N"]), expires_at)
