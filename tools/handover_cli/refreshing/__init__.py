"""Refreshes groups one after another: checks first, and stops at the first failure."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from handover.errors import HandoverError, Unavailable
from handover.model.groups import REFRESHING
from handover_cli import following, losses, output, rollback, templates
from handover_cli.connection import Connection
from handover_cli.doctor.survey import Survey
from handover_cli.following import Follower
from handover_cli.history import GroupHistory, probe_summary
from handover_cli.refreshing import bake, request
from handover_cli.refreshing.request import RefreshOptions, Request
from handover_cli.refreshing.watch import Watch
from handover_cli.report import markdown
from handover_cli.report.way_back import Invocation

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef, InstanceRefreshTypeDef

Facts = dict[str, Any]


@dataclass(frozen=True)
class RefreshPlan:
    under_way: dict[str, InstanceRefreshTypeDef]  # by group. These are followed first.
    requests: list[Request]


@dataclass(frozen=True)
class RefreshResult:
    """A refresh that has ended, or for which the time has run out."""

    facts: Facts
    is_waiver_lost: bool = False


def existing(connection: Connection, chosen: list[str] | None) -> list[AutoScalingGroupTypeDef]:
    names = connection.groups(chosen)
    by_name = {raw["AutoScalingGroupName"]: raw for raw in connection.autoscaling.named(names)}
    for name in (name for name in names if name not in by_name):
        if chosen:
            raise HandoverError(f"There is no Auto Scaling group named {name}.")
        output.complain(f"Skipping group {name}, which does not exist.")
    # Only a group that is being deleted has a Status.
    kept = [
        by_name[name]
        for name in names
        if name in by_name and (chosen or "Status" not in by_name[name])
    ]
    if not kept:
        raise HandoverError("There is no group to refresh.")
    return kept


def under_way(
    connection: Connection, groups: Sequence[AutoScalingGroupTypeDef]
) -> dict[str, InstanceRefreshTypeDef]:
    names = (group["AutoScalingGroupName"] for group in groups)
    latest = {name: connection.autoscaling.latest_refresh(name) for name in names}
    return {
        name: refresh
        for name, refresh in latest.items()
        if refresh and refresh["Status"] in REFRESHING
    }


def prepare(
    connection: Connection, groups: Sequence[AutoScalingGroupTypeDef], options: RefreshOptions
) -> RefreshPlan:
    """Builds every group's request up front, so that none is refused after a refresh has begun."""
    mains = (templates.specifications(templates.of(group))[:1] for group in groups)
    template_ids = {template["LaunchTemplateId"] for main in mains for template in main}
    if isinstance(options.version, int) and len(template_ids) > 1:
        raise HandoverError(
            "These groups have different launch templates, so no one --template-version fits: "
            "refresh them separately, or give latest or default."
        )
    running = under_way(connection, groups)
    for group in groups:
        if refresh := running.get(group["AutoScalingGroupName"]):
            _check_under_way(connection, group, refresh, options)
    alarm = connection.deployment.wiring.rollback_alarm
    idle = (group for group in groups if group["AutoScalingGroupName"] not in running)
    return RefreshPlan(
        running, [request.make(connection.aws, group, options, alarm) for group in idle]
    )


def _check_under_way(
    connection: Connection,
    group: AutoScalingGroupTypeDef,
    refresh: InstanceRefreshTypeDef,
    options: RefreshOptions,
) -> None:
    name, desired = group["AutoScalingGroupName"], rollback.desired_by(refresh)
    if options.version:
        version = templates.resolve(connection.aws, group, options.version)
        if list(map(templates.version_of, templates.specifications(desired)))[:1] != [str(version)]:
            raise HandoverError(
                f"Group {name} has a refresh under way that is not to version {version}: "
                "follow it without --template-version, or end it with --cancel."
            )
    if options.needs_rollback and (obstacle := rollback.obstacle(templates.of(group), desired)):
        raise rollback.impossible_for_probe(name, obstacle)


def allow_for_recovery(plan: RefreshPlan, survey: Survey) -> RefreshPlan:
    return replace(plan, requests=[bake.for_recovery(planned, survey) for planned in plan.requests])


def roll(
    connection: Connection,
    plan: RefreshPlan,
    follower: Follower,
    invocation: Invocation,
    ignored: Collection[str],
    forced: Collection[str],
) -> list[RefreshResult]:
    """`forced` was shown only for the groups whose refresh has yet to start."""
    results: list[RefreshResult] = []

    def waive_and_follow(history: GroupHistory, refresh_id: str, *waived: str) -> RefreshResult:
        is_lost = not _waive(follower, history.group.name, refresh_id, waived)
        return RefreshResult(Watch(follower, history, refresh_id).run(invocation), is_lost)

    def goes_on() -> bool:
        is_well = all(map(has_succeeded, results)) and not follower.probe.has_failed
        return is_well and not (results and follower.is_out_of_time)

    for name, refresh in plan.under_way.items():
        if goes_on():
            history = follower.open_history(name, _start_of(refresh), with_earlier_refreshes=True)
            results.append(waive_and_follow(history, refresh["InstanceRefreshId"], *ignored))
    for planned in plan.requests:
        if not goes_on():
            break
        try:
            history = follower.open_history(planned.group, with_earlier_refreshes=True)
            refresh_id = planned.start(connection.aws)
        except Unavailable as error:
            if not results:  # nothing has changed, so there is nothing to sum up
                raise
            output.complain(f"Cannot start the refresh of {planned.group}: {error}")
            break
        results.append(waive_and_follow(history, refresh_id, *ignored, *forced))
    return results


def _waive(follower: Follower, group: str, refresh_id: str, checks: Collection[str]) -> bool:
    try:
        losses.waive(follower.services, group, refresh_id, checks)
    except Unavailable as error:
        ids = ",".join(sorted(losses.CHECK_IDS.intersection(checks)))
        output.complain(
            f"Refresh {refresh_id} has started, but the Lambdas could not be told what it may lose "
            f"({error}). They may stop it or hold its drains: run this again with --ignore {ids}."
        )
        return False
    return True


def cancel(
    connection: Connection,
    groups: Sequence[AutoScalingGroupTypeDef],
    follower: Follower,
    invocation: Invocation,
    *,
    yes: bool,
) -> list[RefreshResult]:
    if running := under_way(connection, groups):
        lines = [f"Cancel the refresh of {name}. What it has replaced stays." for name in running]
        output.confirm(lines, yes)
    histories = {
        name: follower.open_history(name, _start_of(refresh)) for name, refresh in running.items()
    }
    for name in (name for name, refresh in running.items() if refresh["Status"] != "Cancelling"):
        connection.autoscaling.cancel_refresh(name)
    return [
        RefreshResult(
            Watch(follower, histories[name], refresh["InstanceRefreshId"]).run(invocation)
        )
        for name, refresh in running.items()
    ]


def roll_back(
    connection: Connection,
    groups: Sequence[AutoScalingGroupTypeDef],
    follower: Follower,
    invocation: Invocation,
    *,
    yes: bool,
) -> list[RefreshResult]:
    if not (running := under_way(connection, groups)):
        raise HandoverError(
            "No refresh is under way, and AWS cannot roll back one that has ended: "
            "refresh with the old version as --template-version, and --outdated."
        )
    present = {group["AutoScalingGroupName"]: templates.of(group) for group in groups}
    for name, refresh in running.items():
        if refusal := rollback.refusal(present[name], rollback.desired_by(refresh)):
            raise HandoverError(
                f"AWS cannot roll {name} back, since {refusal}: "
                "end the refresh with --cancel, which prints the way back."
            )
    lines = [f"Roll back the refresh of {name}, or cancel it if AWS refuses." for name in running]
    output.confirm(lines, yes)
    watches = []
    for name, refresh in running.items():
        history = follower.open_history(name, _start_of(refresh))
        if outcome := rollback.start_or_cancel(follower.services, name):
            output.tell(f"{name}: {outcome}")
        watches.append(Watch(follower, history, refresh["InstanceRefreshId"], outcome))
    return [RefreshResult(watch.run(invocation)) for watch in watches]


def _start_of(refresh: InstanceRefreshTypeDef) -> float | None:
    return refresh["StartTime"].timestamp() if "StartTime" in refresh else None


def has_succeeded(followed: RefreshResult, status: str = "Successful") -> bool:
    result = followed.facts
    is_unfinished = result["timed_out"] or result["recovery_overdue"]
    was_unprotected = result["bypassed"] or result["unconfirmed"]
    is_in_doubt = followed.is_waiver_lost or not result["recovery_checked"]
    return bool(
        result["status"] == status and not (is_unfinished or was_unprotected or is_in_doubt)
    )


def show_results(
    results: list[Facts], skipped: list[str], follower: Follower, *, as_json: bool
) -> None:
    probed = probe_summary(follower.probe, follower.histories)
    if as_json:
        last = {key: results[-1][key] if results else None for key in ("id", "status", "reason")}
        output.print_json(last | {"refreshes": results, "not_started": skipped, "probe": probed})
        return
    for result in results:
        print(markdown.render(result), end="\n\n", flush=True)
    if not results:
        output.say("No refresh is under way.")
    if skipped:
        output.say(f"Not started: {', '.join(skipped)}.", "red")
    following.show_probe(probed)
    # A long report has pushed its own heading out of sight.
    for result in results:
        output.tell(f"Refresh {result['id']} of {result['group']}: {result['status']}.")
