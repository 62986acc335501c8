"""Each instance's actions, and a few notes on instances."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic_core import to_json

from handover.aws.table import Item
from handover.errors import Conflict, LeaseLost, Unavailable
from handover.model.action import Action
from handover.model.groups import Member
from handover.store.table_store import SHARED, TableStore

OPEN, RELEASED, MAINTENANCE = "open", "released", "maintenance"
UNCLAIMED_SECONDS = 120


class Actions(TableStore):
    def newest(self, instance_id: str) -> tuple[Action | None, int]:
        """The latest action, and the sequence number for the next. One read, so the two agree."""
        item = next(self._table.newest_first(instance_id, page=1), None)
        if item is None:
            return None, 1
        return None if item.is_newer else _action(item), int(item.sk) + 1

    def latest(self, instance_id: str) -> Action | None:
        return self.newest(instance_id)[0]

    def history(self, instance_id: str) -> list[Action]:
        return [_action(item) for item in reversed(self._items(instance_id))]

    def open_actions(self) -> list[Action]:
        return list(self.each_open())

    def each_open(self) -> Iterator[Action]:
        instance_ids = [marker.sk.partition("/")[0] for marker in self._items(OPEN)]
        for action in map(self.latest, dict.fromkeys(instance_ids)):
            if action and action.is_open:
                yield action

    def departing_instances(self) -> set[str]:
        markers = (m for m in self._items(OPEN) if json.loads(m.body)["transition"] != "launch")
        return {marker.sk.partition("/")[0] for marker in markers}

    def save(self, action: Action) -> Action:
        # A small marker, written once, lists it as open. An index would copy it at every write.
        marker = f"{action.instance_id}/{action.sequence:06}"
        if action.is_open and not action.chain.is_listed:
            self._write(OPEN, marker, {"transition": action.transition, "at": self._clock()})
            action = action.but(is_listed=True)
        body = to_json(action.flattened()).decode()
        try:
            key = action.instance_id, f"{action.sequence:06}"
            revision = self._put(*key, body, action.chain.revision)
        except Conflict as error:
            raise LeaseLost("another worker has this action") from error
        if not action.is_open:
            with suppress(Unavailable):  # the sweep removes what is left
                self._table.delete(OPEN, marker)
        return action.but(revision=revision)

    def prune_markers(self, open_actions: Iterable[Action]) -> None:
        known = {f"{action.instance_id}/{action.sequence:06}" for action in open_actions}
        for marker in (marker for marker in self._items(OPEN) if marker.sk not in known):
            instance_id, _, sequence = marker.sk.partition("/")
            latest, following = self.newest(instance_id)
            is_open = latest and latest.is_open and latest.sequence == int(sequence)
            # A marker is written just before its action.
            is_early = following <= int(sequence)
            is_recent = json.loads(marker.body)["at"] > self._clock() - UNCLAIMED_SECONDS
            if not (is_open or (is_early and is_recent)):
                self._table.delete(OPEN, marker.sk)

    def note_replacement(self, member: Member, revision: int) -> None:
        """The latest instance that was replaced for maintenance."""
        body = json.dumps([member.instance_id, member.group, self._clock()])
        self._put(SHARED, MAINTENANCE, body, revision)

    def last_replacement(self) -> tuple[str, str, float, int]:
        """Its instance, group and time, and the revision of that note."""
        item = self._get(SHARED, MAINTENANCE)
        instance_id, group, at = json.loads(item.body) if item.body else ("", "", 0)
        return instance_id, group, at, item.revision

    def note_departure(self, node: str, instance_id: str) -> None:
        """Once the Node has gone, nothing else leads from its name to its instance."""
        self._write(f"node/{node}", "-", instance_id)

    def departed_as(self, node: str) -> str | None:
        return self._read(f"node/{node}", "-") or None

    def note_release(self, instance_id: str) -> None:
        """An operator has ended its hook."""
        self._write(RELEASED, instance_id, self._clock())

    def was_released(self, action: Action) -> bool:
        return float(self._read(RELEASED, action.instance_id) or 0) >= action.started_at


def _action(item: Item) -> Action:
    return Action.model_validate_json(item.body).but(revision=item.revision)
