"""Stand-ins for the AWS Load Balancer Controller and the cloud provider's service controller."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from handover_lab.aws.basics import AwsError
from handover_lab.aws.elb import Elb, Group
from handover_lab.cluster.admin import Manifest, Mirror, is_deleting, is_ready
from handover_lab.cluster.kube_proxy import endpoints

EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"


@dataclass
class Managed:
    group: Group
    service: str
    by_provider: bool = False
    node_labels: dict[str, str] = field(default_factory=dict)
    applied: set[str] | None = None


class Controllers:
    def __init__(self, elb: Elb, nodes: Mirror, pods: Mirror, services: Mirror) -> None:
        self._elb = elb
        self._nodes = nodes
        self._pods = pods
        self._services = services
        self.managed: list[Managed] = []
        self.paused = False
        self.may_write: Callable[[], bool] = lambda: True

    async def run(self) -> None:
        while True:
            for managed in () if self.paused else self.managed:
                # Like the real ones, it acts only when the wanted set changes.
                wanted = self._wanted(managed)
                if wanted != managed.applied and self.may_write():
                    self._reconcile(managed, wanted)
            await asyncio.sleep(0.2)

    def _wanted(self, managed: Managed) -> set[str]:
        if managed.group.target_type == "ip":
            service = self._services.named(managed.service)
            pods = endpoints(service, self._pods) if service else []
            return {pod["status"]["podIP"] for pod in pods if not is_deleting(pod)}
        nodes = (node for node in self._nodes.all() if _is_wanted(node, managed))
        return {node["spec"].get("providerID", "").rpartition("/")[2] for node in nodes} - {""}

    def _reconcile(self, managed: Managed, wanted: set[str]) -> None:
        managed.applied = wanted
        for target_id in wanted:
            with suppress(AwsError):  # a dead instance whose Node is still there
                self._elb.register(managed.group, target_id)
        for target_id, port in list(managed.group.targets):
            if target_id not in wanted:
                self._elb.deregister(managed.group, target_id, port)


def _is_wanted(node: Manifest, managed: Managed) -> bool:
    """Neither controller looks at cordons."""
    labels = node["metadata"].get("labels", {})
    if not managed.node_labels.items() <= labels.items():
        return False
    if managed.by_provider:
        return bool(labels.get(EXCLUSION_LABEL, "false") == "false")
    return EXCLUSION_LABEL not in labels and is_ready(node)
