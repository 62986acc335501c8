"""Tells people what the workers have posted. Only the sweep does, so no hook waits for SNS.

If the topic cannot be reached, the news is kept for a day and the sweep counts as failing. The
self-test cannot check an encrypted topic's key without publishing.

To find the refreshes that have ended it asks Auto Scaling, since events can be lost and a refresh
may raise no hook. Busy groups are asked about every minute, and the others take turns.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from handover.aws.autoscaling import as_refresh
from handover.decide import digest
from handover.decide.refresh_end import Ended, announcement
from handover.model.action import Action
from handover.model.groups import REFRESHING, Group
from handover.model.notifications import Notification
from handover.model.recovery import Recovery
from handover.model.refreshes import Following
from handover.outside import Outside

# When a group is first seen, what ended within this time is still news.
RECENT_SECONDS = 600
DAY_SECONDS = 24 * 3600
MOST_REFRESHES = 100  # that one call returns


def send(outside: Outside) -> None:
    state, now = outside.state, outside.clock()
    if not outside.topic or not (unsent := state.outbox.all().values()):
        return
    wiring, publish = outside.wiring, partial(outside.aws.call, "sns", "Publish")
    place = digest.Place(outside.settings.cluster_name, wiring.account, wiring.region)
    sent_at = digest.remembered(state.sent.get("told") or {}, now)
    for lot in digest.due(unsent, sent_at, now):
        matters = digest.by_matter(lot)
        fresh = [alike for key, alike in matters.items() if key not in sent_at]
        for some in digest.in_messages(fresh):
            text, labels = json.dumps(digest.message(some, place)), digest.attributes(some, place)
            publish(TopicArn=outside.topic, Message=text, MessageAttributes=labels)
            sent_at |= {digest.matter(alike[0]): now for alike in some}
            state.sent.put("told", sent_at)
        for notification in lot:
            state.outbox.delete(notification.key)


@dataclass
class Announcer:
    outside: Outside
    groups: Sequence[Group]
    open_actions: Sequence[Action]
    recoveries: Sequence[Recovery]

    def __post_init__(self) -> None:
        self._following = self.outside.state.following.all()
        for group in self.groups:
            if group.name not in self._following:
                self._note(group, Following(since=self.outside.clock() - RECENT_SECONDS))

    def busy_groups(self) -> list[Group]:
        busy = {action.group for action in self.open_actions}
        busy |= {recovery.group for recovery in self.recoveries if recovery.refresh_id}
        return [g for g in self.groups if g.name in busy or self._following[g.name].is_due]

    def look_at(self, group: Group) -> None:
        """Safe to repeat: a notification that is posted again is muted."""
        state, now, before = self.outside.state, self.outside.clock(), self._following[group.name]
        # This moves once a day, which also keeps the item from expiring.
        since = max(before.since, (now // DAY_SECONDS - 3) * DAY_SECONDS)
        actions = [action for action in self.open_actions if action.group == group.name]
        recoveries = [recovery for recovery in self.recoveries if recovery.group == group.name]
        announced, is_due = set(), False
        if not (listed := self.outside.autoscaling.latest_refreshes(group.name, MOST_REFRESHES)):
            announced = set(before.announced)  # An empty answer must not make them news again.
        for raw in listed:
            refresh = as_refresh(raw, now)
            if refresh.status in REFRESHING:
                is_due = True
            elif refresh.ended_at < since:
                continue
            elif refresh.id in before.announced:
                announced.add(refresh.id)
            else:
                undone_for = raw.get("RollbackDetails", {}).get("RollbackReason", "")
                why = raw.get("StatusReason") or undone_for
                record = state.refresh(group.name, refresh.id)
                ended = Ended(refresh, why, record, group, actions, recoveries)
                if news := announcement(ended, now):
                    state.post(Notification(news[0], group.name, "", "", news[1], now, refresh.id))
                    announced.add(refresh.id)
                is_due = is_due or not news
        self._note(group, Following(since=since, announced=tuple(sorted(announced)), is_due=is_due))

    def _note(self, group: Group, following: Following) -> None:
        if following != self._following.get(group.name):
            self.outside.state.following.put(group.name, following)
            self._following[group.name] = following
