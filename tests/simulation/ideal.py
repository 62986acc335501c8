"""The yardstick: something that sees all, acts at once, and ends each hook as soon as is safe.

It takes Handover's place, and answers to the same judge.
"""

from handover.names import EXCLUSION_LABEL
from tests.simulation import floors
from tests.simulation.pods import app_of, deleting, ready
from tests.simulation.workloads import NAMESPACE


class Ideal:
    def __init__(self, world):
        self.world = world

    def tick(self):
        world = self.world
        world.queues.messages.clear()
        for group in world.groups:
            for member in group.having("Pending:Wait"):
                self._admit(group, member)
            for member in group.having("Terminating", "Terminating:Wait"):
                self._see_off(member)

    def _admit(self, group, member):
        world = self.world
        if member.id in world.booted:
            for attached in group.attached:
                world.elb.register(world.elb.groups[attached], member.id)
            if not world.promises.faults.lack(member.id):
                self._complete(member)

    def _see_off(self, member):
        world, name = self.world, self.world.node_name(member.id)
        if world.promises.waits.awaits_replacement(member.id):
            return
        if world.is_wanted(member.id):
            version = world.node_of(member.id)["metadata"]["resourceVersion"]
            marks = {"resourceVersion": version}
            # A zone's last target stays until another node there has taken over.
            if not any(any(floors.breaches(world, g, member.id)) for g in world.controlled):
                marks["labels"] = {EXCLUSION_LABEL: "true"}
            patch = {"metadata": marks, "spec": {"unschedulable": True}}
            world.promises.around_cluster_write("PATCH", f"/api/v1/nodes/{name}", patch)
        pods = world.cluster.movable_pods_on(name)
        for pod in pods:
            is_last = ready(pod) and world.cluster.count_serving(app_of(pod)) == 1
            if not (
                deleting(pod) or is_last or self._reaches(world.groups_of(app_of(pod)), member)
            ):
                path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}/eviction"
                world.promises.around_cluster_write("POST", path, {"deleteOptions": {}})
        is_empty = member.state == "Terminating:Wait" and not pods
        if is_empty and not self._reaches(world.elb.groups.values(), member):
            self._complete(member)

    def _reaches(self, groups, member):
        return any(self.world.promises.is_reachable(group, member.id) for group in groups)

    def _complete(self, member):
        parameters = {"InstanceId": member.id, "LifecycleActionResult": "CONTINUE"}
        self.world.promises.before_aws_call("CompleteLifecycleAction", parameters)
        for action in member.actions:
            self.world.autoscaling.end(action, "CONTINUE")
