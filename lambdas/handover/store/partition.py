"""The items under one partition key, as values of one type."""

import base64
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, Self, TypeVar, cast

from pydantic import TypeAdapter

from handover.aws.table import Item, Table
from handover.errors import Conflict

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True)
class Partition(Generic[T]):
    table: Table
    key: str
    shape: type[T]
    is_packed: bool = False  # in zlib and base64, since DynamoDB counts throughput in kilobytes

    def of(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}")

    def get(self, name: str = "-") -> T | None:
        return self.read(name)[0]

    def read(self, name: str = "-") -> tuple[T | None, int]:
        """With the revision that `save` needs."""
        item = self.table.get(self.key, name)
        return self._value(item) if item.body else None, item.revision

    def all(self, *, prunes: bool = False) -> dict[str, T]:
        """DynamoDB takes days to remove what has expired, and every read pays for it till then."""
        items, now = list(self.table.newest_first(self.key)), self.table.clock()
        for item in (i for i in items if prunes and i.body and i.expires_at < now - 1):
            self.table.delete(self.key, item.sk, only_if_expired=True)
        return {item.sk: self._value(item) for item in items if item.body and item.expires_at > now}

    def put(self, name: str, value: T, expires_at: float = 0) -> None:
        self.table.overwrite(Item(self.key, name, self._body(value), 0, expires_at))

    def save(self, name: str, value: T, revision: int, expires_at: float = 0) -> int:
        """Raises `Conflict` if someone else has stored it since that revision."""
        return self.table.put(Item(self.key, name, self._body(value), revision, expires_at))

    def update(self, name: str, change: Callable[[T | None], T], tries: int = 8) -> T:
        """After a conflict, the change is made again to what the other writer has stored."""
        before, revision = self.read(name)
        try:
            if (after := change(before)) != before:
                self.save(name, after, revision)
        except Conflict:
            if not tries:
                raise
            return self.update(name, change, tries - 1)
        return after

    def delete(self, name: str) -> None:
        self.table.delete(self.key, name)

    def _body(self, value: T) -> str:
        body = _adapter(self.shape).dump_json(value, exclude_defaults=True)
        return (base64.b64encode(zlib.compress(body)) if self.is_packed else body).decode()

    def _value(self, item: Item) -> T:
        body = zlib.decompress(base64.b64decode(item.body)) if self.is_packed else item.body
        value = _adapter(self.shape).validate_json(body)
        return cast(T, value.but(revision=item.revision) if hasattr(value, "revision") else value)
