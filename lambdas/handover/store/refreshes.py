"""The record of each instance refresh. Auto Scaling itself keeps no reason for a stop."""

import json
from dataclasses import replace

from handover.model.refreshes import Course, RefreshRecord, Ruling
from handover.store.table_store import TableStore


class Refreshes(TableStore):
    def refresh(self, group: str, refresh_id: str) -> RefreshRecord | None:
        item = self._shared(refresh_id, f"refresh/{group}")
        if item.body:
            return RefreshRecord.model_validate_json(item.body).but(revision=item.revision)
        # Up to 0.3.0 only the reason was stored, and not which nodes had been let in.
        if why := self._shared(refresh_id, f"stopped/{group}").body:
            stop = Ruling(course=Course.CANCEL, why=json.loads(why))
            return RefreshRecord(group=group, id=refresh_id, passed=("",), stop=stop)
        return None

    def save_refresh(self, record: RefreshRecord) -> None:
        """Raises `Conflict` if someone else has saved it since it was read."""
        body = record.model_dump_json(exclude={"revision"}, exclude_defaults=True)
        item = self._shared(record.id, f"refresh/{record.group}")
        self._put(replace(item, body=body, revision=record.revision))
