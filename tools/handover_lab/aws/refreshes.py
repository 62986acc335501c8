"""One tick of an instance refresh: its alarms, checkpoints, batches and bake time."""

from typing import TYPE_CHECKING

from handover_lab.aws.groups import AutoScalingGroup, Member, Refresh

if TYPE_CHECKING:
    from handover_lab.aws.autoscaling import AutoScaling

PATIENCE_SECONDS = 3600


def launches_first(refresh: Refresh) -> bool:
    preferences = refresh.preferences
    return preferences.get("MinHealthyPercentage") == 100 and "MaxHealthyPercentage" in preferences


def advance(model: "AutoScaling", group: AutoScalingGroup, refresh: Refresh) -> None:
    now, preferences = model.clock(), refresh.preferences
    if refresh.status == "Pending":
        if now < refresh.started_at:
            return
        # The first scaling decision follows in this same tick, so nobody can act between them.
        _begin(group, refresh, now)
    old = [m for m in group.having("InService") if m.generation < refresh.generation]
    if len(old) < refresh.remaining:
        refresh.remaining, refresh.progressed_at = len(old), now
    warmup = preferences.get("InstanceWarmup", group.warmup_seconds)
    warm = [member for member in group.having("InService") if now >= member.since + warmup]
    raised = model.raised_alarms & {*preferences.get("AlarmSpecification", {}).get("Alarms", ())}
    is_leaving = any(not member.counts for member in group.in_transition)
    refresh.percentage = _percentage(group, refresh, old, warm)

    if refresh.status == "Cancelling":
        refresh.status = "Cancelling" if group.in_transition else "Cancelled"
    elif raised and refresh.status != "RollbackInProgress":
        _fail(model, group, refresh, f"Alarm {min(raised)} went off.")
    elif not old and (standby := _on_standby(group, refresh)):
        if preferences.get("StandbyInstances") == "Terminate":
            model.terminate(group, standby[0].id)
        elif now > refresh.progressed_at + PATIENCE_SECONDS:
            _fail(model, group, refresh, f"{standby[0].id} stayed on standby for an hour.")
    elif len(old) <= refresh.spared:
        if not group.in_transition and len(warm) >= group.desired:
            _pause_or_end(group, refresh, now, is_last=not old)
    elif (
        model.unknowns.refresh_fails_after_an_hour
        and now > refresh.progressed_at + PATIENCE_SECONDS
    ):
        _fail(model, group, refresh, "No instance was replaced for an hour.")
    elif not (is_leaving and model.unknowns.refresh_waits_for_hooks):
        for member in _next_batch(group, refresh, old, warm):
            model.terminate(group, member.id)


def _begin(group: AutoScalingGroup, refresh: Refresh, now: float) -> None:
    preferences = refresh.preferences
    group.generation += 1
    for member in group.members.values():
        is_current = member.version == (refresh.version or group.launch_version)
        is_ignored = member.protected and preferences.get("ScaleInProtectedInstances") == "Ignore"
        if is_ignored or (is_current and preferences.get("SkipMatching")):
            member.generation = group.generation
    refresh.status, refresh.generation, refresh.has_started = "InProgress", group.generation, True
    refresh.started_at = refresh.progressed_at = now
    old = [m for m in group.having("InService") if m.generation < refresh.generation]
    refresh.total = refresh.remaining = len(old)


def _on_standby(group: AutoScalingGroup, refresh: Refresh) -> list[Member]:
    if refresh.preferences.get("StandbyInstances") == "Ignore":
        return []
    return [member for member in group.having("Standby") if member.generation < refresh.generation]


def _percentage(
    group: AutoScalingGroup, refresh: Refresh, old: list[Member], warm: list[Member]
) -> int:
    """A replacement counts a quarter while it launches, and a half while it warms up."""
    if refresh.rollback:
        return refresh.rollback.percentage * refresh.remaining // max(1, refresh.total)
    if not refresh.total:
        return 100
    ready = {member.id for member in (*warm, *old)}
    done = max(0, refresh.total - refresh.remaining - max(0, group.desired - len(ready)))
    coming = (m for m in group.members.values() if m.counts and m.id not in ready)
    parts = [50 if member.state == "InService" else 25 for member in coming]
    reached = (100 * done + sum(parts[: refresh.total - done])) // refresh.total
    return max(refresh.percentage, reached)


def _next_batch(
    group: AutoScalingGroup, refresh: Refresh, old: list[Member], warm: list[Member]
) -> list[Member]:
    floor = group.desired * refresh.preferences.get("MinHealthyPercentage", 90) // 100
    if not launches_first(refresh):
        floor = min(floor, group.desired - 1)
    ready = len({member.id for member in (*warm, *old)})
    takes_any = refresh.preferences.get("ScaleInProtectedInstances") == "Refresh"
    candidates = [member for member in old if takes_any or not member.protected]
    return candidates[: max(0, min(ready - floor, len(old) - refresh.spared))]


def _pause_or_end(group: AutoScalingGroup, refresh: Refresh, now: float, *, is_last: bool) -> None:
    if refresh.status == "RollbackInProgress":
        refresh.status = "RollbackSuccessful"
        return
    refresh.paused_at, refresh.progressed_at = refresh.paused_at or now, now
    key, usual = ("BakeTime", 0) if is_last else ("CheckpointDelay", PATIENCE_SECONDS)
    if now < refresh.paused_at + refresh.preferences.get(key, usual):
        refresh.status = "Baking" if is_last else refresh.status
        refresh.reason = "" if is_last else "Waiting at a checkpoint."
    elif is_last:
        refresh.status = "Successful"
        group.template_version = refresh.version or group.template_version
    else:
        refresh.checkpoints_passed += 1
        refresh.paused_at, refresh.reason = None, ""


def _fail(model: "AutoScaling", group: AutoScalingGroup, refresh: Refresh, reason: str) -> None:
    refresh.reason = reason
    if refresh.status == "RollbackInProgress":
        refresh.status = "RollbackFailed"
    elif refresh.preferences.get("AutoRollback"):
        model.roll_back(group, refresh)
    else:
        refresh.status = "Failed"
