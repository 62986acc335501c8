"""Reads that steps reuse: within a process and, through the table, between workers.

The table only saves calls here, so trouble with it is not an error.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from handover.aws.table import Table
from handover.errors import Unavailable
from handover.kube.cluster import is_pause
from handover.store.partition import Partition

KEEP_SECONDS = 3600
# A read that takes this long would leave steps little time for their work, if each repeated it.
SLOW_READ_SECONDS = 10
REUSE_FACTOR = 5
LONGEST_REUSE_SECONDS = 900

T = TypeVar("T")


@dataclass
class Cached:
    value: Any
    read_at: float  # taken before the read, so the value is at least this new
    seconds: float = 0  # spent on a local read, in all of its steps

    def is_usable(self, not_before: float) -> bool:
        is_slow = self.seconds >= SLOW_READ_SECONDS
        allowance = min(REUSE_FACTOR * self.seconds, LONGEST_REUSE_SECONDS) if is_slow else 0
        return self.read_at + allowance >= not_before


class Cache:
    def __init__(
        self, table: Table | None, clock: Callable[[], float], patience: float = 1
    ) -> None:
        """Processes differ in `patience`, so that one renews a reading before the rest need to."""
        self.table = table
        self.clock = clock
        self._patience = patience
        self._entries: dict[str, Cached] = {}
        self._paused: dict[str, Cached] = {}

    def local(self, key: str, not_before: float, read: Callable[[], T]) -> T:
        """A slow read may be older than `not_before`, by a multiple of the time that it took.

        After a pause `read` can be called twice, so it must begin a list of its own each time.
        """
        if not self._has(key, not_before) and key in self._paused:
            self._read(key, self._paused.pop(key), read)
        if not self._has(key, not_before):
            self._read(key, Cached(None, self.clock()), read)
        return cast(T, self._entries[key].value)

    def brief(self, key: str, not_before: float, read: Callable[[], T]) -> T:
        """For a small read, whose being slow once is no reason to keep it for longer."""
        if not self._has(key, not_before):
            self.put(key, self.clock(), read())
        return cast(T, self._entries[key].value)

    def shared(self, key: str, not_before: float, read: Callable[[], T], shape: Any) -> T:
        """`shape` is the type of the value, by which it is stored."""
        if not self._has(key, not_before):
            self.newest(key, shape)
        if not self._has(key, not_before):
            self.put(key, self.clock(), read(), shape)
        return cast(T, self._entries[key].value)

    def ago(self, seconds: float) -> float:
        """The `not_before` of a reading that every worker wants, and one should renew."""
        return self.clock() - seconds * self._patience

    def held(self, key: str) -> Cached | None:
        """What this worker has, without asking the table."""
        return self._entries.get(key)

    def newest(self, key: str, shape: Any) -> Cached | None:
        with suppress(Unavailable):
            stored = self.table and _partition(self.table, key, shape).get()
            if stored and not self._has(key, stored[1]):
                self._entries[key] = Cached(*stored)
        return self.held(key)

    def put(self, key: str, read_at: float, value: object, shape: Any = None) -> None:
        """Without a shape, it stays in this process."""
        self._entries[key] = Cached(value, read_at)
        with suppress(Unavailable):
            if self.table and shape:
                _partition(self.table, key, shape).put(
                    "-", (value, read_at), read_at + KEEP_SECONDS
                )

    def forget(self, key: str) -> None:
        self._entries.pop(key, None)

    def _has(self, key: str, not_before: float) -> bool:
        return key in self._entries and self._entries[key].is_usable(not_before)

    def _read(self, key: str, entry: Cached, read: Callable[[], object]) -> None:
        started_at = self.clock()
        try:
            entry.value = read()
        except Exception as error:
            if is_pause(error):
                self._paused[key] = entry
            raise
        finally:
            entry.seconds += self.clock() - started_at
        self._entries[key] = entry


def _partition(table: Table, key: str, shape: Any) -> Partition[tuple[Any, float]]:
    # The number goes up when any shape changes, so that releases do not read each other's readings.
    return Partition(table, f"cache/v4/{key}", tuple[shape, float], is_packed=True)
