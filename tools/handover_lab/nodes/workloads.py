"""What real pods run: the container images, and the changes that a manifest needs for them."""

import hashlib
import io
import json
import math
import platform
import re
import subprocess
import tarfile
from copy import deepcopy
from functools import cache
from pathlib import Path

from handover_lab.cluster import manifests
from handover_lab.cluster.admin import Manifest
from handover_lab.cluster.kube_proxy import POD_PORT
from handover_lab.nodes import packages
from handover_lab.toolchain import LabError

WEB_IMAGE, PAUSE_IMAGE = "lab.invalid/nginx:1", "lab.invalid/pause:1"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
ECHO_MODULE = "usr/lib/nginx/modules/ngx_http_echo_module.so"
IDLE = "daemon off; pid /tmp/nginx.pid; error_log stderr; events {}"
SERVING = f"""load_module /{ECHO_MODULE};
{IDLE}
http {{
  access_log off;
  client_body_temp_path /tmp/body; proxy_temp_path /tmp/proxy; fastcgi_temp_path /tmp/fastcgi;
  uwsgi_temp_path /tmp/uwsgi; scgi_temp_path /tmp/scgi;
  server {{
    listen {POD_PORT};
    location = / {{ echo_sleep $arg_seconds; echo ok; }}
    location = /healthz {{ return 200; }}
  }}
}}
"""
START = """#!/bin/busybox sh
case " $UNREADY_APPS " in *" $APP "*) role=idle ;; *) role=serving ;; esac
exec /bin/nginx -e stderr -c /etc/$role.conf
"""
TEXT_FILES = {
    "bin/start": START,
    "etc/idle.conf": IDLE,
    "etc/serving.conf": SERVING,
    "etc/passwd": "root:x:0:0::/:\nnobody:x:65534:65534::/:\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "tmp/.keep": "",
}


def for_real_nodes(manifest: Manifest) -> Manifest:
    manifest = deepcopy(manifest)
    spec = manifest.get("spec", {})
    if manifest["kind"] == "Service":
        for port in spec.get("ports", ()):
            port["targetPort"] = POD_PORT
    elif manifest["kind"] == "Pod" or "template" in spec:
        _run_nginx(spec.get("template", manifest))
    return manifest


def image_archive(unready_apps: tuple[str, ...]) -> bytes:
    """Both images, for `ctr images import`. In the pods of these apps, nginx serves nothing."""
    web = {
        "Entrypoint": ["/bin/start"],
        "Env": [f"UNREADY_APPS={' '.join(unready_apps)}"],
        "StopSignal": "SIGQUIT",  # The official image has this too: open requests may finish.
    }
    settings = {WEB_IMAGE: web, PAUSE_IMAGE: {"Entrypoint": ["/bin/catatonit", "-P"]}}
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(_layer()).hexdigest()}"]}
    common = {"os": "linux", "architecture": ARCHITECTURES[platform.machine()], "rootfs": layers}
    files, index = {"layer.tar": _layer()}, []
    for number, (name, config) in enumerate(settings.items()):
        files[f"{number}.json"] = json.dumps(common | {"config": config}).encode()
        index.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    return _tar(files | {"manifest.json": json.dumps(index).encode()})


def _run_nginx(pod: Manifest) -> None:
    notes = pod["metadata"].get("annotations", {})
    if unsupported := notes.keys() & {manifests.STOP_SECONDS, manifests.NEVER_READY}:
        raise LabError(f"Only a stand-in kubelet knows {', '.join(sorted(unsupported))}.")
    pod["spec"] |= {"dnsPolicy": "Default", "enableServiceLinks": False}
    pod["spec"]["containers"][0] |= {
        "image": WEB_IMAGE,
        "imagePullPolicy": "Never",
        "env": [{"name": "APP", "value": pod["metadata"]["labels"]["app"]}],
        # A real node offers only the cores that this machine has.
        "resources": {"requests": {"cpu": "10m"}},
        "readinessProbe": {
            "httpGet": {"path": "/healthz", "port": POD_PORT},
            "initialDelaySeconds": math.ceil(float(notes.get(manifests.START_SECONDS, 0))),
            "periodSeconds": 1,
        },
    }


@cache
def _layer() -> bytes:
    sources = {f"bin/{name}": packages.program(name) for name in ("nginx", "busybox", "catatonit")}
    linked = subprocess.check_output(["ldd", sources["bin/nginx"]], text=True)
    for library in map(Path, re.findall(r"(/\S+) \(0x", linked)):
        inside = str(library).removeprefix(str(packages.root())).lstrip("/")
        sources[inside] = library
    sources[ECHO_MODULE] = packages.root() / ECHO_MODULE
    texts = {name: text.encode() for name, text in TEXT_FILES.items()}
    return _tar({name: source.read_bytes() for name, source in sources.items()} | texts)


def _tar(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
