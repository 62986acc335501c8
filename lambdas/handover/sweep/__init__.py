"""The once-a-minute check for what events alone would miss.

The sweep sends heartbeats for actions that are stuck in a queue, up to their deadline, so that a
hook outlives a backlog. It also removes our cordon and labels from a Ready node that missed its
hook, except under `dry_run`.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from handover import names
from handover.decide.departure import marks
from handover.decide.effects import PatchNode
from handover.decide.groups import overrides
from handover.decide.launch import readiness
from handover.errors import Conflict, OutOfTime, Unavailable
from handover.inbox import terminating_scan, verify
from handover.model.action import Action
from handover.model.groups import HOOKS, REFRESHING, WAIT_STATES, Group
from handover.model.notice import Errand, Notice, Task
from handover.model.objects import Node
from handover.model.recovery import Recovery
from handover.outside import Outside
from handover.sweep import maintenance, notifications
from handover.sweep.hooks import HookReconciler
from handover.sweep.refresh_ends import Announcer
from handover.telemetry import Metric
from handover.time_limit import LONGEST_CALL_SECONDS

# A node that was drained for a hard deadline reads InService until it has gone.
RECLAIM_SLACK_SECONDS = 600
# A sweep makes at most this many calls of each kind to Auto Scaling. The rest wait for a later
# sweep.
MOST_HOOK_CHECKS, MOST_HEARTBEATS = 20, 100
MOST_HEARTBEATS_IN_OUTAGE = 25
MOST_BUSY_REFRESH_CHECKS, MOST_IDLE_REFRESH_CHECKS = 20, 5
# In a backlog every action looks lost, and more messages would only deepen it.
MOST_REMINDERS = 100
# A group keeps the policy `retain` for this long around a drain that needs it.
RETENTION_SECONDS = 120

T = TypeVar("T")


def run(outside: Outside, seconds_left: float = 60) -> list[str]:
    """The problems that it met."""
    return _Sweep(outside).run(seconds_left)


class _Sweep:
    """Its parts are independent: a cluster that is down must not stop it finding lost events."""

    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        self._problems: list[str] = []
        self._missing = 0
        self._groups: tuple[Group, ...] = ()
        self._actions: list[Action] = []
        self._has_all_actions = False
        self._recoveries: list[Recovery] | None = None
        self._can_workers_act = True  # not without the table or the queues

    def run(self, seconds_left: float) -> list[str]:
        outside = self._outside
        stop_by = outside.clock() + seconds_left - min(LONGEST_CALL_SECONDS, seconds_left / 4)
        for part in (
            self._read_groups,
            self._watch_for_departures,
            self._read_actions,
            self._revive_overdue_actions,
            self._start_lost_actions,
            self._keep_hooks_open,
            self._revive_recovery_checks,
            self._switch_back_retention,
            self._check_hooks,
            self._clear_leftover_marks,
            self._announce_refreshes,
            partial(notifications.send, outside),
            partial(maintenance.replace_one, outside),
            self._prune,
        ):
            # Half of what is left, so that a slow part cannot starve those after it.
            with self._noting_trouble(), outside.time_limit.until((outside.clock() + stop_by) / 2):
                part()
        with self._noting_trouble(), outside.time_limit.until(stop_by):
            self._keep_discovered_hooks()

        outside.measure(Metric.MISSING, self._missing)
        if not self._problems:
            outside.measure(Metric.SWEEP_SUCCEEDED)
        return self._problems

    def _read_groups(self) -> None:
        self._groups = self._outside.groups.refresh()
        existing = {group.name for group in self._groups}
        for name in self._outside.settings.auto_scaling_groups:
            if name not in existing:
                self._note_missing(f"Auto Scaling reports no group named {name}")
        for group in self._groups:
            for text in overrides.of(group, self._outside.settings).problems:
                self._outside.log(logging.WARNING, f"sweep: {text}")

    def _watch_for_departures(self) -> None:
        if terminating_scan.watched(self._outside):
            delays = terminating_scan.SCAN_AFTER_SECONDS
            self._outside.queues.send_all([Errand(Task.SCAN)] * len(delays), delays)
            terminating_scan.scan(self._outside)

    def _read_actions(self) -> None:
        # One by one, so that running out of time keeps those that were read.
        with self._needed_by_workers():
            for action in self._outside.state.open_actions():
                self._actions.append(action)
        self._has_all_actions = True

    def _overdue(self) -> list[Action]:
        lost = (action for action in self._actions if self._outside.timing(action).is_step_lost)
        # Its group may be ours no longer.
        return [action for action in lost if not verify.foreign(self._outside, Notice.of(action))]

    def _revive_overdue_actions(self) -> None:
        stalled = [a for a in self._overdue() if self._outside.clock() > a.chain.leased_until]
        stalled = list(self._share_for_this_minute(stalled, MOST_REMINDERS))
        with self._needed_by_workers():
            self._outside.queues.send_all(replace(Notice.of(a), is_reminder=True) for a in stalled)
        for action in stalled:
            self._outside.measure(Metric.REVIVED)
            self._log(f"revived an overdue {action.transition}", action.instance_id)

    def _start_lost_actions(self) -> None:
        members = [member for group in self._groups for member in group.members]
        for group in (group for group in self._groups if group.has_warm_pool):
            with self._noting_trouble():
                members += self._outside.autoscaling.warm_pool(group.name)
        known = {(action.instance_id, action.hook.wait_state) for action in self._actions}
        # Where the state fits both hooks, the heartbeat will tell which one is open.
        lost = [
            (member, Notice(transition, member.instance_id, member.group, hook, is_reminder=True))
            for member in members
            for transition, hook in HOOKS.items()
            if member.state in WAIT_STATES[transition]
            and (member.instance_id, member.state) not in known
        ]
        if self._can_workers_act:
            with self._noting_trouble(), self._needed_by_workers():
                reminded = self._share_for_this_minute(lost, MOST_REMINDERS)
                self._outside.queues.send_all(notice for _, notice in reminded)
                for member, _ in reminded:
                    self._log(f"found {member.state} with no open action", member.instance_id)
        if not self._can_workers_act:
            self._heartbeat([notice for _, notice in lost], MOST_HEARTBEATS_IN_OUTAGE)

    def _keep_hooks_open(self) -> None:
        """Heartbeats for actions stuck in a queue, since the workers may be dead."""
        silent = [
            Notice.of(action)
            for action in self._overdue()
            if (timing := self._outside.timing(action).by_the_wall()).needs_heartbeat
            if action.is_routine or not (timing.is_overdue and self._can_workers_act)
        ]
        self._heartbeat(silent, MOST_HEARTBEATS)

    def _heartbeat(self, notices: list[Notice], most: int) -> None:
        for notice in self._share_for_this_minute(notices, most):
            with self._noting_trouble():
                self._outside.autoscaling.heartbeat(notice)

    def _revive_recovery_checks(self) -> None:
        outside = self._outside
        lost_by = outside.clock() - outside.settings.durations.until_lost
        self._recoveries = list(outside.state.recoveries.all(prunes=True).values())
        lost = [r.instance_id for r in self._recoveries if r.needs_check and r.due_at < lost_by]
        share = self._share_for_this_minute(lost, MOST_REMINDERS)
        outside.queues.send_all(Errand(Task.RECOVERY_CHECK, instance_id) for instance_id in share)

    def _switch_back_retention(self) -> None:
        """A group that retains cannot be force-deleted, so the policy must not linger."""
        outside, now = self._outside, self._outside.clock()
        soon = now + RETENTION_SECONDS
        needing = {a.group for a in self._actions if soon > outside.timing(a).last_call}
        for name, at in outside.state.retentions.all().items() if self._has_all_actions else ():
            if name not in needing and now > at + RETENTION_SECONDS:
                if any(group.name == name for group in outside.groups.all()):
                    outside.autoscaling.set_retention(name, retains=False)
                outside.state.retentions.delete(name)

    def _check_hooks(self) -> None:
        groups, due = self._outside.groups, self._due_for_a_check()
        named = self._outside.settings.auto_scaling_groups
        for name in (g.name for g in self._groups if g.name in named and not g.is_untagged):
            with self._noting_trouble():
                present = groups.known_hooks(name)
                is_incomplete = present is not None and not set(HOOKS.values()) <= set(present)
                if name in due or is_incomplete:
                    for hook in sorted({*HOOKS.values()} - groups.read_hooks(name).keys()):
                        self._note_missing(f"group {name} has no hook {hook}")

    def _keep_discovered_hooks(self) -> None:
        reconciler = HookReconciler(self._outside)
        with suppress(OutOfTime):  # what is done stays done, and the next sweep goes on
            reconciler.add(self._due_for_a_check())
            if self._has_all_actions:
                reconciler.remove(self._actions)
        for text in reconciler.problems:
            self._note_missing(text)

    def _due_for_a_check(self) -> set[str]:
        return {group.name for group in self._share_for_this_minute(self._groups, MOST_HOOK_CHECKS)}

    def _clear_leftover_marks(self) -> None:
        """A node that got past its launch hook with our marks on would never be used."""
        in_service = {m.instance_id: g for g in self._groups for m in g.members if m.is_in_service}
        born_excluded = f"{names.EXCLUSION_LABEL}={names.EXCLUDED_AT_BIRTH}"
        marked_for_launch = f"{names.SCALE_DOWN_LABEL},!{names.LEAVING_LABEL}"
        for ours in (born_excluded, names.LEAVING_LABEL, marked_for_launch):
            # This read also proves, on an idle day, that the cluster can be reached.
            for node in self._outside.cluster.each(Node, "nodes", labelSelector=ours):
                ready = node.instance_id in in_service and not readiness.unreadiness(
                    node, self._outside.settings.startup_taints
                )
                if ready and not self._is_leaving(node, in_service[node.instance_id]):
                    with self._noting_trouble():
                        self._patch(marks.clear(node))

    def _prune(self) -> None:
        with suppress(OutOfTime):
            self._outside.state.drain_queue.all(prunes=True)
            self._outside.state.prune_markers(self._actions)

    def _announce_refreshes(self) -> None:
        outside = self._outside
        if not outside.topic or outside.settings.dry_run:
            return
        if not self._has_all_actions or self._recoveries is None:
            return  # A refresh could be taken for a success while its pods are missing.
        announcer = Announcer(outside, self._groups, self._actions, self._recoveries)
        busy = self._share_for_this_minute(announcer.busy_groups(), MOST_BUSY_REFRESH_CHECKS)
        in_turn = self._share_for_this_minute(self._groups, MOST_IDLE_REFRESH_CHECKS)
        for group in {group.name: group for group in (*busy, *in_turn)}.values():
            with self._noting_trouble():
                announcer.look_at(group)

    def _is_leaving(self, node: Node, group: Group) -> bool:
        if node.is_marked_leaving and self._is_closed_by_recovery(node, group):
            return True
        # Asked after the Node was read: an action is always stored before it marks anything.
        latest = self._outside.state.latest(node.instance_id)
        if latest is None:
            return False
        reclaim_at, now = latest.hook.reclaim_at, self._outside.clock()
        if reclaim_at is not None and now < reclaim_at + RECLAIM_SLACK_SECONDS:
            return True
        return latest.is_open

    def _is_closed_by_recovery(self, node: Node, group: Group) -> bool:
        """New nodes are cordoned for a trial, and a failed refresh's until they are replaced."""
        refresh = self._outside.groups.latest_refresh(group.name)
        if not (refresh and refresh.status in REFRESHING):
            return False
        goes_on = refresh.is_running and refresh.started_at <= node.created_at
        if not goes_on or self._recoveries is None:
            return True
        return any(r.on_trial or (r.failed_at and r.group == group.name) for r in self._recoveries)

    def _patch(self, patches: list[PatchNode]) -> None:
        for effect in patches:
            if self._outside.settings.dry_run:
                self._log(f"dry run; would {effect}", effect.node.instance_id)
                continue
            try:
                self._outside.cluster.patch("nodes", effect.node, effect.patch)
            except Conflict:
                continue  # the next sweep sees the node as it is now
            self._log(f"done: {effect}", effect.node.instance_id)

    def _share_for_this_minute(self, items: Sequence[T], most: int) -> Sequence[T]:
        turns = max(1, math.ceil(len(items) / most))
        return items[int(self._outside.clock() // 60) % turns :: turns]

    @contextmanager
    def _needed_by_workers(self) -> Iterator[None]:
        try:
            yield
        except Unavailable:
            self._can_workers_act = False
            raise

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            self._problem(str(error))
        except Conflict:
            pass  # two sweeps overlapped
        except OutOfTime:
            self._problem("a part of it ran out of time")

    def _note_missing(self, text: str) -> None:
        self._missing += 1
        self._problem(text)

    def _problem(self, text: str) -> None:
        if text not in self._problems:
            self._problems.append(text)
            self._outside.log(logging.ERROR, f"sweep: {text}")

    def _log(self, text: str, instance_id: str) -> None:
        self._outside.log(logging.INFO, f"sweep: {text}", instance_id=instance_id)
