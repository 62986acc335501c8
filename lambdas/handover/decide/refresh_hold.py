"""Holds a refresh at its next launch until what it has taken is back.

AWS is documented to wait for launch hooks, and not for termination hooks. A node in `Pending:Wait`
already takes pods and traffic, so holding its hook costs no capacity.

The last batch has no next launch, so a refresh that can roll back is held at the old node's
termination hook.

Once a refresh has been stopped, a launch that its group does not need is withdrawn. If it were let
in, Auto Scaling would terminate an old node in its place.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from handover.decide import deadlines
from handover.decide.launch import gate
from handover.decide.verdicts import Again, CheckOldNodes, Decision, Hold, Next, Wait, do, remember
from handover.model.action import Action, Phase
from handover.model.groups import Group, Refresh
from handover.model.recovery import Recovery
from handover.model.refreshes import Course, RefreshRecord, Ruling
from handover.settings import Settings

# An instance that was still in service this long after a launch began is not why it was launched.
SAME_BATCH_SECONDS = 30


@dataclass(frozen=True)
class Held:
    """A refresh that Auto Scaling is running."""

    ruling: Ruling


@dataclass(frozen=True)
class Stopped:
    refresh: Refresh
    group: Group
    record: RefreshRecord
    recoveries: Sequence[Recovery] = ()  # of this group, read only in a rollback


def decide(
    facts: Held | Stopped | None, action: Action, settings: Settings, now: float
) -> Decision | None:
    """For a launch that has passed every check, now or earlier. None lets it in."""
    is_held = action.launch.held_since is not None
    if isinstance(facts, Stopped) and (withdrawal := withdraw(facts, action, now)):
        return withdrawal
    has_time = action.hook.reclaim_at is None and now < deadlines.last_call(action)
    if isinstance(facts, Held) and has_time and (wait := _wait(facts.ruling)):
        return do(*(() if is_held else (Hold(), remember(held_since=now))), then=wait)
    # The node may have changed meanwhile, so it passes its checks again.
    return do(remember(held_since=None), then=Next(Phase.HEALTH)) if is_held else None


def check_first(record: RefreshRecord | None, now: float) -> Decision | None:
    """Any launch takes the next round, so the check runs while the new nodes boot."""
    if record is None or record.stop:
        return None
    if record.first_check.is_complete:
        return do(remember(is_cleared=True), then=Again())
    return do(CheckOldNodes(), then=Again()) if now >= record.first_check.due_at else None


def unchecked(record: RefreshRecord) -> list[str]:
    check = record.first_check
    why = f"the old nodes are being checked for what they would lose: {check.trouble}"
    return [] if check.is_complete else [why.removesuffix(": ")]


def keep_rollback_possible(
    facts: Held | None, action: Action, settings: Settings, now: float
) -> Decision | None:
    """After the last batch, its departures keep the refresh open. AWS is only reported to wait."""
    wait = facts and now < deadlines.half_time(action, settings, now) and _wait(facts.ruling)
    return do(then=wait) if wait else None


def _wait(ruling: Ruling) -> Wait | None:
    if ruling.course is Course.GO_ON:
        return None
    awaited = "recovery" if ruling.course is Course.HOLD else "its refresh to stop"
    return Wait(f"waiting for {awaited}: {ruling.why}")


def obstacles(
    group: Group, recoveries: Sequence[Recovery], launch: Action, since: float
) -> list[str]:
    """What a launch waits for, in a refresh that began at `since`. The longest wait comes first.

    It waits for the verdict on earlier batches. A departure of its own batch holds it only once
    something is seen to be missing, or else each batch would wait for itself.
    """
    leaving = {member.instance_id: member for member in group.members if member.is_leaving}
    same_batch = {
        instance_id
        for instance_id, member in leaving.items()
        if member.in_service_at > launch.started_at + SAME_BATCH_SECONDS
    }
    missing = [
        awaited
        for record in recoveries
        for awaited in record.awaited
        if record.began_at >= since and awaited.holds_refresh
        if awaited.short_since is not None or record.instance_id not in same_batch
    ]
    missing.sort(key=lambda awaited: (awaited.short_since or math.inf, str(awaited)))
    counted = {record.instance_id for record in recoveries if record.is_counted}
    return [awaited.reason or f"{awaited} has yet to move" for awaited in missing] + [
        f"instance {instance_id} has yet to begin its drain"
        for instance_id in leaving
        if instance_id not in counted and instance_id not in same_batch
    ]


def is_surplus(launch: Action, group: Group) -> bool:
    """The instances in service, and the launches ahead of this one, already fill the group."""
    ahead = (m for m in group.members if m.is_launching and m.instance_id < launch.instance_id)
    return group.in_service + sum(member.weight for member in ahead) >= group.desired


def withdraw(facts: Stopped, action: Action, now: float) -> Decision | None:
    refresh, group, stop = facts.refresh, facts.group, facts.record.stop
    member = group.member(action.instance_id)
    if refresh.status.startswith("Rollback") and member and member.template in group.configuration:
        return None  # The rollback itself has launched it.
    if not (is_surplus(action, group) or _is_in_the_way(facts, action)):
        return None
    why = "because its refresh was stopped" + (f": {stop.why}" if stop else "")
    withdrawal = gate.withdraw(why, action, now)
    surplus = remember(is_surplus=not refresh.is_rolling_back)
    return do(surplus, *withdrawal.effects, then=withdrawal.then)


def _is_in_the_way(facts: Stopped, action: Action) -> bool:
    """A rollback launches no good node while the group is full, and a last pod may await one."""
    own = (record for record in facts.recoveries if record.began_at >= facts.refresh.started_at)
    lacks_pods = any(not awaited.balancer for record in own for awaited in record.overdue)
    others = facts.group.launching(besides=action.instance_id)
    is_last = all(other < action.instance_id for other in others)
    return lacks_pods and is_last and bool(others or facts.group.in_service)
