"""Each instance's actions, by sequence number, and a marker under `open` for each that is open."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic_core import to_json

from handover.aws.table import Item, Table
from handover.errors import Conflict, LeaseLost, Unavailable
from handover.model.action import Action, Transition
from handover.model.stored import Stored
from handover.store.partition import Partition

UNCLAIMED_SECONDS = 120


class Marker(Stored):
    transition: Transition
    at: float


class Actions:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._markers = Partition(table, "open", Marker)

    def newest(self, instance_id: str) -> tuple[Action | None, int]:
        """The latest action, and the sequence number for the next. One read, so the two agree."""
        item = next(self._table.newest_first(instance_id, page=1), Item(instance_id, "0"))
        return _action(item) if item.body else None, int(item.sk) + 1

    def latest(self, instance_id: str) -> Action | None:
        return self.newest(instance_id)[0]

    def history(self, instance_id: str) -> list[Action]:
        return [_action(item) for item in self._table.newest_first(instance_id) if item.body][::-1]

    def open_actions(self) -> Iterator[Action]:
        instance_ids = dict.fromkeys(key.partition("/")[0] for key in self._markers.all())
        return (action for action in map(self.latest, instance_ids) if action and action.is_open)

    def departing_instances(self) -> set[str]:
        keys = (key for key, m in self._markers.all().items() if m.transition != Transition.LAUNCH)
        return {key.partition("/")[0] for key in keys}

    def save(self, action: Action) -> Action:
        # A small marker, written once, lists it as open. An index would copy it at every write.
        if action.is_open and not action.chain.is_listed:
            marker = Marker(transition=action.transition, at=self._table.clock())
            self._markers.put(_key(action), marker)
            action = action.but(is_listed=True)
        body = to_json(action.flattened()).decode()
        item = Item(action.instance_id, f"{action.sequence:06}", body, action.chain.revision)
        try:
            revision = self._table.put(item)
        except Conflict as error:
            raise LeaseLost from error
        if not action.is_open:
            with suppress(Unavailable):  # the sweep removes what is left
                self._markers.delete(_key(action))
        return action.but(revision=revision)

    def prune_markers(self, open_actions: Iterable[Action]) -> None:
        known, recently = set(map(_key, open_actions)), self._table.clock() - UNCLAIMED_SECONDS
        for key, marker in (each for each in self._markers.all().items() if each[0] not in known):
            instance_id, _, sequence = key.partition("/")
            latest, following = self.newest(instance_id)
            # A marker is written just before its action.
            is_early = following <= int(sequence) and marker.at > recently
            if not (is_early or (latest and latest.is_open and _key(latest) == key)):
                self._markers.delete(key)


def _key(action: Action) -> str:
    return f"{action.instance_id}/{action.sequence:06}"


def _action(item: Item) -> Action:
    return Action.model_validate_json(item.body).but(revision=item.revision)
