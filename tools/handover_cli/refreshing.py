"""Starts an instance refresh safely, and follows it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from handover.aws.api import listing
from handover.errors import HandoverError, Unavailable
from handover_cli import doctor, output
from handover_cli.connection import Connection
from handover_cli.doctor import report
from handover_cli.doctor.groups import LAUNCH_FIRST, UNCOVERED

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import (
        InstanceRefreshTypeDef,
        StartInstanceRefreshAnswerTypeDef,
    )

ENDED = ("Successful", "Failed", "Cancelled", "RollbackSuccessful", "RollbackFailed")
MOST_FAILED_POLLS = 20


def check(connection: Connection, group: str, *, force: bool) -> None:
    # This refresh launches first whatever the group's default, and touches no other group.
    findings = doctor.examine(connection, None, [group])
    findings = [finding for finding in findings if finding.check not in (LAUNCH_FIRST, UNCOVERED)]
    report.show(findings, output.errors)
    if any(finding.loses_traffic for finding in findings) and not force:
        raise HandoverError("The refresh would lose traffic: fix what is above, or pass --force.")


def start(
    connection: Connection, group: str, version: int | None, max_healthy: int, *, yes: bool
) -> str:
    (described,) = connection.autoscaling.described(AutoScalingGroupNames=[group])
    template = described.get("LaunchTemplate")
    if version and not template:
        raise HandoverError(
            f"Group {group} has no launch template of its own: drop --template-version."
        )
    preferences = {
        "MinHealthyPercentage": 100,
        "MaxHealthyPercentage": max_healthy,
        "AlarmSpecification": {"Alarms": [connection.deployment.wiring.rollback_alarm]},
    }
    # AWS rolls back to the version that the group has now, and only if that is a number.
    current = template.get("Version", "") if template else ""
    rolls_back = bool(version) and current.isdecimal() and current != str(version)
    desired: dict[str, Any] = {}
    if template and version:
        wanted = {"LaunchTemplateId": template["LaunchTemplateId"], "Version": str(version)}
        desired = {"DesiredConfiguration": {"LaunchTemplate": wanted}}
    output.confirm(
        [
            f"Replace all {described['DesiredCapacity']} instance(s) of {group}, launching first"
            + (f", with template version {version}." if version else "."),
            "An abandoned launch will "
            + ("roll it back." if rolls_back else "fail it, with no version to roll back to."),
        ],
        yes,
    )

    def begin(**more: bool) -> str:
        reply = connection.aws.call(
            "autoscaling",
            "StartInstanceRefresh",
            AutoScalingGroupName=group,
            Preferences=preferences | more,
            **desired,
        )
        return cast("StartInstanceRefreshAnswerTypeDef", reply)["InstanceRefreshId"]

    try:
        return begin(AutoRollback=rolls_back)
    except Unavailable as error:
        # Such as for an AMI from an SSM parameter, which only AWS can see from here.
        if not (rolls_back and error.code == "ValidationError" and "roll" in str(error).lower()):
            raise
        output.complain(
            f"AWS refuses automatic rollback, so the alarm will only fail it ({error})."
        )
        return begin(AutoRollback=False)


def follow(connection: Connection, group: str, refresh_id: str) -> InstanceRefreshTypeDef:
    services, failures = connection.services(), 0
    bar = Progress("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    task, said = bar.add_task("Pending"), ""
    output.errors.print(f"Started {refresh_id}. Ctrl-C stops watching, not the refresh.")
    with Live(bar, console=output.errors, transient=True) as live:
        while True:
            time.sleep(min(5, services.settings.poll_seconds))
            try:
                refresh = _described(connection, group, refresh_id)
            except Unavailable:
                if (failures := failures + 1) > MOST_FAILED_POLLS:
                    raise
                continue
            if refresh["Status"] in ENDED:
                return refresh
            failures, percent = 0, refresh.get("PercentageComplete", 0)
            bar.update(task, description=refresh["Status"], completed=percent)
            progress = f"{refresh['Status']}, {percent}%"
            if output.errors.is_terminal:
                live.update(Group(bar, _open_actions(connection, group)))
            elif progress != said:
                output.errors.print(progress)
                said = progress


def _described(connection: Connection, group: str, refresh_id: str) -> InstanceRefreshTypeDef:
    found: Iterator[InstanceRefreshTypeDef] = listing(
        connection.aws,
        "autoscaling",
        "DescribeInstanceRefreshes",
        "InstanceRefreshes",
        AutoScalingGroupName=group,
        InstanceRefreshIds=[refresh_id],
    )
    refresh = next(found, None)
    if refresh is None:
        raise Unavailable(f"Auto Scaling does not list refresh {refresh_id}")
    return refresh


def _open_actions(connection: Connection, group: str) -> RenderableType:
    try:
        actions = connection.services().state.open_actions()
    except Unavailable as error:
        return output.text(error, "red")
    rows = [
        [found.instance_id, found.phase, found.reason] for found in actions if found.group == group
    ]
    return output.grid(["Instance", "Phase", "Why"], rows)
