"""The once-a-minute check for what events alone would miss.

The sweep sends heartbeats for actions that are stuck in a queue, up to their deadline, so that a
hook outlives a backlog. It also removes our cordon and labels from a Ready node that missed its
hook, except under `dry_run`.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from handover import names
from handover.decide.departure import marks
from handover.decide.groups import overrides
from handover.decide.launch import fitness
from handover.errors import Conflict, GroupMissing, OutOfTime, Unavailable
from handover.inbox import terminating_scan, verify
from handover.model.action import Action
from handover.model.groups import HOOKS, REFRESHING, WAIT_STATES, Group
from handover.model.notice import Errand, Notice, Task
from handover.model.objects import Node
from handover.model.recovery import Recovery
from handover.outside import Outside
from handover.sweep import maintenance, notifications
from handover.sweep.hooks import HookReconciler
from handover.sweep.notifications import Announcer
from handover.telemetry import Metric
from handover.time_limit import LONGEST_CALL_SECONDS

# A node that was drained for a hard deadline reads InService until it has gone.
RECLAIM_SLACK_SECONDS = 600
# A sweep makes at most this many calls of each kind to Auto Scaling. The rest wait their turn.
MOST_HOOK_CHECKS, MOST_HEARTBEATS, MOST_HEARTBEATS_IN_OUTAGE = 20, 100, 25
MOST_BUSY_REFRESH_CHECKS, MOST_IDLE_REFRESH_CHECKS = 20, 5
# In a backlog every action looks lost, and more messages would only deepen it.
MOST_REMINDERS = 100
# A group keeps the policy `retain` for this long around a drain that needs it.
RETENTION_SECONDS = 120

T = TypeVar("T")


@dataclass
class Sweep:
    """Its parts are independent: a cluster that is down must not stop it finding lost events."""

    outside: Outside
    problems: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # the problems that raise their own alarm
    groups: tuple[Group, ...] = ()
    actions: list[Action] = field(default_factory=list)
    has_all_actions: bool = False
    recoveries: list[Recovery] | None = None
    can_workers_act: bool = True  # not without the table or the queues

    def run(self, seconds_left: float = 60) -> list[str]:
        """The problems that it met."""
        outside = self.outside
        stop_by = outside.clock() + seconds_left - min(LONGEST_CALL_SECONDS, seconds_left / 4)
        for part in (
            self._read_groups,
            partial(terminating_scan.begin_minute, outside),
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

        for text in (problems := list(dict.fromkeys(self.missing + self.problems))):
            self._log(text, logging.ERROR)
        outside.measure(Metric.MISSING, len(self.missing))
        if not problems:
            outside.measure(Metric.SWEEP_SUCCEEDED)
        return problems

    def _read_groups(self) -> None:
        self.groups, settings = self.outside.groups.refresh(), self.outside.settings
        absent = {*settings.auto_scaling_groups} - {group.name for group in self.groups}
        self.missing += (str(GroupMissing(name)) for name in sorted(absent))
        for text in (text for g in self.groups for text in overrides.of(g, settings).problems):
            self._log(text, logging.WARNING)

    def _read_actions(self) -> None:
        with self._needed_by_workers():
            # One by one, so that running out of time keeps those that were read.
            self.actions.extend(self.outside.state.open_actions())
        self.has_all_actions = True

    def _overdue(self) -> list[Action]:
        lost = (action for action in self.actions if self.outside.timing(action).is_step_lost)
        # Its group may be ours no longer.
        return [action for action in lost if not verify.foreign(self.outside, Notice.of(action))]

    def _revive_overdue_actions(self) -> None:
        stalled = [a for a in self._overdue() if self.outside.clock() > a.chain.leased_until]
        reasons = {Notice.of(each): f"revived an overdue {each.transition}" for each in stalled}
        for _ in self._remind(reasons):
            self.outside.measure(Metric.REVIVED)

    def _start_lost_actions(self) -> None:
        members = [member for group in self.groups for member in group.members]
        for group in (group for group in self.groups if group.has_warm_pool):
            with self._noting_trouble():
                members += self.outside.autoscaling.warm_pool(group.name)
        known = {(action.instance_id, action.hook.wait_state) for action in self.actions}
        # Where the state fits both hooks, the heartbeat will tell which one is open.
        lost = {
            Notice(transition, m.instance_id, m.group, hook): f"found {m.state} with no open action"
            for m in members
            for transition, hook in HOOKS.items()
            if m.state in WAIT_STATES[transition] and (m.instance_id, m.state) not in known
        }
        with self._noting_trouble():
            self._remind(lost if self.can_workers_act else {})
        self._heartbeat([] if self.can_workers_act else list(lost), MOST_HEARTBEATS_IN_OUTAGE)

    def _remind(self, reasons: dict[Notice, str]) -> Sequence[Notice]:
        share = self._share(list(reasons), MOST_REMINDERS)
        with self._needed_by_workers():
            self.outside.queues.send_all(replace(notice, is_reminder=True) for notice in share)
        for notice in share:
            self._log(reasons[notice], instance_id=notice.instance_id)
        return share

    def _keep_hooks_open(self) -> None:
        """Heartbeats for actions stuck in a queue, since the workers may be dead."""
        silent = [
            Notice.of(action)
            for action in self._overdue()
            if (timing := self.outside.timing(action).by_the_wall()).needs_heartbeat
            if action.is_routine or not (timing.is_overdue and self.can_workers_act)
        ]
        self._heartbeat(silent, MOST_HEARTBEATS)

    def _heartbeat(self, notices: list[Notice], most: int) -> None:
        for notice in self._share(notices, most):
            with self._noting_trouble():
                self.outside.autoscaling.heartbeat(notice)

    def _revive_recovery_checks(self) -> None:
        lost_by = self.outside.clock() - self.outside.settings.durations.until_lost
        self.recoveries = list(self.outside.state.recoveries.all(prunes=True).values())
        lost = [r.instance_id for r in self.recoveries if r.needs_check and r.due_at < lost_by]
        share = self._share(lost, MOST_REMINDERS)
        self.outside.queues.send_all(Errand(Task.RECOVERY_CHECK, each) for each in share)

    def _switch_back_retention(self) -> None:
        """A group that retains cannot be force-deleted, so the policy must not linger."""
        outside, now = self.outside, self.outside.clock()
        soon = now + RETENTION_SECONDS
        needing = {a.group for a in self.actions if soon > outside.timing(a).last_call}
        for name, at in outside.state.retentions.all().items() if self.has_all_actions else ():
            if name not in needing and now > at + RETENTION_SECONDS:
                if any(group.name == name for group in outside.groups.all()):
                    outside.autoscaling.set_retention(name, retains=False)
                outside.state.retentions.delete(name)

    def _check_hooks(self) -> None:
        groups, named = self.outside.groups, self.outside.settings.auto_scaling_groups
        due, wanted = self._due_for_a_check(), {*HOOKS.values()}
        for name in (g.name for g in self.groups if g.name in named and not g.is_untagged):
            with self._noting_trouble():
                known = groups.known_hooks(name)
                if name in due or (known is not None and wanted - known.keys()):
                    absent = sorted(wanted - groups.read_hooks(name).keys())
                    self.missing += (f"group {name} has no hook {hook}" for hook in absent)

    def _keep_discovered_hooks(self) -> None:
        reconciler = HookReconciler(self.outside, problems=self.missing)
        with suppress(OutOfTime):  # what is done stays done, and the next sweep goes on
            reconciler.add(self._due_for_a_check())
            if self.has_all_actions:
                reconciler.remove(self.actions)

    def _due_for_a_check(self) -> set[str]:
        return {group.name for group in self._share(self.groups, MOST_HOOK_CHECKS)}

    def _clear_leftover_marks(self) -> None:
        """A node that got past its launch hook with our marks on would never be used."""
        cluster, settings = self.outside.cluster, self.outside.settings
        in_service = {m.instance_id: g for g in self.groups for m in g.members if m.is_in_service}
        born_excluded = f"{names.EXCLUSION_LABEL}={names.EXCLUDED_AT_BIRTH}"
        marked_for_launch = f"{names.SCALE_DOWN_LABEL},!{names.LEAVING_LABEL}"
        for ours in (born_excluded, names.LEAVING_LABEL, marked_for_launch):
            # This read also proves, on an idle day, that the cluster can be reached.
            for node in cluster.each(Node, "nodes", labelSelector=ours):
                group = in_service.get(node.instance_id)
                is_ready = not fitness.unreadiness(node, settings.startup_taints)
                if group and is_ready and not self._is_leaving(node, group):
                    self._clear(node)

    def _clear(self, node: Node) -> None:
        is_dry = self.outside.settings.dry_run
        for mark in marks.clear(node):
            with self._noting_trouble():
                if not is_dry:
                    self.outside.cluster.patch("nodes", node, mark.patch)
                text = f"dry run; would {mark}" if is_dry else f"done: {mark}"
                self._log(text, instance_id=node.instance_id)

    def _is_leaving(self, node: Node, group: Group) -> bool:
        if node.is_marked_leaving and self._is_closed_by_recovery(node, group):
            return True
        # Asked after the Node was read: an action is always stored before it marks anything.
        latest, now = self.outside.state.latest(node.instance_id), self.outside.clock()
        is_reclaimed = latest and now < (latest.hook.reclaim_at or 0) + RECLAIM_SLACK_SECONDS
        return bool(is_reclaimed or (latest and latest.is_open))

    def _is_closed_by_recovery(self, node: Node, group: Group) -> bool:
        """New nodes are cordoned for a trial, and a failed refresh's until they are replaced."""
        refresh = self.outside.groups.latest_refresh(group.name)
        if not (refresh and refresh.status in REFRESHING):
            return False
        goes_on = refresh.is_running and refresh.started_at <= node.created_at
        if not goes_on or self.recoveries is None:
            return True
        return any(r.on_trial or (r.failed_at and r.group == group.name) for r in self.recoveries)

    def _announce_refreshes(self) -> None:
        # Without all of these, a refresh could be taken for a success while its pods are missing.
        is_wanted = self.outside.topic and not self.outside.settings.dry_run
        if is_wanted and self.has_all_actions and self.recoveries is not None:
            announcer = Announcer(self.outside, self.groups, self.actions, self.recoveries)
            busy = self._share(announcer.busy_groups(), MOST_BUSY_REFRESH_CHECKS)
            in_turn = self._share(self.groups, MOST_IDLE_REFRESH_CHECKS)
            for group in {group.name: group for group in (*busy, *in_turn)}.values():
                with self._noting_trouble():
                    announcer.look_at(group)

    def _prune(self) -> None:
        with suppress(OutOfTime):
            self.outside.state.drain_queue.all(prunes=True)
            self.outside.state.prune_markers(self.actions)

    def _share(self, items: Sequence[T], most: int) -> Sequence[T]:
        """Those whose turn it is in this minute."""
        turns = max(1, math.ceil(len(items) / most))
        return items[int(self.outside.clock() // 60) % turns :: turns]

    @contextmanager
    def _needed_by_workers(self) -> Iterator[None]:
        try:
            yield
        except Unavailable:
            self.can_workers_act = False
            raise

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            with suppress(Conflict):  # The next sweep sees things as they are then.
                yield
        except (Unavailable, OutOfTime) as error:
            self.problems.append(str(error) or "a part of it ran out of time")

    def _log(self, text: str, level: int = logging.INFO, **about: str) -> None:
        self.outside.log(level, f"sweep: {text}", **about)
