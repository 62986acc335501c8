"""What leaving nodes have claimed."""

from collections.abc import Callable
from dataclasses import replace

from handover.model.reservations import Reservations
from handover.store.shelf import Shelf, despite_conflicts


class Claims(Shelf):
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
