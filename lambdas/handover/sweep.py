"""The once-a-minute check for what events alone would miss."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from handover import names
from handover.decide import marks, readiness
from handover.decide.verdicts import PatchNode
from handover.engine import lifecycle
from handover.engine.report import Counted, Note, tell
from handover.engine.step import Step
from handover.errors import Conflict, GroupMissing, Unavailable
from handover.inbox.verify import foreign
from handover.model.action import Action, Transition
from handover.model.groups import HOOKS, WAIT_STATES, Group, Member
from handover.model.notice import Notice
from handover.model.objects import Node
from handover.outside import Outside
from handover.telemetry import Metric

SECOND_NUDGE_SECONDS = 30
# A node that was drained for a hard deadline reads InService until it has gone.
RECLAIM_SLACK_SECONDS = 600


def run(outside: Outside) -> list[str]:
    """The problems that it met."""
    return _Sweep(outside).run()


class _Sweep:
    """Its parts are independent: a cluster that is down must not stop it finding lost events."""

    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        self._problems: list[str] = []
        self._missing = 0

    def run(self) -> list[str]:
        outside = self._outside
        open_actions: list[Action] = []
        with self._noting_trouble():
            open_actions = outside.state.open_actions()
        for action in open_actions:
            with self._noting_trouble():
                self._revive_if_overdue(action)

        groups = []
        for name in outside.settings.auto_scaling_groups:
            with self._noting_trouble():
                groups.append(group := outside.autoscaling.group(name))
                self._start_lost_actions(group, open_actions)
                self._check_hooks(group)
        with self._noting_trouble():
            self._admit_stragglers(groups)
            self._cordon_leavers(groups)

        tell(outside, Counted(Metric.MISSING, self._missing))
        if not self._problems:
            tell(outside, Counted(Metric.SWEEP_SUCCEEDED))
        return self._problems

    def _revive_if_overdue(self, action: Action) -> None:
        outside, now = self._outside, self._outside.clock()
        overdue = action.is_overdue(now, outside.settings.poll_seconds)
        notice = Notice.of(action)  # its group may since have been taken out of the settings
        if overdue and now > action.leased_until and not foreign(outside, notice):
            self._nudge(notice)
            tell(outside, Counted(Metric.REVIVED))
            self._log(f"revived an overdue {action.transition}", action.instance_id)

    def _start_lost_actions(self, group: Group, open_actions: list[Action]) -> None:
        pool = self._outside.autoscaling.warm_pool(group.name) if group.has_warm_pool else []
        known = {(action.instance_id, action.wait_state) for action in open_actions}
        for member in (*group.members, *pool):
            if (member.instance_id, member.state) in known:
                continue
            # Where the state fits both hooks, the heartbeat will tell which one is open.
            for transition in (found for found in HOOKS if member.state in WAIT_STATES[found]):
                self._nudge(_notice(transition, member))
                self._log(f"found {member.state} with no open action", member.instance_id)

    def _nudge(self, notice: Notice) -> None:
        """Twice, since only four sweeps fit in a heartbeat timeout and any of them can misfire."""
        for delay in (0, SECOND_NUDGE_SECONDS):
            with self._noting_trouble():
                self._outside.queues.send(notice, delay)

    def _check_hooks(self, group: Group) -> None:
        present = self._outside.autoscaling.hooks(group.name)
        for hook in (hook for hook in HOOKS.values() if hook not in present):
            self._missing += 1
            self._problem(f"group {group.name} has no hook {hook}")

    def _admit_stragglers(self, groups: list[Group]) -> None:
        """A node that got past its launch hook with our marks on would never be used."""
        in_service = {m.instance_id for group in groups for m in group.members if m.is_in_service}
        for ours in (f"{names.EXCLUSION_LABEL}={names.EXCLUDED_AT_BIRTH}", names.LEAVING_LABEL):
            # This read also proves, on an idle day, that the cluster can be reached.
            for node in list(self._outside.cluster.each(Node, "nodes", labelSelector=ours)):
                ready = node.instance_id in in_service and not readiness.unreadiness(node)
                if ready and not self._is_leaving(node):
                    self._patch(marks.clear(node))

    def _is_leaving(self, node: Node) -> bool:
        # Asked after the Node was read: an action is always stored before it marks anything.
        latest = self._outside.state.latest(node.instance_id)
        reclaim_at = latest.reclaim_at if latest else None
        reclaimed = (
            reclaim_at is not None and self._outside.clock() < reclaim_at + RECLAIM_SLACK_SECONDS
        )
        return reclaimed or bool(latest and latest.is_open)

    def _cordon_leavers(self, groups: list[Group]) -> None:
        """Auto Scaling drains attached groups before the hook. No pod should land meanwhile."""
        members = (member for group in groups if not group.is_bypassed for member in group.members)
        for member in (member for member in members if member.state == "Terminating"):
            notice = _notice(Transition.TERMINATE, member)
            action = lifecycle.begin(notice, member, 0, self._outside.clock())
            if node := Step(self._outside, action).node:
                self._patch(marks.cordon(node))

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

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            self._missing += isinstance(error, GroupMissing)
            self._problem(str(error))

    def _problem(self, text: str) -> None:
        self._problems.append(text)
        tell(self._outside, Note(f"sweep: {text}", logging.ERROR))

    def _log(self, text: str, instance_id: str) -> None:
        tell(self._outside, Note(f"sweep: {text}", fields={"instance_id": instance_id}))


def _notice(transition: Transition, member: Member) -> Notice:
    return Notice(transition, member.instance_id, member.group, HOOKS[transition])
