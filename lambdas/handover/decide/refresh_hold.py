"""Holds a refresh at its next launch until what it has taken is back.

AWS is documented to wait for launch hooks, and not for termination hooks. A node in `Pending:Wait`
already takes pods and traffic, so holding its hook costs no capacity.

The last batch has no next launch, so a refresh that can roll back is held at the old node's
termination hook. In a rollback with no held node to spare, one is withdrawn to make room for a good
one, since AWS may not replace bad nodes until the drain that keeps a last pod has ended.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from handover.decide import deadlines
from handover.decide.launch import gate
from handover.decide.verdicts import Decision, Hold, Next, Wait, do, remember
from handover.model.action import Action, Phase
from handover.model.groups import Group, Refresh
from handover.model.recovery import Recovery
from handover.settings import Settings
from handover.text import summary

# An instance that was still in service this long after a launch began is not why it was launched.
SAME_BATCH_SECONDS = 30


@dataclass(frozen=True)
class RefreshHoldFacts:
    refresh: Refresh
    group: Group
    recoveries: tuple[Recovery, ...]  # of this group


def decide(
    facts: RefreshHoldFacts | None, action: Action, settings: Settings, now: float
) -> Decision | None:
    """For a launch that has passed every check, now or earlier. None lets it in."""
    is_held = action.launch.held_since is not None
    if facts and (reason := _reason_to_withdraw(facts, action)):
        withdrawal = gate.withdraw(reason, now)
        let_go = remember(held_since=None, is_surplus=not facts.refresh.is_rolling_back)
        return do(let_go, *withdrawal.effects, then=withdrawal.then)
    is_reclaimed = action.hook.reclaim_at is not None
    has_time = not is_reclaimed and now < deadlines.deadline(action.but(held_since=now), settings)
    since = facts.refresh.started_at if facts else 0
    reasons = obstacles(facts.group, facts.recoveries, action, since) if facts else []
    if facts and facts.refresh.is_running and has_time and reasons:
        effects = () if is_held else (Hold(), remember(held_since=now))
        return do(*effects, then=Wait(f"waiting for recovery: {summary(reasons)}"))
    # The node may have changed meanwhile, so it passes its checks again.
    return do(remember(held_since=None), then=Next(Phase.HEALTH)) if is_held else None


def keep_rollback_possible(
    record: Recovery | None, action: Action, settings: Settings, now: float
) -> Decision | None:
    """After the last batch no launch is left to hold, so its departures keep the refresh open.

    AWS is only reported to wait for them. `record` is None for any other departure.
    """
    if record is None or now >= deadlines.half_time(action, settings):
        return None
    doubtful = [
        awaited.reason or f"{awaited} has yet to move"
        for awaited in record.awaited
        if (awaited.holds_refresh or not awaited.is_proven) and not awaited.needs_node_gone
    ]
    return do(then=Wait(f"waiting for recovery: {summary(doubtful)}")) if doubtful else None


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


def _reason_to_withdraw(facts: RefreshHoldFacts, action: Action) -> str | None:
    """Its refresh has been stopped for its image, and letting it in would do more harm."""
    refresh, group = facts.refresh, facts.group
    own = (record for record in facts.recoveries if record.began_at >= refresh.started_at)
    overdue = [awaited for record in own for awaited in record.overdue]
    has_that_image = action.launch.held_since is not None or refresh.status == "Cancelling"
    if refresh.is_running or not (overdue and has_that_image):
        return None
    # With more instances than it wants, Auto Scaling would terminate an old node instead.
    is_surplus = not group.is_short
    # A rollback may wait for the drain that keeps a last pod, which waits for a good node.
    others = group.launching(besides=action.instance_id)
    is_last = all(other < action.instance_id for other in others)
    lacks_pods = any(not awaited.balancer for awaited in overdue)
    makes_room = (
        refresh.is_rolling_back and lacks_pods and is_last and bool(others or group.in_service)
    )
    return (
        f"because its refresh was stopped: {overdue[0].reason}"
        if is_surplus or makes_room
        else None
    )
