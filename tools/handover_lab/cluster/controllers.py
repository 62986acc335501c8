"""Stand-ins for the AWS Load Balancer Controller and the cloud provider's service controller."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from handover_lab.aws.basics import AwsError
from handover_lab.aws.elb import Elb, Group, Key
from handover_lab.cluster import controller_rules
from handover_lab.cluster.admin import Manifest, Mirror, is_deleting
from handover_lab.cluster.controller_rules import LeaderElection, TargetCache, wanted_instances
from handover_lab.cluster.kube_proxy import POD_PORT, endpoints, node_port_of

EXCLUSION_LABEL = controller_rules.EXCLUSION_LABEL


@dataclass
class Managed:
    group: Group
    service: str
    by_provider: bool = False
    node_labels: dict[str, str] = field(default_factory=dict)
    applied: set[Key] | None = None


class Controllers:
    def __init__(self, elb: Elb, nodes: Mirror, pods: Mirror, services: Mirror) -> None:
        self._elb = elb
        self._nodes = nodes
        self._pods = pods
        self._services = services
        self._cache = TargetCache(elb.clock)
        self._election = LeaderElection(elb.clock, random.Random(), self._cache)
        self.managed: list[Managed] = []
        self.paused = False
        self.may_write: Callable[[], bool] = lambda: True

    @property
    def leader(self) -> Manifest | None:
        """The pod that leads, after `run_as`."""
        return self._election.leader

    def run_as(self, app: str) -> None:
        """From now on the AWS Load Balancer Controller acts only while a pod of this app leads."""
        self._election.app = app
        self._elect()

    async def run(self) -> None:
        while True:
            self.tick()
            await asyncio.sleep(0.2)

    def tick(self) -> None:
        self._elect()
        for managed in () if self.paused else self.managed:
            wanted = self._wanted(managed)
            if wanted is not None and self._is_due(managed, wanted) and self.may_write():
                self._reconcile(managed, wanted)

    def _elect(self) -> None:
        if app := self._election.app:
            self._election.observe(p for p in self._pods.all() if _has_labels(p, {"app": app}))

    def _is_due(self, managed: Managed, wanted: set[Key]) -> bool:
        has_changed = wanted != managed.applied
        if managed.by_provider:
            return has_changed
        return self._election.can_act and (has_changed or self._cache.has_expired(managed.group))

    def _wanted(self, managed: Managed) -> set[Key] | None:
        """None if the reconcile fails."""
        if not (service := self._services.named(managed.service)):
            return set()
        if managed.group.target_type == "ip":
            pods = (pod for pod in endpoints(service, self._pods) if not is_deleting(pod))
            addresses = (each["ip"] for pod in pods for each in pod["status"]["podIPs"])
            is_ipv6 = managed.group.ip_address_type == "ipv6"
            return {(address, POD_PORT) for address in addresses if (":" in address) == is_ipv6}
        nodes = (node for node in self._nodes.all() if _has_labels(node, managed.node_labels))
        ids = wanted_instances(nodes, by_provider=managed.by_provider)
        # The target group's own port plays no part.
        if ids is None or not (port := node_port_of(service)):
            return None
        return {(instance_id, port) for instance_id in ids}

    def _reconcile(self, managed: Managed, wanted: set[Key]) -> None:
        group, managed.applied = managed.group, wanted
        missing = wanted if managed.by_provider else wanted - self._cache.registered(group)
        for key in missing:
            with suppress(AwsError):  # The Node of a dead instance may still be there.
                self._elb.register(group, *key)
        for key in group.targets.keys() - wanted:
            self._elb.deregister(group, *key)
        self._cache.store(group, wanted)


def _has_labels(manifest: Manifest, labels: dict[str, str]) -> bool:
    return bool(labels.items() <= manifest["metadata"].get("labels", {}).items())
