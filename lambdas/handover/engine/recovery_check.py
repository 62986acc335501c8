"""Checks whether what one departure took has come back, and tells its refresh if that is overdue.

The checks are a chain of messages of their own, since they outlive the hook. The sweep restarts a
chain that has ended early, so a check that meets an error just ends.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from handover import observe
from handover.decide import recovery, shortfall
from handover.decide.effects import Evict
from handover.decide.groups import overrides
from handover.decide.launch import health
from handover.decide.shortfall import Circumstances
from handover.engine import refresh_owner
from handover.engine.perform import Live, ask_for_check
from handover.engine.refresh_watch import MOST_AWAITED, Watch
from handover.engine.report import Reporter
from handover.errors import Conflict, OutOfTime, RateLimited
from handover.kube import workloads
from handover.model.notifications import Kind
from handover.model.recovery import Awaited, Recovery
from handover.observe.step import Step
from handover.outside import Outside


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
class _Check:
    step: Step
    record: Recovery

    def run(self) -> None:
        step, state, watch = self.step, self.step.outside.state, Watch(self.step, self.record)
        record = self.record.but(watches=watch.is_its_turn())
        elsewhere = step.short_in_other_groups() if record.refresh_id else []
        reviews: list[Awaited | None] = []
        with suppress(OutOfTime, RateLimited), step.in_time():
            if record.watches and len(record.awaited) < MOST_AWAITED:
                record = record.but(awaited=(*record.awaited, *watch.newly_failing(elsewhere)))
            for awaited in record.awaited if record.is_followed else ():
                reviews.append(review := self._review(awaited, elsewhere))
                if record.refresh_id and review and review.gravity > awaited.gravity:
                    state.shortfalls.of(record.refresh_id).put(str(review), review.reason)
        is_behind = record.is_followed and len(reviews) < len(record.awaited)
        is_failing = any(review and review.is_overdue for review in reviews)
        record = recovery.reviewed(record, reviews, is_failing and self._can_try(watch), step.now)
        # Stored first, so that a launch which sees the refresh stopped also sees why.
        record = recovery.scheduled(record, step.group(), is_behind, step.timing)
        record = state.save_recovery(record)
        timing = step.settings, step.now
        verdict = recovery.verdict(record, *timing)
        if verdict and not recovery.awaits_other_verdict(record, step.recoveries(), *timing):
            if record.refresh_id:
                Reporter(step).raise_alarm(Kind.RECOVERY_OVERDUE, verdict[1])
                refresh_owner.object_to(step, *verdict)
            else:
                Reporter(step).log(logging.ERROR, f"overdue: {verdict[1]}", reason=verdict[1])
            record = state.save_recovery(record.but(is_reported=True, on_trial={}))
        ask_for_check(step.outside, record)
        if record.watches:
            with suppress(Conflict, OutOfTime), step.in_time():
                Watch(step, record).move_stuck_pods()

    def _can_try(self, watch: Watch) -> bool:
        step, old = self.step, self._surroundings[0].old_nodes
        has_room = any(n.name in old and not n.is_cordoned for n in observe.recovery.nodes(step))
        has_time = watch.is_running and not self.record.baking_since
        return has_time and has_room and step.settings.stop_refresh_on_failure

    @cached_property
    def _surroundings(self) -> tuple[Circumstances, dict[str, str]]:
        return observe.recovery.circumstances_of(self.step, self.record)

    def _review(self, awaited: Awaited, elsewhere: list[Awaited]) -> Awaited | None:
        step, refresh_id = self.step, self.record.refresh_id
        if awaited.balancer:
            return self._review_targets(awaited)
        if refresh_id and not awaited.is_on_record:
            # A pod that another group's refresh has lost was not down before.
            theirs = (a.before for a in elsewhere if a.workload == awaited.workload)
            awaited = awaited.but(before=max([awaited.before, *theirs]))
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
