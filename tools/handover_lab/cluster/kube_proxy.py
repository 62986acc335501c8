"""A stand-in for kube-proxy: node ports, and the two kinds of health check."""

import asyncio
import random
from dataclasses import dataclass
from functools import partial

from handover_lab.cluster.admin import Manifest, Mirror, is_deleting, is_ready
from handover_lab.cluster.controller_rules import has_autoscaler_taint
from handover_lab.network.sockets import Listener, Reader, Writer, answer_with, drop, forward

POD_PORT = 8080
HEALTHZ_PORT = 10256
MIN_SYNC_SECONDS = 1
HOP_SECONDS = 0.1  # News of a pod takes this long to reach its slice, and again to reach a node.


def node_port_of(service: Manifest) -> int | None:
    """That of its first port. A headless or ExternalName Service may have no ports."""
    return next((port.get("nodePort") for port in service["spec"].get("ports", ())), None)


def endpoints(service: Manifest, pods: Mirror) -> list[Manifest]:
    """Its Ready pods, terminating ones included. A Service with no selector has none."""
    selector = service["spec"].get("selector")
    return [
        pod
        for pod in pods.all()
        if selector
        and selector.items() <= pod["metadata"].get("labels", {}).items()
        and is_ready(pod)
    ]


@dataclass(frozen=True)
class Endpoint:
    address: str
    node: str
    is_terminating: bool


class EndpointSlices:
    """Each Service's endpoints, as the EndpointSlice controller last published them."""

    def __init__(self, pods: Mirror, services: Mirror) -> None:
        self.published: dict[str, set[Endpoint]] = {}  # The key is the Service's UID.
        self._pods = pods
        self._services = services
        self._changed = asyncio.Event()
        for mirror in (pods, services):
            mirror.listeners.append(self._changed.set)

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(HOP_SECONDS)
            self._changed.clear()
            self.published = {
                uid: {
                    Endpoint(pod["status"]["podIP"], pod["spec"]["nodeName"], is_deleting(pod))
                    for pod in endpoints(service, self._pods)
                }
                for uid, service in self._services.objects.items()
            }


class KubeProxy:
    def __init__(
        self, node: str, address: str, slices: EndpointSlices, services: Mirror, nodes: Mirror
    ) -> None:
        self.forwards = False
        self._node = node
        self._address = address
        self._slices = slices
        self._services = services
        self._nodes = nodes
        self._rules: dict[str, set[Endpoint]] = {}
        self._listeners: dict[int, Listener] = {}

    async def run(self) -> None:
        """It syncs at most once a second, so the second of two changes is seen that much later."""
        while True:
            await self._open_ports()
            if self._rules != self._slices.published:
                self._rules = self._slices.published
                await asyncio.sleep(MIN_SYNC_SECONDS)
            else:
                await asyncio.sleep(HOP_SECONDS)

    async def open_cluster_ip(self, service: Manifest) -> int:
        """Loopback has no cluster IPs, so the Service gets a port of the node."""
        listener = Listener(self._address, 0, partial(self._route, service))
        await listener.start()
        self._listeners[listener.port] = listener
        return listener.port

    def stop(self) -> None:
        for listener in self._listeners.values():
            listener.kill()

    async def _open_ports(self) -> None:
        wanted = {HEALTHZ_PORT: partial(answer_with, self._is_healthy)}
        for service in self._services.all():
            if port := node_port_of(service):
                wanted[port] = partial(self._route, service)
            if port := service["spec"].get("healthCheckNodePort"):
                wanted[port] = partial(answer_with, partial(self._has_local_pod, service))
        for port in wanted.keys() - self._listeners.keys():
            self._listeners[port] = Listener(self._address, port, wanted[port])
            await self._listeners[port].start()

    def _is_healthy(self) -> bool:
        """Readiness, cordons and labels make no difference."""
        node = self._nodes.named(self._node)
        return not (node and has_autoscaler_taint(node))

    def _endpoints(self, service: Manifest, *, local: bool) -> list[Endpoint]:
        known = self._rules.get(service["metadata"]["uid"], ())
        return [each for each in known if each.node == self._node or not local]

    def _has_local_pod(self, service: Manifest) -> bool:
        return not all(each.is_terminating for each in self._endpoints(service, local=True))

    async def _route(self, service: Manifest, reader: Reader, writer: Writer) -> None:
        local = service["spec"].get("externalTrafficPolicy") == "Local"
        backends = self._endpoints(service, local=local)
        # Terminating pods get traffic only when there are no others.
        choices = [each for each in backends if not each.is_terminating] or backends
        if choices and self.forwards:
            await forward(reader, writer, random.choice(choices).address, POD_PORT)
        elif not choices and self._endpoints(service, local=False):
            await drop(reader)
        else:
            writer.transport.abort()  # The connection is refused.
