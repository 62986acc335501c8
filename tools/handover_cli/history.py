"""What happens to one group's nodes from some moment on, from Handover's own records."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from operator import attrgetter
from typing import Any

from handover.aws.autoscaling import as_group
from handover.engine.report import QUIET_OUTCOMES
from handover.errors import GroupMissing, Unavailable
from handover.model.action import Action, Entry, Outcome, Transition
from handover.model.groups import Group, Member
from handover.model.recovery import Recovery
from handover.outside import Outside
from handover.text import brief
from handover_cli import activities, output, recoveries
from handover_cli.activities import Activity
from handover_cli.membership import MembershipChanges, Unconfirmed, failed_launches
from handover_cli.probe import Probe

MOST_WAITS = 3
# A request can fail for some time after the node that it was meant for has gone.
LATE_FAILURE_SECONDS = 30


@dataclass(frozen=True)
class Change:
    action: Action
    entry: Entry

    def __str__(self) -> str:
        action, entry = self.action, self.entry
        clock = output.moment(entry.at)[11:19]
        return f"{clock} {name_of(action)} {action.transition} {entry.phase}: {brief(entry.text)}"


@dataclass(frozen=True)
class Waited:
    node: str
    since: float
    seconds: int
    reason: str


class GroupHistory:
    def __init__(
        self,
        services: Outside,
        group: str,
        since: float | None,
        until: float = math.inf,
        *,
        with_earlier_refreshes: bool = False,
    ) -> None:
        """Without `since` it begins now. What began after `until` is left out.

        `with_earlier_refreshes` adds the recoveries that those have left open.
        """
        self._with_earlier_refreshes = with_earlier_refreshes
        self._services = services
        self.since, self._until = since or services.clock(), until
        self._activities: list[Activity] | None = None if since else []  # None until they are read
        self.group = self._describe(group)
        self.membership = MembershipChanges()
        self._actions: dict[tuple[str, int], Action] = {}
        self._states = _states_in(self.group)
        self._unread = set(self._states if since else ())
        self.trouble = ""  # why its records cannot be read
        self.is_denied = False  # and they never will be, for this role
        self._reported: set[tuple[str, int, Entry]] = set()
        self._templates: dict[str, str] = {}  # of each instance that has a record
        self._recoveries: dict[str, Recovery] = {}
        self._once_overdue: dict[str, tuple[str, str]] = {}  # by name: the old node, and why
        self._update_from(self.group)

    @property
    def actions(self) -> list[Action]:
        return sorted(self._actions.values(), key=lambda action: action.started_at)

    @property
    def is_behind(self) -> bool:
        return bool(self.trouble)

    @property
    def open(self) -> list[Action]:
        return [action for action in self.actions if action.is_open]

    @property
    def unconfirmed(self) -> list[Unconfirmed]:
        """An instance whose records have yet to be read is not judged."""
        judged = self.membership.unconfirmed()
        return [node for node in judged if node.instance_id not in self._unread]

    @property
    def awaits_outcome(self) -> bool:
        """True if Auto Scaling has moved an instance on, and the Lambdas have yet to record how."""
        return any(
            self._states.get(action.instance_id) in (None, "InService")
            for action in self.open
            if action.has_hook
        )

    @property
    def not_recovered(self) -> list[dict[str, Any]]:
        return recoveries.not_recovered(self._recoveries.values())

    @property
    def overdue(self) -> list[str]:
        return [missing["name"] for missing in self.not_recovered if missing["overdue"]]

    @property
    def is_recovering(self) -> bool:
        return any(map(recoveries.is_open, self._recoveries.values()))

    def expect_departure(self, instance_id: str) -> None:
        self.membership.expected_to_leave.add(instance_id)
        self._unread.add(instance_id)

    def update(self) -> list[Change]:
        return self._update_from(self._describe(self.group.name))

    def complete(self) -> None:
        """Adds the instances that have come or gone with no record."""
        self._activities = None
        with suppress(Unavailable):
            self.update()

    def _describe(self, name: str) -> Group:
        if not (described := self._services.autoscaling.named([name])):
            raise GroupMissing(name)
        self.described = described[0]
        return as_group(self.described)

    def _update_from(self, group: Group) -> list[Change]:
        """Reads only the instances that are, or have just been, on their way in or out."""
        states = _states_in(group)
        moving = {action.instance_id for action in self.open} | {
            instance_id
            for instance_id in states | self._states
            if not states.get(instance_id) == self._states.get(instance_id) == "InService"
        }
        self._unread |= moving
        try:
            self._catch_up()
        except Unavailable as error:  # Auto Scaling alone says how the work ends
            if not self.is_behind:
                output.complain(f"Cannot read what happens to each node: {error}")
            self.trouble, self.is_denied = str(error), error.code.startswith("AccessDenied")
        group = self._as_it_was(group)
        if group.is_bypassed and not self.membership.was_bypassed:
            output.complain(
                f"Group {group.name} is bypassed, so its nodes are neither drained nor verified."
            )
        self.group, self._states = group, states
        self.membership.see(group, self.actions, self._services.clock())

        entries = {(a.instance_id, a.sequence, e): a for a in self.actions for e in a.timeline}
        changes = [
            Change(action, key[2]) for key, action in entries.items() if key not in self._reported
        ]
        self._reported.update(entries)
        return sorted(changes, key=lambda change: change.entry.at)

    def summary(self) -> dict[str, Any]:
        now, launches = self._services.clock(), self._of(Transition.LAUNCH)
        abandoned = {a.instance_id for a in launches if a.outcome is Outcome.ABANDONED}
        slowest = filter(None, (longest(waits_of(action, now)) for action in self.actions))
        waits = sorted(slowest, key=attrgetter("seconds"), reverse=True)
        return {
            "group": self.group.name,
            "replaced": self.membership.replaced(),
            "unconfirmed": list(map(asdict, self.unconfirmed)),
            "abandoned": len(abandoned),
            "seconds": round(now - self.since),
            "slowest_waits": [
                {"node": wait.node, "seconds": wait.seconds, "reason": wait.reason}
                for wait in waits[:MOST_WAITS]
            ],
            "warnings": [{"node": node, "text": text} for node, text in self._all_warnings()],
            "not_recovered": self.not_recovered,
            "recovery_checked": not self.is_behind,
        }

    def during(self, moment: float) -> list[str]:
        """Lists each node's phase at that moment. Departures, the likelier cause, come first."""
        phases = []
        for action in sorted(self.actions, key=lambda a: a.transition is Transition.LAUNCH):
            past = [entry for entry in action.timeline if entry.at <= moment]
            if past and moment <= (action.ended_at or moment) + LATE_FAILURE_SECONDS:
                is_over = action.ended_at is not None and moment > action.ended_at
                noun = "launch" if action.transition is Transition.LAUNCH else "departure"
                phase = "just ended" if is_over else f"phase {past[-1].phase}"
                phases.append(f"{noun} of {name_of(action)}, {phase}")
        return phases

    def _as_it_was(self, group: Group) -> Group:
        """Undoes what has begun since the end."""
        if self._until == math.inf:
            return group
        members = {member.instance_id: member for member in group.members}
        failed = failed_launches(self.actions)
        for later in reversed([a for a in self._activities or () if a.started_at > self._until]):
            instance_id = later.instance_id
            members.pop(instance_id, None)
            if not (later.is_launch or instance_id in failed):
                template = self._templates.get(instance_id, "")
                members[instance_id] = Member(
                    instance_id, group.name, "InService", template=template
                )
        return replace(group, members=tuple(members.values()), tags={})

    def _catch_up(self) -> None:
        if self._activities is None:
            listed = self._activities = activities.since(
                self._services.aws, self.group.name, self.since
            )
            self.membership.activities = [each for each in listed if each.started_at <= self._until]
            later = {
                each.instance_id
                for each in listed
                if each.is_launch and each.started_at > self._until
            }
            self._unread |= {each.instance_id for each in listed} - later
        self._read_actions()
        # Recoveries are read after actions, so that a finished drain is never seen without one.
        self._read_recoveries()
        self.trouble, self.is_denied = "", False

    def _read_actions(self) -> None:
        for instance_id in sorted(self._unread):
            for action in self._services.state.history(instance_id):
                self._templates.setdefault(instance_id, action.template)
                if (action.ended_at or math.inf) >= self.since and self._began_in_time(action):
                    self._actions[instance_id, action.sequence] = action
            self._unread.remove(instance_id)

    def _began_in_time(self, action: Action) -> bool:
        """Its hook can come minutes after Auto Scaling has begun to move the instance."""
        key = action.instance_id, action.transition is Transition.LAUNCH
        return action.started_at <= self._until or any(
            (each.instance_id, each.is_launch) == key for each in self.membership.activities
        )

    def _read_recoveries(self) -> None:
        self._recoveries = {
            recovery.instance_id: recovery
            for recovery in self._services.state.recoveries.all().values()
            if recovery.group == self.group.name and self._concerns(recovery)
        }
        for recovery in self._recoveries.values():
            for awaited in recovery.overdue:
                self._once_overdue[str(awaited)] = name_of(recovery), awaited.reason

    def _concerns(self, recovery: Recovery) -> bool:
        if recovery.began_at >= self.since:
            is_known = (recovery.instance_id, recovery.sequence) in self._actions
            return is_known or recovery.began_at <= self._until
        # Until its first check, a recovery does not say whether it is part of a refresh.
        may_be_of_refresh = recovery.refresh_id is not None or recovery.new_since is None
        return self._with_earlier_refreshes and may_be_of_refresh and recoveries.is_open(recovery)

    def _all_warnings(self) -> Iterator[tuple[str, str]]:
        for action in self.actions:
            yield from ((name_of(action), text) for text in _warnings(action))
        for recovery in self._recoveries.values():
            yield from ((name_of(recovery), text) for text in recovery.warnings)
        missing = {awaited["name"] for awaited in self.not_recovered}
        for name, (node, reason) in self._once_overdue.items():
            if name not in missing:
                yield node, f"was overdue, and is no longer awaited: {reason}"

    def _of(self, transition: Transition) -> list[Action]:
        return [action for action in self.actions if action.transition is transition]


def waits_of(action: Action, now: float) -> Iterator[Waited]:
    marks = [(e.at, e.text) for e in action.timeline if not e.text.startswith("warning")]
    for (at, text), (until, _) in pairwise([*marks, (action.ended_at or now, "")]):
        if text.startswith(("waiting", "blocked", "past the deadline")):
            yield Waited(name_of(action), at, round(until - at), text)


def longest(waits: Iterable[Waited]) -> Waited | None:
    return max(waits, key=attrgetter("seconds"), default=None)


def _states_in(group: Group) -> dict[str, str]:
    return {member.instance_id: member.state for member in group.members}


def name_of(record: Action | Recovery) -> str:
    return record.node or record.instance_id


def probe_summary(probe: Probe, histories: list[GroupHistory]) -> dict[str, Any] | None:
    if not probe.urls:
        return None
    counts = Counter(
        (failure.url, failure.cause, tuple(s for j in histories for s in j.during(failure.at)))
        for failure in probe.failures
    )
    return {
        "sent": probe.sent,
        "failed": len(probe.failures),
        "failures": [
            {"count": count, "url": url, "cause": cause, "during": list(during)}
            for (url, cause, during), count in counts.most_common()
        ],
    }


def _warnings(action: Action) -> list[str]:
    is_usual = action.outcome in (None, *QUIET_OUTCOMES)
    return [*action.warnings, *([] if is_usual else [f"{action.outcome}: {action.reason}"])]
