"""The lab's own client of the API server. It shares no code with the product's."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp

from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.toolchain import LabError

Manifest = dict[str, Any]

BALLAST_LABEL = "lab/ballast"
OUTAGE_SECONDS = 120
POD_STATUS = re.compile("/pods/[^/]+/status$")
GROUPS = {
    "apps/v1": ("deployments", "replicasets", "statefulsets", "daemonsets"),
    "batch/v1": ("jobs",),
    "networking.k8s.io/v1": ("ingresses",),
    "storage.k8s.io/v1": ("volumeattachments",),
    "admissionregistration.k8s.io/v1": (
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ),
    "policy/v1": ("poddisruptionbudgets",),
    "coordination.k8s.io/v1": ("leases",),
    "rbac.authorization.k8s.io/v1": ("clusterroles", "clusterrolebindings"),
    "apiextensions.k8s.io/v1": ("customresourcedefinitions",),
    "elbv2.k8s.aws/v1beta1": ("targetgroupbindings",),
}
CLUSTER_WIDE = (
    "nodes",
    "namespaces",
    "persistentvolumes",
    "cluster",
    "customresource",
    "volumeattachments",
    "mutating",
    "validating",
)


def url_of(resource: str, name: str = "", namespace: str | None = "default") -> str:
    group = next(
        (f"/apis/{g}" for g, resources in GROUPS.items() if resource in resources), "/api/v1"
    )
    scoped = namespace and not (
        resource.startswith(CLUSTER_WIDE) and resource != "persistentvolumeclaims"
    )
    scope = f"/namespaces/{namespace}" if scoped else ""
    return f"{group}{scope}/{resource}/{name}".removesuffix("/")


def is_ready(manifest: Manifest) -> bool:
    conditions = manifest.get("status", {}).get("conditions", ())
    return any(
        (condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions
    )


def is_deleting(manifest: Manifest) -> bool:
    return "deletionTimestamp" in manifest["metadata"]


class Admin:
    def __init__(self, plane: ControlPlane) -> None:
        self.session = aiohttp.ClientSession(
            plane.url,
            headers={"Authorization": f"Bearer {plane.admin_token}"},
            connector=aiohttp.TCPConnector(ssl=plane.tls()),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=5),
            read_bufsize=2**20,
        )

    async def request(
        self, method: str, url: str, body: Manifest | None = None, tolerate: tuple[int, ...] = ()
    ) -> Manifest:
        """Outlasts an outage of the API server, as a kubelet would."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        if method == "PATCH" and POD_STATUS.search(url):
            kind = f"strategic-{kind}"  # Its conditions have many writers, and merge by type.
        headers, data = {"Content-Type": f"application/{kind}"}, json.dumps(body) if body else None
        for _ in range(OUTAGE_SECONDS * 5):
            with suppress(aiohttp.ClientError):
                async with self.session.request(method, url, data=data, headers=headers) as answer:
                    text = await answer.text()
                if answer.status < 300:
                    return dict(json.loads(text))
                if answer.status in tolerate:
                    return {}
                if answer.status < 500 and answer.status != 429:
                    raise LabError(f"{method} {url} gave {answer.status}: {text}")
            await asyncio.sleep(0.2)
        raise LabError(f"The API server did not answer {method} {url}.")

    async def create(self, *manifests: Manifest, tolerate: tuple[int, ...] = ()) -> None:
        for manifest in manifests:
            namespace = manifest["metadata"].get("namespace", "default")
            kind = re.sub("y$", "ie", manifest["kind"].lower())
            url = url_of(kind + ("es" if kind.endswith("s") else "s"), "", namespace)
            await self.request("POST", url, manifest, tolerate)

    async def get(self, resource: str, name: str, namespace: str = "default") -> Manifest:
        """Empty if there is none."""
        return await self.request("GET", url_of(resource, name, namespace), tolerate=(404,))

    async def items(self, resource: str) -> list[Manifest]:
        listed = await self.request("GET", url_of(resource, "", None), tolerate=(404,))
        return list(listed.get("items", ()))

    async def patch(
        self, resource: str, name: str, patch: Manifest, namespace: str = "default"
    ) -> None:
        await self.request("PATCH", url_of(resource, name, namespace), patch, (404, 409, 422))

    async def delete(
        self, resource: str, name: str, namespace: str = "default", uid: str = ""
    ) -> None:
        options = {"gracePeriodSeconds": 0} | ({"preconditions": {"uid": uid}} if uid else {})
        await self.request("DELETE", url_of(resource, name, namespace), options, (404, 409))

    async def empty_cluster(self) -> None:
        """Lets the next lab reuse this control plane."""
        for resource in (
            "mutatingwebhookconfigurations", "validatingwebhookconfigurations", "jobs",
            "deployments", "statefulsets", "daemonsets", "replicasets", "poddisruptionbudgets",
            "targetgroupbindings", "customresourcedefinitions", "services", "pods", "nodes",
            "persistentvolumeclaims", "persistentvolumes", "ingresses",
        ):  # fmt: skip
            while remaining := [
                item["metadata"]
                for item in await self.items(resource)
                if item["metadata"]["name"] != "kubernetes"
            ]:
                for metadata in remaining:
                    name, namespace = metadata["name"], metadata.get("namespace", "")
                    if resource == "pods" and metadata.get("finalizers"):
                        await self.patch(
                            resource, name, {"metadata": {"finalizers": None}}, namespace
                        )
                    await self.delete(resource, name, namespace)
        ours = "?labelSelector=app.kubernetes.io/name=node-handover"
        for resource in (
            "clusterroles", "clusterrolebindings",
            "validatingadmissionpolicies", "validatingadmissionpolicybindings",
        ):  # fmt: skip
            await self.request("DELETE", url_of(resource) + ours)
        await self.request("DELETE", url_of("events") + "?fieldSelector=source=node-handover")


class Mirror:
    """A watched copy of one kind of object, by UID."""

    def __init__(self, admin: Admin, resource: str) -> None:
        self._admin = admin
        self._url = url_of(resource, "", None) + f"?labelSelector=!{BALLAST_LABEL}"
        self.objects: dict[str, Manifest] = {}
        self.listeners: list[Callable[[], None]] = []
        self._by_node: dict[str, dict[str, Manifest]] = {}
        self._changed: Manifest | None = None  # None after a list, when any may have

    def all(self) -> list[Manifest]:
        return list(self.objects.values())

    def named(self, name: str) -> Manifest | None:
        return next(
            (manifest for manifest in self.all() if manifest["metadata"]["name"] == name), None
        )

    def on_node(self, name: str) -> dict[str, Manifest]:
        """The pods that are bound to it, by UID."""
        return self._by_node.get(name, {})

    def changed_on(self, node: str) -> bool:
        """For a listener: whether the change that it is told of may concern that node."""
        return self._changed is None or _node_of(self._changed) == node

    async def run(self) -> None:
        while True:
            listed = await self._admin.request("GET", self._url, tolerate=(403,))
            with suppress(aiohttp.ClientError, KeyError):
                self._replace(listed["items"])
                await self._watch(listed["metadata"]["resourceVersion"])
            await asyncio.sleep(0.2)

    async def _watch(self, version: str) -> None:
        url = f"{self._url}&watch=true&resourceVersion={version}"
        async with self._admin.session.get(url) as answer:
            async for line in answer.content:
                event = json.loads(line)
                if event["type"] == "DELETED":
                    self._remove(event["object"])
                else:
                    self._put(event["object"])
                self._notify(event["object"])

    def _replace(self, items: list[Manifest]) -> None:
        self.objects, self._by_node = {}, {}
        for manifest in items:
            self._put(manifest)
        self._notify(None)

    def _put(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        self.objects[uid] = manifest
        if node := _node_of(manifest):  # A pod never moves once it is bound.
            self._by_node.setdefault(node, {})[uid] = manifest

    def _remove(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        self.objects.pop(uid, None)
        self.on_node(_node_of(manifest)).pop(uid, None)

    def _notify(self, changed: Manifest | None) -> None:
        self._changed = changed
        for listener in self.listeners:
            listener()


def _node_of(manifest: Manifest) -> str:
    return str(manifest.get("spec", {}).get("nodeName", ""))
