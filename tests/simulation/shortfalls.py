"""Why a workload lacks pods, going by the world's own state."""

from tests.simulation.kubelet import CRASHES, Failure
from tests.simulation.pods import app_of, deleting, is_orphan, works


class Shortfall:
    """The pods of a workload that are not Ready. Nobody but the judge knows whose fault that is."""

    def __init__(self, world, app):
        self.world, self.app, pods = world, app, world.cluster.pods_of(app.name)
        self.pods = [pod for pod in pods if not (works(pod) or deleting(pod))]
        self.unmade = app.replicas - sum(not (deleting(pod) or is_orphan(pod)) for pod in pods)
        self._placed = [pod for pod in self.pods if pod["spec"]["nodeName"]]

    @property
    def is_refused(self):
        """A quota that only waits for a pod to stop refuses nothing for long."""
        return self.unmade > 0 and self.app.replicas - self.unmade >= self.app.quota

    @property
    def is_failing(self):
        """Time alone will not bring these pods."""
        is_unscheduled = len(self._placed) < len(self.pods)
        return self.is_refused or is_unscheduled or any(map(self.world.cluster.failure, self.pods))

    @property
    def is_own_fault(self):
        """They would fare no better on any other image."""
        is_spared = not any(map(self.world.cluster.image_failure, self.pods))
        is_own = self._placed == self.pods and all(map(self.app.fails, self.pods))
        return is_spared and is_own and bool(self.pods or self.is_refused)

    @property
    def is_loud(self):
        """A pod's status tells it from one that is merely starting."""
        return any(self.world.cluster.failure(p) in (*CRASHES, Failure.PULL) for p in self._placed)

    @property
    def is_evident(self):
        """No wait is needed to see it: a pod crashes, has turned unready, or is refused."""
        return self.is_loud or self.is_refused or any("lapsed_at" in pod for pod in self.pods)

    @property
    def may_be_late(self):
        return self.is_failing or not all(is_starting(self.world, pod) for pod in self.pods)


def is_starting(world, pod):
    """Its startup probe has not passed yet, and still has time."""
    status, app = pod["status"], world.cluster.apps[app_of(pod)]
    allowed_until = status.get("startTime", 0) + app.startup_probe_seconds
    return not works(pod) and world.now < min(allowed_until, pod.get("starts_at", 0))
