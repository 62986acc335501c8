"""What each open hook has to wait for, going by the world's own state.

Handover looks only now and then, so a wait counts as over once it has been over for a moment.
"""

from tests.simulation.cluster import app_of, deleting, ready


def _expects_replacement(group):
    is_short = len(group.having("InService")) < group.desired
    return is_short and bool(group.having("Pending", "Pending:Wait"))


class Waits:
    def __init__(self, world):
        self.world = world
        self._served = set()  # instances that have lacked nothing at some time since they booted
        self._replaced = set()  # tokens of the hooks that need wait for no replacement

    def review(self):
        world = self.world
        self._served &= world.booted
        self._served |= {found for found in world.booted - self._served if not self.lack(found)}
        for group in world.groups:
            leavers = group.having("Terminating:Wait")
            is_short = bool(leavers) and _expects_replacement(group)
            for member in leavers:
                if not (is_short and self._may_wait(member)):
                    self._replaced.update(action.token for action in member.actions)

    def lack(self, instance_id):
        """The first thing that a new node still needs in order to serve, if any."""
        return None if instance_id in self._served else next(self._lacks(instance_id), None)

    def awaits_replacement(self, instance_id):
        member, group = self.world.member(instance_id), self.world.group_of(instance_id)
        return self._may_wait(member) and _expects_replacement(group)

    def _may_wait(self, member):
        world = self.world
        if not (member and member.state == "Terminating:Wait" and member.actions):
            return False
        hook = member.actions[0]
        return (
            hook.token not in self._replaced
            and world.now < hook.started_at + world.settings.drain_timeout_seconds / 3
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
            own = (pod for pod in cluster.pods_on(name) if app_of(pod) == daemon_set.name)
            if not any(ready(pod) and not deleting(pod) for pod in own):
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
                if group.id not in world.backends and any(world.each_healthy(group)):
                    yield group
