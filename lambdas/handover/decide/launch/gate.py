"""How much an objection to a new node weighs, and what then becomes of its launch.

During a refresh the old node is still there, so doubt counts against the new one. At other times
the new node is capacity that someone needs.
"""

from dataclasses import dataclass
from enum import Enum, auto

from handover.decide.effects import Warn, remember
from handover.decide.timing import Timing
from handover.decide.verdicts import Decision, Finish, Next, Wait, do
from handover.model.action import Outcome, Phase
from handover.model.clock import Clock
from handover.model.objects import Node
from handover.text import joined, storable


class Weight(Enum):
    UNFIT = auto()  # the launch is abandoned at its deadline
    # So are these during a refresh of the group. At other times they go on, with a warning.
    IMPAIRED = auto()
    SHARED = auto()  # its peers have the same trouble
    # These are not the node's fault. They differ in how long it takes to be sure.
    UNPROVEN = auto()
    UNLIKELY = auto()
    EXCUSED = auto()


@dataclass(frozen=True)
class Objection:
    weight: Weight
    reason: str  # for the wait
    warning: str = ""  # for when the launch goes on in spite of it


def _stands(objection: Objection, refreshing: bool, timing: Timing) -> bool:
    action, settings, weight = timing.action, timing.settings, objection.weight
    is_strict = refreshing or settings.strict_launches
    if weight is Weight.UNFIT or (is_strict and weight in (Weight.IMPAIRED, Weight.SHARED)):
        return True
    if weight is Weight.EXCUSED or timing.is_overdue or objection.warning in action.warnings:
        return False
    tolerance = {
        Weight.IMPAIRED: settings.launch_timeout_seconds,
        Weight.UNPROVEN: settings.durations.for_first_pods,
    }.get(weight, settings.durations.for_unlikely_mend)
    # A node that joined late has not been tried for long.
    since = max(action.phase_started_at, action.launch.node_ready_at or timing.now)
    return timing.now < since + tolerance


def weigh(
    objections: list[Objection], node: Node | None, refreshing: bool, timing: Timing
) -> Decision:
    """Waits or gives up. It goes on to the next phase once no objection holds the launch."""
    standing = [each for each in objections if _stands(each, refreshing, timing)]
    warnings = [Warn(each.warning) for each in objections if each not in standing]
    reason = joined(objection.reason for objection in standing)
    if standing and timing.is_overdue:
        return give_up(reason, node, timing)
    return do(*warnings, then=Wait(reason) if standing else Next())


def give_up(reason: str, node: Node | None, timing: Timing) -> Decision:
    abandons = timing.settings.on_launch_timeout == "abandon"
    return withdraw(reason, timing) if abandons else let_in_unverified(reason, node)


def let_in_unverified(reason: str, node: Node | None) -> Decision:
    warning = f"let in unverified at the deadline while {reason}"
    if node and node.is_ready:
        return do(Warn(warning), remember(fault=storable(warning)), then=Next(Phase.ADMIT))
    # The sweep removes our marks once it is Ready.
    return do(Warn(warning), then=Finish(Outcome.UNVERIFIED, warning))


def withdraw(fault: str, timing: Timing) -> Decision:
    """The node may already take traffic, so it leaves like any other before it is abandoned."""
    clock = Clock(started_at=timing.now, runs_until=timing.action.chain.leased_until or None)
    given_up = remember(gave_up_at=timing.now, held_since=None, fault=storable(fault), clock=clock)
    return do(given_up, then=Next(Phase.CORDON))
