"""Completes a hook at once: in a bypass, in a dry run, or for a group that is no longer served.

The first two need neither table nor cluster.
"""

import logging
from contextlib import suppress

from handover.decide.groups import hooks
from handover.decide.verdicts import Finish
from handover.engine import lifecycle
from handover.engine.driver import Driver, rehearse
from handover.errors import Conflict, Denied, GroupMissing, LeaseLost, Unavailable
from handover.inbox import verify
from handover.model.action import Action, Outcome
from handover.model.notice import Notice
from handover.observe.step import Step
from handover.outside import Outside

# The hook waits meanwhile, and the invocation has to outlast it.
REHEARSAL_SECONDS = 10
DRY_RUN = "this is a dry run"
NOT_SERVED = "the group is no longer served"


def wave_through(outside: Outside, notice: Notice) -> bool:
    """True if the message was dealt with here."""
    if not (notice.hook and (reason := _reason(outside, notice))):
        return False
    if reason == NOT_SERVED and _is_for_another(outside, notice):
        return True
    member = verify.member_for(outside, notice)
    why_not = verify.mismatch(notice, member)
    if member and not why_not:
        if reason == DRY_RUN:
            action = lifecycle.begin(notice, member, 1, outside.clock())
            lines = rehearse(outside, action, action.started_at + REHEARSAL_SECONDS)
            text = "dry run; would " + ", then ".join(lines)
            outside.log(logging.INFO, text, **notice.about, plan=lines)
        why_not = None if outside.autoscaling.complete(notice) else "its action has finished"
    if not why_not:
        outside.log(logging.WARNING, f"completed the hook at once: {reason}", **notice.about)
    with suppress(Unavailable, Conflict, LeaseLost):
        if latest := _open_action(outside, notice):
            Driver(Step(outside, latest)).end_step(Finish(Outcome.BYPASSED, reason))
            return True
    if why_not:
        raise Denied(why_not, is_certain=notice.ticket is not None)
    return True


def _reason(outside: Outside, notice: Notice) -> str | None:
    try:
        group = outside.group(notice.group)
    except GroupMissing:
        return None  # its open actions still have to be closed
    except Unavailable:
        if not outside.settings.dry_run and _open_action(outside, notice):
            return None  # its deadlines have to be met without Auto Scaling too
        raise
    if group.is_bypassed or outside.settings.dry_run:
        return "the group has the bypass tag" if group.is_bypassed else DRY_RUN
    latest = outside.state.latest(notice.instance_id) if group.is_untagged else None
    return NOT_SERVED if group.is_untagged and not (latest and latest.is_open) else None


def _is_for_another(outside: Outside, notice: Notice) -> bool:
    """The group has gone to another cluster, which answers every hook but those that we added."""
    has_gone = hooks.is_anothers(outside.group(notice.group), outside.settings)
    hook = outside.groups.read_hooks(notice.group).get(notice.hook) if has_gone else None
    return bool(hook and hook.metadata != hooks.mark(outside.wiring.name, hooks.BY_SWEEP))


def _open_action(outside: Outside, notice: Notice) -> Action | None:
    latest = outside.state.latest(notice.instance_id)
    return latest if latest and latest.is_open and latest.transition is notice.transition else None
