"""What the lab asks of a node, whether it is a stand-in or real."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from handover_lab.aws.ec2 import Instance
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import Admin, Manifest, Mirror
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.cluster.kube_proxy import EndpointSlices


@dataclass
class Image:
    """How nodes behave from boot. Changing it affects the nodes that boot afterwards."""

    joins: bool = True
    join_seconds: float = 0.3
    # The node turns Ready this long after it joins, and forwards no traffic until then.
    ready_seconds: float = 1
    forwards: bool = True
    pod_start_seconds: float = 0.5
    detach_seconds: float = 2
    labels: dict[str, str] = field(default_factory=dict)
    name_prefix: str = ""  # With a prefix, the node is not named by its private DNS name.
    has_provider_id: bool = True
    is_dual_stack: bool = False  # Its pods have an IPv6 address, after their IPv4 one.
    # The node reports these conditions, such as DiskPressure, as true.
    conditions: tuple[str, ...] = ()
    taints: tuple[dict[str, str], ...] = ()
    # These apps' pods run on the node, and fail their readiness probe.
    unready_apps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Surroundings:
    plane: ControlPlane
    admin: Admin
    nodes: Mirror
    pods: Mirror
    services: Mirror
    slices: EndpointSlices
    subnet: str  # These are the first two octets of the lab's loopback addresses.
    crashes: list[BaseException]


class Machine(ABC):
    """It boots as soon as it is made."""

    address: str

    def __init__(self, instance: Instance, image: Image, around: Surroundings) -> None:
        self.instance_id = instance.id
        custom = f"{image.name_prefix}{instance.number}"
        self.name = custom if image.name_prefix else instance.dns_name
        self.detach_seconds = image.detach_seconds
        self._provider_id = f"aws:///{instance.zone}/{instance.id}" if image.has_provider_id else ""
        self._labels = {manifests.ZONE_LABEL: instance.zone} | image.labels
        self._image = image
        self._around = around
        self._admin = around.admin

    @abstractmethod
    def power_off(self) -> None:
        """Nothing gets any grace."""

    @abstractmethod
    async def relay_to(self, service: Manifest) -> str:
        """A URL whose requests reach the Service's cluster IP, as those of a pod here would."""

    async def report(self, readiness: str) -> None:
        status = manifests.readiness(readiness)
        status["conditions"] += [
            {"type": kind, "status": "True"} for kind in self._image.conditions
        ]
        await self._patch_node(status)

    async def _patch_node(self, status: Manifest) -> None:
        await self._admin.patch("nodes", f"{self.name}/status", {"status": status})
