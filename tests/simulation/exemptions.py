"""Which promise is waived for which instance or workload, and for what cause."""

from collections import defaultdict
from enum import Flag, auto

from handover.names import BYPASS_TAG
from tests.simulation.manual import SPOT_PATIENCE_SECONDS, terms
from tests.simulation.outages import CLUSTER
from tests.simulation.pods import address_of, app_of


class Waiver(Flag):
    """Each waives one check. The number is that of the promise to which the check belongs."""

    FITNESS = auto()  # 1: A node is let in only when it is fit.
    DEREGISTRATION = auto()  # 3: An instance is deregistered before it goes.
    TARGET_DRAIN = auto()  # 3: Its targets drain before it goes, and before its Local pods do.
    TRAFFIC = auto()  # 3: A pod leaves its traffic before it stops.
    STOPPING = auto()  # 3: Its pods are told to stop before it goes.
    PODS_GONE = auto()  # 3: They have stopped by then.
    VOLUMES_GONE = auto()  # 3: Their volumes are detached by then.
    ORDER = auto()  # 3: Pods leave in their order.
    REPLACEMENT = auto()  # 4: A drain waits for the node that replaces it.
    LAST_POD = auto()  # 4: A workload keeps its last Ready pod.
    LAST_TARGET = auto()  # 4: A target group keeps its last healthy target.
    BUDGET = auto()  # 5: A pod is evicted, not deleted, and its budget holds.
    CUT_OFF = auto()  # 5: A pod that is cut off from its traffic counts against its budget.
    PROGRESS = auto()  # 9: A drain does not wait for what cannot come.
    HOLD = auto()  # 10: A launch waits until what its refresh took is back.


NOTHING = Waiver(0)
EVERYTHING = ~NOTHING
# Targets need all of Spot's two minutes to drain, so their deregistration cannot wait for anything.
AT_A_SPOT_WARNING = Waiver.REPLACEMENT | Waiver.LAST_TARGET | Waiver.CUT_OFF
AT_THE_DEADLINE = AT_A_SPOT_WARNING | Waiver.BUDGET | Waiver.LAST_POD
# AWS is about to take the instance, so there is time only to tell every pod to stop.
AT_THE_END = (
    Waiver.ORDER | Waiver.TARGET_DRAIN | Waiver.TRAFFIC | Waiver.PODS_GONE | Waiver.VOLUMES_GONE
)
WITHOUT_THE_CLUSTER = Waiver.TRAFFIC | Waiver.STOPPING | Waiver.PODS_GONE | Waiver.VOLUMES_GONE
# Nothing runs on a dead instance, but it can still be deregistered.
WHEN_DEAD = AT_THE_DEADLINE | AT_THE_END | Waiver.STOPPING


class Exemptions:
    def __init__(self, world, deadlines):
        self.world, self._deadlines = world, deadlines
        self._granted = {}  # The key is an instance's id or a workload's name.
        # This holds, by workload, the pods whose budget was waived, until it has recovered.
        self._unguarded = defaultdict(dict)

    def grant(self, waivers, *, instance=None, app=None):
        """For a test that itself makes a promise impossible to keep. It lasts for the whole run.

        A waiver for a workload covers its pods on any node.
        """
        (name,) = filter(None, (instance, app))
        self._granted[name] = self._granted.get(name, NOTHING) | waivers

    def is_granted(self, waiver, *names):
        return any(waiver in self._granted.get(name, NOTHING) for name in names)

    def waive(self, waiver, instance_id, app=None):
        return self.is_granted(waiver, instance_id, app) or waiver in self._by_cause(instance_id)

    def is_left_alone(self, instance_id):
        return self.world.settings.dry_run or BYPASS_TAG in self.world.group_of(instance_id).tags

    def pods_excused(self, app):
        """How many pods the workload has lost on nodes where its budget was waived."""
        pods = self._unguarded.get(app, {}).values()
        in_traffic = self.world.promises.cutoffs.in_traffic(app)
        return sum(address_of(pod) not in in_traffic for pod in pods)

    def note_unguarded(self, pod):
        self._unguarded[app_of(pod)][pod["metadata"]["uid"]] = pod

    def review(self):
        world, cluster = self.world, self.world.cluster
        for name in list(self._unguarded):
            if len(world.promises.cutoffs.in_traffic(name)) >= cluster.apps[name].replicas:
                del self._unguarded[name]
        for pod in cluster.lapsed:  # No budget keeps a pod from failing.
            self.note_unguarded(pod)
        for instance_id in self._suspects():
            if self.waive(Waiver.BUDGET, instance_id):
                for pod in cluster.pods_on(world.node_name(instance_id)):
                    self.note_unguarded(pod)

    def _by_cause(self, instance_id):
        world, deadlines, waivers = self.world, self._deadlines, NOTHING
        if self.is_left_alone(instance_id):
            return EVERYTHING
        if not world.ec2.is_running(instance_id):
            waivers |= WHEN_DEAD
        if (warned_at := world.ec2.instances[instance_id].marked_at) is not None:
            waivers |= AT_A_SPOT_WARNING
            # The event gives its time in whole seconds.
            if world.now >= int(warned_at) + SPOT_PATIENCE_SECONDS:
                waivers |= AT_THE_DEADLINE | AT_THE_END
        if deadlines.has_passed(instance_id) and not deadlines.is_kept(instance_id):
            waivers |= AT_THE_DEADLINE
            if deadlines.is_at_the_end(instance_id):
                waivers |= AT_THE_END
            if CLUSTER in world.down:
                waivers |= WITHOUT_THE_CLUSTER
        if AT_THE_END in waivers and world.down & {"elbv2", "resourcegroupstaggingapi"}:
            waivers |= Waiver.DEREGISTRATION
        if deadlines.is_last_call(instance_id):
            waivers |= Waiver.HOLD
        if terms(world, instance_id).lets_in_at_timeout and world.promises.faults.is_due(
            instance_id
        ):
            waivers |= Waiver.FITNESS
        return waivers

    def _suspects(self):
        """The members that might be excused. Most are simply in service."""
        world = self.world
        for group in world.groups:
            everyone = world.settings.dry_run or BYPASS_TAG in group.tags
            for member_id, member in group.members.items():
                instance = world.ec2.instances[member_id]
                is_well = instance.state == "running" and instance.marked_at is None
                is_plain = is_well and member.state == "InService"
                if everyone or not is_plain or member_id in self._granted:
                    yield member_id
