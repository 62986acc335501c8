"""When a leaving node's time is up, going by the world's own state and the manual."""

import math

from tests.simulation import manual
from tests.simulation.manual import terms
from tests.simulation.pods import ready


class Deadlines:
    def __init__(self, world):
        self.world = world
        # Since this time, no node has taken pods and no group has wanted a node.
        self._nowhere_since = None
        self._withdrawn_at = {}  # This holds, by hook token, when a launch began to leave.
        self._retained = set()  # Auto Scaling has retained these instances at some time.
        self._seen = 0  # This many entries of Auto Scaling's history have been read.

    def review(self):
        world = self.world
        news, self._seen = world.autoscaling.history[self._seen :], len(world.autoscaling.history)
        self._retained |= {member for _, member, state in news if state.endswith(":Retained")}
        has_prospects = any(group.desired for group in world.groups) or any(
            ready(node) and not node["spec"].get("unschedulable")
            for node in world.cluster.nodes.values()
        )
        self._nowhere_since = (
            None if has_prospects else self._nowhere_since or world.now - world.tick_seconds
        )

    def note_withdrawal(self, instance_id):
        if hook := self._hook(instance_id):
            self._withdrawn_at.setdefault(hook.token, self.world.now - self.world.tick_seconds)

    def has_passed(self, instance_id):
        return (
            self.world.now >= self.of(instance_id)
            or self.has_nowhere_to_go(instance_id)
            or self.is_last_call(instance_id)
        )

    def of(self, instance_id):
        """The deadline that the group's timeouts give, with no time added for an outage."""
        if not (hook := self._hook(instance_id)):
            return math.inf
        if self.world.member(instance_id).state == "Pending:Wait":
            return self._of_launch(instance_id, hook)
        if self.is_released(instance_id):
            return hook.started_at
        return hook.started_at + terms(self.world, instance_id).drain_timeout

    def is_released(self, instance_id):
        """Whoever terminates a retained instance says that its pods may be deleted at once."""
        return instance_id in self._retained and self._hook(instance_id) is not None

    def has_nowhere_to_go(self, instance_id):
        """The cluster has no node left or coming, and an autoscaler has had its chance."""
        since, world = self._nowhere_since, self.world
        return since is not None and world.now >= since + terms(world, instance_id).autoscaler_wait

    def is_last_call(self, instance_id):
        """AWS is about to end the hook: at its own limit, or because it takes no heartbeats."""
        hook = self._hook(instance_id)
        return bool(hook) and (
            self._is_silent(hook) or self._left(hook) <= manual.LAST_CALL_SECONDS
        )

    def is_at_the_end(self, instance_id):
        """These are the last seconds of a forced drain's extra hour, or of its hook."""
        if not (hook := self._hook(instance_id)):
            return False
        overtime_ends_at = self.of(instance_id) + manual.OVERTIME_SECONDS
        return (
            self.world.now >= overtime_ends_at - manual.LAST_SECONDS
            # A drain that is forced at the last call has half of what is left to go in order.
            or self._left(hook) <= manual.LAST_CALL_SECONDS / 2
        )

    def cannot_be_kept(self, instance_id):
        """AWS will take the instance whatever Handover does, or its owner has said that it may."""
        world, hook = self.world, self._hook(instance_id)
        is_swap = hook and world.member(instance_id).state == "ReplacingRootVolume:Wait"
        return bool(
            not world.ec2.is_running(instance_id)
            or world.ec2.instances[instance_id].marked_at is not None
            or world.group_of(instance_id).is_being_deleted
            or self.is_released(instance_id)
            or (hook and self._is_silent(hook))
            or (is_swap and self.is_last_call(instance_id))
        )

    def is_kept(self, instance_id):
        """Its deadline takes nothing from it that could not be taken before."""
        given = terms(self.world, instance_id)
        if self.cannot_be_kept(instance_id):
            return False
        if given.asks_to_retain:
            return True
        return not (given.accepts_losses or self.has_nowhere_to_go(instance_id))

    def may_be_abandoned(self, instance_id):
        """With pods on it: a launch goes on to its termination hook, and a leaver is retained."""
        world = self.world
        has_data = world.promises.losses.holds_data(instance_id)
        if not (self._hook(instance_id) and (has_data or self.is_kept(instance_id))):
            return False
        if world.member(instance_id).state == "Pending:Wait":
            return self.has_passed(instance_id)
        is_due = self.has_passed if terms(world, instance_id).asks_to_retain else self.is_last_call
        return is_due(instance_id) and world.group_of(instance_id).retains

    def _is_silent(self, hook):
        world = self.world
        # Handover counts from before its last heartbeat arrived.
        silence = world.now - hook.heartbeat_at + world.tick_seconds
        is_silent = silence >= hook.hook.heartbeat * manual.SILENT_SHARE
        return is_silent and bool(world.promises.outages.seconds(hook.heartbeat_at, "autoscaling"))

    def _of_launch(self, instance_id, hook):
        """A launch that is only held back has no deadline."""
        world, faults = self.world, self.world.promises.faults
        given, refresh = terms(world, instance_id), world.group_of(instance_id).refresh
        if faults.condemn(instance_id):
            return hook.started_at + given.launch_timeout + given.withdrawal_wait
        # Auto Scaling launches no good node while the group is full, so a rollback has to wait.
        is_awaited = refresh and refresh.status == "RollbackInProgress"
        is_brief = is_awaited or not faults.has_served(instance_id)
        withdrawn_at = self._withdrawn_at.get(hook.token, math.inf)
        return withdrawn_at + (given.withdrawal_wait if is_brief else given.drain_timeout)

    def _left(self, hook):
        return hook.started_at + hook.hook.global_timeout - self.world.now

    def _hook(self, instance_id):
        member = self.world.member(instance_id)
        is_waiting = member and member.actions and member.state.endswith(":Wait")
        return member.actions[0] if is_waiting else None
