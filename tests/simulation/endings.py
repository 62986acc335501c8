"""What was left on a node when its hook ended or its instance stopped."""

from dataclasses import dataclass

from tests.simulation.exemptions import Waiver
from tests.simulation.pods import app_of, deleting


@dataclass(frozen=True)
class Remains:
    at: float
    # A pod that a test allows to be left behind is in neither of the next two.
    pods: tuple  # These are the names of the movable pods.
    unwarned: tuple  # These pods were never asked to stop.
    targets: tuple  # These target groups can still send it requests.
    registered: tuple  # It was never deregistered from these target groups.


@dataclass(frozen=True)
class Completion:
    """A hook that Handover ended."""

    remains: Remains
    lack: str | None  # This is what a new node still needed.
    in_outage: bool = False


class Endings:
    def __init__(self, world):
        self.world = world
        self.completions = {}  # The key is the hook's token.
        self.deaths = {}  # This holds what was on each instance when it stopped.
        # This holds when a pod on each instance was last deleted instead of evicted.
        self.deleted_at = {}

    def remains(self, instance_id):
        world, name = self.world, self.world.node_name(instance_id)
        node = world.node_of(instance_id)
        # A later instance can take over a Node's name, and the pods there are then its own.
        is_its_own = node and node["spec"].get("providerID", instance_id).endswith(instance_id)
        pods = world.cluster.movable_pods_on(name) if is_its_own else []
        pods = [pod for pod in pods if not self._may_stay(pod, instance_id)]
        groups = [g for g in world.elb.groups.values() if g.targets_of(instance_id)]
        groups = [g for g in groups if world.promises.is_reachable(g, instance_id)]
        return Remains(
            world.now,
            tuple(pod["metadata"]["name"] for pod in pods),
            tuple(pod["metadata"]["name"] for pod in pods if not deleting(pod)),
            tuple(group.name for group in groups),
            tuple(g.name for g in groups if world.elb.states(g, instance_id) - {"draining"}),
        )

    def note_completion(self, hook):
        is_launch = self.world.member(hook.instance_id).state == "Pending:Wait"
        lack = self.world.promises.faults.lack(hook.instance_id) if is_launch else None
        self.completions[hook.token] = Completion(
            self.remains(hook.instance_id), lack, in_outage=bool(self.world.down)
        )

    def note_power(self, instance):
        if instance.state == "running":
            self.deaths.pop(instance.id, None)
        elif instance.id not in self.deaths:
            self.deaths[instance.id] = self.remains(instance.id)

    def last_seen(self, instance_id):
        return self.deaths.get(instance_id) or self.remains(instance_id)

    def _may_stay(self, pod, instance_id):
        waiver = Waiver.PODS_GONE if deleting(pod) else Waiver.STOPPING
        return self.world.promises.exemptions.is_granted(waiver, instance_id, app_of(pod))
