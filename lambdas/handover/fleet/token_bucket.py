"""A token bucket in the table, which keeps all workers together under an API's rate limit."""

from contextlib import suppress
from dataclasses import dataclass

from handover.aws.table import Table
from handover.errors import Conflict, RateLimited, Unavailable
from handover.store.partition import Partition

MOST_TRIES = 3
# A worker that finds the bucket full is alone, and takes tokens for a second's calls at once.
HANDFUL = 4


@dataclass
class TokenBucket:
    name: str
    burst: int
    per_second: float
    table: Table | None
    is_idle: bool = False  # it was full when this worker last drew on it
    _in_hand: int = 0
    _taken_at: float = 0

    def take(self) -> None:
        """Raises `RateLimited` if no token is left. If the table fails, the call may go ahead."""
        with suppress(Unavailable):
            if self.table and not (self._in_hand and self.table.clock() < self._taken_at + 1):
                self._in_hand, self._taken_at = self._take_from(self.table), self.table.clock()
                if not self._in_hand:
                    raise RateLimited(f"waiting for a share of the rate limit on {self.name}")
            self._in_hand = max(0, self._in_hand - 1)

    def _take_from(self, table: Table) -> int:
        stored = Partition(table, f"cache/ration/{self.name}", tuple[float, float])
        for _ in range(MOST_TRIES):
            (last, revision), now = stored.read(), table.clock()
            tokens, counted_at = last or (0, 0)
            tokens = min(self.burst, tokens + max(0, now - counted_at) * self.per_second)
            self.is_idle = tokens == self.burst
            if tokens < 1:
                return 0
            taken = HANDFUL if self.is_idle else 1
            with suppress(Conflict):
                stored.save("-", (tokens - taken, now), revision)
                return taken
        return 0
