"""Stand-ins for the AWS Load Balancer Controller and the cloud provider's service controller."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from handover_lab.aws.basics import AwsError
from handover_lab.aws.elb import Elb, Group, Key
from handover_lab.cluster.admin import Manifest, Mirror, is_deleting, is_ready
from handover_lab.cluster.kube_proxy import POD_PORT, endpoints

EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"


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

    def _wanted(self, managed: Managed) -> set[Key]:
        if not (service := self._services.named(managed.service)):
            return set()
        if managed.group.target_type == "ip":
            pods = (pod for pod in endpoints(service, self._pods) if not is_deleting(pod))
            return {(pod["status"]["podIP"], POD_PORT) for pod in pods}
        nodes = (node for node in self._nodes.all() if _is_wanted(node, managed))
        ids = {node["spec"].get("providerID", "").rpartition("/")[2] for node in nodes} - {""}
        # The target group's own port plays no part.
        return {(instance_id, service["spec"]["ports"][0]["nodePort"]) for instance_id in ids}

    def _reconcile(self, managed: Managed, wanted: set[Key]) -> None:
        managed.applied = wanted
        for key in wanted:
            with suppress(AwsError):  # a dead instance whose Node is still there
                self._elb.register(managed.group, *key)
        for key in managed.group.targets.keys() - wanted:
            self._elb.deregister(managed.group, *key)


def _is_wanted(node: Manifest, managed: Managed) -> bool:
    """Neither controller looks at cordons."""
    labels = node["metadata"].get("labels", {})
    if not managed.node_labels.items() <= labels.items():
        return False
    if managed.by_provider:
        return bool(labels.get(EXCLUSION_LABEL, "false") == "false")
    return EXCLUSION_LABEL not in labels and is_ready(node)
