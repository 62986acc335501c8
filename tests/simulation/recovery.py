"""What departures took and whether it came back, going by the world's own state."""

import math
from collections import defaultdict
from dataclasses import dataclass

from handover.names import KEEP_LAST_ANNOTATION
from tests.simulation.manual import terms
from tests.simulation.pods import app_of, deleting, is_orphan, own_condition, works
from tests.simulation.shortfalls import Shortfall
from tests.simulation.stops import STOPPED, follows_a_stop

# Handover decides on what it read a moment ago, and may count from a moment earlier than we do.
RACE_SECONDS = 60
# This outlasts a lost message, a crash and an outage together.
REACTION_SECONDS = 420
RUNNING = ("InProgress", "Baking")


@dataclass
class Count:
    """A workload's Ready pods, or a group's healthy targets, when a refresh first took one."""

    before: int
    refresh: object
    taken_from: str  # This instance's group sets the timeouts.
    taken_at: float
    short_since: float | None
    # Of those pods, this many had been Ready ever since the departure began.
    steady: int = 0
    has_returned: bool = False  # It has been back since the refresh last took a pod.
    harmed_since: float | None = None  # The image has been the cause ever since this time.
    evident_since: float | None = None  # Anyone could have seen a failure ever since this time.
    own_fault_since: float | None = None


class Recovery:
    def __init__(self, world):
        self.world = world
        self._owed = {}  # This holds each app's count from before a departure, until it is back.
        self._counts = defaultdict(dict)  # The keys are an app's name and a refresh's id.
        self._surged = defaultdict(list)  # These pods only stand in for their replacements.
        self._targets = {}  # This holds the count of each target group that is not back yet.
        self._launched_by = {}  # This holds the refresh that launched each instance.
        self._departures = {}  # This holds when each instance began to leave, and in which refresh.
        self._admissions = []  # This holds when each instance was let in, and its refresh.
        self._stalled_since = None  # The load balancer controller has been down since this time.
        self._seen = 0  # This many entries of Auto Scaling's history have been read.
        # These hold the ids of refreshes. A late one is blamed, unless for an app's own fault.
        self._late, self._blamed, self._forced_at = set(), set(), {}
        self._overdue = set()  # These apps have been late in some refresh.
        self._harmed = {}  # This holds the refresh whose image keeps each app's pods down.
        self._doomed = {}  # For each app, whether all of its pods had moved before any failed.

    def shortest_timeout(self, instance_id):
        """As it applies while a departure is still open."""
        given = terms(self.world, instance_id)
        return min(given.recovery_timeout, given.replacement_wait)

    def owes(self, app):
        short = (c.before for c in self._counts.get(app.name, {}).values() if c.short_since)
        return self._is_below(app, max(self._owed.get(app.name, 0), *short, 0))

    def may_keep(self, app, instance_id):
        """The refresh that takes this node has left the workload short."""
        refresh = self._refresh_of(instance_id)
        is_owed = refresh and self.owes(app)
        return is_owed and (app.name in self._overdue or Shortfall(self.world, app).is_failing)

    def must_keep(self, app, instance_id):
        """The workload is plainly short, and so gives up no more pods to a running refresh."""
        refresh = self._refresh_of(instance_id)
        count = refresh and self._counts.get(app.name, {}).get(refresh.id)
        return bool(count) and refresh.status in RUNNING and self._is_known(count.evident_since)

    def left_at(self, instance_id):
        return self._departures.get(instance_id, (self.world.now, None))[0]

    def took_pod(self, pod, instance_id, was_owed):
        """It was told to stop or, before that, was taken from its ReplicaSet."""
        if is_orphan(pod):
            if deleting(pod):
                return
            self._surged[app_of(pod)].append(pod)
        world, app = self.world, self.world.cluster.apps[app_of(pod)]
        is_waived = pod["metadata"].get("annotations", {}).get(KEEP_LAST_ANNOTATION) == "false"
        if works(pod) and app.replaces_pods and not is_waived:
            before = self._count(app) + 1
            if not was_owed:
                self._owed[app.name] = before
            elif not Shortfall(world, app).is_failing:
                # The pods that another departure has in motion were not down before.
                before = max(before, self._owed.get(app.name, 0))
            if refresh := self._refresh_of(instance_id):
                pods, began_at = (pod, *world.cluster.serving(app.name)), self.left_at(instance_id)
                steady = sum(_changed_at(each) < began_at for each in pods)
                first = Count(before, refresh, instance_id, world.now, None, steady)
                count = self._counts[app.name].setdefault(refresh.id, first)
                count.before, count.has_returned = max(count.before, before), False
                count.short_since = count.short_since or world.now

    def took_target(self, group, instance_id):
        world, refresh = self.world, self._refresh_of(instance_id)
        if refresh and "healthy" in world.elb.states(group, instance_id):
            # The controller registers no node at all while it is stalled, so the new nodes' time
            # runs from then, however late the old target is taken.
            since = max(self.left_at(instance_id), self._stalled_since or world.now)
            self._targets.setdefault(group.id, Count(1, refresh, instance_id, since, since))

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
        self._owed = {name: n for name, n in self._owed.items() if self._is_below(apps[name], n)}
        self._targets = {
            group_id: count
            for group_id, count in self._targets.items()
            if not self._has_new(world.each_healthy(world.elb.groups[group_id]), count.refresh)
        }
        for name, counts in self._counts.items():
            for count in counts.values():
                yield from self._review_pods(apps[name], count)
        for group_id, count in self._targets.items():
            yield from self._review_targets(world.elb.groups[group_id], count)
        for group in (group for group in world.groups if group.refresh):
            refresh = group.refresh
            must_stop = self._must_stop(refresh) and not follows_a_stop(group, refresh)
            forced_at = self._forced_at.get(refresh.id, world.now)
            if must_stop and self._usable_since(forced_at) > REACTION_SECONDS:
                yield "the refresh went on after a forced drain"
        for name, refresh in self._harmed.items():
            is_down = apps[name].replicas > 1 and not world.cluster.count_serving(name)
            # Nothing can be known of an image before Kubernetes shows a failure.
            if is_down and refresh.status == "RollbackInProgress" and not self._doomed[name]:
                yield f"{name} reached zero despite a rollback"

    def holding(self, instance_id):
        """What has to come back before this new node may be let in."""
        world, refresh = self.world, self._launched_by.get(instance_id)
        if not (refresh and refresh.status == "InProgress"):
            return None
        pods = {name: c[refresh.id] for name, c in self._counts.items() if refresh.id in c}
        for name, count in pods.items():
            is_unproven = self._is_known(count.harmed_since) and self._is_its_turn(count)
            if is_unproven or self._is_known(count.evident_since):
                return name
        for group_id, count in self._targets.items():
            is_known = self._is_known(count.harmed_since)
            if count.refresh is refresh and is_known and self._is_its_turn(count):
                return world.elb.groups[group_id].name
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

    def is_blamed(self, refresh):
        return refresh.id in self._blamed

    def spoils_pods(self, refresh):
        return self.is_blamed(refresh) and any(by is refresh for by in self._harmed.values())

    def is_innocent(self, group):
        """Only a workload's own fault has made its refresh late, and an old node can show that."""
        refresh = group.refresh
        has_old = any(self.launched_by(m.id) is not refresh for m in group.having("InService"))
        return self.is_late(refresh) and not self.is_blamed(refresh) and has_old

    def may_cordon(self, instance_id):
        """So that a stuck pod lands on a good node, all the new nodes of its refresh may close."""
        world, refresh = self.world, self._origin(instance_id)
        if not refresh or refresh.status == "Successful":
            return False
        new = (i for i in world.group_of(instance_id).members if self._origin(i) is refresh)
        pods = ((pod, i) for i in new for pod in world.cluster.movable_pods_on(world.node_name(i)))
        return self.is_late(refresh) or any(self.may_move(pod, host) for pod, host in pods)

    def may_move(self, pod, instance_id):
        """It is stuck on a new node, and its workload is overdue or the refresh was stopped."""
        refresh = self._origin(instance_id)
        if works(pod) or not refresh:
            return False
        is_overdue = refresh.status in RUNNING and app_of(pod) in self._overdue
        return is_overdue or refresh.status in STOPPED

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
            elif state == "Pending:Proceed":
                self._admissions.append((at, self._launched_by.get(instance_id)))
            elif state in ("Terminating", "ReplacingRootVolume"):
                self._departures[instance_id] = at, refresh
        self._seen = len(history)

    def _origin(self, instance_id):
        """The refresh that launched it, or the stopped one whose image it has."""
        return self._launched_by.get(instance_id) or self.world.promises.stops.repeats(instance_id)

    def _refresh_of(self, instance_id):
        return self._departures.get(instance_id, (0, None))[1]

    def _has_new(self, instance_ids, refresh):
        return any(self._launched_by.get(instance_id) is refresh for instance_id in instance_ids)

    def _is_below(self, app, count):
        return self._count(app) < min(count, app.replicas)

    def _count(self, app):
        cluster, surged = self.world.cluster, self._surged.get(app.name, ())
        present = {
            p["metadata"]["name"]: p for p in surged if p["metadata"]["name"] in cluster.pods
        }
        standing_in = sum(is_orphan(p) and works(p) and not deleting(p) for p in present.values())
        return cluster.count_working(app.name) - standing_in

    def _is_known(self, since):
        return since is not None and self.world.now > since + RACE_SECONDS

    def _is_its_turn(self, count):
        """The first batch comes back whole. Later, one more batch may overlap with it."""
        refresh, group = count.refresh, self.world.group_of(count.taken_from)
        began_at = next(at for at, taker in self._departures.values() if taker is refresh)
        if self.left_at(count.taken_from) == began_at and count.short_since == count.taken_at:
            return True
        least = refresh.preferences.get("MinHealthyPercentage", 90)
        most = refresh.preferences.get("MaxHealthyPercentage", 100)
        batch = max(1, math.ceil(group.desired * (most - least) / 100))
        since = count.harmed_since + RACE_SECONDS
        # The rest of its own batch may have been let in since, and all of the next.
        return sum(at > since and by is refresh for at, by in self._admissions) >= 2 * batch - 1

    def _usable_since(self, moment):
        return self.world.now - moment - self.world.promises.outages.seconds(moment)

    def _must_stop(self, refresh):
        return refresh.status in RUNNING and self.world.settings.stop_refresh_on_failure

    def _review_pods(self, app, count):
        world, refresh = self.world, count.refresh
        if not (lack := self._shortfall(app, count)):
            count.short_since = count.harmed_since = None
            count.evident_since = count.own_fault_since = None
            count.has_returned = True
            return
        count.short_since = count.short_since or world.now
        harmed = [pod for pod in lack.pods if self._is_harmed(pod, app, refresh)]
        count.harmed_since = (count.harmed_since or world.now) if harmed else None
        # A pod that flaps may have been unready when the workload was counted.
        is_own = lack.is_own_fault and self._is_below(app, count.steady)
        # Once it has been back, a failure off the refresh's own nodes is the app's own outage.
        is_own &= not count.has_returned or any(self._is_on_new(p, refresh) for p in lack.pods)
        is_evident = lack.is_evident and (harmed or is_own)
        count.evident_since = (count.evident_since or world.now) if is_evident else None
        count.own_fault_since = (count.own_fault_since or world.now) if is_own else None
        if harmed:
            self._harmed[app.name] = refresh
            if app.name not in self._doomed:
                self._doomed[app.name] = self._had_all_moved(app, harmed)
        if lack.may_be_late and self._is_late(count):
            # The pods that one group's refresh took can be stuck on the new nodes of another's.
            hosts = (world.instance_of(name) for pod in harmed if (name := pod["spec"]["nodeName"]))
            ids = {each.id for each in (refresh, *map(self.launched_by, hosts)) if each}
            self._late |= ids
            self._blamed |= set() if lack.is_own_fault else ids
            self._overdue.add(app.name)
        timeout = terms(world, count.taken_from).recovery_timeout
        patience = timeout * (1 if lack.is_loud else 2) + app.start_seconds
        patience += app.startup_probe_seconds
        # To show that the fault is its own, a pod has to fail once more, on an old node.
        is_hopeless = self._goes_on(count, count.own_fault_since, 2 * patience)
        if is_hopeless or self._goes_on(count, count.harmed_since, patience):
            yield f"the refresh went on though {app.name} has not come back"

    def _had_all_moved(self, app, harmed):
        """The first pods to fail had been Ready, and by then no other served on an old node."""
        world = self.world
        hosts = (world.instance_of(p["spec"]["nodeName"]) for p in world.cluster.serving(app.name))
        return all("lapsed_at" in pod for pod in harmed) and all(map(self.launched_by, hosts))

    def _shortfall(self, app, count):
        """None unless the refresh has a part in it. Once back, it takes a failure to be short."""
        if not self._is_below(app, count.before):
            return None
        lack = Shortfall(self.world, app)
        if lack.unmade <= 0 and not any(self._is_touched(pod, count) for pod in lack.pods):
            return None
        is_watched = count.refresh.status in (*RUNNING, "Cancelling", "Cancelled")
        return lack if count.short_since or (is_watched and lack.is_failing) else None

    def _is_touched(self, pod, count):
        is_younger = pod["metadata"]["creationTimestamp"] >= int(count.taken_at)
        return is_younger or self._is_on_new(pod, count.refresh)

    def _is_on_new(self, pod, refresh):
        node = pod["spec"]["nodeName"]
        return bool(node) and self.launched_by(self.world.instance_of(node)) is refresh

    def _review_targets(self, group, count):
        world, is_harmed = self.world, self.world.controller.is_down
        count.harmed_since = (count.harmed_since or world.now) if is_harmed else None
        # A Local Service's targets follow its pods, which are judged by themselves.
        if (is_harmed or group.id not in world.backends) and self._is_late(count):
            self._late.add(count.refresh.id)
            self._blamed.add(count.refresh.id)
        if self._goes_on(
            count, count.harmed_since, terms(world, count.taken_from).recovery_timeout
        ):
            yield f"the refresh went on though target group {group.name} has not come back"

    def _is_late(self, count):
        due_at = count.short_since + self.shortest_timeout(count.taken_from)
        return self.world.now >= due_at - RACE_SECONDS

    def _goes_on(self, count, since, patience):
        is_overdue = since and self._usable_since(since) > patience + REACTION_SECONDS
        return is_overdue and self._must_stop(count.refresh)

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


def _changed_at(pod):
    return own_condition(pod)["lastTransitionTime"]


def _why_pending(pod):
    return pod["status"]["conditions"][-1].get("message", "")
