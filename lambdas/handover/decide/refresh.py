"""The one rule that decides whether a refresh goes on, is held, is cancelled or is rolled back.

Launches, drains and recoveries only state facts, which go on the refresh's record.

The refresh that follows a stopped one is its way back, as when CloudFormation rolls a stack back.
It inherits broken workloads, so only its own new nodes can stop it. A stuck drain holds it instead.
"""

from collections.abc import Sequence

from handover.model.groups import Group, Refresh
from handover.model.refreshes import Course, Ground, Objection, RefreshRecord, Ruling
from handover.settings import Settings
from handover.text import fitted, joined

ABANDONED_IN_A_ROW = 3
MOST_OBJECTIONS, MOST_BATCHES = 50, 3


def rule(
    record: RefreshRecord,
    refresh: Refresh,
    group: Group,
    settings: Settings,
    missing: Sequence[str] = (),
) -> Ruling:
    """`missing` names what the refresh has taken and is still waiting for."""
    if record.stop:
        return record.stop
    heard = record.objections if settings.stop_refresh_on_failure else ()
    if objection := next((o for o in heard if _stops(o, record, refresh)), None):
        # Rolling back for a stuck drain would only drain more nodes.
        is_undone = objection.ground.blames_image and has_earlier_version(record, refresh, group)
        course = Course.ROLL_BACK if is_undone else Course.CANCEL
        return Ruling(course=course, why=objection.why, at=objection.at, ground=objection.ground)
    leaving = {member.instance_id for member in group.members if member.is_leaving}
    stuck = [o.why for o in heard if o.ground is Ground.STUCK_DRAIN and o.instance_id in leaving]
    if reasons := [*missing, *stuck]:
        return Ruling(course=Course.HOLD, why=joined(reasons))
    return Ruling(course=Course.GO_ON)


def _stops(objection: Objection, record: RefreshRecord, refresh: Refresh) -> bool:
    if objection.ground is Ground.UNVERIFIED_LAUNCH:
        return refresh.names_rollback_alarm
    if objection.ground is Ground.ABANDONED_LAUNCH:
        # One bad instance among good ones is bad luck, and Auto Scaling launches another.
        is_pattern = not record.passed or len(record.abandoned) >= ABANDONED_IN_A_ROW
        is_latest = objection.instance_id in record.abandoned[-1:]
        return is_latest and (is_pattern or refresh.names_rollback_alarm)
    always = objection.ground.is_of_new_nodes or objection.ground is Ground.LASTING_LOSS
    return always or not record.is_way_back


def has_earlier_version(record: RefreshRecord, refresh: Refresh, group: Group) -> bool:
    """AWS returns to the group's own configuration, which Terraform has changed beforehand."""
    # A refresh may give its template by name, and then only the version is known.
    own = group.configuration
    differs = not all(any(each.endswith(wish) for each in own) for wish in refresh.configuration)
    return differs and set(record.left_behind).isdisjoint(group.configuration)


def begun(refresh: Refresh, group: str, last: RefreshRecord | None) -> RefreshRecord:
    """`last` is the record of the refresh before it."""
    status = refresh.previous.status if refresh.previous else ""
    is_stopped = last and (status != "Successful" or _ended_badly(last))
    has_left_nodes = last and is_stopped and status != "RollbackSuccessful"
    left_behind = {*last.left_behind, *last.passed} if last and has_left_nodes else set()
    return RefreshRecord(group=group, id=refresh.id, left_behind=tuple(sorted(left_behind)))


def _ended_badly(record: RefreshRecord) -> bool:
    """AWS may call it a success before its last pods have failed to come back."""
    grounds = {objection.ground for objection in record.objections}
    return bool(grounds & {Ground.FAILS_ON_NEW_NODES, Ground.NOT_RECOVERED})


def with_objection(record: RefreshRecord, objection: Objection) -> RefreshRecord:
    """Safe to repeat."""
    said = {(earlier.ground, earlier.instance_id) for earlier in record.objections}
    # After a stop, it still matters whether the new nodes are to blame.
    is_news = objection.ground is Ground.FAILS_ON_NEW_NODES and not record.blame
    if (record.stop and not is_news) or (objection.ground, objection.instance_id) in said:
        return record
    if objection.ground is Ground.ABANDONED_LAUNCH:
        abandoned = (*record.abandoned, objection.instance_id)[-ABANDONED_IN_A_ROW:]
        record = record.but(abandoned=abandoned)
    kept = (*record.objections, objection)[-MOST_OBJECTIONS:]
    whys = zip(kept, fitted([each.why for each in kept]), strict=True)
    return record.but(objections=tuple(each.but(why=why) for each, why in whys))


def with_passed_launch(
    record: RefreshRecord, template: str, image: str, began_at: float, now: float
) -> RefreshRecord:
    """A launch that began after the last batch was let in is the first of another."""
    is_first = all(began_at > at for at in record.batches)
    return record.but(
        passed=tuple(sorted({*record.passed, template})),
        images=tuple(sorted({*record.images, image} - {""})),
        batches=(*record.batches, now)[-MOST_BATCHES:] if is_first else record.batches,
        abandoned=(),
    )
