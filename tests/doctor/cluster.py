"""A small cluster of any make-up, to give to `doctor` and then to refresh under requests.

How long a pod really serves after its eviction is its `stop_seconds`, which `doctor` cannot see.
"""

from collections import deque
from dataclasses import dataclass

from handover.model.action import Outcome
from handover.telemetry import Metric
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from tests.simulation.layouts import Layout
from tests.simulation.traffic import Traffic
from tests.simulation.workloads import NAMESPACE, App

# An evicted pod is still used for this long by kube-proxy or an ingress controller.
ENDPOINT_LAG_SECONDS = 3
DRAIN_TIMEOUT_SECONDS = 600
TROUBLE = (Metric.BLOCKED_DRAIN, Outcome.FORCED, Outcome.ABANDONED)


@dataclass
class StatefulSet(App):
    kind = "StatefulSet"
    revision_label = "controller-revision-hash"

    @property
    def owner_name(self):
        return self.name


@dataclass
class Database(StatefulSet):
    """CloudNativePG's, whose operator owns its pods."""

    kind = "Cluster"


@dataclass
class Kafka(StatefulSet):
    kind = "StrimziPodSet"


class DoctorCluster(Layout):
    def __init__(self, apps, fronts, nodes=3, **options):
        """`fronts` says by app how requests reach it: see `_add_front`."""
        self._fronts, self._behind = fronts, {}
        settings = {"drain_timeout_seconds": DRAIN_TIMEOUT_SECONDS, "launch_timeout_seconds": 120}
        super().__init__(nodes, apps=apps, **{"tick": 1} | settings | options)
        self.group.maintenance_policy = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 110}
        self.promises.stops_at_first = False  # Many of these clusters cannot keep the promises.
        self.run(max(app.start_seconds for app in apps))

    def refresh_under_requests(self):
        """Whether a request failed, and whether the refresh stalled."""
        traffic, recent, failed = Traffic(self, self._behind), deque(maxlen=ENDPOINT_LAG_SECONDS), 0
        proxied = [name for name, front in self._fronts.items() if front in PROXIED]
        refresh, moved_at, moves = self.refresh({}), self.now, 0
        while not (refresh.status == "Successful" and self.is_settled()):
            self.tick()
            traffic.tick()
            recent.append([self.cluster.serving(name) for name in proxied])
            used = [pod for by_app in recent for pods in by_app for pod in pods]
            failed += not all(recent[-1]) or any(
                p["metadata"]["name"] not in self.cluster.pods for p in used
            )
            if len(self.autoscaling.history) != moves:
                moved_at, moves = self.now, len(self.autoscaling.history)
            if any(map(self.count, TROUBLE)) or self.now > moved_at + DRAIN_TIMEOUT_SECONDS:
                return bool(failed or traffic.failed), True
        assert traffic.sent or proxied or not self._fronts
        return bool(failed or traffic.failed), False

    def _add_workloads(self, apps):
        self.cluster.add(*apps)
        self.controlled, self.gates, self.backends = [], [], {}
        for port, (name, front) in enumerate(self._fronts.items(), 30100):
            self._add_front(name, front, port)

    def _add_front(self, name, front, port):
        service = manifests.service(name, port, local=front.startswith("local"))
        service["spec"]["ports"][0]["targetPort"] = "http"
        self._list("services", service)
        if front in ("ingress", "route"):
            backend = {"rules": [{"http": {"paths": [{"backend": {"service": {"name": name}}}]}}]}
            spec = backend if front == "ingress" else {"rules": [{"backendRefs": [{"name": name}]}]}
            resource = "ingresses" if front == "ingress" else "httproutes"
            self._list(resource, {"metadata": {"name": name}, "spec": spec})
            return
        timing = {"delay": 8, "lag": 10, "registration_seconds": 4}
        kind = "alb" if front in PROXIED else "nlb"
        group = self.elb.add(
            Group(name, kind, port, nlb_cross_zone=front != "local-zonal", **timing)
        )
        self._behind[group.id] = name
        if front not in PROXIED:
            self.backends[group.id] = name
        if front == "attached":
            self.group.attached.append(group.id)
            self.gates.append(group)
            return
        group.tags["elbv2.k8s.aws/cluster"] = "shop"
        self._list("targetgroupbindings", manifests.binding(name, group.arn, name, {}))
        if front == "ip":
            group.target_type = "ip"
        else:
            self.controlled.append(group)

    def _list(self, resource, manifest):
        manifest["metadata"]["namespace"] = NAMESPACE
        self.cluster.lists[resource].append(manifest)


PROXIED = ("attached", "cluster", "ingress", "route")
