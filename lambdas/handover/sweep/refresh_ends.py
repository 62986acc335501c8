"""Finds the refreshes that have ended, and posts a notification for each.

It asks Auto Scaling, since events can be lost and a refresh may raise no hook. Groups in which
something is going on are asked about every minute, and the others take turns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from handover.aws.autoscaling import as_refresh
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
