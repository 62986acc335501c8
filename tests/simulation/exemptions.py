"""Who is let off promises 3 to 5: an instance, and the workloads that it takes down with it."""

import math

from handover.names import BYPASS_TAG, LEAVING_LABEL
from tests.simulation.cluster import app_of, ready
from tests.simulation.manual import terms


class Exemptions:
    def __init__(self, world):
        self.world = world
        self._named_instances, self._named_apps = set(), set()
        # These workloads had a pod on an exempt instance, and have yet to recover.
        self._hurt = set()
        # Since this time, no node has taken pods and no group has wanted a node.
        self._stranded_since = None
        # These sound nodes were withdrawn from a stopped refresh, and have until these times.
        self._withdrawn_until = {}

    def grant(self, *, instance=None, app=None):
        """For a test that itself makes a promise impossible to keep. It lasts for the whole run."""
        self._named_instances |= {instance} - {None}
        self._named_apps |= {app} - {None}

    def is_named(self, instance_id):
        return instance_id in self._named_instances

    def cover_instance(self, instance_id):
        """It is overdue, dead or stranded, or an operator or Spot has taken over."""
        world = self.world
        return (
            instance_id in self._named_instances
            or self.is_overdue(instance_id)
            or self.is_stranded
            or world.ec2.instances[instance_id].marked_at is not None
            or not world.ec2.is_running(instance_id)
            or world.settings.dry_run
            or BYPASS_TAG in world.group_of(instance_id).tags
        )

    @property
    def is_stranded(self):
        since, patience = self._stranded_since, self.world.settings.launch_timeout_seconds / 3
        return since is not None and self.world.now >= since + patience

    def cover_app(self, name):
        return name in self._named_apps or name in self._hurt

    def cover_group(self, group):
        """Only a target group whose health follows the pods of an excused workload."""
        return self.cover_app(self.world.backends.get(group.id))

    def review(self):
        world, cluster = self.world, self.world.cluster
        has_prospects = any(group.desired for group in world.groups) or any(
            ready(node) and not node["spec"].get("unschedulable") for node in cluster.nodes.values()
        )
        self._stranded_since = (
            None if has_prospects else self._stranded_since or world.now - world.tick_seconds
        )
        self._hurt = {
            name for name in self._hurt if cluster.count_serving(name) < cluster.apps[name].replicas
        }
        for group in world.groups:
            for member in group.having("Pending:Wait"):
                self._note_withdrawal(member.id, group.refresh)
        for instance_id in filter(self.cover_instance, self._suspects()):
            pods = cluster.pods_on(world.node_name(instance_id))
            self._hurt.update(map(app_of, pods))

    def _note_withdrawal(self, instance_id, refresh):
        """Only a rollback, which waits for the node's place, may cut its drain timeout short."""
        world, node = self.world, self.world.node_of(instance_id)
        if node and LEAVING_LABEL in node["metadata"]["labels"]:
            limit = terms(world, instance_id).drain_timeout
            if refresh and refresh.status == "RollbackInProgress":
                limit = terms(world, instance_id).withdrawal_wait
            self._withdrawn_until.setdefault(instance_id, world.now - world.tick_seconds + limit)

    def _suspects(self):
        """The members that might be excused. Most are simply in service."""
        world = self.world
        for group in world.groups:
            everyone = world.settings.dry_run or BYPASS_TAG in group.tags
            for member_id, member in group.members.items():
                instance = world.ec2.instances[member_id]
                is_well = instance.state == "running" and instance.marked_at is None
                is_plain = is_well and member.state == "InService"
                if everyone or not is_plain or member_id in self._named_instances:
                    yield member_id

    def is_overdue(self, instance_id):
        member, given = self.world.member(instance_id), terms(self.world, instance_id)
        if not (member and member.actions and member.state.endswith(":Wait")):
            return False
        limit = given.drain_timeout
        if member.state == "Pending:Wait":
            faults = self.world.promises.faults
            if faults.has_served(instance_id) and not faults.condemn(instance_id):
                # A sound node that is only held back has no deadline.
                return self.world.now >= self._withdrawn_until.get(instance_id, math.inf)
            limit = given.launch_timeout + given.withdrawal_wait
        return self.world.now >= member.actions[0].started_at + limit
