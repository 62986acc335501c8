"""Takes one node out through the hooks, and follows it until its group is whole again."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from handover.errors import HandoverError, Unavailable
from handover.model.action import Outcome, Transition
from handover.model.groups import HOOKS, Member
from handover.outside import Outside
from handover.text import summary
from handover_cli import following, losses, output, recoveries
from handover_cli.connection import AlreadyDrained, Connection
from handover_cli.following import Follower, Progress
from handover_cli.history import GroupHistory, probe_summary
from handover_cli.probe import Probe

REPLACED, ALREADY_DRAINED = GOOD_ENDS = ("Replaced", "AlreadyDrained")


def run(
    connection: Connection,
    node: str,
    probe: Probe,
    timeout: int | None,
    *,
    ignored: Collection[str],
    force: bool,
    yes: bool,
) -> dict[str, Any]:
    try:
        member = connection.member(node)
    except AlreadyDrained as error:
        return _after_departure(Follower(connection.services(), probe, timeout), error)
    connection.groups([member.group])
    is_leaving = member.state.startswith("Terminating")
    services, changes = connection.services(), []
    if not is_leaving:
        if (why_not := _why_not_replaceable(connection, member)) and not force:
            raise HandoverError(f"Cannot replace {node} now: {why_not}. --force overrules this.")
        changes = [
            f"Drain and terminate {member.instance_id}, while {member.group} launches another."
        ]
    waived = set(ignored)
    if force or not is_leaving:
        waived |= _check_losses(services, member, ignored, force=force)
    if not is_leaving:
        probe.try_once()
    if changes := changes + losses.acceptance(waived):
        output.confirm(changes, yes)

    follower = Follower(services, probe, timeout)
    # A second run reads the records from the time when this departure began.
    last = follower.services.state.latest(member.instance_id) if is_leaving else None
    is_begun = last and last.transition is not Transition.LAUNCH
    history = follower.open_history(member.group, last.started_at if last and is_begun else None)
    losses.waive(services, member.group, member.instance_id, waived)
    with probe:
        try:
            if not is_leaving:
                connection.autoscaling.replace(member.instance_id)
        except Unavailable:
            # The waiver would otherwise apply to whatever takes this instance away next.
            with suppress(Unavailable):
                if losses.acceptance(waived):
                    services.state.waivers.of(member.group).put(member.instance_id, [])
            raise
        return _follow(follower, history, member)


def _check_losses(
    services: Outside, member: Member, ignored: Collection[str], *, force: bool
) -> set[str]:
    """Shows what the node would lose, and returns the checks that --force thereby waives."""
    try:
        services.state.latest(member.instance_id)  # the drain cannot be followed without the table
        found = [f for f in losses.on_instance(services, member) if f.loss.kind not in ignored]
    except Unavailable as error:
        if not (force or "unread" in ignored):
            raise HandoverError(
                f"Cannot check what {member.instance_id} would lose ({error}). "
                "With --ignore unread, the Lambdas alone check that."
            ) from None
        output.complain(f"Cannot check what {member.instance_id} would lose ({error}).")
        return set()
    for each in found:
        output.tell(f"At stake: {losses.describe(each.loss)}")
    if not force and (lasting := [each.loss.subject for each in found if each.blocks]):
        raise HandoverError(
            f"Cannot replace {member.instance_id}, because of {summary(lasting)}: "
            "fix the causes, waive a check with --ignore, or pass --force."
        )
    return {str(each.loss.kind) for each in found if force}


def _after_departure(follower: Follower, departed: AlreadyDrained) -> dict[str, Any]:
    """A second run gives the verdict that the first would have given."""
    services, last = follower.services, departed.last
    recovery = services.state.recoveries.get(last.instance_id)
    is_recovering = (
        recovery and recoveries.is_open(recovery) and recovery.expires_at > services.clock()
    )
    if is_recovering or any(group.is_short for group in services.autoscaling.groups([last.group])):
        history = follower.open_history(last.group, last.started_at)
        with follower.probe:
            return _follow(follower, history, Member(last.instance_id, last.group, "Terminated"))
    status = ALREADY_DRAINED if last.outcome is Outcome.DRAINED else str(last.outcome)
    return {"instance_id": last.instance_id, "status": status, "reason": str(departed)}


def _follow(follower: Follower, history: GroupHistory, member: Member) -> dict[str, Any]:
    history.expect_departure(member.instance_id)
    has_ended = follower.follow(history, lambda: _progress(history, member))
    status, reason = REPLACED, None
    if abandoned := next((a for a in history.actions if a.outcome is Outcome.ABANDONED), None):
        status, reason = str(abandoned.outcome), abandoned.reason
    elif unconfirmed := history.unconfirmed:
        status, reason = unconfirmed[0].outcome, unconfirmed[0].reason
    elif history.overdue:
        status, reason = "NotRecovered", f"{', '.join(history.overdue)} did not come back in time"
    elif not has_ended:
        status, reason = "InProgress", "--timeout has passed: run this again to follow it"
    elif history.group.is_short:
        status, reason = "NotReplaced", f"it has left, and group {member.group} cannot launch"
    ending = {"instance_id": member.instance_id, "status": status, "reason": reason}
    return ending | history.summary() | {"probe": probe_summary(follower.probe, [history])}


def show(facts: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        output.print_json(facts)
    elif "replaced" not in facts:  # it had left before, and there was nothing to follow
        output.say(facts["reason"])
    else:
        reason = f", {facts['reason']}" if facts["reason"] else ""
        output.say(f"{facts['instance_id']}: {facts['status']}{reason}.", "bold")
        following.show_summary(facts)
        following.show_probe(facts["probe"])


def _why_not_replaceable(connection: Connection, member: Member) -> str | None:
    autoscaling = connection.autoscaling
    if connection.deployment.settings.dry_run:
        return "dry_run is on, so it would not be drained"
    if not set(HOOKS.values()) <= set(autoscaling.hooks(member.group)):
        return f"group {member.group} lacks a hook"
    if autoscaling.running_refresh(member.group):
        return f"group {member.group} is being refreshed"
    return autoscaling.group(member.group).objection_to_replacing(member)


def _progress(history: GroupHistory, member: Member) -> Progress:
    group = history.group
    state = next((m.state for m in group.members if m.instance_id == member.instance_id), "gone")
    text = f"{member.instance_id} is {state}; {group.in_service} of {group.desired} in service"
    if history.is_behind:
        raise Unavailable(f"The table does not say how the drain of {member.instance_id} goes.")
    if history.overdue or any(action.outcome is Outcome.ABANDONED for action in history.actions):
        return Progress(text, has_ended=True)
    is_recorded = all(action.instance_id != member.instance_id for action in history.open)
    has_left = state in ("gone", "Terminating:Retained") and is_recorded
    is_awaited = group.is_short and group.expects_newcomer(member.instance_id)
    if is_awaited or history.awaits_outcome or not has_left:
        return Progress(text)
    return following.await_recovery(history, text)
