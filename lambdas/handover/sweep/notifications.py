"""Tells people what the workers have posted. Only the sweep does, so no hook waits for SNS.

If the topic cannot be reached, the news is kept for a day and the sweep counts as failing. The
self-test cannot check an encrypted topic's key without publishing.
"""

from contextlib import suppress
from dataclasses import replace

from handover.aws import topic
from handover.decide import digest
from handover.errors import Unavailable
from handover.model.notifications import Kind, Notification
from handover.outside import Outside


def send(outside: Outside) -> None:
    state, now = outside.state, outside.clock()
    if not outside.topic or not (unsent := state.outbox.all().values()):
        return
    wiring = outside.wiring
    place = digest.Place(outside.settings.cluster_name, wiring.account, wiring.region)
    sent_at = digest.remembered(state.sent.get("told") or {}, now)
    for lot in digest.due(unsent, sent_at, now):
        matters = digest.by_matter(_with_refresh(outside, item) for item in lot)
        fresh = [alike for key, alike in matters.items() if key not in sent_at]
        for some in digest.in_messages(fresh):
            message, attributes = digest.message(some, place), digest.attributes(some, place)
            topic.publish(outside.aws, outside.topic, message, attributes)
            sent_at |= {digest.matter(alike[0]): now for alike in some}
            state.sent.put("told", sent_at)
        for notification in lot:
            state.outbox.delete(notification.key)


def _with_refresh(outside: Outside, notification: Notification) -> Notification:
    """A worker names only its instance. With the id, a stop and its end are one matter."""
    if notification.refresh_id:
        return notification
    with suppress(Unavailable):  # The news matters more than the id.
        if notification.kind == Kind.RECOVERY_OVERDUE:
            recovery = outside.state.recoveries.get(notification.instance_id)
            return replace(notification, refresh_id=(recovery and recovery.refresh_id) or "")
        if notification.kind == Kind.REFRESH_STOPPED:
            refresh = outside.groups.latest_refresh(notification.group)
            while refresh and refresh.started_at > notification.at:
                refresh = refresh.previous
            return replace(notification, refresh_id=refresh.id if refresh else "")
    return notification
