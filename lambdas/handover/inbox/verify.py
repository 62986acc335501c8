"""Checks what a message claims against the settings and against AWS.

Where Auto Scaling's state leaves doubt, as for a repeated event or a launch that is about to be
given up, a heartbeat asks whether the hook is open.
"""

from contextlib import suppress
from dataclasses import dataclass

from handover.engine import lifecycle
from handover.errors import Unavailable
from handover.model.action import Action, Transition
from handover.model.groups import HOOKS, LEAVING, WAIT_STATES, WARMING, Member
from handover.model.notice import Notice
from handover.outside import Outside

# From the other waits an instance can come back into service under the same id.
ORDINARY_WAITS = ("Pending:Wait", "Terminating:Wait")


@dataclass(frozen=True)
class Denied:
    why: str
    certain: bool  # or else AWS may only be lagging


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


def heartbeat(outside: Outside, notice: Notice) -> bool:
    """The only way to ask whether a hook is open."""
    return outside.autoscaling.heartbeat(
        notice.group, notice.hook, notice.instance_id, notice.token
    )


def keep_open(outside: Outside, action: Action) -> Action:
    """Sends a heartbeat if one is due. A denial leaves doubt, which `still_open` then settles."""
    now = outside.clock()
    with suppress(Unavailable):
        if outside.timing(action).needs_heartbeat:
            is_open = heartbeat(outside, Notice.of(action))
            return (
                action.but(beat_at=now) if is_open else action.but(misses=action.hook.misses or 1)
            )
    return action


def confirm(
    outside: Outside, notice: Notice, last: Action | None, sequence: int
) -> Action | Denied:
    """The action that the message announces, if AWS agrees."""
    if notice.transition is Transition.INTERRUPT:
        member = outside.autoscaling.member(notice.instance_id)
        return _confirm_interruption(outside, notice, member, last, sequence)
    is_repeat = last is not None and not last.is_open and last.transition is notice.transition
    member = member_for(outside, notice)
    why_not = mismatch(notice, member)
    if member is None or (why_not and not is_seen_terminating(notice, member)):
        return Denied(why_not or "", certain=is_repeat)
    incoming = lifecycle.begin(notice, member, sequence, outside.clock())
    timeout = _hook_timeout(outside, notice)
    incoming = incoming.but(heartbeat_seconds=timeout or incoming.hook.heartbeat_seconds)
    # The state does not say which hook holds the instance. Ask where it may not be ours.
    is_in_doubt = is_repeat or timeout is None or member.state == WARMING
    is_late = notice.raised_at is None or outside.timing(incoming).needs_heartbeat
    if not (incoming.has_hook and (is_in_doubt or is_late)):
        return incoming
    if heartbeat(outside, notice):
        return incoming.but(beat_at=incoming.started_at)
    return Denied("its action has finished", certain=is_repeat)


def member_for(outside: Outside, notice: Notice) -> Member | None:
    def confirms(member: Member) -> bool:
        # An event with a token says that the hook has come, which an older reading cannot know.
        return not mismatch(notice, member) or (
            is_seen_terminating(notice, member) and not notice.token
        )

    outside.groups.fresh()
    return outside.groups.member(notice.instance_id, confirms)


def still_open(outside: Outside, action: Action) -> Action | Member | None:
    """The action, brought up to date, if Auto Scaling still holds its instance. Else the member."""
    states = {
        action.hook.wait_state,
        *(WAIT_STATES[action.transition] if action.awaits_hook else ()),
    }
    if action.awaits_hook:
        outside.groups.fresh()
    member = outside.groups.member(action.instance_id, lambda listed: listed.state in states)
    if member is None or member.state not in states:
        return member
    now = outside.clock()
    if member.state != action.hook.wait_state:
        action = lifecycle.terminating(action, member.state, now)
    if _must_be_sure(action, outside):
        if not heartbeat(outside, Notice.of(action)):
            return member
        action = action.but(beat_at=now)
    return action.but(misses=0, outcome=None)


def _must_be_sure(action: Action, outside: Outside) -> bool:
    """Whether a reading that is some seconds old could make us disturb a node in service."""
    if not action.has_hook:
        return False
    if action.hook.misses or action.outcome or action.hook.wait_state not in ORDINARY_WAITS:
        return True
    is_ending = outside.timing(action).is_overdue or not action.phase.is_launching
    return action.transition is Transition.LAUNCH and is_ending


def is_seen_terminating(notice: Notice, member: Member) -> bool:
    is_ours = notice.transition is Transition.TERMINATE and member.group == notice.group
    return is_ours and member.state == LEAVING


def _hook_timeout(outside: Outside, notice: Notice) -> int | None:
    with suppress(Unavailable, KeyError):
        hooks = outside.groups.known_hooks(notice.group) or outside.groups.read_hooks(notice.group)
        return hooks[notice.hook].seconds
    return None


def _confirm_interruption(
    outside: Outside, notice: Notice, member: Member | None, last: Action | None, sequence: int
) -> Action | Denied:
    if member is None or not outside.groups.is_ours(member.group):
        return Denied("not an instance of our groups", certain=True)
    if outside.settings.dry_run or not outside.group(member.group).is_served:
        return Denied("Handover is bypassed or in a dry run", certain=True)
    request = outside.ec2.machine(notice.instance_id).spot_request
    reclaim_at = outside.ec2.reclaim_time(request) if request else None
    if reclaim_at is None:
        return Denied("EC2 does not confirm the interruption", certain=request is None)
    if last and last.hook.reclaim_at == reclaim_at:
        return Denied("this interruption is known", certain=True)
    return lifecycle.begin(notice, member, sequence, outside.clock()).but(reclaim_at=reclaim_at)
