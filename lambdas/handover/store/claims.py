"""What leaving nodes have claimed: each one's place in the line, and the turn to be forced out."""

from collections.abc import Callable
from dataclasses import replace

from handover.aws.table import Item
from handover.model.line import Place
from handover.model.reservations import Reservations
from handover.store.shelf import PAGE, Shelf, despite_conflicts

LINE = "leaving"


class Claims(Shelf):
    def line(self) -> list[Place]:
        return [place for place in self._places() if place.expires_at > self._clock()]

    def line_up(self, place: Place) -> None:
        """Each node writes only its own item, so none of this can conflict."""
        self.put_place(place)
        highest = max((other.rank or 0 for other in self.line()), default=0)
        self.put_place(place.model_copy(update={"rank": highest + 1}))

    def put_place(self, place: Place) -> None:
        body = place.model_dump_json(exclude_defaults=True)
        self._table.overwrite(Item(LINE, place.instance_id, body), place.expires_at)

    def prune_line(self) -> None:
        """DynamoDB takes days to remove what has expired, and every read would pay for it."""
        for place in (place for place in self._places() if place.expires_at < self._clock()):
            self._table.delete(LINE, place.instance_id, if_expired_by=self._clock())

    def _places(self) -> list[Place]:
        items = self._table.newest_first(LINE, page=PAGE)
        return [Place.model_validate_json(item.body) for item in items if not item.is_newer]

    def reservations(self) -> Reservations:
        item = self._shared("reservations")
        stored = Reservations.model_validate_json(item.body or "{}")
        return stored.but(revision=item.revision).current(self._clock())

    def reserve(self, reservations: Reservations) -> None:
        body = reservations.model_dump_json(exclude={"revision"}, exclude_defaults=True)
        self._put(replace(self._shared("reservations"), body=body, revision=reservations.revision))

    def change_reservations(self, change: Callable[[Reservations], Reservations]) -> None:
        def attempt() -> None:
            before = self.reservations()
            if (after := change(before)) != before:
                self.reserve(after)

        despite_conflicts(attempt)
