"""Notifications that wait for the sweep to send them, and when each matter was last sent."""

from collections.abc import Iterable

from pydantic import TypeAdapter

from handover.model.notifications import Notification
from handover.store.table_store import SHARED, TableStore

UNSENT, LAST_SENT = "news", "told"  # the stored keys
STALE_SECONDS = 24 * 3600


class Outbox(TableStore):
    def post(self, notification: Notification) -> None:
        self._write(UNSENT, _key(notification), notification, notification.at + STALE_SECONDS)

    def unsent(self) -> list[Notification]:
        return [TypeAdapter(Notification).validate_json(item.body) for item in self._items(UNSENT)]

    def last_sent(self) -> dict[str, float]:
        """When each matter was last in a message."""
        return self._read(SHARED, LAST_SENT) or {}

    def note_sent(self, sent_at: dict[str, float]) -> None:
        self._write(SHARED, LAST_SENT, sent_at)

    def discard(self, notifications: Iterable[Notification]) -> None:
        for notification in notifications:
            self._table.delete(UNSENT, _key(notification))


def _key(notification: Notification) -> str:
    return f"{notification.kind}/{notification.instance_id or notification.refresh_id}"
