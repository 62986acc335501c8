"""A stand-in for one node: its kubelet, and its pods as real HTTP servers."""

import asyncio
import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime

from handover_lab.aws.ec2 import Instance
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import Admin, Manifest, Mirror, is_deleting
from handover_lab.cluster.kube_proxy import POD_PORT, KubeProxy
from handover_lab.network.sockets import Listener, serve_requests
from handover_lab.processes import Tasks

_pod_numbers = itertools.count()


@dataclass
class Image:
    """How nodes behave from boot. Changing it affects the nodes that boot afterwards."""

    joins: bool = True
    join_seconds: float = 0.3
    ready_seconds: float = 1  # from joining; until then the node forwards no traffic
    forwards: bool = True
    pod_start_seconds: float = 0.5
    detach_seconds: float = 2
    labels: dict[str, str] = field(default_factory=dict)
    name_prefix: str = ""  # in place of the private DNS name


@dataclass(frozen=True)
class Surroundings:
    admin: Admin
    pods: Mirror
    services: Mirror
    subnet: str  # the first two octets of all addresses
    crashes: list[BaseException]


class Machine:
    def __init__(self, instance: Instance, image: Image, around: Surroundings) -> None:
        self.instance_id = instance.id
        custom = f"{image.name_prefix}{instance.number}"
        self.name = custom if image.name_prefix else instance.dns_name
        self.address = f"{around.subnet}.{instance.number // 250}.{instance.number % 250 + 1}"
        self.ready_at: float | None = None
        self._provider_id = f"aws:///{instance.zone}/{instance.id}"
        self._image = image
        self._around = around
        self._admin = around.admin
        self._kubelet = Tasks(around.crashes)
        self._kubelet_runs = False
        self._proxy = KubeProxy(self.name, self.address, around.pods, around.services)
        self._servers: dict[str, Listener] = {}
        self._stopping: dict[str, asyncio.Event] = {}
        self._volumes: set[str] = set()
        if image.joins:
            self._kubelet.start(self._boot())

    def power_off(self) -> None:
        """Nothing gets any grace: every socket closes at once."""
        self.stop_kubelet()
        self._proxy.stop()
        for server in self._servers.values():
            server.kill()

    def stop_kubelet(self) -> None:
        self._kubelet_runs = False
        self._kubelet.cancel()

    async def report(self, readiness: str) -> None:
        await self._patch_node(manifests.readiness(readiness))

    def sync_pods(self) -> None:
        if not self._kubelet_runs:
            return
        pods = self._around.pods.on_node(self.name)
        for uid, pod in pods.items():
            if pod["spec"].get("nodeName") == self.name and uid not in self._stopping:
                self._stopping[uid] = asyncio.Event()
                self._kubelet.start(self._run_pod(pod))
        for uid, stopping in self._stopping.items():
            if uid not in pods or is_deleting(pods[uid]):
                stopping.set()

    async def _boot(self) -> None:
        image = self._image
        await asyncio.sleep(image.join_seconds)
        await self._admin.create(
            manifests.node(self.name, self._provider_id, image.labels), tolerate=(409,)
        )
        await self.report("False")
        self._kubelet.start(self._proxy.run())
        await asyncio.sleep(image.ready_seconds)
        self._proxy.forwards = image.forwards
        await self._renew_lease()
        await self.report("True")
        self.ready_at = datetime.now(UTC).timestamp()
        self._kubelet_runs = True
        self.sync_pods()
        while True:
            await asyncio.sleep(10)
            await self._renew_lease()

    async def _renew_lease(self) -> None:
        renewal = {"spec": {"renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}}
        metadata = {"name": self.name, "namespace": "kube-node-lease"}
        await self._admin.create({"kind": "Lease", "metadata": metadata}, tolerate=(409,))
        await self._admin.patch("leases", self.name, renewal, "kube-node-lease")

    async def _run_pod(self, pod: Manifest) -> None:
        metadata = pod["metadata"]
        uid, notes = metadata["uid"], metadata.get("annotations", {})
        claims = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", ()))
        volumes = {f"kubernetes.io/csi/lab^{claim['claimName']}" for claim in claims if claim}
        await self._set_volumes(self._volumes | volumes)
        start_seconds = float(notes.get(manifests.START_SECONDS, self._image.pod_start_seconds))
        try:
            await asyncio.wait_for(self._stopping[uid].wait(), start_seconds)
        except TimeoutError:
            await self._serve(pod)
        await self._admin.delete("pods", metadata["name"], metadata["namespace"], uid)
        if volumes:
            await asyncio.sleep(self._image.detach_seconds)
            await self._set_volumes(self._volumes - volumes)

    async def _serve(self, pod: Manifest) -> None:
        metadata, number = pod["metadata"], next(_pod_numbers)
        uid, notes = metadata["uid"], metadata.get("annotations", {})
        address = f"{self._around.subnet}.{10 + number // 250 % 240}.{number % 250 + 1}"
        server = self._servers[uid] = Listener(address, POD_PORT, serve_requests)
        works = manifests.NEVER_READY not in notes
        if works:
            await server.start()
        status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
        patch = {"metadata": {"uid": uid}, "status": status | manifests.readiness(str(works))}
        await self._admin.patch("pods", f"{metadata['name']}/status", patch, metadata["namespace"])

        await self._stopping[uid].wait()
        deleted = self._around.pods.objects.get(uid, {}).get("metadata", {})
        hook = pod["spec"]["containers"][0].get("lifecycle", {}).get("preStop", {})
        try:
            async with asyncio.timeout(deleted.get("deletionGracePeriodSeconds", 0)):
                await asyncio.sleep(hook.get("sleep", {}).get("seconds", 0))
                await server.finish()  # SIGTERM
                await asyncio.sleep(float(notes.get(manifests.STOP_SECONDS, 0)))
        except TimeoutError:
            server.kill()

    async def _set_volumes(self, volumes: set[str]) -> None:
        if volumes != self._volumes:
            self._volumes = volumes
            attached = [{"name": name, "devicePath": ""} for name in sorted(volumes)]
            await self._patch_node({"volumesAttached": attached})

    async def _patch_node(self, status: Manifest) -> None:
        await self._admin.patch("nodes", f"{self.name}/status", {"status": status})
