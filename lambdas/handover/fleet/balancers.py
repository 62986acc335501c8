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
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Any

from handover.aws import tagging
from handover.aws.api import Aws
from handover.aws.classic import ClassicBalancers
from handover.aws.target_groups import MOST_ARNS_PER_CALL, TargetGroups, kind_of
from handover.errors import RateLimited
from handover.fleet.cache import Cache, Cached
from handover.fleet.token_bucket import TokenBucket
from handover.kube.cluster import Cluster
from handover.model.action_parts import Address
from handover.model.balancers import (
    Balancer,
    Health,
    Kind,
    Owner,
    Reading,
    Target,
    is_classic,
    short_name,
)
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


@dataclass
class Balancers:
    _aws: Aws
    _cluster: Cluster
    _cache: Cache
    _settings: Settings
    _clock: Callable[[], float]
    _rng: random.Random

    def __post_init__(self) -> None:
        self._readings: dict[str, tuple[Cached, Reading]] = {}
        self._reads = TokenBucket("ELB reads", *READ_LIMIT, self._cache.table, self._clock)
        self.writes = TokenBucket("ELB writes", *WRITE_LIMIT, self._cache.table, self._clock)
        self.target_groups = TargetGroups(self._aws)
        self.classic = ClassicBalancers(self._aws)

    def adapter(self, balancer_id: str) -> TargetGroups | ClassicBalancers:
        return self.classic if is_classic(balancer_id) else self.target_groups

    def deregister(self, balancer_id: str, instance_id: str, ports: tuple[int, ...]) -> None:
        self.writes.take()
        self.adapter(balancer_id).deregister(balancer_id, instance_id, ports)

    def set_addresses(
        self, arn: str, addresses: Iterable[Address], *, are_registered: bool
    ) -> None:
        self.writes.take()
        groups = self.target_groups
        call = groups.register_addresses if are_registered else groups.deregister_all
        call(arn, [(address.id, address.port) for address in addresses])

    def services(self, since: float) -> tuple[Service, ...]:
        return self._cache.local("services", self._recent(since), self._cluster.services)

    def tagged(self, since: float) -> dict[str, str | None]:
        """Those with the cluster's tag, each with its Service if a tag names one."""
        read = partial(tagging.cluster_balancers, self._aws, self._settings.cluster_name)
        return dict(self._cache.shared("tagged", self._recent(since), read).value)

    def of(self, group: Group, since: float, *, ask_cluster: bool = True) -> tuple[Balancer, ...]:
        """Everything that existed a poll before `since`, and perhaps more."""
        tagged = self.tagged(since)
        bindings, services = self._from_cluster(since) if ask_cluster else ({}, ())
        owners = (
            dict.fromkeys(tagged, Owner.CONTROLLER)
            | dict.fromkeys(self._settings.target_group_arns, Owner.NAMED)
            # Named or not, the controller registers its Service's port here and removes any other.
            | dict.fromkeys(bindings, Owner.CONTROLLER)
            | dict.fromkeys([*group.target_groups, *group.classic_balancers], Owner.ATTACHED)
        )
        ignored = set(self._settings.ignore_target_groups)
        wanted = [
            balancer_id
            for balancer_id in owners
            if not {balancer_id, short_name(balancer_id)} & ignored
        ]
        return tuple(
            _balancer(
                balancer_id,
                owners[balancer_id],
                facts,
                bindings.get(balancer_id),
                tagged.get(balancer_id),
                services,
            )
            for balancer_id, facts in self._descriptions(wanted).items()
        )

    def read(self, balancer_ids: Iterable[str], since: float = 0) -> dict[str, Reading]:
        """All of them, or `RateLimited`. What was read is kept, so a later step gets further."""
        wanted = list(balancer_ids)
        readings = self.read_some(wanted, len(wanted), since)
        if len(readings) < len(set(wanted)):
            raise RateLimited("waiting for a fresh reading of the load balancers")
        return readings

    def read_some(self, wanted: list[str], among: int, since: float) -> dict[str, Reading]:
        """The readings from `since` on that can be had within the rate limit."""
        now, reuse = self._clock(), max(among, len(wanted)) / READS_PER_SECOND
        with suppress(RateLimited):
            self._refresh(wanted, max(since, now - reuse))
        good_enough = max(since, now - STALE_READING_FACTOR * reuse)
        return {
            balancer_id: self._reading(balancer_id)
            for balancer_id in wanted
            if self._read_at(balancer_id) >= good_enough
        }

    def delays(self, balancer_ids: Iterable[str]) -> dict[str, float]:
        # In different orders, workers that start together share the reads between them.
        wanted = list(balancer_ids)
        shuffled = self._rng.sample(wanted, len(wanted))
        return {
            balancer_id: self._attribute("delay", balancer_id, self.adapter(balancer_id).delay)
            for balancer_id in shuffled
        }

    def crosses_zones(self, balancer_id: str) -> bool:
        read = self.adapter(balancer_id).crosses_zones
        return bool(self._attribute("cross-zone", balancer_id, read))

    def _attribute(self, name: str, balancer_id: str, read: Callable[[str], int]) -> float:
        def within_limit() -> int:
            self._reads.take()
            return read(balancer_id)

        key, not_before = f"{name}/{balancer_id}", self._clock() - DESCRIPTION_SECONDS
        try:
            return float(self._cache.shared(key, not_before, within_limit).value)
        except RateLimited:
            if old := self._cache.held(key):  # these seldom change
                return float(old.value)
            raise

    def _refresh(self, wanted: list[str], not_before: float) -> None:
        """Reads the oldest first, so that every action gets what it needs within one pass."""
        queue = [
            (self._read_at(balancer_id), True, self._rng.random(), balancer_id)
            for balancer_id in wanted
        ]
        heapq.heapify(queue)
        while queue and queue[0][0] < not_before:
            _, may_be_shared, lot, balancer_id = heapq.heappop(queue)
            if may_be_shared:
                self._cache.newest(f"targets/{balancer_id}")
                heapq.heappush(queue, (self._read_at(balancer_id), False, lot, balancer_id))
            else:
                self._read_targets(balancer_id)

    def _read_targets(self, balancer_id: str) -> None:
        self._reads.take()
        adapter, now = self.adapter(balancer_id), self._clock()
        # A wrongly empty answer would let a node go undrained, so it is confirmed by a second read.
        if not (targets := adapter.targets(balancer_id)):
            with suppress(RateLimited):
                self._reads.take()
            targets = adapter.targets(balancer_id)
        self._cache.put(f"targets/{balancer_id}", targets, now)

    def _read_at(self, balancer_id: str) -> float:
        held = self._cache.held(f"targets/{balancer_id}")
        return held.read_at if held else -math.inf

    def _reading(self, balancer_id: str) -> Reading:
        held, last = self._cache.held(f"targets/{balancer_id}"), self._readings.get(balancer_id)
        assert held
        if last is None or last[0] is not held:
            targets = tuple(Target(name, port, Health(health)) for name, port, health in held.value)
            last = self._readings[balancer_id] = held, Reading(targets, held.read_at)
        return last[1]

    def _recent(self, since: float) -> float:
        return max(since - self._settings.poll_seconds, self._clock() - DISCOVERY_SECONDS)

    def _from_cluster(self, since: float) -> tuple[dict[str, Binding], tuple[Service, ...]]:
        bindings = self._cache.local("bindings", self._recent(since), self._cluster.bindings)
        usable = [b for b in bindings if not is_classic(b.arn) and not b.other_account_role]
        return {binding.arn: binding for binding in usable}, self.services(since)

    def _descriptions(self, wanted: list[str]) -> dict[str, dict[str, Any]]:
        now = self._clock()

        def unexpired(cached: Cached | None) -> dict[str, dict[str, Any]]:
            known = cached.value if cached else {}
            return {
                balancer_id: facts for balancer_id, facts in known.items() if facts["until"] >= now
            }

        known = unexpired(self._cache.held("descriptions"))
        while not known.keys() >= set(wanted):
            known = unexpired(self._cache.newest("descriptions"))  # others may have done some
            if missing := [balancer_id for balancer_id in wanted if balancer_id not in known]:
                self._reads.take()
                known |= self._describe(missing[:MOST_ARNS_PER_CALL], now)
                self._cache.put("descriptions", known, self._clock())
        return {
            balancer_id: known[balancer_id]
            for balancer_id in wanted
            if "kind" in known[balancer_id]
        }

    def _describe(self, wanted: list[str], now: float) -> dict[str, dict[str, Any]]:
        described: dict[str, dict[str, Any]] = {balancer_id: {} for balancer_id in wanted}
        for arn, raw in self.target_groups.describe(list(filterfalse(is_classic, wanted))).items():
            if raw.get("TargetType", "instance") in ("instance", "ip"):
                described[arn] = {
                    "kind": kind_of(raw),
                    "ports": [raw["Port"]],
                    "by_address": raw.get("TargetType") == "ip",
                    "in_use": bool(raw.get("LoadBalancerArns")),
                }
        for name, classic in self.classic.describe(list(filter(is_classic, wanted))).items():
            ports = [each["Listener"]["InstancePort"] for each in classic["ListenerDescriptions"]]
            described[name] = {"kind": Kind.CLASSIC, "ports": ports, "in_use": True}
        for facts in described.values():
            # A group that is missing or unused may be in the middle of being set up.
            lasts = DESCRIPTION_SECONDS if facts.get("in_use") else DISCOVERY_SECONDS
            facts["until"] = now + lasts
        return described


def _balancer(
    balancer_id: str,
    owner: Owner,
    facts: dict[str, Any],
    binding: Binding | None,
    tagged_service: str | None,
    services: tuple[Service, ...],
) -> Balancer:
    name = f"{binding.namespace}/{binding.service}" if binding else tagged_service
    by_address = facts.get("by_address", False)

    def is_behind(service: Service) -> bool:
        if name or by_address:
            return str(service) == name
        return any(port.node_port in facts["ports"] for port in service.ports)

    service = next(filter(is_behind, services), None)
    node_selector = service.target_nodes if service else None
    return Balancer(
        id=balancer_id,
        kind=Kind(facts["kind"]),
        owner=owner,
        port=next(iter(facts["ports"]), 0),
        by_address=by_address,
        in_use=facts["in_use"],
        service=service,
        node_selector=binding.node_selector if binding else node_selector,
    )
