"""Gathers what `handover status` shows."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.live import Live

from handover.aws.autoscaling import as_group, as_refresh
from handover.aws.table import KEEP_SECONDS
from handover.decide import losses
from handover.decide.departure.obstacles import remedy_for
from handover.errors import HandoverError, Unavailable
from handover.model.action import Action
from handover.model.groups import RUNNING_REFRESH
from handover.model.recovery import Recovery
from handover.model.refreshes import RefreshRecord
from handover.outside import Outside
from handover_cli import dead_letters, output, recoveries, templates
from handover_cli.connection import Connection, whereabouts
from handover_cli.overview_text import draw_overview, draw_timeline
from handover_cli.report import cause
from handover_cli.report.way_back import version_number

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef, InstanceRefreshTypeDef

WATCH_SECONDS = 3
WARNING_SHOWN_SECONDS = 86_400
REMEDY = "(to go on, "

Facts = dict[str, Any]


def show(
    connection: Connection,
    instance: str | None,
    where: Sequence[str],
    *,
    watch: bool,
    as_json: bool,
) -> None:
    instance_id = connection.instance_id(instance) if instance else None
    services = connection.services()

    def gather() -> Facts:
        return timeline(services, instance_id) if instance_id else overview(services)

    draw = draw_timeline if instance_id else partial(draw_overview, where=where)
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
        **whereabouts(services),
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
    recovery = services.state.recoveries.get(instance_id)
    is_current = recovery and recovery.expires_at > services.clock()
    return {
        **whereabouts(services),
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
        for recovery in sorted(
            services.state.recoveries.all().values(), key=lambda recovery: recovery.began_at
        )
        if (recoveries.is_open(recovery) and recovery.awaited)
        or (recovery.warnings and recovery.began_at >= recent)
    ]


def _group(services: Outside, raw: AutoScalingGroupTypeDef, actions: list[Action]) -> Facts:
    group = as_group(raw)
    refresh = services.autoscaling.latest_refresh(group.name)
    is_moving = refresh and refresh["Status"] in RUNNING_REFRESH
    desired = dict(refresh.get("DesiredConfiguration", {})) if refresh and is_moving else None
    attended = {action.instance_id for action in actions}
    record = services.state.refresh(group.name, refresh["InstanceRefreshId"]) if refresh else None
    outdated = templates.count_outdated(services.aws, raw, desired)
    has_changed = record and (outdated or _has_changed_version(services, record))
    failed_version = _failed_version(services, raw, record) if has_changed else None
    return {
        "name": group.name,
        # The nodes that differ from a bad image are the good ones.
        "outdated": 0 if failed_version and not desired else outdated,
        "failed_version": failed_version,
        "in_service": group.in_service,
        "desired": group.desired,
        "bypassed": group.is_bypassed,
        "refresh": refresh
        and {
            "id": refresh["InstanceRefreshId"],
            "status": refresh["Status"],
            "percent": refresh.get("PercentageComplete", 0),
            "reason": _cause(refresh, record, services.clock()),
        },
        # These have no action: Auto Scaling drains them, they are retained, or an event was lost.
        "other_instances": {
            member.instance_id: member.state
            for member in group.members
            if not member.is_in_service and member.instance_id not in attended
        },
    }


def _cause(refresh: InstanceRefreshTypeDef, record: RefreshRecord | None, now: float) -> str:
    """Once the record has expired, its absence says nothing."""
    if (as_refresh(refresh, now).ended_at or now) < now - KEEP_SECONDS:
        return ""
    return cause.of(refresh, record) or ""


def _has_changed_version(services: Outside, record: RefreshRecord) -> bool:
    """True if the pods that fail have come from a node of another version."""
    left = services.state.latest(record.blame.instance_id) if record.blame else None
    return bool(left and left.template not in record.passed)


def _failed_version(
    services: Outside, raw: AutoScalingGroupTypeDef, record: RefreshRecord | None
) -> int | None:
    """The version that the group is set to, if its last refresh has found that one bad."""
    if not (failed := cause.failed_templates(services, record)):
        return None
    for main in templates.specifications(templates.of(raw))[:1]:
        with suppress(Unavailable):  # EC2 may not resolve an alias
            present = f"{main['LaunchTemplateId']}/{templates.number_of(services.aws, main)}"
            if present in failed:
                return version_number(present)
    return None


def _can_hold(services: Outside, action: Action, obstacle: str) -> bool:
    """The drain timeout neither forces this drain nor ends it."""
    if not action.is_open or action.phase.is_launching or not action.is_routine:
        return False
    policy = services.timing(action).settings.on_drain_timeout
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
    if remedy := remedy_for(action.reason):
        return f"{action.reason} {REMEDY}{remedy})"
    return next((text for text in reversed(action.warnings) if REMEDY in text), "")


def _action(services: Outside, action: Action) -> Facts:
    now = services.clock()
    deadline = services.timing(action).deadline
    obstacle = _obstacle(action)
    if can_hold := _can_hold(services, action, obstacle):
        deadline = services.timing(action).last_call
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
