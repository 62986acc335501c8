"""Bypass and dry run, which complete a hook at once and need neither table nor cluster."""

import logging
from contextlib import suppress

from handover import notices, preview, steps
from handover.decide.verdicts import Finish
from handover.delivery import Delivery
from handover.errors import Conflict, LeaseLost, Unavailable
from handover.events import Notice
from handover.model.action import Outcome, Transition
from handover.model.groups import MISSING_GROUP, Member
from handover.phases.step import Step
from handover.services import Services


def wave_through(delivery: Delivery) -> bool:
    """True if the message was dealt with here."""
    services, notice = delivery.services, delivery.notice
    if notice.transition is Transition.INTERRUPT:
        return False
    try:
        bypassed = services.group(notice.group).is_bypassed
    except Unavailable as error:
        if error.code != MISSING_GROUP:
            raise
        return False  # its open actions still have to be closed
    if not (bypassed or services.settings.dry_run):
        return False
    member = services.autoscaling.member(notice.instance_id)
    why_not = notices.mismatch(notice, member)
    if member and not why_not:
        if not bypassed:
            _log_plan(delivery, member)
        done = services.autoscaling.complete(
            notice.group, notice.hook, notice.instance_id, "CONTINUE", notice.token
        )
        why_not = None if done else "its action has finished"
    reason = "the group has the bypass tag" if bypassed else "this is a dry run"
    closed = _close_action(services, notice, reason)
    if not why_not:
        delivery.log(logging.WARNING, f"completed the hook at once: {reason}")
    elif not closed:
        delivery.doubt(why_not, certain=notice.ticket is not None)
    return True


def _close_action(services: Services, notice: Notice, reason: str) -> bool:
    with suppress(Unavailable, Conflict, LeaseLost):
        latest = services.state.latest(notice.instance_id)
        if latest and latest.is_open and latest.transition is notice.transition:
            steps.close(Step(services, latest), Finish(Outcome.BYPASSED, reason))
            return True
    return False


def _log_plan(delivery: Delivery, member: Member) -> None:
    services = delivery.services
    action = notices.new_action(delivery.notice, member, 1, services.clock())
    try:
        lines = preview.next_step(Step(services, action))
    except Unavailable as error:
        lines = [f"wait out an error: {error}"]
    delivery.log(logging.INFO, "dry run; would " + ", then ".join(lines), plan=lines)
