"""A stand-in for one node: its kubelet, and its pods as real HTTP servers."""

import asyncio
import itertools
import time
from datetime import UTC, datetime

from handover_lab.aws.ec2 import Instance
from handover_lab.cluster import manifests, pod_status
from handover_lab.cluster.admin import Manifest, is_deleting, is_ready
from handover_lab.cluster.kube_proxy import POD_PORT, KubeProxy
from handover_lab.cluster.machine import Image, Machine, Surroundings
from handover_lab.network.addresses import ipv6_of
from handover_lab.network.sockets import Listener, serve_requests
from handover_lab.processes import Tasks

SYNC_SECONDS = 10  # The kubelet renews its Lease and checks its pods' status this often.
CLEAN_UP_SECONDS = 0.2  # A pod's object outlives its containers by at least this.

_pod_numbers = itertools.count()


class StandIn(Machine):
    def __init__(self, instance: Instance, image: Image, around: Surroundings) -> None:
        super().__init__(instance, image, around)
        self.address = f"{around.subnet}.{instance.number // 250}.{instance.number % 250 + 1}"
        self.ready_at: float | None = None
        self._kubelet = Tasks(around.crashes)
        self._kubelet_runs = False
        self._proxy = KubeProxy(
            self.name, self.address, around.slices, around.services, around.nodes
        )
        self._servers: dict[str, Listener] = {}
        self._statuses: dict[str, Manifest] = {}  # These are of running pods, by UID.
        self._stopping: dict[str, asyncio.Event] = {}
        self._volumes: dict[str, set[str]] = {}  # The key is the UID of the pod that uses them.
        self._reporting = asyncio.Lock()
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

    async def relay_to(self, service: Manifest) -> str:
        return f"http://{self.address}:{await self._proxy.open_cluster_ip(service)}/"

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
        node = manifests.node(self.name, self._provider_id, self._labels, taints=image.taints)
        await self._admin.create(node, tolerate=(409,))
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
            await asyncio.sleep(SYNC_SECONDS)
            await self._renew_lease()
            await self._restore_readiness()

    async def _restore_readiness(self) -> None:
        """A `Ready` condition that someone else has set lasts only until the next sync."""
        for uid, pod in list(self._around.pods.on_node(self.name).items()):
            status = self._statuses.get(uid)
            is_running = pod["status"]["phase"] == "Running"
            if status and is_running and is_ready(pod) != is_ready({"status": status}):
                await self._patch_pod(pod, {"conditions": status["conditions"]})

    async def _patch_pod(self, pod: Manifest, status: Manifest) -> None:
        metadata = pod["metadata"]
        patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
        await self._admin.patch("pods", f"{metadata['name']}/status", patch, metadata["namespace"])

    async def _renew_lease(self) -> None:
        renewal = {"spec": {"renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}}
        metadata = {"name": self.name, "namespace": "kube-node-lease"}
        await self._admin.create({"kind": "Lease", "metadata": metadata}, tolerate=(409,))
        await self._admin.patch("leases", self.name, renewal, "kube-node-lease")

    async def _run_pod(self, pod: Manifest) -> None:
        metadata = pod["metadata"]
        uid, notes = metadata["uid"], metadata.get("annotations", {})
        await self._use_volumes(uid, await self._volumes_of(pod))
        while not (self._stopping[uid].is_set() or await self._are_attached(self._volumes[uid])):
            await asyncio.sleep(0.2)
        start_seconds = float(notes.get(manifests.START_SECONDS, self._image.pod_start_seconds))
        try:
            await asyncio.wait_for(self._stopping[uid].wait(), start_seconds)
        except TimeoutError:
            await self._serve(pod)
        await self._use_volumes(uid, set())
        await self._admin.delete("pods", metadata["name"], metadata["namespace"], uid)

    async def _serve(self, pod: Manifest) -> None:
        metadata, number = pod["metadata"], next(_pod_numbers)
        uid, notes = metadata["uid"], metadata.get("annotations", {})
        address = f"{self._around.subnet}.{10 + number // 250 % 240}.{number % 250 + 1}"
        server = self._servers[uid] = Listener(address, POD_PORT, serve_requests)
        app = metadata.get("labels", {}).get("app")
        works = manifests.NEVER_READY not in notes and app not in self._image.unready_apps
        if works:
            await server.start()
        addresses = [address, ipv6_of(address)] if self._image.is_dual_stack else [address]
        status = pod_status.running(pod, addresses, is_ready=works)
        await self._patch_pod(pod, status)
        self._statuses[uid] = status

        await self._stopping[uid].wait()
        # The grace period is read again and again, since a second delete can shorten it.
        began, stopping = time.time(), self._kubelet.start(_stop(pod, server))
        while not stopping.done() and time.time() < began + self._grace_seconds(uid):
            await asyncio.wait([stopping], timeout=0.1)
        was_killed = stopping.cancel()
        server.kill()
        del self._statuses[uid]
        await asyncio.sleep(CLEAN_UP_SECONDS)
        await self._patch_pod(pod, pod_status.stopped(pod, was_killed=was_killed))

    def _grace_seconds(self, uid: str) -> int:
        metadata = self._around.pods.objects.get(uid, {}).get("metadata", {})
        return int(metadata.get("deletionGracePeriodSeconds", 0))

    async def _volumes_of(self, pod: Manifest) -> set[str]:
        """By the names that a Node's status gives them."""
        names = set()
        for mount in pod["spec"].get("volumes", ()):
            if wanted := mount.get("persistentVolumeClaim", {}).get("claimName"):
                namespace = pod["metadata"]["namespace"]
                claim = await self._admin.get("persistentvolumeclaims", wanted, namespace)
                if bound := claim.get("spec", {}).get("volumeName"):
                    volume = await self._admin.get("persistentvolumes", bound)
                    if csi := volume.get("spec", {}).get("csi"):
                        names.add(f"kubernetes.io/csi/{csi['driver']}^{csi['volumeHandle']}")
        return names

    async def _use_volumes(self, uid: str, volumes: set[str]) -> None:
        """The attach-detach controller leaves a volume alone while it is reported in use."""
        before, self._volumes[uid] = self._volumes.get(uid, set()), volumes
        if before != volumes:
            async with self._reporting:
                in_use = {name for names in self._volumes.values() for name in names}
                await self._patch_node({"volumesInUse": sorted(in_use)})

    async def _are_attached(self, volumes: set[str]) -> bool:
        node = await self._admin.get("nodes", self.name) if volumes else {}
        listed = node.get("status", {}).get("volumesAttached") or ()
        return volumes <= {volume["name"] for volume in listed}


async def _stop(pod: Manifest, server: Listener) -> None:
    hook = pod["spec"]["containers"][0].get("lifecycle", {}).get("preStop", {})
    await asyncio.sleep(hook.get("sleep", {}).get("seconds", 0))
    await server.finish()  # SIGTERM
    await asyncio.sleep(
        float(pod["metadata"].get("annotations", {}).get(manifests.STOP_SECONDS, 0))
    )
