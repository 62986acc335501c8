"""Keeps each refresh's record, and carries out its ruling. Nothing else stops a refresh.

Only what began in a refresh counts against it. The ruling is stored before it is carried out, so
no two workers can stop a refresh in different ways.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

from handover import observe
from handover.decide import refresh as rules
from handover.engine.report import Reporter
from handover.errors import GroupMissing, TableUnavailable, Unavailable
from handover.model.groups import Refresh
from handover.model.notifications import Kind
from handover.model.refreshes import STOPS, Course, Ground, Objection, RefreshRecord, Ruling
from handover.observe.step import Step
from handover.telemetry import Metric
from handover.text import storable


def object_to(step: Step, ground: Ground, why: str) -> None:
    if not (refresh := _refresh_of(step, read_since=step.now)):
        return
    own, capacity, why = step.action.instance_id, step.known_group.desired, storable(why)
    objection = Objection(ground=ground, instance_id=own, why=why, at=step.now, capacity=capacity)
    try:
        record = note(step, refresh, lambda record: rules.with_objection(record, objection))
    except TableUnavailable:
        if ground is not Ground.UNCHECKED_LAUNCH:
            raise
        # The table's own outage is the objection.
        unstored = RefreshRecord(group=step.action.group, id=refresh.id, objections=(objection,))
        record = _ruled(step, refresh, unstored)
    is_stopped = _carry_out(step, refresh, record.stop)
    # All groups share that alarm, so it is raised only where Handover may not stop the refresh.
    is_heard = ground.is_of_new_nodes or (ground.blames_image and not record.is_way_back)
    if refresh.names_rollback_alarm and refresh.is_running and is_heard and not is_stopped:
        Reporter(step).measure(Metric.BAD_REFRESH)


def note_passed_launch(step: Step) -> None:
    refresh = _refresh_of(step)
    if refresh and not refresh.is_rolling_back:
        member = step.outside.group(step.action.group).member(step.action.instance_id)
        source = member.template if member else "", step.machine.image if step.machine else ""
        times = step.action.started_at, step.now
        note(step, refresh, lambda record: rules.with_passed_launch(record, *source, *times))


def _refresh_of(step: Step, read_since: float = 0) -> Refresh | None:
    with suppress(GroupMissing):
        if not (step.settings.dry_run or step.outside.group(step.action.group).is_bypassed):
            return step.own_refresh(read_since)
    return None


def note(
    step: Step, refresh: Refresh, change: Callable[[RefreshRecord], RefreshRecord]
) -> RefreshRecord:
    def changed(stored: RefreshRecord | None) -> RefreshRecord:
        return _ruled(step, refresh, change(stored or observe.refresh.record_of(step, refresh)))

    return step.outside.state.refreshes.of(step.action.group).update(refresh.id, changed)


def _ruled(step: Step, refresh: Refresh, record: RefreshRecord) -> RefreshRecord:
    ruling = rules.rule(record, refresh, step.outside.group(record.group), step.settings)
    return record.but(stop=ruling) if refresh.is_running and ruling.course in STOPS else record


def _carry_out(step: Step, refresh: Refresh, ruling: Ruling | None) -> bool:
    """Whether it did. If Handover is not allowed to, the ruling goes on holding the launches."""
    if not (ruling and refresh.is_running):
        return False
    autoscaling, group = step.outside.autoscaling, step.action.group
    try:
        is_undone = ruling.course is Course.ROLL_BACK and autoscaling.roll_back_refresh(group)
        if is_undone or autoscaling.stop_refresh(group, refresh.id):
            Reporter(step).raise_alarm(Kind.REFRESH_STOPPED, ruling.why, refresh_id=refresh.id)
    except Unavailable as error:
        if not error.code.startswith("AccessDenied"):
            raise
        Reporter(step).log(logging.ERROR, f"cannot stop the instance refresh: {error}")
        return False
    return True
