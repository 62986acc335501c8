"""Reads and writes Kubernetes objects. No read grows with the cluster's pods."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from handover import names
from handover.aws.api import Reply
from handover.errors import ClusterUnavailable, Conflict, OutOfTime, Refused, ignoring
from handover.kube.api import Answer, Kube
from handover.model.controllers import DisruptionBudget
from handover.model.objects import Binding, Node, Object, Pod, Service
from handover.model.selectors import Selector
from handover.model.volumes import VolumeClaim
from handover.text import first_problem, printable, shortened

PAGE = 250
API_GROUPS = {
    **dict.fromkeys(("daemonsets", "deployments", "replicasets", "statefulsets"), "apis/apps/v1"),
    "jobs": "apis/batch/v1",
    "ingresses": "apis/networking.k8s.io/v1",
    "httproutes": "apis/gateway.networking.k8s.io/v1",
    "grpcroutes": "apis/gateway.networking.k8s.io/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "poddisruptionbudgets": "apis/policy/v1",
    "storageclasses": "apis/storage.k8s.io/v1",
    "volumeattachments": "apis/storage.k8s.io/v1",
    "targetgroupbindings": "apis/elbv2.k8s.aws/v1beta1",
}
EVENT_KINDS: dict[type[Object], dict[str, str]] = {
    Node: {"apiVersion": "v1", "kind": "Node"},
    Pod: {"apiVersion": "v1", "kind": "Pod"},
    VolumeClaim: {"apiVersion": "v1", "kind": "PersistentVolumeClaim"},
    DisruptionBudget: {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"},
}
# Steps need these whole, and in a large cluster one step may be too short to read them.
RESUMABLE = ("daemonsets", "nodes", "persistentvolumes", "services", "targetgroupbindings")

T = TypeVar("T", bound=Object)


def is_pause(error: Exception) -> bool:
    """A list that this error interrupts goes on from its last page when it is next asked for."""
    is_throttled = isinstance(error, ClusterUnavailable) and error.is_throttling
    return is_throttled or isinstance(error, OutOfTime)


def path(resource: str, namespace: str = "", name: str = "") -> str:
    parts = [*(["namespaces", namespace] if namespace else []), resource, *([name] if name else [])]
    escaped = "/".join(quote(part, safe="") for part in parts)
    return f"/{API_GROUPS.get(resource, 'api/v1')}/{escaped}"


def require(answer: Answer, what: str, *, is_refusal: bool = False) -> Reply:
    if not answer.ok:
        detail = f"the cluster answered {answer.status} to {what}: {answer.message}"
        raise (Refused if is_refusal else ClusterUnavailable)(detail, str(answer.status))
    return answer.body


class Cluster:
    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.selectors: dict[object, Selector] = {}  # by owner, for `workloads.selector_of`
        # The query for each list's next page, and the objects of the pages before it.
        self._paused: dict[object, tuple[dict[str, str | int], list[Any]]] = {}

    def get(self, view: type[T], resource: str, name: str, namespace: str = "") -> T | None:
        answer = self.kube.request("GET", path(resource, namespace, name))
        return None if _is_not_found(answer) else _parse(view, require(answer, f"get {resource}"))

    def each(
        self, view: type[T], resource: str, namespace: str = "", page: int = PAGE, **selectors: str
    ) -> Iterator[T]:
        """Pages are fetched as they are needed, so stopping early saves the rest."""
        key, where = (view, resource, page), path(resource, namespace)
        is_resumable = resource in RESUMABLE and not (namespace or selectors)
        paused = self._paused.pop(key, None) if is_resumable else None
        query, objects = paused or ({"limit": page, **selectors}, [])
        while True:
            try:
                body = require(self.kube.request("GET", where, query), f"list {resource}")
            except (ClusterUnavailable, OutOfTime) as error:
                if paused and isinstance(error, ClusterUnavailable) and error.code == "410":
                    # A continue token expires after about five minutes.
                    paused, query, objects = None, {"limit": page}, []
                    continue
                if is_resumable and is_pause(error) and "continue" in query:
                    self._paused[key] = query, objects
                raise
            if "items" not in body:
                raise ClusterUnavailable(f"the cluster's list of {resource} has no items")
            if paused:  # only now is it known that its earlier pages still count
                yield from objects
                paused = None
            for raw in body["items"] or ():
                yield (parsed := _parse(view, raw))
                objects += [parsed] if is_resumable else []
            if not (token := body.get("metadata", {}).get("continue")):
                return
            # A small first page often suffices. If it does not, there may be thousands.
            limit = int(query["limit"])
            query |= {"continue": token, "limit": max(limit, min(4 * limit, PAGE))}

    def pods(
        self, namespace: str = "", labels: object = "", fields: str = "", page: int = PAGE
    ) -> Iterator[Pod]:
        selectors = {"labelSelector": str(labels), "fieldSelector": fields}
        return self.each(Pod, "pods", namespace, page, **{k: v for k, v in selectors.items() if v})

    def pods_on(self, node: Node | str) -> tuple[Pod, ...]:
        return tuple(self.pods(fields=f"spec.nodeName={node}"))

    def services(self) -> tuple[Service, ...]:
        return tuple(self.each(Service, "services"))

    def bindings(self) -> tuple[Binding, ...]:
        with ignoring("404"):  # The controller's CRD is not installed.
            return tuple(self.each(Binding, "targetgroupbindings"))
        return ()

    def patch(self, resource: str, target: Object, patch: Mapping[str, Any]) -> None:
        """Applies only to the version that was read, so it cannot undo someone else's write."""
        metadata = {**patch.get("metadata", {}), "resourceVersion": target.version}
        self._patch(resource, target, {**patch, "metadata": metadata})

    def mark_unready(self, pod: Pod, now: float) -> None:
        """The kubelet undoes this at its next status sync, within ten seconds."""
        condition = {"type": "Ready", "status": "False", "lastTransitionTime": _timestamp(now)}
        condition |= {"reason": names.CUT_OFF_REASON, "message": "It is about to be evicted."}
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        self._patch("pods", pod, patch, "/status")

    def _patch(self, resource: str, target: Object, patch: dict[str, Any], part: str = "") -> None:
        where = path(resource, target.namespace, target.name) + part
        answer = self.kube.request("PATCH", where, body=patch)
        if answer.status == 409 or _is_not_found(answer):
            raise Conflict(f"{target} changed since it was read")
        # A webhook that is down refuses with a 500.
        is_refusal = answer.status in (400, 403, 422) or "webhook" in answer.message
        require(answer, f"patch {resource}", is_refusal=is_refusal)

    def evict(self, pod: Pod, *, dry_run: bool = False, if_unchanged: bool = False) -> str | None:
        """Why the pod stays, or None if it is going or gone."""
        same = {"uid": pod.uid} | ({"resourceVersion": pod.version} if if_unchanged else {})
        options = {"preconditions": same} | ({"dryRun": ["All"]} if dry_run else {})
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": options,
        }
        where = path("pods", pod.namespace, pod.name) + "/eviction"
        answer = self.kube.request("POST", where, body=eviction)
        if if_unchanged and answer.status == 409:
            raise Conflict(f"{pod} changed since it was read")
        return _refusal(pod, answer)

    def delete(self, pod: Pod, grace_seconds: int) -> str | None:
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds}
        where = path("pods", pod.namespace, pod.name)
        return _refusal(pod, self.kube.request("DELETE", where, body=options))

    def surge(self, pod: Pod) -> None:
        """Without its hash label the pod serves on, and its ReplicaSet starts another."""
        assert pod.controller
        self._relabel(pod, None, pod.controller.name, pod.labels.get(names.TEMPLATE_HASH_LABEL))

    def undo_surge(self, pod: Pod) -> None:
        self._relabel(pod, pod.annotations.get(names.SURGED_HASH_ANNOTATION), None, None)

    def _relabel(self, pod: Pod, label: str | None, owner: str | None, kept: str | None) -> None:
        ours = {names.SURGED_FROM_ANNOTATION: owner, names.SURGED_HASH_ANNOTATION: kept}
        metadata = {"labels": {names.TEMPLATE_HASH_LABEL: label}, "annotations": ours}
        self.patch("pods", pod, {"metadata": metadata})

    def post_event(
        self, target: Object, reason: str, text: str, now: float, *, kind: str, name: str = ""
    ) -> None:
        """In the object's own namespace, unless an Event of this name is there already."""
        about = target.model_dump(include={"name", "namespace", "uid"}, exclude_defaults=True)
        event = {
            "metadata": {"name": name} if name else {"generateName": "node-handover."},
            "involvedObject": EVENT_KINDS[type(target)] | about,
            "reason": reason,
            "message": printable(text),
            "type": kind,
            "source": {"component": "node-handover"},
            "firstTimestamp": _timestamp(now),
            "lastTimestamp": _timestamp(now),
            "count": 1,
        }
        where = path("events", target.namespace or "default")
        # A namespace that is being deleted, or is over its quota, refuses it for good.
        with ignoring("403", "404", "409"):
            require(self.kube.request("POST", where, body=event), "create events")


def _timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _is_not_found(answer: Answer) -> bool:
    # Only the API server's own word counts, not a 404 from something in between.
    return answer.status == 404 and answer.body.get("reason") == "NotFound"


def _parse(view: type[T], raw: object) -> T:
    try:
        return view.model_validate(raw)
    except ValidationError as error:
        problem = f"the cluster sent an unreadable {view.__name__}: {first_problem(error)}"
        raise ClusterUnavailable(shortened(problem)) from None


def _refusal(pod: Pod, answer: Answer) -> str | None:
    # 409: the name now belongs to another pod.
    if answer.ok or answer.status == 409 or _is_not_found(answer):
        return None
    causes = {
        cause.get("reason"): shortened(cause.get("message", ""))
        for cause in (answer.body.get("details") or {}).get("causes", ())
    }
    if budget := causes.get("DisruptionBudget"):
        name, _, state = budget.removeprefix("The disruption budget ").partition(" ")
        state = state.replace(" pods and has", ", has").removesuffix(" currently")
        return f"waiting for PodDisruptionBudget {pod.namespace}/{name}: {state}"
    if "more than one PodDisruptionBudget" in answer.message:
        return f"blocked by pod {pod}: it is under more than one PodDisruptionBudget"
    if "NamespaceTerminating" in causes:
        return f"waiting for namespace {pod.namespace}, which is being deleted, to remove pod {pod}"
    if answer.status == 401:
        require(answer, "an eviction")
    return f"blocked by pod {pod}: the cluster answered {answer.status}, {answer.message}"
