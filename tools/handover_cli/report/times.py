"""Where a refresh's time went, and what held it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING

from handover.aws.autoscaling import as_refresh
from handover.model.action import Action, Transition
from handover.model.groups import Refresh
from handover_cli.history import Waited, longest, waits_of

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef

# Nodes move side by side, so each second goes to the first of these that applies.
HELD, DRAINING, LAUNCHING, AUTO_SCALING = "held", "draining", "launching", "auto_scaling"
HOLDS = ("waiting for recovery", "waiting for its refresh", "blocked", "past the deadline")


def dated(refresh: InstanceRefreshTypeDef, now: float) -> Refresh:
    """A refresh that was cancelled while it was Pending has an end, but no start."""
    return as_refresh(refresh, as_refresh(refresh, now).ended_at or now)


def holds(actions: Sequence[Action], now: float) -> list[Waited]:
    return sorted(
        (wait for action in actions for wait in _holds(action, now)), key=attrgetter("since")
    )


def _holds(action: Action, now: float) -> Iterator[Waited]:
    """A budget's wait is ordinary, until it raises the alarm or outlasts the drain timeout."""
    waits = list(waits_of(action, now))
    is_stuck = action.transition is not Transition.LAUNCH and (action.alarmed or action.fault)
    stuck = longest(waits) if is_stuck else None
    # A hold goes on while its reason changes, as that of a crashing pod does.
    for is_held, run in groupby(waits, lambda wait: wait is stuck or wait.reason.startswith(HOLDS)):
        if is_held and (main := longest(held := list(run))):
            yield replace(main, since=held[0].since, seconds=sum(wait.seconds for wait in held))


def spent(actions: Sequence[Action], start: float, end: float) -> dict[str, int]:
    spans = [(HELD, wait.since, wait.since + wait.seconds) for wait in holds(actions, end)]
    for action in actions:
        kind = LAUNCHING if action.transition is Transition.LAUNCH else DRAINING
        spans.append((kind, action.started_at, action.ended_at or end))
    spans.append((AUTO_SCALING, start, end))
    edges = sorted(
        (round(min(max(at, start), end) - start), kind, change)
        for kind, since, until in spans
        for at, change in ((since, 1), (until, -1))
    )
    seconds, under_way = dict.fromkeys((HELD, DRAINING, LAUNCHING, AUTO_SCALING), 0), Counter[str]()
    for (at, kind, change), (following, _, _) in pairwise(edges):
        under_way[kind] += change
        seconds[next((each for each in seconds if under_way[each] > 0), AUTO_SCALING)] += (
            following - at
        )
    return seconds
