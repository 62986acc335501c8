"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback."""

import json
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Self

from handover_lab import toolchain
from handover_lab.cluster import certificates
from handover_lab.network.addresses import hold_port
from handover_lab.nodes import containment
from handover_lab.processes import tied_to_us

# Endpoint objects refuse loopback addresses, so the stand-in kube-proxy reads the pods instead.
CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,namespace,"
    "nodelifecycle,persistentvolume-binder,attachdetach"
)
START_SECONDS = 90
# The programs collect garbage less often than Go's default, since a lab is short of CPU first.
ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64", "GOGC": "300"}


class ControlPlane:
    def __init__(self, *, has_real_nodes: bool = False) -> None:
        if has_real_nodes:
            containment.require()
        self.has_real_nodes = has_real_nodes
        self.programs = toolchain.control_plane()
        self.folder = Path(tempfile.mkdtemp(prefix="handover-lab-"))
        self._held_ports = [hold_port() for _ in range(3)]
        self._etcd_port, self._peer_port, self._port = (
            held.getsockname()[1] for held in self._held_ports
        )
        # It stays open throughout, so that each lab in turn can serve the token webhook on it.
        self.webhook_socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self._port}"
        self.admin_token = secrets.token_hex(16)
        self.kubeconfig = self.folder / "admin.kubeconfig"
        self._key, self._certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        try:
            self._write_files()
            self._start_etcd()
            self.start_api_server()
            self.wait_until_ready()
            self._start_controllers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._processes):
            self._kill(name)
        for held in (*self._held_ports, self.webhook_socket):
            held.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def certificate(self) -> str:
        return self._certificate.read_text()

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.certificate)

    def kubeconfig_through(self, address: str) -> str:
        """For a real node, which cannot reach the lab's loopback."""
        cluster = {
            "server": f"https://{address}:{self._port}",
            "tls-server-name": "127.0.0.1",
            "certificate-authority": str(self._certificate),
        }
        return _kubeconfig(cluster, {"token": self.admin_token})

    def stop_api_server(self) -> None:
        self._kill("kube-apiserver")

    def start_api_server(self) -> None:
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            # Real nodes come from other addresses, in a network namespace that has no way in.
            f"--bind-address={'0.0.0.0' if self.has_real_nodes else '127.0.0.1'}",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            f"--tls-cert-file={self._certificate}",
            f"--tls-private-key-file={self._key}",
            "--service-account-issuer=handover-lab",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--authentication-token-webhook-config-file={self.folder / 'webhook.kubeconfig'}",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=0s",
        )

    def wait_until_ready(self) -> None:
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        direct = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls())
        opener = urllib.request.build_opener(*direct)
        give_up_at = time.monotonic() + START_SECONDS
        while time.monotonic() < give_up_at and self._processes["kube-apiserver"].poll() is None:
            try:
                opener.open(urllib.request.Request(f"{self.url}/readyz", None, headers), timeout=2)
            except OSError:
                time.sleep(0.1)
            else:
                return
        last_words = (self.folder / "kube-apiserver.log").read_text()[-400:]
        raise toolchain.LabError(f"kube-apiserver did not start: {last_words}")

    def _start_etcd(self) -> None:
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._start(
            "etcd", f"--data-dir={self.folder / 'etcd'}", "--unsafe-no-fsync",
            f"--listen-client-urls={client}", f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )  # fmt: skip

    def _start_controllers(self) -> None:
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        common += ["--kube-api-qps=200", "--kube-api-burst=400"]
        self._start("kube-scheduler", *common)
        # The stand-in reports a dead kubelet itself, on the lab's shorter time scale.
        patient = "--node-monitor-grace-period=12h", "--node-startup-grace-period=12h"
        # It would otherwise create this folder under /usr.
        plugins = f"--flex-volume-plugin-dir={self.folder / 'plugins'}"
        # The binder resumes an interrupted bind only at its next sync, and may need several.
        binding = "--pvclaimbinder-sync-period=1s"
        names = f"{CONTROLLERS},endpointslice" if self.has_real_nodes else CONTROLLERS
        self._start(
            "kube-controller-manager", *common, f"--controllers={names}", plugins, binding, *patient
        )

    def _write_files(self) -> None:
        certificates.write(self._key, self._certificate)
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        admin = {"server": self.url, "certificate-authority": str(self._certificate)}
        self.kubeconfig.write_text(_kubeconfig(admin, {"token": self.admin_token}))
        webhook = {"server": f"http://127.0.0.1:{self.webhook_socket.getsockname()[1]}/"}
        (self.folder / "webhook.kubeconfig").write_text(_kubeconfig(webhook, {}))

    def _start(self, name: str, *arguments: str) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [self.programs / name, *arguments], stdin=subprocess.DEVNULL, stdout=log,
                stderr=log, env=ENVIRONMENT, **tied_to_us(),
            )  # fmt: skip

    def _kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()


def _kubeconfig(cluster: dict[str, str], user: dict[str, str]) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
    )
