"""Fetches what is known of the refresh that an action is part of. Nothing here writes."""

from contextlib import suppress

from handover.decide import refresh as rules
from handover.decide.escalation import Surroundings
from handover.decide.refresh_hold import Stopped, is_surplus, obstacles
from handover.decide.verdicts import Wait
from handover.errors import Unavailable
from handover.model.action import Transition
from handover.model.clock import StallKind
from handover.model.groups import Refresh
from handover.model.recovery import Recovery
from handover.model.refreshes import KEEP_OUT_SECONDS, RefreshRecord, Ruling
from handover.observe.step import Step

# A node is let in on no older a word than this that its refresh still runs.
LAST_LOOK_SECONDS = 2


def record_of(step: Step, refresh: Refresh) -> RefreshRecord:
    state, group, previous = step.outside.state, step.action.group, refresh.previous
    if stored := state.refresh(group, refresh.id):
        return stored
    return rules.begun(refresh, group, state.refresh(group, previous.id) if previous else None)


def stopped(step: Step, read_since: float = 0) -> Stopped | None:
    """The refresh that launched the instance or else the latest, if that has been stopped."""
    latest = step.refresh(read_since)
    stops = [each for each in (latest, latest and latest.previous) if each and each.is_stopped]
    own = next((each for each in stops if each.was_under_way_at(step.began_at)), None)
    is_recent = latest and latest.is_stopped and step.now < latest.ended_at + KEEP_OUT_SECONDS
    if not (refresh := own or (is_recent and latest)):
        return None
    if not step.machine:
        raise Unavailable("EC2 does not say when and from which image the instance was launched")
    record = record_of(step, refresh)
    recoveries = _recoveries(step, afresh=True) if own and own.is_rolling_back else []
    return Stopped(refresh, step.group(), record, recoveries, step.machine.image, bool(own))


def before_letting_in(step: Step) -> Stopped | Ruling | None:
    """None for a launch that is no part of a refresh."""
    step.outside.groups.fresh()
    # Only a launch that may have to go is worth a fresh reading.
    is_in_doubt = step.action.launch.held_since or is_surplus(step.action, step.group())
    stop = stopped(step, step.now - LAST_LOOK_SECONDS if is_in_doubt else 0)
    if stop or not (refresh := step.running_refresh()):
        return stop
    record = record_of(step, refresh)
    times = refresh.started_at, step.now - step.durations.longest_backoff
    missing = obstacles(step.group(), _recoveries(step), step.action, record, *times)
    # Groups share workloads, and only one of them may have seen a pod fail.
    elsewhere = {"/".join(each.workload): each.reason for each in step.short_in_other_groups()}
    counts = step.outside.state.counts.of(refresh.id)
    missing += [why for workload, why in elsewhere.items() if counts.get(workload)]
    if not record.first_check.is_complete:
        why = "the old nodes are being checked for what they would lose"
        missing.append(f"{why}: {record.first_check.trouble}".removesuffix(": "))
    return rules.rule(record, refresh, step.group(), step.settings, missing)


def of_last_batch(step: Step) -> Ruling | None:
    """None unless the departure's refresh could roll back, and has no launch left to hold."""
    action = step.action
    if action.transition is not Transition.TERMINATE or action.is_hurried or step.node is None:
        return None
    group, refresh = step.group(), step.running_refresh()
    if not (refresh and refresh.started_at <= action.started_at):
        return None
    is_outdated = (m.is_in_service and not refresh.desires(m.template) for m in group.members)
    if not refresh.configuration or group.launching(action.instance_id) or any(is_outdated):
        return None
    others = (r for r in _recoveries(step) if r.instance_id != action.instance_id)
    missing = [
        awaited.why
        for each in filter(None, (step.own_recovery(), *others))
        for awaited in each.awaited
        if each.began_at >= refresh.started_at and not awaited.needs_node_gone
        if awaited.is_short or (awaited.holds_refresh and each.instance_id == action.instance_id)
    ]
    if not missing:
        return None
    return rules.rule(record_of(step, refresh), refresh, group, step.settings, missing)


def surroundings(step: Step, wait: Wait) -> Surroundings:
    action, timing = step.action, step.timing
    is_overdue = timing.during(wait).is_overdue
    group, is_refreshing, forced = None, True, None
    if is_overdue or action.is_forced or wait.stall is StallKind.STRANDED:
        with suppress(Unavailable):
            group = step.outside.group(action.group)
            is_refreshing = action.phase.is_launching and step.is_in_refresh()
    if is_overdue and not (action.phase.is_launching or action.is_hurried):
        forced = step.outside.state.forced_node()
    losses = None
    is_last_call = group is not None and timing.now >= timing.last_call
    if not action.phase.is_launching and (is_last_call or not wait.is_undecided):
        with suppress(Unavailable):
            losses = step.losses()
    return Surroundings(group, is_refreshing, forced, losses)


def _recoveries(step: Step, *, afresh: bool = False) -> list[Recovery]:
    return [r for r in step.recoveries(afresh=afresh) if r.group == step.action.group]
