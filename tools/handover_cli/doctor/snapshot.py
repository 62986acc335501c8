"""Answers reads from whole lists, since a request for each of a cluster's objects takes minutes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from handover.kube.cluster import PAGE, Cluster
from handover.model.objects import Node, Object

T = TypeVar("T", bound=Object)

LISTED = (
    "deployments", "jobs", "persistentvolumeclaims", "persistentvolumes", "poddisruptionbudgets",
    "statefulsets",
)  # fmt: skip
SCHEDULABLE = "spec.unschedulable=false"


class Snapshot(Cluster):
    def __init__(
        self, cluster: Cluster, nodes: Iterable[Node], known: Mapping[str, Iterable[Object]]
    ) -> None:
        """`known` has the lists that have been read already, by resource."""
        super().__init__(cluster.kube)
        self._schedulable: list[Any] = [node for node in nodes if not node.unschedulable]
        self._lists: dict[object, dict[str, dict[str, Any]]] = {}
        self._known = {resource: _by_namespace(listed) for resource, listed in known.items()}
        self._selections: dict[object, list[Any]] = {}

    def get(self, view: type[T], resource: str, name: str, namespace: str = "") -> T | None:
        if resource not in LISTED:
            return super().get(view, resource, name, namespace)
        return self._named(view, resource, namespace).get(name)

    def each(
        self, view: type[T], resource: str, namespace: str = "", page: int = PAGE, **selectors: str
    ) -> Iterator[T]:
        if resource == "nodes" and selectors.get("fieldSelector") == SCHEDULABLE:
            pairs = filter(None, selectors.get("labelSelector", "").split(","))
            labels = dict(pair.split("=") for pair in pairs).items()
            return (node for node in self._schedulable if labels <= node.labels.items())
        is_whole_scope = namespace or resource == "persistentvolumes"
        if resource in LISTED and is_whole_scope and not any(selectors.values()):
            return iter(self._named(view, resource, namespace).values())
        if (key := (view, resource, namespace, *selectors.items())) not in self._selections:
            self._selections[key] = list(super().each(view, resource, namespace, page, **selectors))
        return iter(self._selections[key])

    def _named(self, view: type[T], resource: str, namespace: str) -> dict[str, T]:
        if resource in self._known:
            return self._known[resource][namespace]
        if (view, resource) not in self._lists:
            self._lists[view, resource] = _by_namespace(super().each(view, resource))
        return self._lists[view, resource][namespace]


def _by_namespace(objects: Iterable[Object]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for each in objects:
        found[each.namespace][each.name] = each
    return found
