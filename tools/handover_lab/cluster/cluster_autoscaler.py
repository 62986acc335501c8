"""A stand-in for Cluster Autoscaler's scale-down. The simulation runs the same `ScaleDown`."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from handover_lab.aws.autoscaling import AutoScaling
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.cluster.admin import Admin, Manifest, Mirror, is_deleting, is_ready, url_of
from handover_lab.cluster.controller_rules import (
    AUTOSCALER_TAINT,
    has_autoscaler_taint,
    instance_id_of,
)
from handover_lab.cluster.manifests import SAFE_TO_EVICT

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
UNNEEDED_SECONDS = 600
EVICTION_SECONDS = 120  # This is its --max-pod-eviction-time.

Request = tuple[str, str, Manifest]  # A request to the API server has a method, a path and a body.


@dataclass
class _Drain:
    node_name: str
    began_at: float
    is_given_up: bool = False


class ScaleDown:
    """Removes one node at a time, whatever lifecycle hook holds its instance.

    The real one goes by the pods' requests. Here a node is nearly empty if it has no more than
    `most_pods`, apart from those of DaemonSets.
    """

    def __init__(self, autoscaling: AutoScaling, unneeded_seconds: float, most_pods: int) -> None:
        self.drained: list[str] = []  # It has begun to drain the nodes with these names.
        self._autoscaling = autoscaling
        self._unneeded_seconds = unneeded_seconds
        self._most_pods = most_pods
        self._unneeded_since: dict[str, float] = {}
        self._drain: _Drain | None = None

    def scan(
        self, now: float, nodes: list[Manifest], pods: Iterable[Manifest], budgets: list[Manifest]
    ) -> list[Request]:
        """Returns the requests to send. One that fails is returned again by the next scan."""
        pods_on = defaultdict(list)
        for pod in filter(_must_move, pods):
            pods_on[pod["spec"].get("nodeName")].append(pod)
        open_nodes = {_name(node) for node in nodes if _takes_pods(node)}
        self._unneeded_since = {
            name: self._unneeded_since.get(name, now)
            for node in nodes
            if open_nodes - {name := _name(node)}
            and self._is_unneeded(node, pods_on[name], budgets)
        }
        for name, since in self._unneeded_since.items():
            if not self._drain and now >= since + self._unneeded_seconds:
                self._drain = _Drain(name, now)
                self.drained.append(name)
        for node in nodes:
            if self._drain and self._drain.node_name == _name(node):
                return self._go_on(self._drain, now, node, pods_on[_name(node)])
        self._drain = None
        return []

    def _is_unneeded(self, node: Manifest, pods: list[Manifest], budgets: list[Manifest]) -> bool:
        staying = [pod for pod in pods if not is_deleting(pod)]
        return (
            self._group_of(node) is not None
            and is_ready(node)
            and not has_autoscaler_taint(node)
            and _annotation(node, SCALE_DOWN_DISABLED) != "true"
            and len(staying) <= self._most_pods
            and all(_may_evict(pod, budgets) for pod in staying)
        )

    def _go_on(
        self, drain: _Drain, now: float, node: Manifest, pods: list[Manifest]
    ) -> list[Request]:
        staying = [pod for pod in pods if not is_deleting(pod)]
        drain.is_given_up |= bool(staying) and now >= drain.began_at + EVICTION_SECONDS
        if has_autoscaler_taint(node) == drain.is_given_up:
            return [_marking(node, now, is_marked=not drain.is_given_up)]
        if drain.is_given_up:
            self._drain = None
            self._unneeded_since.pop(drain.node_name, None)
            return []
        if not pods:
            self._drain = None
            self._terminate(node)
        return list(map(_eviction, staying))

    def _terminate(self, node: Manifest) -> None:
        """It skips an instance that is terminating already."""
        group, instance_id = self._group_of(node), instance_id_of(node)
        if group and group.members[instance_id].counts:
            self._autoscaling.terminate(group, instance_id, shrink=True)

    def _group_of(self, node: Manifest) -> AutoScalingGroup | None:
        group = self._autoscaling.group_of.get(instance_id := instance_id_of(node))
        return group if group and instance_id in group.members else None


class ClusterAutoscaler:
    def __init__(self, scale_down: ScaleDown, admin: Admin, nodes: Mirror, pods: Mirror) -> None:
        self._scale_down = scale_down
        self._admin = admin
        self._nodes = nodes
        self._pods = pods

    async def run(self) -> None:
        while True:
            budgets = await self._admin.items("poddisruptionbudgets")
            now, nodes = asyncio.get_running_loop().time(), self._nodes.all()
            for request in self._scale_down.scan(now, nodes, self._pods.all(), budgets):
                await self._admin.request(*request, tolerate=(403, 404, 409, 429, 500))
            await asyncio.sleep(0.5)


def _name(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def _annotation(manifest: Manifest, key: str) -> object:
    return manifest["metadata"].get("annotations", {}).get(key)


def _owner_kinds(pod: Manifest) -> set[str]:
    return {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}


def _takes_pods(node: Manifest) -> bool:
    return is_ready(node) and not (node["spec"].get("unschedulable") or node["spec"].get("taints"))


def _must_move(pod: Manifest) -> bool:
    has_ended = pod["status"].get("phase") in ("Succeeded", "Failed")
    return not has_ended and _owner_kinds(pod).isdisjoint(("DaemonSet", "Node"))


def _may_evict(pod: Manifest, budgets: list[Manifest]) -> bool:
    if (is_safe := _annotation(pod, SAFE_TO_EVICT)) == "false":
        return False
    spent = (b for b in budgets if not b.get("status", {}).get("disruptionsAllowed"))
    is_replaced = is_safe == "true" or bool(_owner_kinds(pod))
    return is_replaced and not any(_covers(budget, pod) for budget in spent)


def _covers(budget: Manifest, pod: Manifest) -> bool:
    """It reads only `matchLabels`. The eviction API enforces any other budget."""
    labels, metadata = budget["spec"].get("selector", {}).get("matchLabels"), pod["metadata"]
    is_selected = labels and labels.items() <= metadata.get("labels", {}).items()
    return bool(is_selected and budget["metadata"]["namespace"] == metadata["namespace"])


def _marking(node: Manifest, now: float, *, is_marked: bool) -> Request:
    """Its taint and its cordon come and go together."""
    taints = [t for t in node["spec"].get("taints", ()) if t["key"] != AUTOSCALER_TAINT]
    if is_marked:
        taints.append({"key": AUTOSCALER_TAINT, "value": str(int(now)), "effect": "NoSchedule"})
    patch = {
        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
        "spec": {"taints": taints, "unschedulable": is_marked or None},
    }
    return "PATCH", url_of("nodes", _name(node)), patch


def _eviction(pod: Manifest) -> Request:
    name, namespace = _name(pod), pod["metadata"]["namespace"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
    }
    return "POST", url_of("pods", f"{name}/eviction", namespace), eviction
