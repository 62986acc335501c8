"""Which instances Auto Scaling shows to have come and gone, against what the table recorded.

A bypassed hook leaves no record, so the table alone can neither count nodes nor vouch for them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from handover.model.action import Action, Outcome, Transition
from handover.model.groups import Group, Member
from handover_cli.activities import Activity

UNRECORDED = "Unrecorded"
NEVER_SERVED = (Outcome.ABANDONED, Outcome.RECLAIMED, Outcome.SUPERSEDED)


@dataclass(frozen=True)
class Unconfirmed:
    """A node that left without being seen to drain, or entered service without being verified."""

    instance_id: str
    node: str
    outcome: str
    reason: str


@dataclass
class MembershipChanges:
    activities: Sequence[Activity] = ()  # of work that began before the first poll
    in_service_since: dict[str, float] = field(default_factory=dict)  # past members too
    was_bypassed: bool = False
    expected_to_leave: set[str] = field(default_factory=set)  # even if never seen in service
    _first: dict[str, Member] | None = None  # the members at the first poll
    _members: dict[str, Member] = field(default_factory=dict)
    _launches: dict[str, Action] = field(default_factory=dict)  # each instance's latest
    _departures: dict[str, Action] = field(default_factory=dict)

    def see(self, group: Group, actions: Sequence[Action], now: float) -> None:
        self._members = {member.instance_id: member for member in group.members}
        self._first = self._members if self._first is None else self._first
        self.was_bypassed |= group.is_bypassed
        for action in actions:
            is_launch = action.transition is Transition.LAUNCH
            (self._launches if is_launch else self._departures)[action.instance_id] = action
        for member in (member for member in group.members if member.is_in_service):
            launch = self._launches.get(member.instance_id)
            entered_at = launch.ended_at if launch else None
            self.in_service_since.setdefault(member.instance_id, entered_at or now)

    @property
    def new_members(self) -> list[Member]:
        """Lists the new instances that are in service."""
        new = self._new()
        return [m for m in self._members.values() if m.is_in_service and m.instance_id in new]

    @property
    def new_templates(self) -> list[str]:
        """Those of the new instances, from the first that was launched."""
        known: list[Action | Member] = [*self._launches.values(), *self.new_members]
        return [each.template for each in known if each.template]

    @property
    def old_templates(self) -> list[str]:
        """One for each old instance, whether it has left or not."""
        known: list[Action | Member] = [*(self._first or {}).values(), *self._departures.values()]
        templates, new = (
            {each.instance_id: each.template for each in known if each.template},
            self._new(),
        )
        return [template for instance_id, template in templates.items() if instance_id not in new]

    def replaced(self, counts: Callable[[Member], bool] = lambda _: True) -> int:
        """Counts the old instances that have gone and have a new one in service in their place."""
        new = self._new()
        gone = self._served() - new - self._members.keys()
        # A new root volume makes a new node of the same instance.
        renewed = sum(
            launch.sequence > self._departures[instance_id].sequence
            for instance_id, launch in self._launches.items()
            if instance_id in self._departures
        )
        return min(len(gone) + renewed, sum(map(counts, self.new_members)))

    def unconfirmed(self) -> Iterator[Unconfirmed]:
        """Departures come first. An action that is still open has no verdict yet."""
        served = self._served()
        for instance_id in sorted(served):
            departure = self._departures.get(instance_id)
            if departure or instance_id not in self._members:
                # That Spot reclaims some other node meanwhile is no fault of this work.
                spot = [] if instance_id in self.expected_to_leave else [Outcome.INTERRUPTED]
                yield from self._judge(instance_id, departure, [Outcome.DRAINED, *spot], "left")
        for instance_id in sorted(served & self._new()):
            launch = self._launches.get(instance_id)
            yield from self._judge(instance_id, launch, [Outcome.LAUNCHED], "entered service")

    def _judge(
        self, instance_id: str, action: Action | None, good: Sequence[Outcome], verb: str
    ) -> Iterator[Unconfirmed]:
        if action is None:
            outcome = Outcome.BYPASSED if self.was_bypassed else UNRECORDED
            reason = f"it {verb}, and Handover has no record of its hook"
            yield Unconfirmed(instance_id, instance_id, str(outcome), reason)
        elif not action.is_open and action.outcome not in good:
            node = action.node or instance_id
            yield Unconfirmed(instance_id, node, str(action.outcome), action.reason)

    def _new(self) -> set[str]:
        at_first = {i for i, member in (self._first or {}).items() if not member.is_launching}
        arrived = self.in_service_since.keys() - at_first
        return arrived | self._launches.keys() | self._moved(is_launch=True)

    def _served(self) -> set[str]:
        """A launch that was given up has a departure too, but never had anything to drain."""
        failed = failed_launches(self._launches.values())
        left = (self._departures.keys() | self._moved(is_launch=False)) - failed
        return self.in_service_since.keys() | left | self.expected_to_leave

    def _moved(self, *, is_launch: bool) -> set[str]:
        return {each.instance_id for each in self.activities if each.is_launch == is_launch}


def failed_launches(actions: Iterable[Action]) -> set[str]:
    launches = (action for action in actions if action.transition is Transition.LAUNCH)
    return {launch.instance_id for launch in launches if launch.outcome in NEVER_SERVED}
