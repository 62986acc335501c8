"""Each instance's actions, and each group's run of abandoned launches."""

import json
from collections.abc import Iterable
from dataclasses import replace

from handover.aws.table import Item
from handover.errors import Conflict, LeaseLost
from handover.model.action import Action
from handover.store.shelf import Shelf, despite_conflicts

MOST_ABANDONED_KEPT = 10


class Actions(Shelf):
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
        return _readable(self._table.open_items())

    def save(self, action: Action) -> Action:
        body = action.model_dump_json(exclude={"revision"})
        item = Item(action.instance_id, f"{action.sequence:06}", body, action.revision)
        try:
            return action.but(revision=self._put(item, is_open=action.is_open))
        except Conflict as error:
            raise LeaseLost("another worker has this action") from error

    def record_launch(self, action: Action, *, abandoned: bool) -> int:
        """How many of the group's launches in a row have been abandoned. Safe to repeat."""

        def attempt() -> int:
            item = self._shared(f"abandoned/{action.group}")
            before = json.loads(item.body or "[]")
            this = f"{action.instance_id}/{action.sequence}"
            after = list(dict.fromkeys([*before, this]))[-MOST_ABANDONED_KEPT:] if abandoned else []
            if after != before:
                self._put(replace(item, body=json.dumps(after)))
            return len(after)

        return despite_conflicts(attempt)


def _readable(items: Iterable[Item]) -> list[Action]:
    return [_action(item) for item in items if not item.is_newer]


def _action(item: Item) -> Action:
    return Action.model_validate_json(item.body).but(revision=item.revision)
