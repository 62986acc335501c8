"""The world at size: many nodes, zones and groups, calls that take time, and rate limits."""

import math
from collections import deque
from dataclasses import dataclass
from random import Random

from handover_lab.aws.elb import Group
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.cluster import manifests
from tests.simulation.ideal import Ideal
from tests.simulation.lambdas import MOST_WORKERS, Lambdas
from tests.simulation.layouts import ZONES
from tests.simulation.limits import Limits
from tests.simulation.populations import unprepared_apps
from tests.simulation.scheduler import ZONE_LABEL
from tests.simulation.traffic import Traffic
from tests.simulation.workloads import NAMESPACE, App
from tests.simulation.world import GROUP_TIMING, World

REPLICAS = 20
KEPT_RECORDS = 50_000


@dataclass(frozen=True)
class Shape:
    nodes: int
    pods: int  # Each node runs this many, in Deployments of 20 replicas.
    capacity: int  # A node takes at most this many pods.
    auto_scaling_groups: int = 1
    target_groups: int = 3  # All are the controller's, unless one of the next two fields is set.
    attached: bool = False  # One target group is attached to the Auto Scaling groups.
    # One target group is that of an NLB with cross-zone off, before a Local Service.
    local: bool = False
    delay: int = 300
    custom_names: bool = False
    random_ids: bool = False  # Instance ids are as random as EC2's, so they do not compress.
    requests: bool = False
    # Services select all pods, none of which has a preStop sleep. Some workloads have one replica.
    unprepared: bool = False
    ideal: bool = False  # The ideal ordering takes Handover's place.
    # These two scale Lambda down for a small fleet.
    workers: int = MOST_WORKERS
    slowness: float = 1  # Every call's latency is multiplied by this.


class Fleet(World):
    """Its judge notes each breach in `promises.broken` and goes on, so that they can be counted."""

    def __init__(self, shape, seed=0, apps=(), **settings):
        self.shape, self.limits, self.traffic = shape, None, None
        self.node_prefix = "custom-" if shape.custom_names else ""
        super().__init__(shape.nodes, seed, apps=apps, **{"propagation_seconds": None} | settings)
        while any(pod.get("starts_at", 0) > self.now for pod in self.cluster.pods.values()):
            self._advance()
        self.promises.stops_at_first = False
        self.calls, self.logs = deque(maxlen=KEPT_RECORDS), deque(maxlen=KEPT_RECORDS)
        self.image["ready_seconds"] = 90
        self.started_at = self.now
        self.limits = Limits(self.clock)
        self.table.charge = self.limits.charge_key
        self.controller.may_write = self.limits.controller_may_write
        self.lambdas = Lambdas(self, shape.workers, shape.slowness)
        behind = {group_id: self.backends.get(group_id, "app-0") for group_id in self.elb.groups}
        self.traffic = Traffic(self, behind if shape.requests else {})

    def _first_image(self):
        # The shape's capacity is the limit, even where that is above the kubelet's default.
        return super()._first_image() | {"resources": {"pods": str(self.shape.capacity + 110)}}

    def _group_names(self):
        return ["workers", *(f"workers-{n}" for n in range(1, self.shape.auto_scaling_groups))]

    def _make_groups(self, nodes):
        if self.shape.random_ids:
            self.ec2.id_for = lambda number: f"i-0{Random(number).getrandbits(64):016x}"
        names = self._group_names()
        return [
            AutoScalingGroup(
                name,
                len(range(n, nodes, len(names))),
                zones=ZONES,
                **GROUP_TIMING,
            )
            for n, name in enumerate(names)
        ]

    def _add_workloads(self, apps):
        shape = self.shape
        self.cluster.capacity = shape.capacity
        deployments = math.ceil(shape.nodes * shape.pods / REPLICAS)
        if shape.unprepared:
            self.cluster.add(*apps, *unprepared_apps(deployments, REPLICAS))
        else:
            self.cluster.add(*apps, *(App(f"app-{n}", REPLICAS) for n in range(deployments)))
        timing = {"delay": shape.delay, "lag": 15, "registration_seconds": 4}
        ours = {"elbv2.k8s.aws/cluster": "shop"}
        self.gates, self.backends = [], {}
        self.controlled = [
            self.elb.add(Group(f"mesh-{n}", port=31000 + n, tags=ours, **timing))
            for n in range(shape.target_groups - shape.attached - shape.local)
        ]
        for app in self.cluster.apps.values():
            if shape.unprepared and not app.has_service:
                self._add_address_group(app.name).lag = timing["lag"]
        if shape.attached:
            self.gates.append(web := self.elb.add(Group("web", **timing)))
            for group in self.groups:
                group.attached.append(web.id)
        if shape.local:
            replicas = max(9, shape.nodes // 25)
            self.cluster.add(App("ingress", replicas, pre_stop_seconds=5, spreads_over_zones=True))
            service = manifests.service("ingress", 30443, local=True)
            service["metadata"]["namespace"] = NAMESPACE
            self.cluster.lists["services"].append(service)
            timing["lag"] = min(120, shape.delay)
            self.ingress = self.elb.add(
                Group("ingress", "nlb", 30443, tags=ours, unhealthy_threshold=10, **timing)
            )
            self.controlled.append(self.ingress)
            self.backends[self.ingress.id] = "ingress"

    def _labels_for(self, instance):
        return super()._labels_for(instance) | {ZONE_LABEL: instance.zone}

    def _next_tick_at(self):
        return math.floor(self.now) + 1.0

    def _work(self):
        self.limits.tick()
        self.traffic.tick()
        if self.shape.ideal:
            Ideal(self).tick()
        else:
            self.lambdas.run_before(self._next_tick_at())
