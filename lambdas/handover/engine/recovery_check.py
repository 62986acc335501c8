"""Checks whether what one departure took has come back, and tells its refresh if that is overdue.

The checks are a chain of messages of their own, since they outlive the hook. The sweep restarts a
chain that has ended early, so a check that meets an error just ends.

One recovery of a refresh also watches for pods that fail later, and moves them. That lasts while
the refresh runs or bakes and, if pods have failed on its nodes, for as long as the blame lasts.
Kubernetes cannot list unready pods, so each check looks at a few new nodes.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

from handover import observe
from handover.decide import recovery, shortfall
from handover.decide.departure import marks
from handover.decide.effects import Evict
from handover.decide.groups import overrides
from handover.decide.launch import health
from handover.decide.shortfall import Circumstances
from handover.engine import refresh_owner
from handover.engine.perform import Live, ask_for_check
from handover.engine.report import Reporter
from handover.errors import Conflict, OutOfTime, RateLimited
from handover.kube import workloads
from handover.model.notifications import Kind
from handover.model.objects import Node, Pod
from handover.model.recovery import Awaited, Recovery
from handover.model.refreshes import BLAME_SECONDS, Ground, RefreshRecord
from handover.observe.recovery import Listed
from handover.observe.step import Step
from handover.outside import Outside

# A failure that takes time shows first on the oldest nodes. The others are drawn at random.
OLDEST_NODES, RANDOM_NODES = 5, 15
MOST_AWAITED = 100


def run(outside: Outside, instance_id: str, stop_by: float) -> None:
    record = outside.state.recoveries.get(instance_id)
    # A copy of a message finds that the next check is not due yet.
    if not (record and record.needs_check) or outside.clock() < record.due_at - 1:
        return
    group = outside.group(record.group)
    if outside.settings.dry_run or group.is_bypassed:
        return  # The sweep asks again, and the recovery's clock stands still meanwhile.
    if action := outside.state.latest(instance_id):
        tags = overrides.of(group, outside.settings).values
        # A later action of the instance may be the latest, and it is this departure that counts.
        departure = action.but(overrides=tags, started_at=record.began_at)
        step = Step(outside, departure, stop_by, acts=False)
        _Check(step, recovery.resumed(_attributed(step, record), step.settings, step.now)).run()


def _attributed(step: Step, record: Recovery) -> Recovery:
    """The first check finds out which work the departure is part of."""
    refresh = step.refresh()
    if record.new_since is not None:
        is_baking = refresh and (refresh.id, refresh.status) == (record.refresh_id, "Baking")
        return record.but(baking_since=(record.baking_since or step.now) if is_baking else None)
    if refresh and refresh.was_under_way_at(record.began_at):
        return record.but(refresh_id=refresh.id, new_since=refresh.started_at)
    return record.but(is_followed=record.is_replaced, new_since=record.began_at)


@dataclass
class _Watch:
    step: Step
    own: Recovery

    @cached_property
    def is_running(self) -> bool:
        return bool((refresh := self.step.running_refresh()) and refresh.id == self.own.refresh_id)

    @property
    def was_stopped_for_other_nodes(self) -> bool:
        """Pods may yet fail on its own."""
        stop = self._record and not self._record.blame and self._record.stop
        return bool(stop and stop.ground is Ground.FAILS_ELSEWHERE)

    def is_its_turn(self) -> bool:
        """Several may take it up at once, and then all but one give it up again."""
        others = [r.instance_id for r in self._others if r.watches]
        is_taken = any(other < self.own.instance_id or not self.own.watches for other in others)
        if is_taken or not self.own.refresh_id:
            return False
        is_in_doubt = any(not each.is_settled for each in (self.own, *self._others))
        if self.is_running or not (is_in_doubt or self._is_blamed):
            return self.is_running
        return bool(self._new_nodes or self.step.group().launching(besides=""))

    def newly_failing(self) -> list[Awaited]:
        """The workloads that the refresh has touched, and that nobody awaits any more."""
        step, nodes, refresh_id = self.step, self._new_nodes, self.own.refresh_id or ""
        rest = nodes[OLDEST_NODES:]
        drawn = step.outside.rng.sample(rest, min(len(rest), RANDOM_NODES))
        awaited = {a.workload for each in (self.own, *self._others) for a in each.awaited}
        failing = (
            workloads.lineage(pod)
            for node in (*nodes[:OLDEST_NODES], *drawn)
            for pod in step.outside.cluster.pods_on(node.name)
            if not pod.is_finished
            if (replica := recovery.as_replica(pod, step.settings, step.now)).is_crashing
            or replica.was_ready
        )
        theirs = (short.workload for short in step.short_in_other_groups() if self.is_running)
        keys = sorted({key for key in (*failing, *theirs) if key and key not in awaited})
        counts = (step.outside.state.counts.of(refresh_id).get("/".join(key)) for key in keys)
        return [
            first.but(is_on_record=True) for first in islice(filter(None, counts), MOST_AWAITED)
        ]

    def move_stuck_pods(self) -> None:
        """Evicts them with all the suspect nodes cordoned, so that they start on good ones.

        Unless a refresh is replacing those nodes, the sweep lifts the cordons within a minute.
        """
        step, new = self.step, {node.name: node.instance_id for node in self._spare_nodes}
        is_over, cluster = self._has_left_bad_nodes, step.outside.cluster
        # A pod that another group tries on old nodes proves nothing if it lands on these. Those
        # from before its trial stay, as this refresh's own evidence.
        tried = {
            awaited.workload: (awaited, int(each.failed_at or 0))
            for each, awaited in step.awaited()
            if self.is_running and each.group != self.own.group and str(awaited) in each.on_trial
        }
        for each in (self.own, *self._others):
            due = (a for a in each.awaited if str(a) in each.on_trial or (is_over and a.is_short))
            tried |= {awaited.workload: (awaited, 0) for awaited in due}
        in_turn = [pair for pair in tried.values() if new and not pair[0].balancer]
        suspects = [*self._spare_nodes, *(self._bad_nodes_elsewhere() if in_turn else ())]
        avoided = {node.name for node in suspects}
        open_nodes = (node.name for node in suspects if not node.is_cordoned)
        for awaited, since in step.outside.rng.sample(in_turn, len(in_turn)):
            pods = (p for p in observe.recovery.pods_of(step, awaited) if p.created_at >= since)
            stuck = [pod for pod in pods if pod.spec.node_name in new and self._is_stuck(pod)]
            if stuck and workloads.has_room(cluster, stuck[0], lambda n: n.name not in avoided):
                nodes = filter(None, (cluster.get(Node, "nodes", name) for name in open_nodes))
                for patch in (patch for node in nodes for patch in marks.cordon(node)):
                    Live(step).perform(patch)
                # A node may have begun to leave since the check began. Its drain then has its pods.
                members = (m for group in step.outside.groups.fresh() for m in group.members)
                staying = {member.instance_id for member in members if member.is_staying}
                for pod in (pod for pod in stuck if new[pod.spec.node_name] in staying):
                    Live(step).perform(Evict(pod))

    def _bad_nodes_elsewhere(self) -> list[Listed]:
        """A pod would otherwise go back and forth between those of several groups."""
        step, groups = self.step, {group.name for group in self.step.groups()[1:]}
        theirs = (each for each in step.recoveries() if each.watches and each.group in groups)
        as_theirs = partial(Step, step.outside, acts=False)
        watches = (_Watch(as_theirs(step.action.but(group=each.group)), each) for each in theirs)
        return [node for each in watches if each._has_left_bad_nodes for node in each._spare_nodes]

    @property
    def _spare_nodes(self) -> list[Listed]:
        """The new nodes of a refresh that has succeeded are all that its group has."""
        ended = (refresh := self.step.refresh()) and (refresh.id, refresh.status)
        return [] if ended == (self.own.refresh_id, "Successful") else self._new_nodes

    @property
    def _has_left_bad_nodes(self) -> bool:
        return not self.is_running and self._is_blamed

    def _is_stuck(self, pod: Pod) -> bool:
        """One that is merely starting could turn Ready before its eviction arrives."""
        timing, is_down = (self.step.settings, self.step.now), not (pod.is_ready or pod.is_deleting)
        return is_down and shortfall.is_failing(recovery.as_replica(pod, *timing), 0, *timing)

    @cached_property
    def _others(self) -> list[Recovery]:
        own, every = self.own, self.step.recoveries() if self.own.refresh_id else ()
        others = (each for each in every if each.instance_id != own.instance_id)
        return [each for each in others if each.refresh_id == own.refresh_id]

    @cached_property
    def _record(self) -> RefreshRecord | None:
        return self.step.outside.state.refresh(self.own.group, self.own.refresh_id or "")

    @property
    def _is_blamed(self) -> bool:
        blame = self._record and self._record.blame
        return bool(blame and self.step.now < blame.at + BLAME_SECONDS)

    @cached_property
    def _new_nodes(self) -> list[Listed]:
        """The oldest first. Once the refresh has ended, later nodes may have a mended image."""
        step, refresh = self.step, self.step.refresh()
        is_latest = refresh and refresh.id == self.own.refresh_id
        until = refresh.started_at if refresh and not is_latest else step.now + 1
        passed = () if self.is_running or not self._record else self._record.passed
        members = {
            member.instance_id
            for member in step.group().members
            if member.is_staying
            if self.is_running
            or member.template in passed
            or (is_latest and refresh and refresh.desires(member.template))
        }
        listed = (node for node in observe.recovery.nodes(step) if node.instance_id in members)
        new = (node for node in listed if (self.own.new_since or 0) <= node.created_at < until)
        return sorted(new, key=lambda node: node.created_at)


@dataclass
class _Check:
    step: Step
    record: Recovery

    def run(self) -> None:
        step, state, watch = self.step, self.step.outside.state, _Watch(self.step, self.record)
        record = self.record.but(watches=watch.is_its_turn())
        reviews: list[Awaited | None] = []
        with suppress(OutOfTime, RateLimited), step.in_time():
            if record.watches and len(record.awaited) < MOST_AWAITED:
                record = record.but(awaited=(*record.awaited, *watch.newly_failing()))
            for awaited in record.awaited if record.is_followed else ():
                reviews.append(review := self._review(awaited))
                if record.refresh_id and review and review.gravity > awaited.gravity:
                    state.shortfalls.of(record.refresh_id).put(str(review), review.reason)
        is_behind = record.is_followed and len(reviews) < len(record.awaited)
        is_failing = any(review and review.is_overdue for review in reviews)
        record = recovery.reviewed(record, reviews, is_failing and self._can_try(watch), step.now)
        # Stored first, so that a launch which sees the refresh stopped also sees why.
        record = recovery.scheduled(record, step.group(), is_behind, step.timing)
        record = state.save_recovery(record)
        verdict = recovery.verdict(record, step.settings, step.now)
        if verdict and not recovery.awaits_other_verdict(record, step.awaited(), step.timing):
            if refresh_id := record.refresh_id:
                Reporter(step).raise_alarm(Kind.RECOVERY_OVERDUE, verdict[1], refresh_id=refresh_id)
                refresh_owner.object_to(step, *verdict)
            else:
                Reporter(step).log(logging.ERROR, f"overdue: {verdict[1]}", reason=verdict[1])
            record = state.save_recovery(record.but(is_reported=True, on_trial={}))
        own = [each.reason for each in record.overdue if each.ground is Ground.FAILS_ON_NEW_NODES]
        if own and watch.was_stopped_for_other_nodes:
            refresh_owner.object_to(step, Ground.FAILS_ON_NEW_NODES, own[0])
        ask_for_check(step.outside, record)
        if record.watches:
            with suppress(Conflict, OutOfTime), step.in_time():
                _Watch(step, record).move_stuck_pods()

    def _can_try(self, watch: _Watch) -> bool:
        step, old = self.step, self._surroundings[0].old_nodes
        has_room = any(n.name in old and not n.is_cordoned for n in observe.recovery.nodes(step))
        has_time = watch.is_running and not self.record.baking_since
        return has_time and has_room and step.settings.stop_refresh_on_failure

    @cached_property
    def _surroundings(self) -> tuple[Circumstances, dict[str, str]]:
        return observe.recovery.circumstances_of(self.step, self.record)

    def _review(self, awaited: Awaited) -> Awaited | None:
        step, refresh_id = self.step, self.record.refresh_id
        if awaited.balancer:
            return self._review_targets(awaited)
        if refresh_id and not awaited.is_on_record:
            counts, name = step.outside.state.counts.of(refresh_id), "/".join(awaited.workload)
            first = counts.update(name, partial(recovery.highest_count, awaited))
            awaited = awaited.but(before=first.before, revisions=first.revisions, is_on_record=True)
        replicas = observe.recovery.replicas(step, awaited)
        if shortfall.is_back(awaited, replicas, self.record.node):
            return None
        if shortfall.needs_rescheduling(awaited, replicas):
            for pod in observe.recovery.pods_of(step, awaited):
                if not pod.spec.node_name:
                    Live(step).perform(Evict(pod))
            return awaited.but(was_rescheduled=True)
        # Most pods are back by the second check, or merely starting, so few owners are asked.
        asks_owner = awaited.missing_since and not awaited.in_doubt_since
        wanted = workloads.replicas(step.outside.cluster, awaited.workload) if asks_owner else None
        return shortfall.review_workload(awaited, replicas, wanted, self._surroundings[0])

    def _review_targets(self, awaited: Awaited) -> Awaited | None:
        step, outside, (around, new) = self.step, self.step.outside, self._surroundings
        balancers = outside.balancers.of(group := step.group(), step.action.started_at)
        if not (balancer := next((b for b in balancers if b.id == awaited.balancer), None)):
            return None
        reading = outside.balancers.read([balancer.id])[balancer.id]
        candidates = {
            instance_id: name
            for instance_id, name in new.items()
            if shortfall.is_target(balancer, reading, instance_id)
            or ((node := outside.nodes.named(name)) and health.is_selected(node, balancer))
        }
        return shortfall.review_targets(awaited, balancer, reading, group, candidates, around)
