"""Draws what `handover status` shows."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType

from handover.model.action import Outcome
from handover.model.groups import RUNNING_REFRESH
from handover.text import brief
from handover_cli import output, recoveries

STALLED_SECONDS = 90

Facts = dict[str, Any]


def draw_overview(facts: Facts, where: Sequence[str]) -> RenderableType:
    parts: list[RenderableType] = [
        output.text(f"Cluster {facts['cluster']} (account {facts['account']}, {facts['region']})"),
        "",
        output.grid(
            ["Group", "In service", "Outdated", "Refresh", ""], map(_group_row, facts["groups"])
        ),
        "",
    ]
    refreshed = [group for group in facts["groups"] if group.get("refresh")]
    parts += [line for group in refreshed for line in _cause(group, where)]
    said = " ".join(group["refresh"]["reason"] for group in refreshed)
    rows = [
        [
            action["instance_id"],
            action["transition"],
            action["phase"],
            _deadline(action),
            _reason(action, said),
        ]
        for action in facts["actions"]
    ]
    for group in facts["groups"]:
        others = group.get("other_instances", {}).items()
        rows += [
            [instance_id, "-", "-", "-", _without_action(instance_id, state)]
            for instance_id, state in others
        ]
    parts.append(
        output.grid(["Instance", "Action", "Phase", "Deadline", "Why"], rows)
        if rows
        else "No open actions."
    )
    parts += _draw_recoveries(facts["recoveries"], said)
    letters = facts["dead_letters"]
    hint = " (see handover replay --dead-letters)" if letters else ""
    parts += ["", output.text(f"Dead letters: {letters}{hint}", "red" if letters else "")]
    if facts["dry_run"]:
        parts.append(output.text("dry_run is on: hooks complete at once, unprotected.", "red"))
    return Group(*parts)


def _cause(group: Facts, where: Sequence[str]) -> Iterator[RenderableType]:
    name, refresh = group["name"], group["refresh"]
    if not refresh["reason"]:
        return
    is_well = refresh["status"] in RUNNING_REFRESH
    yield output.text(
        f"The refresh of {name}: {brief(refresh['reason'])}", "" if is_well else "red"
    )
    if version := group["failed_version"]:
        yield output.text(f"The group still launches version {version}, which has failed.", "red")
    if not is_well:
        report = shlex.join(["handover", "report", name, *where])
        yield output.text(f"For the details and the way back, run: {report}")
    yield ""


def _without_action(instance_id: str, state: str) -> str:
    if state.endswith(":Retained"):
        return f"{state}: save what is on it, and then run handover release {instance_id}"
    return f"{state}, with no open action"


def _draw_recoveries(described: list[Facts], said: str = "") -> list[RenderableType]:
    """Several nodes may await one workload, and it may be the cause of a stop. It is shown once."""
    rows, shown = [], set[str]()
    for recovery in described:
        lines = [
            output.text(recoveries.sentence(missing), recoveries.style(missing))
            for missing in recovery["not_recovered"]
            if missing["name"] not in shown and missing["reason"] not in said
        ]
        shown |= {missing["name"] for missing in recovery["not_recovered"]}
        lines += [output.text(f"Warning: {text}", "yellow") for text in recovery["warnings"]]
        rows += [[recovery["node"] or recovery["instance_id"], line] for line in lines]
    return ["", output.grid(["Old node", "Recovery"], rows)] if rows else []


def _group_row(group: Facts) -> list[object]:
    if group.get("missing"):
        return [group["name"], "-", "-", "-", output.text("this group does not exist", "red")]
    refresh = group["refresh"]
    progress = f"{refresh['status']}, {refresh['percent']}%" if refresh else "none"
    bypass = output.text("bypass is on" if group["bypassed"] else "", "red")
    outdated = "?" if group["outdated"] is None else group["outdated"]
    return [
        group["name"],
        f"{group['in_service']} of {group['desired']}",
        outdated,
        progress,
        bypass,
    ]


def _deadline(action: Facts) -> str:
    if action["held_since"]:
        return "none while held"
    left = output.duration(action["seconds_left"])
    if action["can_hold"] and action["seconds_left"] >= 0:
        return f"can wait {left}"
    return f"in {left}" if action["seconds_left"] >= 0 else f"{left} ago"


def _reason(action: Facts, said: str) -> str:
    reason: str = action["reason"]
    if obstacle := action["obstacle"]:
        reason = obstacle if reason in obstacle else f"{obstacle}; {reason}"
    reason = "held by what stopped its refresh" if obstacle and reason in said else brief(reason)
    overdue = action["seconds_overdue"]
    if overdue > STALLED_SECONDS:
        reason += f" (its next step is {output.duration(overdue)} late: check the Lambdas)"
    return reason


def draw_timeline(facts: Facts) -> RenderableType:
    parts: list[RenderableType] = []
    for action in facts["actions"]:
        if action["held_since"]:
            ending = f"held since {action['held_since']}"
        elif action["can_hold"]:
            ending = _deadline(action)
        else:
            ending = f"deadline {_deadline(action)}" if action["deadline"] else action["outcome"]
        node = action["node"] or "unknown"
        title = f"{action['transition']} of {facts['instance_id']}, node {node}: {ending}"
        rows = [[entry["at"], entry["phase"], brief(entry["text"])] for entry in action["timeline"]]
        parts += ["", output.text(title, "bold"), output.grid(["Time", "Phase", "What"], rows)]
        if action["obstacle"]:
            parts.append(output.text(f"Held: {action['obstacle']}", "red"))
    parts += _draw_recoveries(facts["recoveries"])
    if facts["actions"][-1]["outcome"] == Outcome.DRAINED:
        parts += ["", "It is already drained."]
    return Group(*parts[1:])
