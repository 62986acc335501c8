"""Says what a refresh or a replacement is waiting for, and for how long."""

from collections.abc import Iterator, Sequence

from handover.model.groups import LEAVING
from handover.text import brief, summary
from handover_cli import output
from handover_cli.history import GroupHistory, name_of

MOST_NAMED = 5


class Waits:
    def __init__(self, history: GroupHistory) -> None:
        self._history = history
        self._since: dict[str, float] = {}

    def update(self, others: Sequence[str], now: float) -> str:
        """Lists the waits, longest first.

        One with no record is timed from when it was first seen.
        """
        seen = (*others, *self._for_auto_scaling())
        self._since = {text: self._since.get(text, now) for text in seen}
        waits = dict(self._since)
        for action in self._history.open:
            began = (e.at for e in action.timeline[::-1] if not e.text.startswith("warning"))
            waits[f"{name_of(action)}, which is {brief(action.reason)}"] = next(
                began, action.phase_started_at
            )
        longest_first = sorted(waits, key=waits.__getitem__)
        timed = [f"{text} ({output.duration(now - waits[text])})" for text in longest_first]
        return summary(timed, MOST_NAMED)

    def _for_auto_scaling(self) -> Iterator[str]:
        group = self._history.group
        explained = {action.instance_id for action in self._history.open}
        for member in (member for member in group.members if member.instance_id not in explained):
            if member.state == LEAVING and group.has_attachments:
                yield f"the attached load balancers to drain {member.instance_id}"
            elif member.state.endswith(":Wait"):
                yield f"a lifecycle hook of {member.instance_id}, in {member.state}"
            elif member.state.startswith(("Pending", LEAVING)) and "Retained" not in member.state:
                yield f"Auto Scaling to move {member.instance_id} on from {member.state}"
        if group.is_short and not any(member.is_launching for member in group.members):
            yield "Auto Scaling to launch an instance: see the group's scaling activities"
