"""The losses that a command has accepted, and the groups whose policy Handover has switched."""

import json
from collections.abc import Iterable

from handover.settings import AWS_HOOK_LIMIT_SECONDS, OVERTIME_SECONDS
from handover.store.table_store import TableStore

RETENTION = "retention"


class Waivers(TableStore):
    def waive(self, group: str, refresh_or_instance: str, checks: Iterable[str]) -> None:
        """An instance's id can come back from a warm pool, so its waiver outlasts one hook only."""
        is_instance = refresh_or_instance.startswith("i-")
        until = self._clock() + AWS_HOOK_LIMIT_SECONDS + OVERTIME_SECONDS if is_instance else 0
        self._write(f"waived/{group}", refresh_or_instance, sorted(checks), until)

    def waived(self, group: str, refresh_or_instance: str) -> list[str]:
        item = self._get(f"waived/{group}", refresh_or_instance)
        return list(json.loads(item.body)) if item.expires_at > self._clock() else []

    def note_retention(self, group: str) -> None:
        self._write(RETENTION, group, self._clock())

    def retentions(self) -> dict[str, float]:
        """When each group was last switched to `retain`."""
        return {item.sk: float(item.body) for item in self._items(RETENTION)}

    def forget_retention(self, group: str) -> None:
        self._table.delete(RETENTION, group)
