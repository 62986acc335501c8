"""One real node, in namespaces of its own, with a cable to the lab's network namespace."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from handover_lab.aws.ec2 import Instance
from handover_lab.cluster.admin import Manifest
from handover_lab.cluster.machine import Image, Machine, Surroundings
from handover_lab.network.balancer import CHECK
from handover_lab.network.sockets import exchange
from handover_lab.nodes import haproxy, settings, workloads
from handover_lab.processes import Tasks, tied_to_us, until
from handover_lab.toolchain import LabError

BOOT_SCRIPT = Path(__file__).with_name("boot.sh")
UNSHARE = (
    "unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--kill-child",
    "--mount-proc",
)  # fmt: skip
FIRST_RELAY_PORT = 9000


class RealMachine(Machine):
    def __init__(self, instance: Instance, image: Image, around: Surroundings) -> None:
        if image.conditions or image.is_dual_stack or not (image.joins and image.forwards):
            raise LabError(f"Only a stand-in can boot from this image: {image}")
        super().__init__(instance, image, around)
        # Each node has a /24: the lower half is for its cable, and the upper half for its pods.
        lab_number = around.subnet.partition(".")[2]
        network = f"10.{lab_number}.{instance.number}"
        self._router, self.address, self._pods = f"{network}.1", f"{network}.2", f"{network}.128/25"
        self._cable = f"node{lab_number}-{instance.number}"
        self._folder = Path(tempfile.mkdtemp(prefix=self._cable, dir=around.plane.folder))
        self._log = self._folder / "log"
        self._tasks = Tasks(around.crashes)
        self._write_settings()
        self._processes = [self._boot()]
        self._tasks.start(self._plug_in_and_watch(self._processes[0]))

    def power_off(self) -> None:
        self._tasks.cancel()
        if self._processes:
            # The cable goes first, so that no connection is closed politely.
            subprocess.run(["ip", "link", "delete", self._cable], capture_output=True)
        while self._processes:
            process = self._processes.pop()
            process.kill()
            process.wait()

    async def relay_to(self, service: Manifest) -> str:
        port = FIRST_RELAY_PORT + len(self._processes)
        destination = f"{service['spec']['clusterIP']}:{service['spec']['ports'][0]['port']}"
        config = haproxy.relay(f"{self.address}:{port}", destination)
        inside = ["nsenter", f"--target={self._processes[0].pid}", "--net"]
        self._processes.append(haproxy.start(self._folder / f"relay{port}.cfg", config, inside))
        await until(lambda: exchange(self.address, port, CHECK), f"a way to {destination}")
        return f"http://{self.address}:{port}/"

    def _write_settings(self) -> None:
        files = {
            "kubeconfig": self._around.plane.kubeconfig_through(self._router),
            "kubelet.json": json.dumps(settings.kubelet(self._provider_id, self._image.taints)),
            "kube-proxy.json": json.dumps(settings.kube_proxy(self.name, self._folder)),
            "cni.json": json.dumps(settings.cni(self._pods)),
            "containerd.toml": settings.containerd(self._folder),
            "crun": settings.crun(),
        }
        for name, text in files.items():
            (self._folder / name).write_text(text)
        (self._folder / "crun").chmod(0o755)
        (self._folder / "images.tar").write_bytes(workloads.image_archive(self._image.unready_apps))

    def _boot(self) -> subprocess.Popen[bytes]:
        # A real node takes as long to boot as the default image does, so only more is added.
        cni_seconds = max(0, self._image.ready_seconds - Image.ready_seconds)
        labels = ",".join(f"{key}={value}" for key, value in self._labels.items())
        node = [self.name, f"{self.address}/25", self._router, str(cni_seconds)]
        kubelet = [f"--node-ip={self.address}", f"--node-labels={labels}"]
        with self._log.open("wb") as log:
            return subprocess.Popen(
                [*UNSHARE, "bash", BOOT_SCRIPT, *node, *kubelet], cwd=self._folder,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, **tied_to_us(),
            )  # fmt: skip

    async def _plug_in_and_watch(self, node: subprocess.Popen[bytes]) -> None:
        def has_left_our_network() -> bool:
            self._check(node)
            return os.readlink(f"/proc/{node.pid}/ns/net") != os.readlink("/proc/self/ns/net")

        await until(has_left_our_network, f"the namespaces of {self.name}")
        commands = f"""link add {self._cable} type veth peer name eth0 netns {node.pid}
            address add {self._router}/25 dev {self._cable}
            link set {self._cable} up
            route add {self._pods} via {self.address}
        """
        subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
        await until(lambda: self._check(node), "the node to end", float("inf"))

    def _check(self, node: subprocess.Popen[bytes]) -> None:
        if node.poll() is not None:
            last_words = self._log.read_text(errors="replace")[-2000:]
            raise LabError(f"Node {self.name} stopped by itself: {last_words}")
