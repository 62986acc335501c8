"""Each instance's actions, and a few notes on instances."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from pydantic_core import to_json

from handover.aws.table import Item
from handover.errors import Conflict, LeaseLost, Unavailable
from handover.model.action import Action
from handover.model.groups import Member
from handover.store.table_store import KEEP_SECONDS, PAGE, TableStore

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
        return _readable(self._table.newest_first(instance_id, page=50))[::-1]

    def open_actions(self) -> list[Action]:
        return list(self.each_open())

    def each_open(self) -> Iterator[Action]:
        instance_ids = [marker.sk.partition("/")[0] for marker in self._markers()]
        for action in map(self.latest, dict.fromkeys(instance_ids)):
            if action and action.is_open:
                yield action

    def departing_instances(self) -> set[str]:
        markers = (m for m in self._markers() if json.loads(m.body)["transition"] != "launch")
        return {marker.sk.partition("/")[0] for marker in markers}

    def save(self, action: Action) -> Action:
        # A small marker, written once, lists it as open. An index would copy it at every write.
        marker = f"{action.instance_id}/{action.sequence:06}"
        if action.is_open and not action.chain.is_listed:
            listing = json.dumps({"transition": action.transition, "at": self._clock()})
            self._table.overwrite(Item(OPEN, marker, listing), self._clock() + KEEP_SECONDS)
            action = action.but(is_listed=True)
        body = to_json(action.flattened()).decode()
        try:
            revision = self._put(
                Item(action.instance_id, f"{action.sequence:06}", body, action.chain.revision)
            )
        except Conflict as error:
            raise LeaseLost("another worker has this action") from error
        if not action.is_open:
            with suppress(Unavailable):  # the sweep removes what is left
                self._table.delete(OPEN, marker)
        return action.but(revision=revision)

    def prune_markers(self, open_actions: Iterable[Action]) -> None:
        known = {f"{action.instance_id}/{action.sequence:06}" for action in open_actions}
        for marker in (marker for marker in self._markers() if marker.sk not in known):
            instance_id, _, sequence = marker.sk.partition("/")
            latest, following = self.newest(instance_id)
            is_open = latest and latest.is_open and latest.sequence == int(sequence)
            # A marker is written just before its action.
            is_early = following <= int(sequence)
            is_recent = json.loads(marker.body)["at"] > self._clock() - UNCLAIMED_SECONDS
            if not (is_open or (is_early and is_recent)):
                self._table.delete(OPEN, marker.sk)

    def _markers(self) -> list[Item]:
        return [item for item in self._table.newest_first(OPEN, page=PAGE) if not item.is_newer]

    def note_replacement(self, member: Member) -> None:
        """The latest instance that was replaced for maintenance."""
        body = json.dumps([member.instance_id, member.group, self._clock()])
        self._put(replace(self._shared(MAINTENANCE), body=body))

    def last_replacement(self) -> tuple[str, str, float] | None:
        body = self._shared(MAINTENANCE).body
        return tuple(json.loads(body)) if body else None

    def note_departure(self, node: str, instance_id: str) -> None:
        """Once the Node has gone, nothing else leads from its name to its instance."""
        item = Item(f"node/{node}", "-", json.dumps(instance_id))
        self._table.overwrite(item, self._clock() + KEEP_SECONDS)

    def departed_as(self, node: str) -> str | None:
        item = self._table.get(f"node/{node}", "-")
        return json.loads(item.body) if item and not item.is_newer else None

    def note_release(self, instance_id: str) -> None:
        """An operator has ended its hook."""
        now = self._clock()
        self._table.overwrite(Item(RELEASED, instance_id, json.dumps(now)), now + KEEP_SECONDS)

    def was_released(self, action: Action) -> bool:
        item = self._table.get(RELEASED, action.instance_id)
        return bool(item and not item.is_newer and json.loads(item.body) >= action.started_at)


def _readable(items: Iterable[Item]) -> list[Action]:
    return [_action(item) for item in items if not item.is_newer]


def _action(item: Item) -> Action:
    return Action.model_validate_json(item.body).but(revision=item.revision)
