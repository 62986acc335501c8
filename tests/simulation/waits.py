"""What each open hook has to wait for, going by the world's own state.

Handover looks only now and then, so a wait counts as over once it has been over for a moment.
"""

from tests.simulation.cluster import ready


class Waits:
    def __init__(self, world):
        self.world = world
        self._served = set()  # instances that have lacked nothing at some time since they booted
        self._replaced = set()  # tokens of the hooks that need wait for no replacement

    def review(self):
        world = self.world
        self._served &= world.booted
        self._served |= {found for found in world.booted - self._served if not self.lack(found)}
        for member in world.group.having("Terminating:Wait"):
            if not self.awaits_replacement(member.id):
                self._replaced.update(action.token for action in member.actions)

    def lack(self, instance_id):
        """The first thing that a new node still needs in order to serve, if any."""
        return None if instance_id in self._served else next(self._lacks(instance_id), None)

    def awaits_replacement(self, instance_id):
        world, group = self.world, self.world.group
        member = group.members.get(instance_id)
        if not (member and member.state == "Terminating:Wait" and member.actions):
            return False
        hook = member.actions[0]
        return (
            hook.token not in self._replaced
            and world.now < hook.started_at + world.settings.drain_timeout_seconds / 3
            and len(group.having("InService")) < group.desired
            and bool(group.having("Pending", "Pending:Wait"))
        )

    def _lacks(self, instance_id):
        world, cluster = self.world, self.world.cluster
        node = world.node_of(instance_id)
        if instance_id not in world.booted or not ready(node):
            yield "it was Ready"
            return
        name, taints = node["metadata"]["name"], node["spec"].get("taints", ())
        for daemon_set in cluster.daemon_sets():
            if any(taint["key"] == daemon_set.removes_taint for taint in taints):
                yield f"it lost the startup taint {daemon_set.removes_taint}"
        for daemon_set in cluster.daemon_sets():
            if not any(pod["spec"]["nodeName"] == name for pod in cluster.serving(daemon_set.name)):
                yield f"DaemonSet {daemon_set.name} was Ready on it"
        for group in self._gates(name):
            if world.elb.states(group, instance_id) != {"healthy"}:
                yield f"it was healthy in {group.name}"

    def _gates(self, node_name):
        """A controller's group counts if it takes every node, and works on some other."""
        world = self.world
        yield from world.gates
        if "label" not in world.promises.foreign_marks.get(node_name, ()):
            for group in world.controlled:
                if group.id not in world.backends and world.healthy_in(group):
                    yield group
