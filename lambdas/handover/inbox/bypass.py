"""Completes a hook at once: in a bypass, in a dry run, or for a group that is no longer served.

The first two need neither table nor cluster.
"""

import logging
from contextlib import suppress

from handover.decide.groups import hooks
from handover.decide.verdicts import Finish
from handover.engine import lifecycle
from handover.engine.driver import Driver, rehearse
from handover.engine.perform import Live
from handover.errors import Conflict, GroupMissing, LeaseLost, Unavailable
from handover.inbox import verify
from handover.inbox.requeue import Delivery
from handover.model.action import Outcome
from handover.model.groups import Group
from handover.model.notice import Notice
from handover.observe.step import Step
from handover.outside import Outside

# The hook waits meanwhile, and the invocation has to outlast it.
REHEARSAL_SECONDS = 10
DRY_RUN = "this is a dry run"
NOT_SERVED = "the group is no longer served"


def wave_through(delivery: Delivery) -> bool:
    """True if the message was dealt with here."""
    outside, notice = delivery.outside, delivery.notice
    if not notice.hook:
        return False
    try:
        group = outside.group(notice.group)
    except GroupMissing:
        return False  # its open actions still have to be closed
    except Unavailable:
        latest = None if outside.settings.dry_run else outside.state.latest(notice.instance_id)
        if latest and latest.is_open and latest.transition is notice.transition:
            return False  # its deadlines have to be met without Auto Scaling too
        raise
    if not (reason := _reason(outside, group, notice)):
        return False
    if reason == NOT_SERVED and _is_for_another(outside, group, notice):
        return True
    member = verify.member_for(outside, notice)
    why_not = verify.mismatch(notice, member)
    if member and not why_not:
        if reason == DRY_RUN:
            action = lifecycle.begin(notice, member, 1, outside.clock())
            lines = rehearse(outside, action, action.started_at + REHEARSAL_SECONDS)
            delivery.log(logging.INFO, "dry run; would " + ", then ".join(lines), plan=lines)
        done = outside.autoscaling.complete(
            notice.group, notice.hook, notice.instance_id, "CONTINUE", notice.token
        )
        why_not = None if done else "its action has finished"
    closed = _close_action(outside, notice, reason)
    if not why_not:
        delivery.log(logging.WARNING, f"completed the hook at once: {reason}")
    elif not closed:
        delivery.doubt(why_not, certain=notice.ticket is not None)
    return True


def _reason(outside: Outside, group: Group, notice: Notice) -> str | None:
    if group.is_bypassed:
        return "the group has the bypass tag"
    if outside.settings.dry_run:
        return DRY_RUN
    if group.is_untagged:
        latest = outside.state.latest(notice.instance_id)
        return None if latest and latest.is_open else NOT_SERVED
    return None


def _is_for_another(outside: Outside, group: Group, notice: Notice) -> bool:
    """The group has gone to another cluster, which answers every hook but those that we added."""
    if not hooks.is_anothers(group, outside.settings):
        return False
    hook = outside.groups.read_hooks(group.name).get(notice.hook)
    return bool(hook and hook.metadata != hooks.mark(outside.wiring.name, hooks.BY_SWEEP))


def _close_action(outside: Outside, notice: Notice, reason: str) -> bool:
    with suppress(Unavailable, Conflict, LeaseLost):
        latest = outside.state.latest(notice.instance_id)
        if latest and latest.is_open and latest.transition is notice.transition:
            step = Step(outside, latest)
            Driver(step, Live(step)).end_step(Finish(Outcome.BYPASSED, reason))
            return True
    return False
