"""Operators that keep their pods from being evicted, and give way once the node is cordoned."""

from tests.simulation.manual import DO_NOT_DISRUPT
from tests.simulation.pods import deleting

REACTION_SECONDS = 30


class Operator:
    """It acts for one pod at a time, and only while all of them serve."""

    def __init__(self, world, name):
        self.world, self.app = world, world.cluster.apps[name]
        self._noticed_at = {}  # This holds when each pod was first seen on a cordoned node.
        world.meddlers.append(self._reconcile)

    def give_way(self, pod):
        raise NotImplementedError

    def rest(self):
        """No pod is on a cordoned node, and all serve."""

    def _reconcile(self):
        cluster, now = self.world.cluster, self.world.now
        pods = cluster.serving(self.app.name)
        if len(pods) < self.app.replicas:
            return
        for pod in pods:
            if cluster.nodes[pod["spec"]["nodeName"]]["spec"].get("unschedulable"):
                noticed_at = self._noticed_at.setdefault(pod["metadata"]["uid"], now)
                if now >= noticed_at + REACTION_SECONDS and not deleting(pod):
                    self.give_way(pod)
                return
        self.rest()


class MovesItsPods(Operator):
    def give_way(self, pod):
        self.world.cluster.delete(pod, 30)
        # The budget keeps others from doing this, and does not bind its owner.
        self.world.promises.exemptions.note_unguarded(pod)


class LiftsItsBudget(Operator):
    def give_way(self, pod):
        self.app.min_available = self.app.replicas - 1

    def rest(self):
        self.app.min_available = self.app.replicas


class LiftsItsMark(Operator):
    def give_way(self, pod):
        if DO_NOT_DISRUPT in pod["metadata"]["annotations"]:
            self.world.cluster.change(pod, {"metadata": {"annotations": {DO_NOT_DISRUPT: None}}})
