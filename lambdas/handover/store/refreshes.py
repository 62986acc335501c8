"""The record of each instance refresh. Auto Scaling itself keeps no reason for a stop."""

from handover.model.refreshes import Course, Following, RefreshRecord, Ruling
from handover.store.table_store import TableStore

FOLLOWING = "following"


class Refreshes(TableStore):
    def refresh(self, group: str, refresh_id: str) -> RefreshRecord | None:
        item = self._get(f"refresh/{group}", refresh_id)
        if item.body:
            return RefreshRecord.model_validate_json(item.body).but(revision=item.revision)
        # Up to 0.3.0 only the reason was stored, and not which nodes had been let in.
        if why := self._read(f"stopped/{group}", refresh_id):
            stop = Ruling(course=Course.CANCEL, why=why)
            return RefreshRecord(group=group, id=refresh_id, passed=("",), stop=stop)
        return None

    def save_refresh(self, record: RefreshRecord) -> None:
        """Raises `Conflict` if someone else has saved it since it was read."""
        body = record.model_dump_json(exclude={"revision"}, exclude_defaults=True)
        self._put(f"refresh/{record.group}", record.id, body, record.revision)

    def following(self) -> dict[str, Following]:
        """By group."""
        return {i.sk: Following.model_validate_json(i.body) for i in self._items(FOLLOWING)}

    def note_following(self, group: str, following: Following) -> None:
        self._write(FOLLOWING, group, following)
