"""What is wrong with a new node and whose fault that is, going by the world's own state."""

from enum import Enum, auto

from handover.names import EXCLUDED_AT_BIRTH, EXCLUDED_TO_LEAVE, EXCLUSION_LABEL, LEAVING_LABEL
from tests.simulation.manual import terms
from tests.simulation.pods import app_of, deleting, ready
from tests.simulation.workloads import GPU, TYPE_LABEL

STARTUP_TAINTS = ("readiness.k8s.io/", "ebs.csi.aws.com/agent-not-ready")
LAST_LOOK_SECONDS = 10


class Fault(Enum):
    OWN = auto()  # The node is abandoned at the deadline.
    SHARED = auto()  # Its peers have the fault too, so only a refresh holds it against the node.
    # The node can do some work. Except in a refresh, it is let in at the deadline.
    PARTIAL = auto()
    NONE = auto()  # The node works, and a load balancer has yet to see that.


def _has_gpu(node):
    return node["status"]["allocatable"].get(GPU, "0") != "0"


def _type_of(node):
    return node["metadata"]["labels"].get(TYPE_LABEL)


class Faults:
    def __init__(self, world):
        self.world = world
        self._served = set()  # These instances have lacked nothing at some time since they booted.
        self._doubted = set()  # These instances were launching at some time during a refresh.
        self._condemned = {}  # This holds, by token, since when each hook may be abandoned.

    def review(self):
        world = self.world
        self._served &= world.booted
        members = (world.booted - self._served) & world.autoscaling.group_of.keys()
        self._served |= {member_id for member_id in members if not self.lack(member_id)}
        for group in world.groups:
            for member in group.having("Pending:Wait"):
                if group.refresh or world.settings.strict_launches:
                    self._doubted.add(member.id)
                if self.is_due(member.id, LAST_LOOK_SECONDS) and self._is_to_blame(member.id):
                    for action in member.actions:
                        self._condemned.setdefault(action.token, world.now)

    def lack(self, instance_id):
        """The first thing that a new node still needs in order to be let in, if any."""
        if instance_id in self._served:
            return None
        refresh, waived = self.world.group_of(instance_id).refresh, set()
        if not (
            self.world.settings.strict_launches or (refresh and refresh.status == "InProgress")
        ):
            waived = {Fault.SHARED, Fault.PARTIAL} if self.is_due(instance_id) else {Fault.SHARED}
        return next((text for fault, text in self._of(instance_id) if fault not in waived), None)

    def has_served(self, instance_id):
        return instance_id in self._served

    def condemn(self, instance_id):
        return self.world.hook(instance_id).token in self._condemned

    def condemned_at(self, hook):
        return self._condemned.get(hook.token)

    def is_due(self, instance_id, margin=0):
        world, member = self.world, self.world.member(instance_id)
        limit = terms(world, instance_id).launch_timeout - margin
        return bool(member and member.actions) and world.now >= member.actions[0].started_at + limit

    def _is_to_blame(self, instance_id):
        node = self.world.node_of(instance_id)
        if node and LEAVING_LABEL in node["metadata"]["labels"] and self.is_due(instance_id):
            return False  # The node has been given up, and what it lacks may be the result.
        faults = {fault for fault, _ in self._of(instance_id)} - {Fault.NONE}
        in_doubt = instance_id in self._doubted or not self._peers(instance_id)
        return Fault.OWN in faults or (faults and in_doubt) or self._fails_a_local_pod(instance_id)

    def _fails_a_local_pod(self, instance_id):
        world, cluster = self.world, self.world.cluster
        return any(
            app_of(pod) in world.backends.values() and cluster.serving(app_of(pod))
            for pod in cluster.pods_on(world.node_name(instance_id))
            if not ready(pod)
        )

    def _peers(self, instance_id):
        own = [member.id for member in self.world.group_of(instance_id).having("InService")]
        return [peer for peer in own or self.world.in_service() if peer != instance_id]

    def _of(self, instance_id):
        world = self.world
        node = world.node_of(instance_id)
        if instance_id not in world.booted or not ready(node):
            yield Fault.OWN, "it was Ready"
            return
        for key in (taint["key"] for taint in node["spec"].get("taints", ())):
            if key.startswith(STARTUP_TAINTS + world.settings.startup_taints):
                yield Fault.OWN, f"it lost the startup taint {key}"
            elif key.endswith("-pressure"):
                yield Fault.PARTIAL, f"it lost the taint {key}"
        if (
            _type_of(node)
            and not _has_gpu(node)
            and GPU not in world.settings.ignore_resources
            and any(
                peer and _has_gpu(peer) and _type_of(peer) == _type_of(node)
                for peer in map(world.node_of, self._peers(instance_id))
            )
        ):
            yield Fault.PARTIAL, f"it had its {GPU}"
        if app := self._left_without_a_node(instance_id, node):
            yield Fault.SHARED, f"its labels and taints suited {app.name}"
        for daemon_set in world.cluster.daemon_sets():
            if self._holds_back(daemon_set, instance_id, node):
                yield Fault.PARTIAL, f"DaemonSet {daemon_set.name} was Ready on it"
        for group in self._gates(instance_id):
            if world.elb.states(group, instance_id) not in ({"healthy"}, {"unused"}):
                yield self._fault_in(group, instance_id), f"it was healthy in {group.name}"

    def _left_without_a_node(self, instance_id, node):
        """A workload of the old nodes that this node's image shuts out, and no other node takes."""
        world, cluster, group = self.world, self.world.cluster, self.world.group_of(instance_id)
        if not (
            group.refresh and group.refresh.status in ("InProgress", "Cancelling") and world.images
        ):
            return None
        members, image = group.members.values(), world.booted_from[instance_id]
        old = {m.id for m in members if m.generation < group.refresh.generation} & world.booted
        others = list(map(world.node_of, world.booted - old))
        for old_id in sorted(old):
            before = world.booted_from[old_id]
            lost = before["labels"].items() - image["labels"].items()
            added = set(image["taints"]) - set(before["taints"])
            for pod in cluster.movable_pods_on(world.node_name(old_id)):
                app = cluster.apps[app_of(pod)]
                needs_label = lost & app.spec.get("nodeSelector", {}).items()
                is_shut_out = needs_label or added.intersection(app.untolerated(node))
                # Kubernetes cannot keep a pod from arriving between a poll and the hook's end.
                unseen = world.settings.poll_seconds + world.tick_seconds
                has_settled = world.now >= pod["status"].get("startTime", 0) + unseen
                if (
                    is_shut_out
                    and has_settled
                    and app.replaces_pods
                    and not any(map(app.fits, others))
                ):
                    return app
        return None

    def _holds_back(self, daemon_set, instance_id, node):
        world, cluster = self.world, self.world.cluster
        pods = cluster.pods_of(daemon_set.name)
        here = (p for p in pods if p["meant_for"] == node["metadata"]["name"] and not deleting(p))
        pod = next(here, None)
        if pod and (ready(pod) or not pod["spec"]["nodeName"]):
            return False
        ignored = any(
            name.endswith(f"/{daemon_set.name}") for name in world.settings.ignore_daemon_sets
        )
        revisions = (p["metadata"]["labels"][daemon_set.revision_label] for p in pods if ready(p))
        return (
            not ignored
            and daemon_set.fits(node)
            and daemon_set.revision in revisions
            and not set(world.hosts_of(daemon_set.name)).isdisjoint(self._peers(instance_id))
        )

    def _fault_in(self, group, instance_id):
        if self.world.passes_check(group, instance_id):
            return Fault.NONE
        is_alone = not self.world.healthy_in(group).isdisjoint(self._peers(instance_id))
        return Fault.OWN if is_alone else Fault.SHARED

    def _gates(self, instance_id):
        """A controller's group counts if it takes every node, and works on some other."""
        world = self.world
        ours = (*world.group_of(instance_id).attached, *world.settings.target_group_arns)
        yield from (group for group in world.gates if group.id in ours)
        exclusion = world.node_of(instance_id)["metadata"]["labels"].get(EXCLUSION_LABEL)
        if not world.controller.is_down and exclusion in (
            None,
            EXCLUDED_AT_BIRTH,
            EXCLUDED_TO_LEAVE,
        ):
            for group in world.controlled:
                if group.id not in world.backends and any(
                    map(world.node_name, world.each_healthy(group))
                ):
                    yield group
