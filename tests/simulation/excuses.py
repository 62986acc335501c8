"""Who is let off promises 3 to 5: an instance, and the workloads that it takes down with it."""

from tests.simulation.cluster import app_of

BYPASS_TAG = "node-handover/bypass"
WITHDRAWAL_SECONDS = 300


class Excuses:
    def __init__(self, world):
        self.world = world
        self._named_instances, self._named_apps = set(), set()
        self._hurt = set()  # workloads with a pod on an excused instance, until they recover

    def grant(self, *, instance=None, app=None):
        """For a test that itself makes a promise impossible to keep. It lasts for the whole run."""
        self._named_instances |= {instance} - {None}
        self._named_apps |= {app} - {None}

    def cover_instance(self, instance_id):
        """Its deadline has passed, it is dead, or an operator or Spot has taken over."""
        world = self.world
        return (
            instance_id in self._named_instances
            or self._is_overdue(instance_id)
            or world.ec2.instances[instance_id].marked_at is not None
            or not world.ec2.is_running(instance_id)
            or world.settings.dry_run
            or BYPASS_TAG in world.group.tags
        )

    def cover_app(self, name):
        return name in self._named_apps or name in self._hurt

    def cover_group(self, group):
        """Only a target group whose health follows the pods of an excused workload."""
        return self.cover_app(self.world.backends.get(group.id))

    def review(self):
        world, cluster = self.world, self.world.cluster
        self._hurt = {
            name for name in self._hurt if len(cluster.serving(name)) < cluster.apps[name].replicas
        }
        for instance_id in filter(self.cover_instance, world.group.members):
            pods = cluster.pods_on(world.ec2.instances[instance_id].dns_name)
            self._hurt.update(map(app_of, pods))

    def _is_overdue(self, instance_id):
        member, settings = self.world.group.members.get(instance_id), self.world.settings
        if not (member and member.actions and member.state.endswith(":Wait")):
            return False
        limit = settings.drain_timeout_seconds
        if member.state == "Pending:Wait":
            limit = settings.launch_timeout_seconds
            limit += min(WITHDRAWAL_SECONDS, limit)
        return self.world.now >= member.actions[0].started_at + limit
