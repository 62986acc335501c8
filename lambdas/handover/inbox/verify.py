"""Checks what a message claims against the settings and against AWS.

Where Auto Scaling's state leaves doubt, as for a repeated event or a launch that is about to be
given up, a heartbeat asks whether the hook is open.
"""

from contextlib import suppress

from handover.engine import lifecycle
from handover.errors import Denied, Unavailable
from handover.model.action import Action, Transition
from handover.model.groups import HOOKS, LEAVING, WAIT_STATES, WARMING, Member
from handover.model.notice import Notice
from handover.outside import Outside

# From the other waits an instance can come back into service under the same id.
ORDINARY_WAITS = ("Pending:Wait", "Terminating:Wait")


def foreign(outside: Outside, notice: Notice) -> str | None:
    if not notice.hook:
        return None if outside.settings.spot_interruptions else "spot_interruptions is off"
    if notice.hook != HOOKS[notice.transition]:
        return f"hook {notice.hook} is not our {notice.transition} hook"
    if not outside.groups.is_ours(notice.group):
        return f"group {notice.group} is not one of ours"
    return None


def mismatch(notice: Notice, member: Member | None) -> str | None:
    """How Auto Scaling contradicts the message, if it does."""
    if member is None or member.group != notice.group:
        return f"Auto Scaling does not list the instance in group {notice.group}"
    # Believing a stale "warming" would let a node into service unchecked.
    stale = member.state == WARMING and notice.destination == "AutoScalingGroup"
    if stale or member.state not in WAIT_STATES[notice.transition]:
        return f"Auto Scaling reports the instance as {member.state}"
    return None


def confirm(outside: Outside, notice: Notice, last: Action | None, sequence: int) -> Action:
    """The action that the message announces. Raises `Denied` unless AWS agrees."""
    if notice.transition is Transition.INTERRUPT:
        return _confirm_interruption(outside, notice, last, sequence)
    is_repeat = last is not None and not last.is_open and last.transition is notice.transition
    member, hook = member_for(outside, notice), None
    why_not = mismatch(notice, member)
    if member is None or (why_not and not is_seen_terminating(notice, member)):
        raise Denied(why_not or "", is_certain=is_repeat)
    incoming = lifecycle.begin(notice, member, sequence, outside.clock())
    with suppress(Unavailable):
        hooks = outside.groups.known_hooks(notice.group) or outside.groups.read_hooks(notice.group)
        if hook := hooks.get(notice.hook):
            incoming = incoming.but(heartbeat_seconds=hook.seconds)
    # The state does not say which hook holds the instance. Ask where it may not be ours.
    is_earlier = last is not None and (notice.raised_at or 0) < last.started_at
    is_in_doubt = is_repeat or is_earlier or hook is None or member.state == WARMING
    is_late = notice.raised_at is None or outside.timing(incoming).needs_heartbeat
    if not (incoming.has_hook and (is_in_doubt or is_late)):
        return incoming
    if not outside.autoscaling.heartbeat(notice):
        raise Denied("its action has finished", is_certain=is_repeat)
    return incoming.but(beat_at=incoming.started_at)


def member_for(outside: Outside, notice: Notice) -> Member | None:
    def confirms(member: Member) -> bool:
        # An event with a token says that the hook has come, which an older reading cannot know.
        is_early = is_seen_terminating(notice, member) and not notice.token
        return is_early or not mismatch(notice, member)

    outside.groups.fresh()
    return outside.groups.member(notice.instance_id, confirms)


def still_open(outside: Outside, action: Action) -> Action | Member | None:
    """The action, brought up to date, if Auto Scaling still holds its instance. Else the member."""
    if action.transition is Transition.INTERRUPT:
        return action
    states = {action.hook.wait_state}
    if action.awaits_hook:
        states.update(WAIT_STATES[action.transition])
        outside.groups.fresh()
    member = outside.groups.member(action.instance_id, lambda listed: listed.state in states)
    if member is None or member.state not in states:
        return member
    now = outside.clock()
    if member.state != action.hook.wait_state:
        action = lifecycle.terminating(action, member.state, now)
    if action.has_hook and _must_be_sure(action, outside):
        if not outside.autoscaling.heartbeat(Notice.of(action)):
            return member
        action = action.but(beat_at=now)
    return action.but(misses=0, outcome=None)


def _must_be_sure(action: Action, outside: Outside) -> bool:
    """Whether a reading that is some seconds old could make us disturb a node in service."""
    if action.hook.misses or action.outcome or action.hook.wait_state not in ORDINARY_WAITS:
        return True
    is_ending = outside.timing(action).is_overdue or not action.phase.is_launching
    return action.transition is Transition.LAUNCH and is_ending


def is_seen_terminating(notice: Notice, member: Member) -> bool:
    is_ours = notice.transition is Transition.TERMINATE and member.group == notice.group
    return is_ours and member.state == LEAVING


def _confirm_interruption(
    outside: Outside, notice: Notice, last: Action | None, sequence: int
) -> Action:
    member = outside.autoscaling.member(notice.instance_id)
    if member is None or not outside.groups.is_ours(member.group):
        raise Denied("not an instance of our groups")
    if outside.settings.dry_run or not outside.group(member.group).is_served:
        raise Denied("Handover is bypassed or in a dry run")
    request = outside.ec2.machine(notice.instance_id).spot_request
    if not (reclaim_at := request and outside.ec2.reclaim_time(request)):
        raise Denied("EC2 does not confirm the interruption", is_certain=request is None)
    if last and last.hook.reclaim_at == reclaim_at:
        raise Denied("this interruption is known")
    return lifecycle.begin(notice, member, sequence, outside.clock()).but(reclaim_at=reclaim_at)
