"""What one instance refresh did, and why. `report` and `refresh` both end with it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from handover.aws.table import KEEP_SECONDS
from handover.errors import Unavailable
from handover.model.action import Action, Transition
from handover.model.groups import REFRESHING
from handover.model.refreshes import RefreshRecord
from handover.outside import Outside
from handover_cli import output
from handover_cli.connection import whereabouts
from handover_cli.history import GroupHistory, name_of
from handover_cli.membership import UNRECORDED, failed_launches
from handover_cli.report import cause, times
from handover_cli.report.way_back import Invocation, WayBack, version_number

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef

Facts = dict[str, Any]


def history_of(services: Outside, group: str, refresh: InstanceRefreshTypeDef) -> GroupHistory:
    known = times.dated(refresh, services.clock())
    # AWS cuts its times down to whole seconds.
    until = math.inf if known.status in REFRESHING else (known.ended_at or math.inf) + 1
    return GroupHistory(services, group, known.started_at, until)


@dataclass
class Report:
    services: Outside
    refresh: InstanceRefreshTypeDef
    history: GroupHistory
    invocation: Invocation
    why: str | None = None  # the command has stopped the refresh for this
    followed_by: str | None = None  # the id of the group's next refresh

    def __post_init__(self) -> None:
        self._now = self.services.clock()
        self._known = times.dated(self.refresh, self._now)
        self._gaps: list[str] = []

    def facts(self) -> Facts:
        history, known, (record, workloads) = self.history, self._known, self._stored()
        end = known.ended_at or self._now
        way_back = WayBack(self.services, self.refresh, history, self.invocation, record)
        return {
            "id": known.id,
            "status": known.status,
            "reason": self._reason(record),
            **whereabouts(self.services),
            **history.summary(),
            **self._counts(),
            "started_at": output.moment(known.started_at),
            "ended_at": output.moment(end) if known.ended_at else None,
            "seconds": round(end - known.started_at),
            "seconds_spent": times.spent(self._actions, known.started_at, end),
            "bypassed": history.membership.was_bypassed,
            "timed_out": False,
            "recovery_overdue": bool(history.overdue),
            "holds": [
                {
                    "node": w.node,
                    "at": output.moment(w.since),
                    "seconds": w.seconds,
                    "reason": w.reason,
                }
                for w in times.holds(self._actions, self._now)
            ],
            "objections": [
                {"at": output.moment(o.at), "instance_id": o.instance_id, "reason": o.why}
                for o in (record.objections if record else ())
            ],
            "workloads": workloads,
            "nodes": sorted(self._nodes(), key=lambda node: node["started_at"]),
            "followed_by": self.followed_by,
            **way_back.facts(is_superseded=bool(self.followed_by)),
            "gaps": self._gaps,
        }

    @cached_property
    def _actions(self) -> list[Action]:
        """A drain that an earlier refresh has left open belongs to that one."""
        return [a for a in self.history.actions if a.started_at >= self._known.started_at]

    def _stored(self) -> tuple[RefreshRecord | None, list[Facts]]:
        state, refresh_id = self.services.state, self._known.id
        if self._known.started_at < self._now - KEEP_SECONDS:
            self._gaps.append("It began over 14 days ago, so its first records may have expired.")
        if self.history.trouble:
            self._gaps.append(
                f"What happened to each node could not be read: {self.history.trouble}"
            )
        try:
            record = state.refresh(self.history.group.name, refresh_id)
            before = {
                str(count): count.before for count in state.counts.of(refresh_id).all().values()
            }
            shortfalls = state.shortfalls.of(refresh_id).all()
        except Unavailable as error:
            self._gaps.append(f"Its cause and its workloads could not be read: {error}")
            return None, []
        return record, [
            {"name": name, "ready_before": before.get(name), "shortfall": shortfalls.get(name)}
            for name in sorted(before.keys() | shortfalls.keys())
        ]

    def _reason(self, record: RefreshRecord | None) -> str | None:
        if self._known.status == "Successful":
            if overdue := self.history.overdue:
                return late_failure(overdue)
            if self.history.membership.was_bypassed:
                return "its group was bypassed, so it ran unprotected"
            if nodes := {node.instance_id for node in self.history.unconfirmed}:
                return f"{len(nodes)} node(s) were not seen to be drained or verified"
        return cause.of(self.refresh, record, self.why)

    def _counts(self) -> dict[str, int]:
        """After a rollback, a node counts only if it still has the version that was rolled out."""
        membership = self.history.membership
        kept = replaced = membership.replaced()
        if self._known.is_undone:
            # The other templates are those of single instance types, which keep their versions.
            rolled_out = self._known.configuration[:1]
            kept = membership.replaced(lambda member: member.template in rolled_out)
        return {"replaced": kept, "rolled_back": replaced - kept}

    def _nodes(self) -> Iterator[Facts]:
        """One entry for each launch and each departure."""
        failed = failed_launches(self._actions)
        for action in self._actions:
            is_launch = action.transition is Transition.LAUNCH
            if is_launch or action.instance_id not in failed:
                yield _node(action.instance_id, is_launch, action.started_at) | {
                    "node": name_of(action),
                    "version": version_number(action.template),
                    "outcome": None if action.is_open else action.outcome,
                    "reason": action.reason,
                    "seconds": round((action.ended_at or self._now) - action.started_at),
                }
        recorded = {
            (a.instance_id, a.transition is Transition.LAUNCH) for a in self.history.actions
        }
        moving = {m.instance_id for m in self.history.group.members if not m.is_in_service}
        for at, instance_id, is_launch in self.history.membership.activities:
            if (instance_id, is_launch) not in recorded and instance_id not in failed:
                awaited = {"outcome": None, "reason": "its hook has yet to reach Handover"}
                yield _node(instance_id, is_launch, at) | (awaited if instance_id in moving else {})


def late_failure(overdue: Iterable[str]) -> str:
    return (
        f"{', '.join(sorted(overdue))} did not come back in time, and a refresh that has ended "
        "cannot be rolled back"
    )


def _node(instance_id: str, is_launch: bool, started_at: float) -> Facts:
    return {
        "instance_id": instance_id,
        "node": instance_id,
        "transition": Transition.LAUNCH if is_launch else Transition.TERMINATE,
        "version": None,
        "started_at": output.moment(started_at),
        "seconds": None,
        "outcome": UNRECORDED,
        "reason": "Handover has no record of its hook",
    }
