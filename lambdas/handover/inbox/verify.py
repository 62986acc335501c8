"""What a message claims, held against our settings and against AWS."""

from dataclasses import dataclass

from handover.engine import lifecycle
from handover.model.action import Action, Transition
from handover.model.groups import HOOKS, WAIT_STATES, WARMING, Member
from handover.model.notice import Notice
from handover.outside import Outside


@dataclass(frozen=True)
class Denied:
    why: str
    certain: bool  # or else AWS may only be lagging


def foreign(outside: Outside, notice: Notice) -> str | None:
    if not notice.hook:
        return None if outside.settings.spot_interruptions else "spot_interruptions is off"
    if not outside.groups.is_ours(notice.group):
        return f"group {notice.group} is not one of ours"
    if notice.hook != HOOKS[notice.transition]:
        return f"hook {notice.hook} is not our {notice.transition} hook"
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


def confirm(
    outside: Outside, notice: Notice, last: Action | None, sequence: int
) -> Action | Denied:
    """The action that the message announces, if AWS agrees."""
    member = outside.autoscaling.member(notice.instance_id)
    if notice.transition is Transition.INTERRUPT:
        return _confirm_interruption(outside, notice, member, last, sequence)
    why_not = mismatch(notice, member)
    if member and not why_not and heartbeat(outside, notice):
        return lifecycle.begin(notice, member, sequence, outside.clock())
    seen_to_end = last is not None and not last.is_open and last.transition is notice.transition
    return Denied(why_not or "its action has finished", certain=seen_to_end)


def _confirm_interruption(
    outside: Outside, notice: Notice, member: Member | None, last: Action | None, sequence: int
) -> Action | Denied:
    if member is None or not outside.groups.is_ours(member.group):
        return Denied("not an instance of our groups", certain=True)
    if outside.settings.dry_run or outside.group(member.group).is_bypassed:
        return Denied("Handover is bypassed or in a dry run", certain=True)
    request = outside.ec2.machine(notice.instance_id).spot_request
    reclaim_at = outside.ec2.reclaim_time(request) if request else None
    if reclaim_at is None:
        return Denied("EC2 does not confirm the interruption", certain=request is None)
    if last and last.reclaim_at == reclaim_at:
        return Denied("this interruption is known", certain=True)
    return lifecycle.begin(notice, member, sequence, outside.clock()).but(reclaim_at=reclaim_at)
