"""What departures took and whether it came back, going by the world's own state."""

from dataclasses import dataclass

from handover.names import KEEP_LAST_ANNOTATION
from tests.simulation.cluster import app_of, deleting, ready
from tests.simulation.manual import terms
from tests.simulation.stops import STOPPED, follows_a_stop

# Handover decides on what it read a moment ago, and may count from a moment earlier than we do.
RACE_SECONDS = 60
# This outlasts a lost message, a crash and an outage together.
REACTION_SECONDS = 420


@dataclass
class Loss:
    """Ready pods of a workload, or healthy targets of a group, that are not back yet."""

    before: int
    refresh: object  # None outside a refresh
    since: float
    taken_from: str  # This instance's group sets the timeouts.
    harmed_since: float | None = None  # The image has been the cause ever since this time.


class Recovery:
    def __init__(self, world):
        self.world = world
        self._pods, self._targets = {}, {}  # These hold the losses by app and by target group.
        self._launched_by = {}  # This holds the refresh that launched each instance.
        self._departures = {}  # This holds when each instance began to leave, and in which refresh.
        self._stalled_since = None  # The load balancer controller has been down since this time.
        self._seen = 0  # This many entries of Auto Scaling's history have been read.
        # These hold the ids of refreshes.
        self._late, self._forced_at = set(), {}
        self._harmed = {}  # This holds the refresh whose image keeps each app's pods down.

    def shortest_timeout(self, instance_id):
        """As it applies while a departure is still open."""
        given = terms(self.world, instance_id)
        return min(given.recovery_timeout, given.replacement_wait)

    def owes(self, app):
        loss = self._pods.get(app.name)
        return bool(loss) and not self._is_back(app, loss)

    def left_at(self, instance_id):
        return self._departures.get(instance_id, (self.world.now, None))[0]

    def took_pod(self, pod, instance_id, was_owed):
        world, app = self.world, self.world.cluster.apps[app_of(pod)]
        is_waived = pod["metadata"].get("annotations", {}).get(KEEP_LAST_ANNOTATION) == "false"
        if ready(pod) and app.replaces_pods and not is_waived:
            refresh = self._refresh_of(instance_id)
            if not was_owed:
                before = world.cluster.count_serving(app.name) + 1
                self._pods[app.name] = Loss(before, refresh, world.now, instance_id)
            self._pods[app.name].refresh = refresh or self._pods[app.name].refresh

    def took_target(self, group, instance_id):
        world, refresh = self.world, self._refresh_of(instance_id)
        if refresh and "healthy" in world.elb.states(group, instance_id):
            # The controller registers no node at all while it is stalled, so the new nodes' time
            # runs from then, however late the old target is taken.
            since = max(self.left_at(instance_id), self._stalled_since or world.now)
            self._targets.setdefault(group.id, Loss(1, refresh, since, instance_id))

    def forced(self, instance_id):
        if refresh := self._refresh_of(instance_id):
            self._forced_at.setdefault(refresh.id, self.world.now)

    def review(self):
        """The ways in which promise 10 is broken now."""
        world, apps = self.world, self.world.cluster.apps
        self._read_history()
        self._stalled_since = (
            (self._stalled_since or world.now) if world.controller.is_down else None
        )
        self._pods = {name: loss for name, loss in self._pods.items() if self.owes(apps[name])}
        self._targets = {
            group_id: loss
            for group_id, loss in self._targets.items()
            if not self._has_new(world.each_healthy(world.elb.groups[group_id]), loss.refresh)
        }
        for name, loss in self._pods.items():
            if loss.refresh:
                yield from self._review_pods(apps[name], loss)
        for group_id, loss in self._targets.items():
            is_harmed = world.controller.is_down
            name = f"target group {world.elb.groups[group_id].name}"
            # A Local Service's targets follow its pods, which are judged above.
            may_be_late = is_harmed or group_id not in world.backends
            yield from self._review(name, loss, is_harmed, may_be_late)
        for group in (group for group in world.groups if group.refresh):
            refresh = group.refresh
            must_stop = self._must_stop(refresh) and not follows_a_stop(group, refresh)
            forced_at = self._forced_at.get(refresh.id, world.now)
            if must_stop and self._usable_since(forced_at) > REACTION_SECONDS:
                yield "the refresh went on after a forced drain"
        for name, refresh in self._harmed.items():
            is_down = apps[name].replicas > 1 and not world.cluster.count_serving(name)
            if is_down and refresh.status == "RollbackInProgress":
                yield f"{name} reached zero despite a rollback"

    def holding(self, instance_id):
        """What has to come back before this new node may be let in."""
        world, refresh = self.world, self._launched_by.get(instance_id)
        if not (refresh and refresh.status == "InProgress"):
            return None
        unproven = {
            name: loss
            for name, loss in self._pods.items()
            if loss.refresh is refresh and not self._has_new(world.hosts_of(name), refresh)
        } | {world.elb.groups[group_id].name: loss for group_id, loss in self._targets.items()}
        for name, loss in unproven.items():
            is_known = world.now > (loss.harmed_since or world.now) + RACE_SECONDS
            if loss.refresh is refresh and is_known:
                return name
        return None

    def may_stop(self, refresh):
        """Something is late, or a drain of this refresh has reached its deadline."""
        is_overdue = self.world.promises.deadlines.has_passed
        leavers = (leaver for leaver in self._departures if self._refresh_of(leaver) is refresh)
        return refresh.id in {*self._late, *self._forced_at} or any(map(is_overdue, leavers))

    def launched_by(self, instance_id):
        return self._launched_by.get(instance_id)

    def is_late(self, refresh):
        return refresh.id in self._late

    def is_being_replaced(self, instance_id):
        """A failed refresh launched it, and a rollback or a later refresh is under way."""
        failed, present = (
            self._launched_by.get(instance_id),
            self.world.group_of(instance_id).refresh,
        )
        if not (failed and present and failed.id in self._late):
            return False
        return present is not failed or failed.status == "RollbackInProgress"

    def _read_history(self):
        history = self.world.autoscaling.history
        for at, instance_id, state in history[self._seen :]:
            refresh = self.world.group_of(instance_id).refresh
            refresh = refresh if refresh and refresh.status not in STOPPED else None
            if state == "Pending":
                self._launched_by[instance_id] = refresh
            elif state in ("Terminating", "ReplacingRootVolume"):
                self._departures[instance_id] = at, refresh
        self._seen = len(history)

    def _refresh_of(self, instance_id):
        return self._departures.get(instance_id, (0, None))[1]

    def _has_new(self, instance_ids, refresh):
        return any(self._launched_by.get(instance_id) is refresh for instance_id in instance_ids)

    def _is_back(self, app, loss):
        return self.world.cluster.count_serving(app.name) >= min(loss.before, app.replicas)

    def _usable_since(self, moment):
        return self.world.now - moment - self.world.promises.outages.seconds(moment)

    def _must_stop(self, refresh):
        return refresh.status == "InProgress" and self.world.settings.stop_refresh_on_failure

    def _review_pods(self, app, loss):
        missing = [p for p in self.world.cluster.pods_of(app.name) if not (ready(p) or deleting(p))]
        if is_harmed := any(self._is_harmed(pod, app, loss.refresh) for pod in missing):
            self._harmed[app.name] = loss.refresh
        may_be_late = is_harmed or not all(self._is_blameless(pod, app) for pod in missing)
        return self._review(app.name, loss, is_harmed, may_be_late, app.startup_probe_seconds)

    def _review(self, name, loss, is_harmed, may_be_late, allowance=0):
        now = self.world.now
        loss.harmed_since = (loss.harmed_since or now) if is_harmed else None
        if (
            may_be_late
            and now >= loss.since + self.shortest_timeout(loss.taken_from) - RACE_SECONDS
        ):
            self._late.add(loss.refresh.id)
        limit = terms(self.world, loss.taken_from).recovery_timeout + allowance + REACTION_SECONDS
        is_overdue = is_harmed and self._usable_since(loss.harmed_since) > limit
        if is_overdue and self._must_stop(loss.refresh):
            yield f"the refresh went on though {name} has not come back"

    def _is_harmed(self, pod, app, refresh):
        """The image of a new node fails the pod, or has less room for it than the old one had."""
        world = self.world
        if node := pod["spec"]["nodeName"]:
            # What a stopped refresh left behind is no fault of the one that follows it.
            launcher = self._launched_by.get(world.instance_of(node))
            is_left_over = launcher and launcher is not refresh and launcher.status in STOPPED
            return bool(world.cluster.image_failure(pod)) and not is_left_over
        new = (node for node in world.booted if self._launched_by.get(node) is refresh)
        old = next(node for node in self._departures if self._refresh_of(node) is refresh)
        room = world.booted_from.get(old, {}).get("resources")
        is_short = any(text in _why_pending(pod) for text in ("Insufficient", "Too many pods"))
        return is_short and any(world.booted_from[node]["resources"] != room for node in new)

    def _is_blameless(self, pod, app):
        """It is within its startup probe's allowance, or its revision is Ready nowhere."""
        if not pod["spec"]["nodeName"]:
            return False
        revision = pod["metadata"]["labels"].get(app.revision_label)
        siblings = self.world.cluster.serving(app.name)
        works = any(p["metadata"]["labels"].get(app.revision_label) == revision for p in siblings)
        return is_starting(self.world, pod) or (bool(app.fails(pod)) and not works)


def is_starting(world, pod):
    """Its startup probe has not passed yet, and still has time."""
    status, app = pod["status"], world.cluster.apps[app_of(pod)]
    allowed_until = status.get("startTime", 0) + app.startup_probe_seconds
    return not ready(pod) and world.now < min(allowed_until, pod.get("starts_at", 0))


def _why_pending(pod):
    return pod["status"]["conditions"][-1].get("message", "")
