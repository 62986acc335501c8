"""Registers new nodes with load balancers, many in one call when ELB's rate limit is the limit.

A launch that finds no write left says so in the table. Whichever launch of its group gets the next
write then registers both. All of this only saves calls, so trouble with the table is no error.
"""

from collections.abc import Callable
from contextlib import suppress

from handover.aws.table import Item
from handover.errors import RateLimited, Unavailable
from handover.fleet.balancers import Balancers
from handover.fleet.cache import KEEP_SECONDS, Cache, Cached

# A launch that stops asking, perhaps because it has been given up, is left out after this long.
ASKING_SECONDS = 30
REMEMBERED_SECONDS = 900
MOST_PER_CALL = 200
BAD_INSTANCE = ("InvalidTarget", "InvalidInstance", "TooManyTargets")


class Registrations:
    def __init__(self, balancers: Balancers, cache: Cache, clock: Callable[[], float]) -> None:
        self._balancers = balancers
        self._cache = cache
        self._clock = clock

    def ensure(self, balancer_id: str, group: str, instance_id: str, since: float) -> None:
        """Does nothing if the instance has been registered there after `since`."""
        key = f"registered/{balancer_id}"
        for read in (self._cache.held, self._cache.newest):
            done = self._times(read(key))
            if instance_id in done and done[instance_id] >= since:
                return
        try:
            self._balancers.writes.take()
        except RateLimited:
            self._ask(group, instance_id)
            raise
        others = [other for other in self._asking(group) if other not in (instance_id, *done)]
        batch = self._register(balancer_id, [instance_id, *others][:MOST_PER_CALL])
        now = self._clock()
        self._cache.put(key, self._times(self._cache.newest(key)) | dict.fromkeys(batch, now), now)

    def _register(self, balancer_id: str, batch: list[str]) -> list[str]:
        try:
            self._balancers.adapter(balancer_id).register_all(balancer_id, batch)
        except Unavailable as error:
            # One instance that has died fails the whole call.
            if len(batch) == 1 or error.code not in BAD_INSTANCE:
                raise
            return self._register(balancer_id, batch[:1])
        return batch

    def _times(self, entry: Cached | None) -> dict[str, float]:
        oldest = self._clock() - REMEMBERED_SECONDS
        return {name: at for name, at in entry.value.items() if at > oldest} if entry else {}

    def _ask(self, group: str, instance_id: str) -> None:
        if table := self._cache.table:
            with suppress(Unavailable):
                until = self._clock() + KEEP_SECONDS
                table.overwrite(Item(self._partition(group), instance_id, expires_at=until))

    def _asking(self, group: str) -> list[str]:
        if table := self._cache.table:
            with suppress(Unavailable):
                return [item.sk for item in table.newest_first(self._partition(group))]
        return []

    def _partition(self, group: str) -> str:
        return f"cache/unregistered/{group}/{int(self._clock() // ASKING_SECONDS)}"
