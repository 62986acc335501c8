"""Fetches what is known of the refresh that an action is part of. Nothing here writes."""

from contextlib import suppress

from handover.decide import deadlines, escalation, refresh_hold
from handover.decide import refresh as rules
from handover.decide.escalation import Surroundings
from handover.decide.refresh_hold import Held, Stopped, is_surplus, obstacles
from handover.decide.verdicts import Wait
from handover.errors import Unavailable
from handover.model.action import Transition
from handover.model.clock import StallKind
from handover.model.groups import Refresh
from handover.model.recovery import Recovery
from handover.model.refreshes import RefreshRecord, Ruling
from handover.observe.step import Step

# A node is let in on no older a word than this that its refresh still runs.
LAST_LOOK_SECONDS = 2


def record_of(step: Step, refresh: Refresh) -> RefreshRecord:
    state, group, previous = step.outside.state, step.action.group, refresh.previous
    if stored := state.refresh(group, refresh.id):
        return stored
    return rules.begun(refresh, group, state.refresh(group, previous.id) if previous else None)


def stopped(step: Step, read_since: float = 0) -> Stopped | None:
    """The refresh that launched the instance, if that has been stopped and it may have to go."""
    action, group = step.action, step.outside.group(step.action.group)
    if action.launch.held_since is None and not is_surplus(action, group):
        return None
    latest = step.outside.groups.latest_refresh(group.name, max(read_since, action.started_at))
    for refresh in filter(None, (latest, latest and latest.previous)):
        if refresh.is_stopped and refresh.was_under_way_at(step.began_at):
            own = _recoveries(step, afresh=True) if refresh.is_rolling_back else []
            return Stopped(refresh, step.group(), record_of(step, refresh), own)
    return None


def before_letting_in(step: Step) -> Stopped | Held | None:
    """None for a launch that is no part of a refresh."""
    step.outside.groups.fresh()
    if stop := stopped(step, step.now - LAST_LOOK_SECONDS):
        return stop
    if not ((refresh := step.refresh()) and refresh.is_running):
        return None
    missing = obstacles(step.group(), _recoveries(step), step.action, refresh.started_at)
    record = record_of(step, refresh)
    missing += refresh_hold.unchecked(record)
    return Held(rules.rule(record, refresh, step.group(), step.settings, missing))


def unchecked(step: Step) -> RefreshRecord | None:
    """The record of the launch's refresh, until the launch has seen its first check end."""
    if step.action.launch.is_cleared:
        return None
    refresh = step.refresh()
    return record_of(step, refresh) if refresh and refresh.is_running else None


def of_last_batch(step: Step) -> Held | None:
    """None unless the departure's refresh could roll back, and has no launch left to hold."""
    action = step.action
    if action.transition is not Transition.TERMINATE or action.is_hurried or step.node is None:
        return None
    own = step.own_recovery()
    if not (own and own.needs_check) or step.group().launching(action.instance_id):
        return None
    refresh = step.refresh()
    if not (refresh and refresh.is_running and refresh.configuration):
        return None
    missing = [
        awaited.reason or f"{awaited} has yet to move"
        for awaited in own.awaited
        if (awaited.holds_refresh or not awaited.is_proven) and not awaited.needs_node_gone
    ]
    is_its_own = refresh.started_at <= own.began_at
    return Held(_ruling(step, refresh, missing)) if missing and is_its_own else None


def surroundings(step: Step, wait: Wait) -> Surroundings:
    action, settings, now = step.action, step.settings, step.now
    is_overdue = now >= deadlines.deadline(escalation.as_timed(wait, action), settings, now)
    group, is_refreshing, forced = None, True, None
    if is_overdue or action.is_forced or wait.stall is StallKind.STRANDED:
        with suppress(Unavailable):
            group = step.outside.group(action.group)
            is_refreshing = action.phase.is_launching and step.is_in_refresh()
    if is_overdue and not (action.phase.is_launching or action.is_hurried):
        forced = step.outside.state.forced_node()
    losses = None
    is_last_call = group is not None and now >= deadlines.last_call(action)
    if not action.phase.is_launching and (is_last_call or not wait.is_undecided):
        with suppress(Unavailable):
            losses = step.losses()
    return Surroundings(group, is_refreshing, forced, losses)


def _ruling(step: Step, refresh: Refresh, missing: list[str]) -> Ruling:
    return rules.rule(record_of(step, refresh), refresh, step.group(), step.settings, missing)


def _recoveries(step: Step, *, afresh: bool = False) -> list[Recovery]:
    return [r for r in step.recoveries(afresh=afresh) if r.group == step.action.group]
