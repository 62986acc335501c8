"""The groups that were found by their tag. It remembers them once the tag has gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from handover.aws.table import Item, Table

KEY = "roster"  # the stored name of the discovered groups
DISCOVERY_MODE = ":stance"  # no group's name has a colon
# A group that is forgotten keeps its hooks, so these items must outlive any deployment.
KEEP_SECONDS = 50 * 365 * 24 * 3600


class DiscoveryMode(StrEnum):
    """Set by the stack, and only once the self-test has passed."""

    NAMED = "named"  # it adds no hooks
    DISCOVERING = "discovering"
    WITHDRAWING = "withdrawing"  # the stack is being deleted


@dataclass(frozen=True)
class Discovery:
    mode: DiscoveryMode = DiscoveryMode.NAMED
    groups: Mapping[str, str] = field(default_factory=dict)  # what their hooks were last set for


@dataclass(frozen=True)
class DiscoveredGroups:
    table: Table
    exists: bool = True  # `doctor` also runs before there is a table

    def read(self) -> Discovery:
        bodies = {i.sk: i.body for i in self.table.newest_first(KEY)} if self.exists else {}
        mode = DiscoveryMode(bodies.pop(DISCOVERY_MODE, "") or DiscoveryMode.NAMED)
        return Discovery(mode, bodies)

    def set_mode(self, mode: DiscoveryMode) -> None:
        self.add(DISCOVERY_MODE, mode)

    def add(self, group: str, hook_fingerprint: str) -> None:
        self.table.overwrite(
            Item(KEY, group, hook_fingerprint, 0, self.table.clock() + KEEP_SECONDS)
        )

    def remove(self, group: str) -> None:
        self.table.delete(KEY, group)
