"""Finds the load balancers that can reach a group's nodes, and reads them sparingly.

They come from attachments, the settings, the cluster's tags and its TargetGroupBindings. The
account is never searched, so other clusters' balancers are never read.
"""

import random
from collections.abc import Callable, Iterable
from typing import Any

from handover.aws import tagging
from handover.aws.api import Aws
from handover.aws.classic import ClassicBalancers
from handover.aws.target_groups import TargetGroups, kind_of
from handover.fleet.cache import SHORTEST_TURN_SECONDS, Memo, SharedCache
from handover.kube.cluster import Cluster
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
# ELB allows the whole account about ten reads a second, the cluster's controllers included.
READS_PER_SECOND = 3
# No reading in use may be as old as a finished node's claim.
LONGEST_REUSE_SECONDS = 30


class Balancers:
    def __init__(
        self,
        aws: Aws,
        cluster: Cluster,
        cache: SharedCache,
        settings: Settings,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        self._aws = aws
        self._cluster = cluster
        self._cache = cache
        self._settings = settings
        self._clock = clock
        self._rng = rng
        self._memo = Memo(clock)
        self.target_groups = TargetGroups(aws)
        self.classic = ClassicBalancers(aws)

    def adapter(self, balancer_id: str) -> TargetGroups | ClassicBalancers:
        return self.classic if is_classic(balancer_id) else self.target_groups

    def services(self, since: float) -> tuple[Service, ...]:
        return self._memo.get("services", self._recent(since), self._cluster.services)

    def of(self, group: Group, since: float, *, ask_cluster: bool = True) -> tuple[Balancer, ...]:
        """Everything that existed at `since`, and perhaps more."""
        tagged = self._memo.get(
            "tagged",
            self._recent(since),
            lambda: tagging.cluster_balancers(self._aws, self._settings.cluster_name),
        )
        bindings, services = self._from_cluster(since) if ask_cluster else ({}, ())
        owners = (
            dict.fromkeys([*tagged, *bindings], Owner.CONTROLLER)
            | dict.fromkeys(self._settings.target_group_arns, Owner.NAMED)
            | dict.fromkeys([*group.target_groups, *group.classic_balancers], Owner.ATTACHED)
        )
        ignored = set(self._settings.ignore_target_groups)
        wanted = [found for found in owners if not {found, short_name(found)} & ignored]
        return tuple(
            _balancer(found, owners[found], facts, bindings.get(found), tagged.get(found), services)
            for found, facts in self._descriptions(wanted).items()
        )

    def read(
        self, balancer_ids: Iterable[str], among: int = 0, since: float = 0
    ) -> dict[str, Reading]:
        """Readings are reused for just long enough to keep all workers under the read rate."""
        wanted = list(balancer_ids)
        every = min(max(among, len(wanted)) / READS_PER_SECOND, LONGEST_REUSE_SECONDS)
        if every < SHORTEST_TURN_SECONDS:
            # With so few groups, reading again beats coming back for a reading newer than `since`.
            every = min(every, self._clock() - since)
        return {found: self._read(found, every) for found in self._shuffled(wanted)}

    def delays(self, balancer_ids: Iterable[str]) -> dict[str, float]:
        return {found: self._delay(found) for found in self._shuffled(list(balancer_ids))}

    def _shuffled(self, balancer_ids: list[str]) -> list[str]:
        """In different orders, workers that start together share the reads between them."""
        return self._rng.sample(balancer_ids, len(balancer_ids))

    def _delay(self, balancer_id: str) -> float:
        cached = self._cache.get(
            f"delay/{balancer_id}",
            self._clock() - DESCRIPTION_SECONDS,
            lambda: self.adapter(balancer_id).delay(balancer_id),
        )
        return float(cached.value)

    def _read(self, balancer_id: str, every: float) -> Reading:
        def targets() -> tuple[Target, ...]:
            # "Nothing here" would let a node go undrained, so it has to be said twice.
            adapter = self.adapter(balancer_id)
            return adapter.targets(balancer_id) or adapter.targets(balancer_id)

        cached = self._cache.get_in_turns(f"targets/{balancer_id}", every, targets)
        found = tuple(Target(name, port, Health(health)) for name, port, health in cached.value)
        return Reading(found, cached.read_at)

    def _recent(self, since: float) -> float:
        return max(since, self._clock() - DISCOVERY_SECONDS)

    def _from_cluster(self, since: float) -> tuple[dict[str, Binding], tuple[Service, ...]]:
        bindings = self._memo.get("bindings", self._recent(since), self._cluster.bindings)
        usable = [b for b in bindings if not is_classic(b.arn) and not b.other_account_role]
        return {binding.arn: binding for binding in usable}, self.services(since)

    def _descriptions(self, wanted: list[str]) -> dict[str, dict[str, Any]]:
        now = self._clock()

        def stale(known: dict[str, Any]) -> list[str]:
            return [found for found in wanted if known.get(found, {}).get("until", 0) < now]

        cached = self._cache.peek("descriptions", 0)
        if cached and stale(cached.value):
            cached = self._cache.peek("descriptions", cached.read_at + 1e-6) or cached
        known: dict[str, Any] = cached.value if cached else {}
        if missing := stale(known):
            known = {found: facts for found, facts in known.items() if facts["until"] >= now}
            known |= self._describe(missing, now)
            self._cache.put("descriptions", known, now)
        return {found: known[found] for found in wanted if "kind" in known[found]}

    def _describe(self, wanted: list[str], now: float) -> dict[str, dict[str, Any]]:
        described: dict[str, dict[str, Any]] = {found: {} for found in wanted}
        for arn, raw in self.target_groups.describe(
            [f for f in wanted if not is_classic(f)]
        ).items():
            if raw.get("TargetType", "instance") in ("instance", "ip"):
                described[arn] = {
                    "kind": kind_of(raw),
                    "ports": [raw["Port"]],
                    "by_address": raw.get("TargetType") == "ip",
                    "in_use": bool(raw.get("LoadBalancerArns")),
                }
        for name, classic in self.classic.describe(list(filter(is_classic, wanted))).items():
            ports = [found["Listener"]["InstancePort"] for found in classic["ListenerDescriptions"]]
            described[name] = {"kind": Kind.CLASSIC, "ports": ports, "in_use": True}
        for facts in described.values():
            # A group that is missing or unused may be in the middle of being set up.
            facts["until"] = now + (
                DESCRIPTION_SECONDS if facts.get("in_use") else DISCOVERY_SECONDS
            )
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
