"""Finds the load balancers that can reach a group's nodes, and reads them sparingly.

They come from attachments, the settings, the cluster's tags and its TargetGroupBindings. The
account is never searched, so other clusters' balancers are never read.

A reading is reused for a third of a second for each target group in use, so with hundreds of them
each is read less often and hooks end that much later.
"""

import heapq
import math
import random
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse

from handover.aws import tagging
from handover.aws.api import Aws
from handover.aws.classic import ClassicBalancers
from handover.aws.target_groups import MOST_ARNS_PER_CALL, NO_TARGET, TargetGroups
from handover.errors import RateLimited, ignoring
from handover.fleet.cache import Cache, Cached
from handover.fleet.token_bucket import TokenBucket
from handover.kube.cluster import Cluster
from handover.model.action_parts import Address
from handover.model.balancers import Balancer, Owner, Reading, is_classic, short_name
from handover.model.controllers import Selecting
from handover.model.groups import Group
from handover.model.objects import Binding, Service
from handover.settings import Settings

DISCOVERY_SECONDS = 60
DESCRIPTION_SECONDS = 900
# ELB allows the whole account about ten calls a second, four of them writes, and the cluster's
# controllers need their share. Each pair is a burst and a rate.
READ_LIMIT, WRITE_LIMIT = (20, 4), (10, 3)
# A reading is reused until reading all the groups in use would stay under this rate.
READS_PER_SECOND = 3
# When the token bucket is empty, a reading this many times as old will do.
STALE_READING_FACTOR = 3

# Each with the time until which it holds. None for one that does not exist, or takes no nodes.
Descriptions = dict[str, tuple[Balancer | None, float]]


@dataclass
class Balancers:
    _aws: Aws
    _cluster: Cluster
    _cache: Cache
    _settings: Settings
    _rng: random.Random

    def __post_init__(self) -> None:
        self._reads = TokenBucket("ELB reads", *READ_LIMIT, self._cache.table)
        self.writes = TokenBucket("ELB writes", *WRITE_LIMIT, self._cache.table)
        self.target_groups = TargetGroups(self._aws)
        self.classic = ClassicBalancers(self._aws)
        self._by_address: set[str] = set()  # the IP target groups that were last discovered

    def adapter(self, balancer_id: str) -> TargetGroups | ClassicBalancers:
        return self.classic if is_classic(balancer_id) else self.target_groups

    def deregister(self, balancer_id: str, targets: Iterable[tuple[str, int]]) -> None:
        self.writes.take()
        self.adapter(balancer_id).deregister(balancer_id, targets)

    def register_again(self, address: Address) -> None:
        self.writes.take()
        with ignoring(*NO_TARGET):
            self.target_groups.register(address.balancer, [address.id], Port=address.port)

    def services(self, since: float) -> Selecting[Service]:
        read = self._cluster.services
        return self._cache.local("services", self._recent(since), lambda: Selecting(read()))

    def tagged(self, since: float) -> dict[str, str | None]:
        """Those with the cluster's tag, each with its Service if a tag names one."""
        read = partial(tagging.cluster_balancers, self._aws, self._settings.cluster_name)
        return self._cache.shared("tagged", self._recent(since), read, dict[str, str | None])

    def of(self, group: Group, since: float, *, ask_cluster: bool = True) -> tuple[Balancer, ...]:
        """Everything that existed a poll before `since`, and perhaps more."""
        tagged, bindings = self.tagged(since), self._bindings(since) if ask_cluster else {}
        services = {str(each): each for each in self.services(since).all} if ask_cluster else {}
        owners = (
            dict.fromkeys(tagged, Owner.CONTROLLER)
            | dict.fromkeys(self._settings.target_group_arns, Owner.NAMED)
            # Named or not, the controller registers its Service's port here and removes any other.
            | dict.fromkeys(bindings, Owner.CONTROLLER)
            | dict.fromkeys([*group.target_groups, *group.classic_balancers], Owner.ATTACHED)
        )

        def completed(balancer: Balancer) -> Balancer:
            binding = bindings.get(balancer.id)
            name = f"{binding.namespace}/{binding.service}" if binding else tagged.get(balancer.id)
            by_port = (s for s in services.values() if s.node_ports.intersection(balancer.ports))
            is_by_name, owner = name or balancer.by_address, owners[balancer.id]
            service = services.get(name or "") if is_by_name else next(by_port, None)
            nodes = binding.node_selector if binding else service.target_nodes if service else None
            return replace(balancer, owner=owner, service=service, node_selector=nodes)

        ignored = set(self._settings.ignore_target_groups)
        wanted = [each for each in owners if ignored.isdisjoint({each, short_name(each)})]
        described = self._described(wanted)
        self._by_address = {balancer.id for balancer in described if balancer.by_address}
        return tuple(map(completed, described))

    def read(self, balancer_ids: Iterable[str], since: float = 0) -> dict[str, Reading]:
        """All of them, or `RateLimited`. What was read is kept, so a later step gets further."""
        wanted = list(balancer_ids)
        readings = self.read_some(wanted, len(wanted), since)
        if len(readings) < len(set(wanted)):
            raise RateLimited("waiting for a fresh reading of the load balancers")
        return readings

    def read_some(self, wanted: list[str], among: int, since: float) -> dict[str, Reading]:
        """The readings from `since` on that can be had within the rate limit."""
        if self._by_address.issuperset(wanted):
            # A pod is behind few IP target groups, but all the departures together read them all.
            among = max(among, len(self._by_address))
        now, reuse = self._cache.clock(), among / READS_PER_SECOND
        with suppress(RateLimited):
            self._refresh(wanted, max(since, now - reuse))
        good_enough = max(since, now - STALE_READING_FACTOR * reuse)
        held = {each: self._held(each) for each in wanted}
        return {each: reading for each, reading in held.items() if reading.read_at >= good_enough}

    def delays(self, balancer_ids: list[str]) -> dict[str, float]:
        # In different orders, workers that start together share the reads between them.
        shuffled = self._rng.sample(balancer_ids, len(balancer_ids))
        return {each: self._attribute("delay", each, self.adapter(each).delay) for each in shuffled}

    def crosses_zones(self, balancer_id: str) -> bool:
        read = self.adapter(balancer_id).crosses_zones
        return bool(self._attribute("cross-zone", balancer_id, read))

    def _attribute(self, name: str, balancer_id: str, read: Callable[[str], int]) -> float:
        def within_limit() -> int:
            self._reads.take()
            return read(balancer_id)

        key, not_before = f"{name}/{balancer_id}", self._cache.clock() - DESCRIPTION_SECONDS
        try:
            return self._cache.shared(key, not_before, within_limit, int | bool)
        except RateLimited:
            if old := self._cache.held(key):  # these seldom change
                return float(old.value)
            raise

    def _refresh(self, wanted: list[str], not_before: float) -> None:
        """Reads the oldest first, so that every action gets what it needs within one pass."""
        queue = [(self._held(each).read_at, True, self._rng.random(), each) for each in wanted]
        heapq.heapify(queue)
        while queue and queue[0][0] < not_before:
            _, may_be_shared, lot, balancer_id = heapq.heappop(queue)
            if may_be_shared and not self._reads.is_idle:
                self._cache.newest(f"targets/{balancer_id}", Reading)
                heapq.heappush(queue, (self._held(balancer_id).read_at, False, lot, balancer_id))
            else:
                self._read_targets(balancer_id)

    def _read_targets(self, balancer_id: str) -> None:
        self._reads.take()
        adapter, now = self.adapter(balancer_id), self._cache.clock()
        # A wrongly empty answer would let a node go undrained, so it is confirmed by a second read.
        if not (targets := adapter.targets(balancer_id)):
            with suppress(RateLimited):
                self._reads.take()
            targets = adapter.targets(balancer_id)
        # While nobody else reads ELB, nobody would use it.
        shape = None if self._reads.is_idle else Reading
        self._cache.put(f"targets/{balancer_id}", now, Reading(targets, now), shape)

    def _held(self, balancer_id: str) -> Reading:
        held = self._cache.held(f"targets/{balancer_id}")
        return held.value if held else Reading((), -math.inf)

    def _recent(self, since: float) -> float:
        return max(since - self._settings.poll_seconds, self._cache.clock() - DISCOVERY_SECONDS)

    def _bindings(self, since: float) -> dict[str, Binding]:
        bindings = self._cache.local("bindings", self._recent(since), self._cluster.bindings)
        return {b.arn: b for b in bindings if not (is_classic(b.arn) or b.other_account_role)}

    def _described(self, wanted: list[str]) -> list[Balancer]:
        now = self._cache.clock()

        def unexpired(cached: Cached | None) -> Descriptions:
            described: Descriptions = cached.value if cached else {}
            return {key: each for key, each in described.items() if each[1] >= now}

        known = unexpired(self._cache.held("descriptions"))
        while not known.keys() >= set(wanted):
            known = unexpired(self._cache.newest("descriptions", Descriptions))  # by other workers
            if missing := [each for each in wanted if each not in known][:MOST_ARNS_PER_CALL]:
                self._reads.take()
                found = self.target_groups.balancers(list(filterfalse(is_classic, missing)))
                found |= self.classic.balancers(list(filter(is_classic, missing)))
                for each in missing:
                    # A group that is missing or unused may be in the middle of being set up.
                    is_used = each in found and found[each].in_use
                    lasts = DESCRIPTION_SECONDS if is_used else DISCOVERY_SECONDS
                    known[each] = found.get(each), now + lasts
                self._cache.put("descriptions", self._cache.clock(), known, Descriptions)
        return [balancer for each in wanted if (balancer := known[each][0])]
