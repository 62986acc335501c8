"""What a message claims, held against our settings and against Auto Scaling."""

from handover.events import Notice
from handover.model.action import Action, Phase, Transition
from handover.model.groups import HOOKS, WAIT_STATES, WARMING, Member
from handover.services import Services


def foreign(services: Services, notice: Notice) -> str | None:
    if notice.transition is Transition.INTERRUPT:
        return None if services.settings.spot_interruptions else "spot_interruptions is off"
    if notice.group not in services.settings.auto_scaling_groups:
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


def new_action(notice: Notice, member: Member, sequence: int, now: float) -> Action:
    return Action(
        instance_id=notice.instance_id,
        sequence=sequence,
        transition=notice.transition,
        group=member.group,
        wait_state=member.state,
        token=notice.token,
        started_at=now,
        phase=Phase.JOIN if notice.transition is Transition.LAUNCH else Phase.CORDON,
        phase_started_at=now,
    ).noting(f"started in {member.state}", now)
