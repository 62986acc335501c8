"""Checks of the Auto Scaling groups."""

import shlex
from collections.abc import Iterator

from handover.decide.groups import overrides
from handover.model.groups import HOOKS
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey

LAUNCH_FIRST, UNCOVERED = "launch-first", "uncovered-group"
NEEDED_PROCESSES = ("Launch", "Terminate", "InstanceRefresh")


def launch_first(survey: Survey) -> Iterator[Finding]:
    for group in survey.groups:
        if (least := survey.last_minimum.get(group.name, 100)) < 100:
            consequence = (
                f"Its last refresh kept only {least}% healthy, which overrides a maintenance "
                "policy and takes old nodes away before new ones serve."
            )
            fix = (
                "Make whatever starts its refreshes ask for 100 and 110 percent. In Terraform, set "
                "min_healthy_percentage and max_healthy_percentage under preferences."
            )
        elif group.name not in survey.launch_first:
            consequence = "By default a refresh takes old nodes away before new ones serve."
            fix = (
                "Give it an instance maintenance policy of 100 and 110 percent. If only `handover "
                "refresh` starts its refreshes, pass --ignore launch-first instead."
            )
        else:
            continue
        attached = bool(group.target_groups or group.classic_balancers)
        if attached:
            consequence += (
                " Auto Scaling empties its attached balancers before any hook can hold it."
            )
        yield Finding(
            LAUNCH_FIRST,
            Severity.LOSES_TRAFFIC if attached else Severity.NOTE,
            f"group {group.name}",
            consequence,
            fix,
        )


def scale_in_protection(survey: Survey) -> Iterator[Finding]:
    for group in survey.groups:
        if protected := [member.instance_id for member in group.members if member.protected]:
            yield Finding(
                "scale-in-protection",
                Severity.STALLS,
                f"group {group.name}",
                f"{len(protected)} instance(s), such as {protected[0]}, are protected from "
                "scale-in. A refresh waits an hour for them and then fails.",
                "Remove the protection, or pass --protected replace or skip to `handover refresh`.",
            )


def standby(survey: Survey) -> Iterator[Finding]:
    for group in survey.groups:
        if idle := [m.instance_id for m in group.members if m.state.endswith("Standby")]:
            yield Finding(
                "standby",
                Severity.STALLS,
                f"group {group.name}",
                f"{len(idle)} instance(s), such as {idle[0]}, are on standby. A refresh waits an "
                "hour for them and then fails, and its rollback replaces the new nodes again.",
                "Return them to service with `aws autoscaling exit-standby`, or terminate them.",
            )


def uncovered(survey: Survey) -> Iterator[Finding]:
    for name in survey.uncovered:
        yield Finding(
            UNCOVERED,
            Severity.LOSES_TRAFFIC,
            f"group {name}",
            "It belongs to the cluster, but Handover does not drain its nodes.",
            "Add it to auto_scaling_groups, or tag it for discover_groups.",
        )


def switched_off(survey: Survey) -> Iterator[Finding]:
    for group in survey.groups:
        hooks = HOOKS.values() if survey.hooks is None else survey.hooks[group.name]
        causes = {
            f"It has no hook {hook}": "Put it back as the runbook describes."
            for hook in HOOKS.values()
            if hook not in hooks
        }
        if group.is_bypassed:
            causes["Bypass is on"] = "Run `handover bypass off`."
        if survey.settings.dry_run:
            causes["The setting dry_run is on"] = "Deploy with dry_run=false."
        for cause, fix in causes.items():
            consequence = f"{cause}, so its nodes come and go unprotected."
            yield Finding(
                "switched-off", Severity.LOSES_TRAFFIC, f"group {group.name}", consequence, fix
            )


def missing(survey: Survey) -> Iterator[Finding]:
    for name in survey.missing:
        yield Finding(
            "missing-group",
            Severity.NOTE,
            f"group {name}",
            "It is in auto_scaling_groups but does not exist, so the next deployment would fail.",
            "Remove it from auto_scaling_groups. For generated names, use discover_groups.",
        )


def bad_tags(survey: Survey) -> Iterator[Finding]:
    for group in survey.groups:
        for problem in overrides.of(group, survey.settings).problems:
            consequence = f"The {problem}."
            yield Finding(
                "bad-tag", Severity.NOTE, f"group {group.name}", consequence, "Correct the tag."
            )


def suspended_processes(survey: Survey) -> Iterator[Finding]:
    for name, raw in survey.described.items():
        suspended = {process["ProcessName"] for process in raw.get("SuspendedProcesses", ())}
        for process in (process for process in NEEDED_PROCESSES if process in suspended):
            yield Finding(
                "suspended-process",
                Severity.STALLS,
                f"group {name}",
                f"Its {process} process is suspended, so a refresh cannot replace an instance.",
                f"Run: aws autoscaling resume-processes --scaling-processes {process} "
                f"--auto-scaling-group-name {shlex.quote(name)}",
            )


def rebalancing(survey: Survey) -> Iterator[Finding]:
    for name in sorted(survey.spot_groups):
        if not survey.described[name].get("CapacityRebalance"):
            yield Finding(
                "no-rebalancing",
                Severity.NOTE,
                f"group {name}",
                "It runs Spot without Capacity Rebalancing, so a node that is at risk gets two "
                "minutes to drain instead of being replaced first.",
                "Turn Capacity Rebalancing on.",
            )


CHECKS = (
    launch_first,
    scale_in_protection,
    standby,
    suspended_processes,
    uncovered,
    switched_off,
    rebalancing,
    missing,
    bad_tags,
)
