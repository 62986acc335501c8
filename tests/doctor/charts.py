"""Workloads as public charts and operators make them, where the simulation's own are too plain."""

from dataclasses import dataclass

from handover.kube.api import Answer
from tests.simulation import workloads
from tests.simulation.pods import ready
from tests.simulation.workloads import App

REFUSED = Answer(429, {"message": "Cannot evict pod as it would violate its disruption budget."})


@dataclass
class OneUnavailable(App):
    """Under `maxUnavailable: 1`."""

    min_available: int = 1  # This only makes the simulation list a budget.
    unhealthy_policy: str = "IfHealthyBudget"

    def budget(self, healthy):
        budget, desired = super().budget(healthy), self.replicas - 1
        del budget["spec"]["minAvailable"]
        budget["spec"] |= {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": self.unhealthy_policy}
        allowed = max(0, healthy - desired)
        budget["status"] |= {"desiredHealthy": desired, "disruptionsAllowed": allowed}
        return budget


class Recreated(App):
    def manifest(self):
        manifest = super().manifest()
        manifest["spec"]["strategy"] = {"type": "Recreate"}
        return manifest


def refuse_unready_evictions(world):
    """The API server does so under a budget with no healthy pod, unless its policy says not to."""
    evict = world.cluster._evict

    def evict_or_refuse(pod, options):
        app = world.cluster.apps[pod["app"]]
        is_guarded = app.unhealthy_policy != "AlwaysAllow" and not ready(pod)
        return REFUSED if is_guarded else evict(pod, options)

    world.cluster._evict = evict_or_refuse


class WithFinishedPod(App):
    """A chart's test or migration has left a Succeeded pod with the same labels."""

    def budget(self, healthy):
        budget = super().budget(healthy)
        budget["status"]["expectedPods"] += 1
        return budget


class CustomResource(workloads.StatefulSet):
    """Its pods' owner is not of a built-in API group."""

    api_version = ""

    def pod(self, number, now, name=None):
        pod = super().pod(number, now, name)
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = self.api_version
        return pod


class KruiseStatefulSet(CustomResource):
    api_version = "apps.kruise.io/v1beta1"


class InstanceManager(CustomResource):
    """Longhorn's, of which each node has one. Its pod never finishes."""

    kind = "InstanceManager"
    api_version = "longhorn.io/v1beta2"
    restart_policy = "Never"


def run_longhorn(world):
    """It lifts an instance manager's budget once the node is cordoned, and makes no new pod."""

    def lift_budgets():
        cluster = world.cluster
        for app in (app for app in cluster.apps.values() if isinstance(app, InstanceManager)):
            nodes = (cluster.nodes[pod["spec"]["nodeName"]] for pod in cluster.pods_of(app.name))
            if any(node["spec"].get("unschedulable") for node in nodes):
                app.min_available = app.replicas = 0

    world.meddlers.append(lift_budgets)


def spread_over_zones(app):
    (constraint,) = workloads.spread_over_hosts(app)["topologySpreadConstraints"]
    return {
        "topologySpreadConstraints": [constraint | {"topologyKey": "topology.kubernetes.io/zone"}]
    }
