"""The groups that were found by their tag. It remembers them once the tag has gone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from handover.aws.table import Item, Table

KEY = "roster"
STANCE = ":stance"  # no group's name has a colon
# A group that is forgotten keeps its hooks, so these items must outlive any deployment.
KEEP_SECONDS = 50 * 365 * 24 * 3600
PAGE = 5000


class Stance(StrEnum):
    """Set by the stack, and only once the self-test has passed."""

    NAMED = "named"  # it adds no hooks
    DISCOVERING = "discovering"
    WITHDRAWING = "withdrawing"  # the stack is being deleted


@dataclass(frozen=True)
class Enrolled:
    stance: Stance = Stance.NAMED
    groups: Mapping[str, str] = field(default_factory=dict)  # what their hooks were last set for


@dataclass(frozen=True)
class Roster:
    table: Table
    clock: Callable[[], float]
    exists: bool = True  # `doctor` also runs before there is a table

    def read(self) -> Enrolled:
        if not self.exists:
            return Enrolled()
        items = self.table.newest_first(KEY, page=PAGE)
        bodies = {item.sk: "" if item.is_newer else item.body for item in items}
        return Enrolled(Stance(bodies.pop(STANCE, "") or Stance.NAMED), bodies)

    def take(self, stance: Stance) -> None:
        self.enrol(STANCE, stance)

    def enrol(self, group: str, terms: str) -> None:
        self.table.overwrite(Item(KEY, group, terms), self.clock() + KEEP_SECONDS)

    def strike_off(self, group: str) -> None:
        self.table.delete(KEY, group)
