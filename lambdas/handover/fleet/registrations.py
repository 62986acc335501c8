"""Registers new nodes with load balancers, many in one call when ELB's rate limit is the limit.

A launch that finds no write left says so in the table. Whichever launch of its group gets the next
write then registers both. All of this only saves calls, so trouble with the table is no error.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from handover.aws.table import Item
from handover.errors import RateLimited, Unavailable
from handover.fleet.balancers import Balancers
from handover.fleet.cache import Cache, Cached

# A launch that stops asking, perhaps because it has been given up, is left out after this long.
ASKING_SECONDS = 30
REMEMBERED_SECONDS = 900
MOST_PER_CALL = 200
BAD_INSTANCE = ("InvalidTarget", "InvalidInstance", "TooManyTargets")


@dataclass(frozen=True)
class Registrations:
    _balancers: Balancers
    _cache: Cache

    def ensure(self, balancer_id: str, group: str, instance_id: str, since: float) -> None:
        """Does nothing if the instance has been registered there after `since`."""
        key, table = f"registered/{balancer_id}", self._cache.table
        newest = partial(self._cache.newest, shape=dict[str, float])
        for read in (self._cache.held, newest):
            if (done := self._times(read(key))).get(instance_id, -math.inf) >= since:
                return
        asking = f"cache/unregistered/{group}/{int(self._cache.clock() // ASKING_SECONDS)}"
        try:
            self._balancers.writes.take()
        except RateLimited:
            with suppress(Unavailable):
                if table:
                    table.overwrite(Item(asking, instance_id))
            raise
        batch = [instance_id]
        with suppress(Unavailable):
            others = (item.sk for item in table.newest_first(asking)) if table else ()
            batch += (other for other in others if other not in (instance_id, *done))
        batch, now = self._register(balancer_id, batch[:MOST_PER_CALL]), self._cache.clock()
        times = self._times(newest(key)) | dict.fromkeys(batch, now)
        self._cache.put(key, now, times, dict[str, float])

    def _register(self, balancer_id: str, batch: list[str]) -> list[str]:
        try:
            self._balancers.adapter(balancer_id).register(balancer_id, batch)
        except Unavailable as error:
            # One instance that has died fails the whole call.
            if len(batch) == 1 or error.code not in BAD_INSTANCE:
                raise
            return self._register(balancer_id, batch[:1])
        return batch

    def _times(self, entry: Cached | None) -> dict[str, float]:
        oldest = self._cache.clock() - REMEMBERED_SECONDS
        return {name: at for name, at in entry.value.items() if at > oldest} if entry else {}
