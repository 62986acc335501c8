"""The files that configure a real node. Its programs are told to manage no cgroup and no sysctl."""

import json
import os
import shlex
from pathlib import Path

from handover_lab.cluster.admin import Manifest
from handover_lab.nodes import packages
from handover_lab.nodes.workloads import PAUSE_IMAGE

EVICTION_SIGNALS = (
    "memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available",
    "imagefs.inodesFree",
)  # fmt: skip


def kubelet(provider_id: str, taints: tuple[dict[str, str], ...]) -> Manifest:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "providerID": provider_id,
        "registerWithTaints": taints,
        "address": "127.0.0.1",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "volumePluginDir": "/run/plugins",
        "resolvConf": "/run/resolv.conf",
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupsPerQOS": False,
        "cgroupDriver": "cgroupfs",
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        # The memory and the disks that it sees are the whole machine's.
        "failSwapOn": False,
        "evictionHard": dict.fromkeys(EVICTION_SIGNALS, "0%"),
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
    }


def kube_proxy(node: str, folder: Path) -> Manifest:
    timeouts = ("tcpEstablishedTimeout", "tcpCloseWaitTimeout", "udpTimeout", "udpStreamTimeout")
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(folder / "kubeconfig")},
        "hostnameOverride": node,
        "mode": "iptables",
        "iptables": {"localhostNodePorts": False},
        "oomScoreAdj": 0,
        # Zero leaves each of these sysctls as it is.
        "conntrack": {"maxPerCore": 0, "min": 0} | dict.fromkeys(timeouts, "0s"),
    }


def cni(pod_subnet: str) -> Manifest:
    addresses = {"type": "host-local", "subnet": pod_subnet, "routes": [{"dst": "10.0.0.0/8"}]}
    return {"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": addresses}]}


def containerd(folder: Path) -> str:
    unused = [f"snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")]
    disabled = [f"io.containerd.{name}" for name in (*unused, "internal.v1.opt")]
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    return f"""version = 2
disabled_plugins = {json.dumps(disabled)}
[plugins."io.containerd.monitor.v1.cgroups"]
no_prometheus = true
[{cri}]
sandbox_image = "{PAUSE_IMAGE}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
[{cri}.cni]
bin_dir = {json.dumps(str(packages.root() / "usr/lib/cni"))}
conf_dir = "/run/cni"
[{cri}.containerd]
snapshotter = "overlayfs"
[{cri}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[{cri}.containerd.runtimes.runc.options]
BinaryName = {json.dumps(str(folder / "crun"))}
"""


def crun() -> str:
    """A script, since containerd passes neither this option nor its own environment."""
    libraries, program = os.environ["LD_LIBRARY_PATH"], str(packages.program("crun"))
    return f"""#!/bin/sh
LD_LIBRARY_PATH={shlex.quote(libraries)} exec {shlex.quote(program)} --cgroup-manager=disabled "$@"
"""
