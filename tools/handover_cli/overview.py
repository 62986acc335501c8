"""Gathers and draws what `handover status` shows."""

from __future__ import annotations

import json
import time
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.live import Live

from handover.aws.autoscaling import as_group
from handover.decide import deadlines, escalation, losses
from handover.errors import HandoverError, Unavailable
from handover.model.action import Action, Outcome
from handover.model.groups import RUNNING_REFRESH
from handover.model.recovery import Recovery
from handover.model.refreshes import Ground
from handover.outside import Outside
from handover_cli import dead_letters, output, recoveries, templates
from handover_cli.connection import Connection

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

WATCH_SECONDS = 3
STALLED_SECONDS = 90
WARNING_SHOWN_SECONDS = 86_400
REMEDY = "(to go on, "

Facts = dict[str, Any]


def show(connection: Connection, instance: str | None, *, watch: bool, as_json: bool) -> None:
    instance_id = connection.instance_id(instance) if instance else None
    services = connection.services()

    def gather() -> Facts:
        return timeline(services, instance_id) if instance_id else overview(services)

    draw = _draw_timeline if instance_id else _draw_overview
    facts = gather()
    if not watch:
        if as_json:
            output.print_json(facts)
        else:
            output.console.print(draw(facts))
        return
    redraws = output.console.is_terminal and not as_json
    live = Live(console=output.console, auto_refresh=False)
    with suppress(KeyboardInterrupt), live if redraws else nullcontext():
        trouble: list[RenderableType] = []
        while True:
            if redraws:
                live.update(Group(draw(facts), *trouble), refresh=True)
            elif trouble:
                output.errors.print(*trouble)
            elif as_json:
                print(json.dumps(facts), flush=True)
            else:
                output.console.print(draw(facts), "")
            time.sleep(WATCH_SECONDS)
            try:
                facts, trouble = gather(), []
            except Unavailable as error:  # one throttled call should not end a long watch
                trouble = [output.text(f"Not up to date: {error}", "red")]


def overview(services: Outside) -> Facts:
    actions = sorted(services.state.open_actions(), key=lambda action: action.started_at)
    names = services.groups.names()
    described = {raw["AutoScalingGroupName"]: raw for raw in services.autoscaling.named(names)}
    return {
        "groups": [
            _group(services, described[name], actions)
            if name in described
            else {"name": name, "missing": True}
            for name in names
        ],
        "actions": [_action(services, action) for action in actions],
        "recoveries": [recoveries.describe(recovery) for recovery in _notable_recoveries(services)],
        "dead_letters": dead_letters.count(services),
        "dry_run": services.settings.dry_run,
    }


def timeline(services: Outside, instance_id: str) -> Facts:
    if not (actions := services.state.history(instance_id)):
        raise HandoverError(f"Handover has no record of {instance_id}; it keeps them for 14 days.")
    recovery = services.state.recovery(instance_id)
    is_current = recovery and recovery.expires_at > services.clock()
    return {
        "instance_id": instance_id,
        "recoveries": [recoveries.describe(recovery)] if recovery and is_current else [],
        "actions": [
            _action(services, action)
            | {
                "timeline": [
                    {"at": output.moment(e.at), "phase": e.phase, "text": e.text}
                    for e in action.timeline
                ]
            }
            for action in actions
        ],
    }


def _notable_recoveries(services: Outside) -> list[Recovery]:
    recent = services.clock() - WARNING_SHOWN_SECONDS
    return [
        recovery
        for recovery in sorted(services.state.recoveries(), key=lambda recovery: recovery.began_at)
        if (recoveries.is_open(recovery) and recovery.awaited)
        or (recovery.warnings and recovery.began_at >= recent)
    ]


def _group(services: Outside, raw: AutoScalingGroupTypeDef, actions: list[Action]) -> Facts:
    group = as_group(raw)
    refresh = services.autoscaling.latest_refresh(group.name)
    is_moving = refresh and refresh["Status"] in RUNNING_REFRESH
    desired = dict(refresh.get("DesiredConfiguration", {})) if refresh and is_moving else None
    attended = {action.instance_id for action in actions}
    return {
        "name": group.name,
        "outdated": templates.count_outdated(services.aws, raw, desired),
        "in_service": group.in_service,
        "desired": group.desired,
        "bypassed": group.is_bypassed,
        "refresh": refresh
        and {
            "status": refresh["Status"],
            "percent": refresh.get("PercentageComplete", 0),
            "reason": refresh.get("StatusReason", ""),
            "objection": _objection(services, group.name, refresh["InstanceRefreshId"]),
        },
        # These have no action: Auto Scaling drains them, they are retained, or an event was lost.
        "other_instances": {
            member.instance_id: member.state
            for member in group.members
            if not member.is_in_service and member.instance_id not in attended
        },
    }


def _objection(services: Outside, group: str, refresh_id: str) -> str | None:
    """Why Handover stopped the refresh, or what it found in one that it may not stop."""
    if not (record := services.state.refresh(group, refresh_id)):
        return None
    found = (each.why for each in record.objections if each.ground is Ground.LASTING_LOSS)
    return record.stop.why if record.stop else next(found, None)


def _can_hold(services: Outside, action: Action, obstacle: str) -> bool:
    """The drain timeout neither forces this drain nor ends it."""
    if not action.is_open or action.phase.is_launching or not deadlines.is_routine(action):
        return False
    policy = services.settings_for(action).on_drain_timeout
    if policy == "retain":
        return not any(g.retains_abandoned for g in services.autoscaling.groups([action.group]))
    return policy == "hold" or losses.IGNORE_DATA in obstacle


def _obstacle(action: Action) -> str:
    """What holds the drain, with its remedy. A later wait may have replaced it as the reason."""
    if not action.is_open or action.phase.is_launching:
        return ""
    if REMEDY in action.reason:
        return action.reason
    if not action.alarmed:
        return ""
    if remedy := next((text for sign, text in escalation.REMEDIES if sign in action.reason), ""):
        return f"{action.reason} {REMEDY}{remedy})"
    return next((text for text in reversed(action.warnings) if REMEDY in text), "")


def _action(services: Outside, action: Action) -> Facts:
    now = services.clock()
    deadline = deadlines.deadline(action, services.settings_for(action), now)
    obstacle = _obstacle(action)
    if can_hold := _can_hold(services, action, obstacle):
        deadline = deadlines.last_call(action)
    held_since = action.launch.held_since if action.is_open and action.phase.is_launching else None
    # A held launch has passed its checks, so the launch timeout no longer applies to it.
    has_deadline = action.is_open and held_since is None
    return action.model_dump(
        mode="json",
        include={
            "instance_id",
            "group",
            "node",
            "transition",
            "phase",
            "reason",
            "outcome",
            "warnings",
        },
    ) | {
        "started_at": output.moment(action.started_at),
        "deadline": output.moment(deadline) if has_deadline else None,
        "seconds_left": round(deadline - now) if has_deadline else None,
        "can_hold": can_hold,
        "obstacle": obstacle or None,
        "held_since": None if held_since is None else output.moment(held_since),
        "seconds_overdue": round(max(0, now - action.chain.due_at))
        if action.is_open and action.chain.due_at
        else 0,
    }


def _draw_overview(facts: Facts) -> RenderableType:
    parts: list[RenderableType] = [
        output.grid(
            ["Group", "In service", "Outdated", "Refresh", ""], map(_group_row, facts["groups"])
        ),
        "",
    ]
    for group in facts["groups"]:
        if why := (group.get("refresh") or {}).get("objection"):
            parts += [output.text(f"Against the refresh of {group['name']}: {why}", "red"), ""]
    rows = [
        [
            action["instance_id"],
            action["transition"],
            action["phase"],
            _deadline(action),
            _reason(action),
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
    parts += _draw_recoveries(facts["recoveries"])
    letters = facts["dead_letters"]
    hint = " (see handover replay --dead-letters)" if letters else ""
    parts += ["", output.text(f"Dead letters: {letters}{hint}", "red" if letters else "")]
    if facts["dry_run"]:
        parts.append(output.text("dry_run is on: hooks complete at once, unprotected.", "red"))
    return Group(*parts)


def _without_action(instance_id: str, state: str) -> str:
    if state.endswith(":Retained"):
        return f"{state}: save what is on it, and then run handover release {instance_id}"
    return f"{state}, with no open action"


def _draw_recoveries(described: list[Facts]) -> list[RenderableType]:
    rows = []
    for recovery in described:
        lines = [
            output.text(recoveries.sentence(missing), recoveries.style(missing))
            for missing in recovery["not_recovered"]
        ]
        lines += [output.text(f"Warning: {text}", "yellow") for text in recovery["warnings"]]
        rows += [[recovery["node"] or recovery["instance_id"], line] for line in lines]
    return ["", output.grid(["Old node", "Recovery"], rows)] if rows else []


def _group_row(group: Facts) -> list[object]:
    if group.get("missing"):
        return [group["name"], "-", "-", "-", output.text("this group does not exist", "red")]
    refresh = group["refresh"]
    progress = (
        f"{refresh['status']}, {refresh['percent']}%. {refresh['reason']}".removesuffix(". ")
        if refresh
        else "none"
    )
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


def _reason(action: Facts) -> str:
    reason: str = action["reason"]
    if obstacle := action["obstacle"]:
        reason = obstacle if reason in obstacle else f"{reason}; {obstacle}"
    overdue = action["seconds_overdue"]
    if overdue > STALLED_SECONDS:
        reason += f" (its next step is {output.duration(overdue)} late: check the Lambdas)"
    return reason


def _draw_timeline(facts: Facts) -> RenderableType:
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
        rows = [[entry["at"], entry["phase"], entry["text"]] for entry in action["timeline"]]
        parts += ["", output.text(title, "bold"), output.grid(["Time", "Phase", "What"], rows)]
        if action["obstacle"]:
            parts.append(output.text(f"Held: {action['obstacle']}", "red"))
    parts += _draw_recoveries(facts["recoveries"])
    if facts["actions"][-1]["outcome"] == Outcome.DRAINED:
        parts += ["", "It is already drained."]
    return Group(*parts[1:])
