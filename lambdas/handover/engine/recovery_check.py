"""Checks whether what one departure took has come back, and stops its refresh if that is overdue.

The checks are a chain of messages of their own, since they outlive the hook. The sweep restarts a
chain that has ended early, so a check that meets an error just ends.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from handover import observe
from handover.decide import recovery
from handover.decide.departure import marks
from handover.decide.groups import overrides
from handover.decide.launch import health
from handover.decide.recovery import Circumstances, Excused
from handover.decide.verdicts import Evict
from handover.engine import refresh_owner
from handover.engine.perform import Live
from handover.engine.report import Reporter
from handover.errors import Conflict, OutOfTime, RateLimited
from handover.kube import workloads
from handover.model.groups import Member
from handover.model.notice import Errand, Task
from handover.model.objects import Node, Pod
from handover.model.recovery import Awaited, Recovery
from handover.model.refreshes import Ground
from handover.observe.step import Step
from handover.outside import Outside
from handover.text import summary


def run(outside: Outside, instance_id: str, stop_by: float) -> None:
    record = outside.state.recovery(instance_id)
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
        _Check(step, recovery.resumed(_attributed(step, record), step.now)).run()


def _attributed(step: Step, record: Recovery) -> Recovery:
    """The first check finds out which work the departure is part of."""
    if record.new_since is not None:
        return record
    refresh = step.refresh()
    if refresh and refresh.was_under_way_at(record.began_at):
        return record.but(refresh_id=refresh.id, new_since=refresh.started_at)
    return record.but(is_followed=record.is_replaced, new_since=record.began_at)


@dataclass
class _Check:
    step: Step
    record: Recovery

    def run(self) -> None:
        step, state, reporter = self.step, self.step.outside.state, Reporter(self.step)
        reviews: list[Awaited | Excused | None] = []
        with suppress(OutOfTime, RateLimited), step.outside.time_limit.until(step.stop_by):
            for awaited in self.record.awaited if self.record.is_followed else ():
                reviews.append(self._review(awaited))
        record = recovery.reviewed(self.record, reviews, step.action, step.settings, step.now)
        if record.is_settled:
            has_left = observe.recovery.has_left(step)
            record = record.but(
                expires_at=recovery.expiry(record, has_left, step.settings, step.now)
            )
        # Stored first, so that a launch which sees the refresh stopped also sees why.
        record = state.save_recovery(record)
        for review in (review for review in reviews if isinstance(review, Excused)):
            reporter.warned(review.warning)
        if record.overdue and not record.is_reported:
            why = summary([awaited.reason for awaited in record.overdue])
            reporter.overdue(why, in_refresh=record.refresh_id is not None)
            if record.refresh_id:
                is_on_new_node = any(awaited.fails_on_new_node for awaited in record.overdue)
                ground = Ground.FAILS_ON_NEW_NODES if is_on_new_node else Ground.NOT_RECOVERED
                refresh_owner.object_to(step, ground, why)
            record = state.save_recovery(record.but(is_reported=True))
        if record.needs_check:
            delay = max(1, math.ceil(record.due_at - step.now))
            check = Errand(Task.RECOVERY_CHECK, record.instance_id)
            step.outside.queues.send_errands([(check, delay)])
        if record.overdue and record.refresh_id:
            with suppress(Conflict), step.outside.time_limit.until(step.stop_by):
                self._move_stuck_pods(record)

    @cached_property
    def _surroundings(self) -> tuple[Circumstances, dict[str, str]]:
        return observe.recovery.circumstances_of(self.step, self.record)

    def _review(self, awaited: Awaited) -> Awaited | Excused | None:
        step = self.step
        if awaited.balancer:
            return self._review_targets(awaited)
        replicas = observe.recovery.replicas(step, awaited)
        if recovery.has_pods_back(awaited, replicas, self.record.node):
            return None
        if recovery.needs_rescheduling(awaited, replicas):
            for pod in (pod for pod in self._pods_of(awaited) if not pod.spec.node_name):
                Live(step).perform(Evict(pod))
            return awaited.but(was_rescheduled=True)
        # Most pods are back by the second check, so the owner is asked only from then on.
        was_short = awaited.short_since is not None
        wanted = workloads.replicas(step.outside.cluster, awaited.workload) if was_short else None
        circumstances = self._surroundings[0]
        return recovery.review_workload(
            awaited, replicas, wanted, circumstances, step.settings, step.now
        )

    def _review_targets(self, awaited: Awaited) -> Awaited | Excused | None:
        step, outside, (circumstances, new) = self.step, self.step.outside, self._surroundings
        balancers = outside.balancers.of(step.group(), step.action.started_at)
        if not (balancer := next((b for b in balancers if b.id == awaited.balancer), None)):
            return None
        reading = outside.balancers.read([balancer.id])[balancer.id]
        candidates = {
            instance_id: name
            for instance_id, name in new.items()
            if recovery.is_target(balancer, reading, instance_id)
            or ((node := outside.nodes.named(name)) and health.is_selected(node, balancer))
        }
        return recovery.review_targets(
            awaited,
            balancer,
            reading,
            step.group(),
            candidates,
            circumstances,
            step.settings,
            step.now,
        )

    def _pods_of(self, awaited: Awaited) -> list[Pod]:
        cluster, namespace = self.step.outside.cluster, awaited.workload[1]
        pods = cluster.each(Pod, "pods", namespace, labelSelector=awaited.selector)
        return [pod for pod in pods if workloads.lineage(pod) == awaited.workload]

    def _move_stuck_pods(self, record: Recovery) -> None:
        """Evicts stuck pods from the failed refresh's nodes, once those are set to be replaced.

        It may not get to them until the drain that keeps a last pod has ended, and that drain
        waits for these very pods.
        """
        step, cluster = self.step, self.step.outside.cluster
        failed = self._failed_nodes(record)
        # A node that is still launching is left to its own hook.
        in_service = {name for name, member in failed.items() if member.is_in_service}
        short = [awaited for awaited in record.overdue if not awaited.balancer]
        for awaited in short if in_service else ():
            for pod in self._pods_of(awaited):
                is_stuck = not (pod.is_ready or pod.is_deleting or pod.is_finished)
                if not (is_stuck and pod.spec.node_name in in_service):
                    continue
                node = cluster.get(Node, "nodes", pod.spec.node_name)
                if node and workloads.has_room(
                    cluster, pod, lambda other: other.name not in failed
                ):
                    for patch in marks.cordon(node):
                        Live(step).perform(patch)
                    Live(step).perform(Evict(pod))

    def _failed_nodes(self, record: Recovery) -> dict[str, Member]:
        """Those that the failed refresh launched, if a rollback or a later refresh is under way."""
        refresh = self.step.refresh()
        is_superseded = refresh and refresh.is_running and refresh.id != record.refresh_id
        if not (refresh and (refresh.is_rolling_back or is_superseded)):
            return {}
        members = {
            member.instance_id: member
            for member in self.step.group().members
            if is_superseded or member.template in refresh.configuration
        }
        until = refresh.started_at if is_superseded else math.inf
        return {
            name: members[instance_id]
            for name, instance_id, created_at in observe.recovery.nodes(self.step)
            if instance_id in members and (record.new_since or 0) <= created_at < until
        }
