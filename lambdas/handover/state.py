"""What Handover keeps in its table: actions, the reservations and each group's failed launches."""

import json
from collections.abc import Callable
from typing import TypeVar

from handover.aws.table import Item, Table
from handover.errors import Conflict, LeaseLost
from handover.model.action import Action
from handover.model.reservations import Reservations

KEEP_SECONDS = 14 * 24 * 3600
MOST_CONFLICTS = 8
SHARED = "shared"

T = TypeVar("T")


class State:
    def __init__(self, table: Table, clock: Callable[[], float]) -> None:
        self._table = table
        self._clock = clock

    def latest(self, instance_id: str) -> Action | None:
        return next(map(_action, self._table.newest_first(instance_id, page=1)), None)

    def history(self, instance_id: str) -> list[Action]:
        return list(map(_action, self._table.newest_first(instance_id, page=50)))[::-1]

    def open_actions(self) -> list[Action]:
        return list(map(_action, self._table.open_items()))

    def save(self, action: Action) -> Action:
        body = action.model_dump_json(exclude={"revision"})
        item = Item(action.instance_id, f"{action.sequence:06}", body, action.revision)
        try:
            revision = self._table.put(item, self._expiry(), is_open=action.is_open)
        except Conflict as error:
            raise LeaseLost("another worker has this action") from error
        return action.but(revision=revision)

    def reservations(self) -> Reservations:
        item = self._table.get(SHARED, "reservations")
        if item is None:
            return Reservations()
        stored = Reservations.model_validate_json(item.body).but(revision=item.revision)
        return stored.current(self._clock())

    def reserve(self, reservations: Reservations) -> None:
        body = reservations.model_dump_json(exclude={"revision"}, exclude_defaults=True)
        self._table.put(Item(SHARED, "reservations", body, reservations.revision), self._expiry())

    def change_reservations(self, change: Callable[[Reservations], Reservations]) -> None:
        def attempt() -> None:
            before = self.reservations()
            if (after := change(before)) != before:
                self.reserve(after)

        _despite_conflicts(attempt)

    def record_launch(self, action: Action, *, abandoned: bool) -> int:
        """How many of the group's launches in a row have been abandoned. Safe to repeat."""
        key = f"abandoned/{action.group}"

        def attempt() -> int:
            item = self._table.get(SHARED, key) or Item(SHARED, key, "[]")
            before = json.loads(item.body)
            this = f"{action.instance_id}/{action.sequence}"
            after = list(dict.fromkeys([*before, this]))[-10:] if abandoned else []
            if after != before:
                self._table.put(Item(SHARED, key, json.dumps(after), item.revision), self._expiry())
            return len(after)

        return _despite_conflicts(attempt)

    def _expiry(self) -> float:
        return self._clock() + KEEP_SECONDS


def _despite_conflicts(attempt: Callable[[], T]) -> T:
    for _ in range(MOST_CONFLICTS):
        try:
            return attempt()
        except Conflict:
            continue
    return attempt()


def _action(item: Item) -> Action:
    return Action.model_validate_json(item.body).but(revision=item.revision)
