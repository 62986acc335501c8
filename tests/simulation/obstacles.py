"""What a leaving node has good reason to wait for, going by the world's own state."""

from tests.simulation.filters import closed_because
from tests.simulation.floors import may_surge
from tests.simulation.manual import terms
from tests.simulation.pods import app_of, deleting
from tests.simulation.queues import VISIBILITY_SECONDS
from tests.simulation.shortfalls import is_starting
from tests.simulation.workloads import Job, StatefulSet

# This outlasts a lost message, a crash and the longest lag of a load balancer together.
IDLE_SECONDS = 420
# SQS hides a dead worker's message for its visibility timeout. A lost message waits for a sweep,
# which EventBridge starts at most once a minute, and which must first find the step a minute late.
REVIVAL_SECONDS = max(VISIBILITY_SECONDS, 2 * 60)


class Obstacles:
    def __init__(self, world):
        self.world = world
        # The key of both is the hook's token.
        self._busy_at = {}  # This holds when each drain last had something to wait for.
        self._blocked_for = {}  # This holds how long something has stood in each drain's way.
        self._progress, self._moved_at, self._reviewed_at = None, world.now, world.now
        self._losses = []  # This holds each message that was lost or whose worker died, and when.

    def note_loss(self, body):
        self._losses.append((self.world.now, body))

    def review(self):
        """The instances that have been waiting for nothing."""
        world = self.world
        elapsed, self._reviewed_at = world.now - self._reviewed_at, world.now
        progress = world.cluster.removals, len(world.autoscaling.history)
        if progress != self._progress:
            self._progress, self._moved_at = progress, world.now
        leavers = (m for group in world.groups for m in group.having("Terminating:Wait"))
        hooks = [hook for member in leavers for hook in member.actions if not hook.result]
        for hook in (blocked := [hook for hook in hooks if self._is_blocked(hook.instance_id)]):
            self._blocked_for[hook.token] = self._blocked_for.get(hook.token, 0) + elapsed
        if world.now - self._moved_at < IDLE_SECONDS / 2:
            return
        busy = [h for h in hooks if self._is_leaving(h.instance_id)] + [
            h
            for h in hooks
            if (h in blocked and self._is_held(h.instance_id))
            or (
                self._has_time(h)
                and (h in blocked or self._expects(h.instance_id, world.now - h.started_at))
            )
        ]
        # A node may have to wait behind another with which it shares a workload.
        held = {app.name for hook in busy for app in self._apps_on(hook.instance_id)}
        for hook in hooks:
            is_behind = any(app.name in held for app in self._apps_on(hook.instance_id))
            # Nodes that are past their deadlines are forced out one at a time.
            is_behind = is_behind or (not self._has_time(hook) and any(map(self._is_forced, busy)))
            if hook in busy or is_behind:
                self._busy_at[hook.token] = world.now
            since = max(self._moved_at, self._busy_at.get(hook.token, 0))
            losses = self._losses_of(hook, since)
            if world.now - since > IDLE_SECONDS + REVIVAL_SECONDS * max(0, losses - 1):
                yield hook.instance_id

    def blocked_for(self, hook):
        return self._blocked_for.get(hook.token, 0)

    def _has_time(self, hook):
        """Its deadline has not come, once the time that Handover lost is added to it."""
        world, chaos = self.world, self.world.chaos
        # There is no telling how much time one drain has lost to calls that fail at random.
        if world.down or chaos.error or chaos.timeout or chaos.empty or chaos.late:
            return True
        lost = world.promises.outages.seconds(hook.started_at)
        lost += REVIVAL_SECONDS * self._losses_of(hook, hook.started_at)
        return world.now < world.promises.deadlines.of(hook.instance_id) + lost

    def _is_held(self, instance_id):
        """It may wait until AWS's limit. Under `retain` it has to be retained at its deadline."""
        world, promises = self.world, self.world.promises
        if terms(world, instance_id).asks_to_retain and world.group_of(instance_id).retains:
            return False
        return promises.deadlines.is_kept(instance_id) or bool(promises.losses.on(instance_id))

    def _losses_of(self, hook, since):
        return sum(at >= since and hook.instance_id in body for at, body in self._losses)

    def _is_forced(self, hook):
        return self.world.promises.deadlines.has_passed(hook.instance_id)

    def _is_blocked(self, instance_id):
        world, cluster = self.world, self.world.cluster
        if world.down or world.promises.losses.on(instance_id):
            return True
        for app in self._apps_on(instance_id):
            serving = cluster.count_serving(app.name)
            if app.min_available and serving <= app.min_available:
                retains = terms(world, instance_id).asks_to_retain
                if retains or not world.promises.deadlines.has_nowhere_to_go(instance_id):
                    return True
            if world.promises.recovery.may_keep(app, instance_id):
                return True
            # Members with no budget move one at a time.
            if isinstance(app, StatefulSet) and serving and self._lacks_a_member(app):
                return True
            is_last = serving == 1 and (app.replicas > 1 or may_surge(world, app))
            if is_last and world.has_room() and self._lacks_a_sibling(app):
                return True
            if serving == 1 and self._suits_no_node(app, instance_id):
                return True
        # The targets of other leaving nodes are no substitute for its own.
        staying = set(world.in_service())
        return world.controller.is_down and any(
            instance_id in healthy and not healthy & staying
            for healthy in map(world.healthy_in, world.controlled)
        )

    def _suits_no_node(self, app, instance_id):
        """Kubernetes would leave its last pod's replacement Pending, which nobody has accepted."""
        world = self.world
        if terms(world, instance_id).accepts_losses or world.autoscaler or not world.has_room():
            return False
        nodes = world.cluster.nodes.values()
        return not any(app.fits(node) and not closed_because(node) for node in nodes)

    def _lacks_a_member(self, app):
        world = self.world
        is_owed = world.has_room() and world.promises.recovery.owes(app)
        return is_owed and not app.min_available and self._lacks_a_sibling(app)

    def _lacks_a_sibling(self, app):
        """One that should serve by now: not a standby, or a pod that was broken before."""
        world, pods = self.world, self.world.cluster.pods_of(app.name)
        if app.elects_leader or app.follows_itself or any(is_starting(world, p) for p in pods):
            return False
        return world.promises.recovery.owes(app) or not any(map(world.cluster.failure, pods))

    def _expects(self, instance_id, age):
        """Something may yet come that lets its pods go."""
        world, cluster = self.world, self.world.cluster
        apps, group = self._apps_on(instance_id), world.group_of(instance_id)
        may_come = len(group.having("InService")) < group.desired or any(
            app.elects_leader or cluster.count_serving(app.name) < len(cluster.pods_of(app.name))
            for app in apps
            if world.has_room()
        )
        return (
            (may_come and age < terms(world, instance_id).replacement_wait)
            or any(isinstance(app, Job) for app in apps)
            or (group.refresh and any(map(world.promises.recovery.owes, cluster.apps.values())))
            or any(is_starting(world, pod) for app in apps for pod in cluster.pods_of(app.name))
        )

    def _is_leaving(self, instance_id):
        """Its pods, volumes or targets are on their way out."""
        world, cluster, name = self.world, self.world.cluster, self.world.node_name(instance_id)
        return (
            any(map(deleting, cluster.pods_on(name)))
            or cluster.storage.attached_to(name)
            or any(
                "draining" in world.elb.states(g, instance_id) for g in world.elb.groups.values()
            )
        )

    def _apps_on(self, instance_id):
        cluster = self.world.cluster
        pods = cluster.movable_pods_on(self.world.node_name(instance_id))
        return [cluster.apps[name] for name in {app_of(p) for p in pods if not deleting(p)}]
