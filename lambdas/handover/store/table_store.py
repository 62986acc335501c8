"""What the parts of the store share: JSON items, their expiry, and those of a newer release."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from handover.aws.table import FORMAT, Item, Table
from handover.errors import Conflict

KEEP_SECONDS = 14 * 24 * 3600
MOST_CONFLICTS = 8
SHARED = "shared"

T = TypeVar("T")


class TableStore:
    def __init__(self, table: Table, clock: Callable[[], float]) -> None:
        self._table = table
        self._clock = clock
        self._displaced: dict[tuple[str, str], str] = {}

    def _get(self, pk: str, name: str) -> Item:
        """Empty if it was never stored. After a rollback, ours lives beside the newer release's."""
        item = self._table.get(pk, self._displaced.get((pk, name), name))
        if item and item.is_newer and (pk, name) not in self._displaced:
            self._displaced[pk, name] = f"{name}/format-{FORMAT}"
            return self._get(pk, name)
        return item or Item(pk, name, "")

    def _put(self, pk: str, name: str, body: str, revision: int, expires_at: float = 0) -> int:
        """Raises `Conflict` if someone else has stored it since `_get` gave that revision."""
        item = Item(pk, self._displaced.get((pk, name), name), body, revision)
        return self._table.put(item, expires_at or self._clock() + KEEP_SECONDS)

    def _read(self, pk: str, name: str) -> Any:
        return from_json(self._get(pk, name).body or "null")

    def _write(self, pk: str, name: str, value: object, expires_at: float = 0) -> None:
        item = Item(pk, self._displaced.get((pk, name), name), to_json(value).decode())
        self._table.overwrite(item, expires_at or self._clock() + KEEP_SECONDS)

    def _items(self, pk: str) -> list[Item]:
        return [item for item in self._table.newest_first(pk) if not item.is_newer]

    def _prune(self, pk: str) -> list[Item]:
        """DynamoDB takes days to remove what has expired, and every read would pay for it."""
        items, now = self._items(pk), self._clock()
        for item in (item for item in items if item.expires_at < now - 1):
            self._table.delete(pk, item.sk, if_expired_by=now)
        return items


def despite_conflicts(attempt: Callable[[], T]) -> T:
    for _ in range(MOST_CONFLICTS):
        with suppress(Conflict):
            return attempt()
    return attempt()
