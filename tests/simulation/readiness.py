"""A `Ready` condition that someone else writes: who sees it when, and how the kubelet undoes it."""

from collections import defaultdict
from dataclasses import dataclass

from tests.simulation import kubelet
from tests.simulation.pods import app_of, deleting, ready, works

BUDGET_LAG_SECONDS = 2  # For this long, the disruption controller still counts the pod as healthy.


@dataclass
class Overwritten:
    condition: dict  # This is the kubelet's own.
    at: float
    until: float


class Readiness:
    def __init__(self, cluster):
        self._cluster = cluster
        self._pods = defaultdict(dict)  # The keys are an app's name and a pod's UID.
        self._ticked_at = cluster.clock()

    def overwrite(self, pod, conditions):
        """As a strategic merge patch does, which merges conditions by their type."""
        now, (own, *others) = self._cluster.clock(), pod["status"]["conditions"]
        (written,) = conditions
        assert written["type"] == "Ready", f"the simulation has no condition {written['type']}"
        until = kubelet.next_sync(pod["spec"]["nodeName"], now)
        pod.setdefault("overwritten", Overwritten(own, now, until))
        self._pods[app_of(pod)][pod["metadata"]["uid"]] = pod
        # The simulation keeps times as numbers.
        merged = own | written | {"lastTransitionTime": int(now)}
        self._cluster.change(pod, {"status": {"conditions": [merged, *others]}})

    def cut_off(self, app):
        """These pods work and have not been told to stop, but do not read as Ready."""
        return [pod for pod in self._of(app) if works(pod) and not (ready(pod) or deleting(pod))]

    def count_unnoticed(self, app):
        since = self._cluster.clock() - BUDGET_LAG_SECONDS
        pods = self._of(app)
        return sum(works(pod) and not ready(pod) and pod["overwritten"].at > since for pod in pods)

    def tick(self):
        """A long tick has no order within it, so the workers come before the syncs that it holds.

        Otherwise no condition could outlast a tick of ten seconds, as most do on real nodes.
        """
        now = self._cluster.clock()
        synced_by, self._ticked_at = now if now <= self._ticked_at + 1 else self._ticked_at, now
        for app, pods in list(self._pods.items()):
            for uid, pod in list(pods.items()):
                is_due = "overwritten" not in pod or pod["overwritten"].until <= synced_by
                if is_due and self._restore(pod):
                    del pods[uid]
            if not pods:
                del self._pods[app]

    def _of(self, app):
        return [pod for pod in self._pods.get(app, {}).values() if "overwritten" in pod]

    def _restore(self, pod):
        """Whether nothing is left to restore. A kubelet that is silent restores nothing."""
        cluster = self._cluster
        if "overwritten" not in pod or cluster.pods.get(pod["metadata"]["name"]) is not pod:
            return True
        if cluster.is_silent(pod["spec"]["nodeName"]):
            return False
        pod["restorations"] = pod.get("restorations", 0) + 1
        conditions = [pod.pop("overwritten").condition, *pod["status"]["conditions"][1:]]
        cluster.change(pod, {"status": {"conditions": conditions}})
        return True
