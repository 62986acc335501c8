"""A stand-in for kube-proxy: node ports, and the two kinds of health check."""

import asyncio
import random
from functools import partial

from handover_lab.cluster.admin import Manifest, Mirror, is_deleting, is_ready
from handover_lab.cluster.controller_rules import has_autoscaler_taint
from handover_lab.network.sockets import Listener, Reader, Writer, answer_with, drop, forward

POD_PORT = 8080
HEALTHZ_PORT = 10256


def node_port_of(service: Manifest) -> int | None:
    """That of its first port. A headless or ExternalName Service may have no ports."""
    return next((port.get("nodePort") for port in service["spec"].get("ports", ())), None)


def endpoints(service: Manifest, pods: Mirror, node: str | None = None) -> list[Manifest]:
    """Its Ready pods, terminating ones included. A Service with no selector has none."""
    selector = service["spec"].get("selector")
    return [
        pod
        for pod in pods.all()
        if selector
        and selector.items() <= pod["metadata"].get("labels", {}).items()
        and node in (None, pod["spec"].get("nodeName"))
        and is_ready(pod)
    ]


class KubeProxy:
    def __init__(
        self, node: str, address: str, pods: Mirror, services: Mirror, nodes: Mirror | None = None
    ) -> None:
        self.forwards = False
        self._node = node
        self._address = address
        self._pods = pods
        self._services = services
        self._nodes = nodes
        self._listeners: dict[int, Listener] = {}

    async def run(self) -> None:
        while True:
            wanted = {HEALTHZ_PORT: partial(answer_with, self._is_healthy)}
            for service in self._services.all():
                if port := node_port_of(service):
                    wanted[port] = partial(self._route, service)
                if port := service["spec"].get("healthCheckNodePort"):
                    wanted[port] = partial(answer_with, partial(self._has_local_pod, service))
            for port in wanted.keys() - self._listeners.keys():
                self._listeners[port] = Listener(self._address, port, wanted[port])
                await self._listeners[port].start()
            await asyncio.sleep(0.25)

    async def open_cluster_ip(self, service: Manifest) -> int:
        """Loopback has no cluster IPs, so the Service gets a port of the node."""
        listener = Listener(self._address, 0, partial(self._route, service))
        await listener.start()
        self._listeners[listener.port] = listener
        return listener.port

    def stop(self) -> None:
        for listener in self._listeners.values():
            listener.kill()

    def _is_healthy(self) -> bool:
        """Readiness, cordons and labels make no difference."""
        node = self._nodes.named(self._node) if self._nodes else None
        return not (node and has_autoscaler_taint(node))

    def _has_local_pod(self, service: Manifest) -> bool:
        return not all(map(is_deleting, endpoints(service, self._pods, self._node)))

    async def _route(self, service: Manifest, reader: Reader, writer: Writer) -> None:
        local = service["spec"].get("externalTrafficPolicy") == "Local"
        backends = endpoints(service, self._pods, self._node if local else None)
        # Terminating pods get traffic only when there are no others.
        choices = [pod for pod in backends if not is_deleting(pod)] or backends
        if choices and self.forwards:
            await forward(reader, writer, random.choice(choices)["status"]["podIP"], POD_PORT)
        elif not choices and endpoints(service, self._pods):
            await drop(reader)
        else:
            writer.transport.abort()  # The connection is refused.
