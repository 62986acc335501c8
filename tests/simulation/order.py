"""Whether a pod left in its turn, going by the world's own state."""

import math
import re

from tests.simulation.manual import CRITICAL_ORDER
from tests.simulation.pods import address_of, app_of, deleting, works

ORDER = "node-handover/drain-order"
ASKS_TO_STOP = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"


def _asked_for(app):
    annotations = app.metadata.get("annotations", {})
    if re.fullmatch(r"\s*[+-]?\d+\s*", annotations.get(ORDER, "")):
        return int(annotations[ORDER])
    return math.inf if app.kind == "DaemonSet" and annotations.get(ASKS_TO_STOP) == "true" else None


def _number(app):
    return _asked_for(app) if _asked_for(app) is not None else CRITICAL_ORDER * app.is_critical


class Order:
    def __init__(self, world):
        self.world = world
        self._stopped = {}  # This holds the pod that was stopped, by DaemonSet and node.

    def breaches(self, pod):
        cluster, node = self.world.cluster, pod["spec"]["nodeName"]
        app = cluster.apps[app_of(pod)]
        if app.kind == "DaemonSet" and _asked_for(app) is None:
            yield f"a pod of DaemonSet {app.name} was evicted"
        if app.kind == "DaemonSet" and self._stopped.setdefault((app.name, node), pod) is not pod:
            yield f"DaemonSet {app.name} was stopped twice on {node}"
        before = [other for other in self._yet_to_stop(node) if self._number(other) < _number(app)]
        if app.is_critical and _asked_for(app) is None:
            if any(other["spec"]["nodeName"] != node for other in cluster.serving(app.name)):
                before = [other for other in before if not self._is_stalled(other)]
            if before:
                yield f"a critical pod left {node} before the ordinary pods"
        elif before and not self._must_move_first(app):
            yield f"{app.name} left {node} before {app_of(before[0])}, whose drain order is lower"

    def _number(self, pod):
        return _number(self.world.cluster.apps[app_of(pod)])

    def _yet_to_stop(self, node):
        cluster = self.world.cluster
        daemons = (
            pod
            for pod in cluster.pods_on(node)
            if (app := cluster.apps[app_of(pod)]).kind == "DaemonSet"
            and _asked_for(app) is not None
            and self._stopped.get((app.name, node), pod) is pod
        )
        return [*cluster.movable_pods_on(node), *daemons]

    def _is_stalled(self, pod):
        """It is a Job, would be lost, or a budget, its siblings or its order can keep it here."""
        world = self.world
        app = world.cluster.apps[app_of(pod)]
        instance_id = world.instance_of(pod["spec"]["nodeName"])
        is_draining = any(
            "draining" in world.elb.states(group, instance_id)
            for group in world.groups_of(app.name)
        )
        can_be_kept = app.kind == "Job" or app.min_available or app.replicas > 1 or _number(app)
        name = pod["metadata"]["name"]
        can_be_kept = can_be_kept or any(
            name == n for _, n in world.promises.losses.on(instance_id)
        )
        is_cut_off = works(pod) and address_of(pod) not in world.promises.cutoffs.in_traffic(
            app.name
        )
        return bool(can_be_kept) and not (deleting(pod) or is_draining or is_cut_off)

    def _must_move_first(self, app):
        """Its node cannot leave a Local Service's target group until another node serves it."""
        return any(group.target_type != "ip" for group in self.world.groups_of(app.name))
