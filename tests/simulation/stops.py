"""When a refresh may be stopped for its launches and drains, and what may be withdrawn after."""

from itertools import groupby

from handover.names import LAUNCH_HOOK
from tests.simulation.manual import BAD_LAUNCHES, Terms

STOPPED = (
    "Cancelling", "Cancelled", "Failed", "RollbackInProgress", "RollbackSuccessful",
    "RollbackFailed",
)  # fmt: skip


def follows_a_stop(group, refresh):
    """It may be the way back, which is held for what the stopped one broke, and not stopped."""
    earlier = group.refreshes[group.refreshes.index(refresh) + 1 :]
    return bool(earlier) and earlier[0].status in STOPPED


class Stops:
    def __init__(self, world):
        self.world = world
        # This holds when each refresh was asked for. A Pending one has no start time.
        self._began_at, self._reviewed_at = {}, world.now
        # These hooks, by token, began to leave when their group did not need them.
        self._unneeded = set()
        self._stopped_at = {}
        # These hold each refresh's template version, and its group's nodes in service at its stop.
        self._versions, self._sizes = {}, {}
        self._wishes = {}  # This holds the desired capacity at each stop.
        self._failed_launches = set()  # These refreshes were stopped for their launches.
        self._made_room = {}  # This holds the instance that was withdrawn for each rollback.

    def review(self):
        for group in self.world.groups:
            if refresh := group.refresh:
                self._began_at.setdefault(refresh.id, self._reviewed_at)
                self._versions.setdefault(refresh.id, refresh.version or group.launch_version)
            for refresh in (each for each in group.refreshes[:2] if each.status in STOPPED):
                self._stopped_at.setdefault(refresh.id, self.world.now)
                size = min(group.desired, len(group.having("InService")))
                self._sizes.setdefault(refresh.id, size)
                self._wishes.setdefault(refresh.id, group.desired)
        self._reviewed_at = self.world.now

    def has_cause(self, group):
        """Only launches and drains that began in the running refresh count."""
        world, promises = self.world, self.world.promises
        began_at = self._began_at.get(group.refresh.id, self._reviewed_at)
        hooks = [
            hook
            for hook in world.autoscaling.actions
            if world.group_of(hook.instance_id) is group and hook.started_at >= began_at
        ]
        launches = [hook for hook in hooks if hook.hook.name == LAUNCH_HOOK]
        lasting = Terms(world.settings, group).until_blocked - world.tick_seconds
        is_stuck = any(promises.obstacles.blocked_for(hook) >= lasting for hook in hooks) or any(
            promises.trouble.cannot_weigh(hook.instance_id) for hook in launches
        )
        is_stuck = is_stuck or promises.losses.lie_ahead_of(group)
        is_stuck = is_stuck and not self.is_way_back(group)
        if self._has_bad_launches(group, launches):
            self._failed_launches.add(group.refresh.id)
        return is_stuck or group.refresh.id in self._failed_launches

    def repeats(self, instance_id):
        """Its group's last refresh, if that was stopped and this node has the same image."""
        group, member = self.world.group_of(instance_id), self.world.member(instance_id)
        refresh = group.refreshes[0] if group.refreshes else None
        if not (member and refresh and refresh.has_started and refresh.status in STOPPED):
            return None
        is_new = member.generation >= refresh.generation
        return refresh if is_new and member.version == self._versions.get(refresh.id) else None

    def trades_a_good_node(self, instance_id):
        """Its image was blamed. The group is no smaller without it, and has good nodes to lose."""
        group, recovery = self.world.group_of(instance_id), self.world.promises.recovery
        refresh = self.repeats(instance_id)
        if not (refresh and (recovery.is_blamed(refresh) or refresh.id in self._failed_launches)):
            return False
        others = sum(m.counts and m.id != instance_id for m in group.members.values())
        has_good_nodes = not all(self.repeats(member.id) for member in group.having("InService"))
        return has_good_nodes and others >= self._sizes.get(refresh.id, 0)

    def is_way_back(self, group):
        """The refresh before the running one was stopped, after it had let a node in."""
        if not follows_a_stop(group, group.refresh) or group.refreshes[1].rollback:
            return False
        launched_by = self.world.promises.recovery.launched_by
        return any(
            state == "InService" and launched_by(instance_id) is group.refreshes[1]
            for _, instance_id, state in self.world.autoscaling.history
        )

    def is_rollback_needless(self, group):
        is_innocent = group.refresh and self.world.promises.recovery.is_innocent(group)
        return bool(is_innocent) and group.refresh.id not in self._failed_launches

    def has_no_earlier_version(self, group):
        return bool(group.refresh) and group.refresh.version == group.template_version

    def costs_an_old_node(self, instance_id):
        """Its refresh was stopped over a poll ago, and the group is full without it."""
        world, group = self.world, self.world.group_of(instance_id)
        refresh = world.promises.recovery.launched_by(instance_id)
        stopped_at = self._stopped_at.get(refresh and refresh.id, world.now)
        is_known = world.now > stopped_at + world.settings.poll_seconds
        return is_known and len(group.having("InService")) >= group.desired

    def lets_a_bad_image_back(self, instance_id):
        """Its image has failed pods, and the next scale-in would take a good node in its place."""
        world, refresh = self.world, self.repeats(instance_id)
        if not (refresh and world.promises.recovery.spoils_pods(refresh)):
            return False
        is_known = (
            world.now > self._stopped_at.get(refresh.id, world.now) + world.settings.poll_seconds
        )
        is_whole = len(world.group_of(instance_id).having("InService")) >= self._wishes.get(
            refresh.id, 0
        )
        return is_known and is_whole and self.trades_a_good_node(instance_id)

    def note_withdrawal(self, instance_id):
        is_left_over = self._is_of_a_stopped_refresh(instance_id) and self._is_surplus(instance_id)
        if is_left_over or self.trades_a_good_node(instance_id):
            self._unneeded.add(self.world.hook(instance_id).token)

    def allows_withdrawal(self, instance_id):
        """Of a launch that has done no wrong: its group does not need it, or a rollback does."""
        world, hook = self.world, self.world.hook(instance_id)
        if hook.token in self._unneeded or self.trades_a_good_node(instance_id):
            return True
        if not self._is_of_a_stopped_refresh(instance_id):
            return False
        is_repeat = bool(hook.result)
        if is_repeat or self._is_surplus(instance_id):
            return True
        # Auto Scaling launches no good node while the group is full, so a rollback needs one place.
        recovery = world.promises.recovery
        refresh = recovery.launched_by(instance_id)
        if refresh.status != "RollbackInProgress" or not recovery.is_late(refresh):
            return False
        return self._made_room.setdefault(refresh.id, instance_id) == instance_id

    def _has_bad_launches(self, group, launches):
        ended = sorted(filter(self._is_decided, launches), key=self._decided_at)
        is_bad = [hook.result != "CONTINUE" for hook in ended]
        if "AlarmSpecification" in group.refresh.preferences:
            timeout = Terms(self.world.settings, group).launch_timeout
            ran_out = (self._decided_at(hook) >= hook.started_at + timeout for hook in ended)
            return any(is_bad) or any(ran_out)
        in_a_row = (len(list(run)) for bad, run in groupby(is_bad) if bad)
        return is_bad[:1] == [True] or max(in_a_row, default=0) >= BAD_LAUNCHES

    def _is_decided(self, hook):
        """A launch that has failed may still be draining."""
        return hook.result or self.world.promises.faults.condemned_at(hook)

    def _decided_at(self, hook):
        failed_at = hook.result != "CONTINUE" and self.world.promises.faults.condemned_at(hook)
        return failed_at or hook.ended_at

    def _is_of_a_stopped_refresh(self, instance_id):
        refresh = self.world.promises.recovery.launched_by(instance_id)
        return bool(refresh) and refresh.status in STOPPED

    def _is_surplus(self, instance_id):
        group = self.world.group_of(instance_id)
        others = [
            member
            for member in group.members.values()
            if member.counts
            and member.id != instance_id
            and not any(h.result == "ABANDON" or h.token in self._unneeded for h in member.actions)
        ]
        return len(others) >= group.desired
