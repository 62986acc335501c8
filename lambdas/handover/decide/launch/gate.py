"""How much an objection to a new node weighs, and what then becomes of its launch.

During a refresh the old node is still there, so doubt counts against the new one. At other times
the new node is capacity that someone needs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from handover.decide import deadlines
from handover.decide.effects import Warn, remember
from handover.decide.verdicts import Decision, Finish, Next, Wait, do
from handover.model.action import Action, Outcome, Phase
from handover.model.clock import Clock
from handover.model.objects import Node
from handover.settings import Settings
from handover.text import joined, storable


@dataclass(frozen=True)
class Tolerance:
    seconds: Callable[[Settings], float]  # for which the objection holds the launch
    abandons: bool = False  # otherwise the launch then goes on, with a warning


AT_ONCE = Tolerance(lambda settings: 0)
BRIEFLY = Tolerance(lambda settings: settings.durations.for_unlikely_mend)
A_WHILE = Tolerance(lambda settings: settings.durations.for_first_pods)
AT_DEADLINE = Tolerance(lambda settings: settings.launch_timeout_seconds)
ABANDON = Tolerance(AT_DEADLINE.seconds, abandons=True)


class Weight(Enum):
    """Each value is a pair of tolerances: during a refresh of the group, and at other times."""

    UNFIT = ABANDON, ABANDON
    IMPAIRED = ABANDON, AT_DEADLINE
    SHARED = ABANDON, BRIEFLY  # its peers have the same trouble
    # These are not the node's fault. They differ in how long it takes to be sure.
    UNPROVEN = A_WHILE, A_WHILE
    UNLIKELY = BRIEFLY, BRIEFLY
    EXCUSED = AT_ONCE, AT_ONCE


@dataclass(frozen=True)
class Objection:
    weight: Weight
    reason: str  # for the wait
    warning: str = ""  # for when the launch goes on in spite of it


@dataclass(frozen=True)
class LaunchAssessment:
    objections: Sequence[Objection]
    action: Action
    settings: Settings
    now: float

    @property
    def is_overdue(self) -> bool:
        return self.now >= deadlines.deadline(self.action, self.settings, self.now)

    def stands(self, objection: Objection, refreshing: bool) -> bool:
        action, (strict, lenient) = self.action, objection.weight.value
        tolerance: Tolerance = strict if refreshing or self.settings.strict_launches else lenient
        if tolerance.abandons:
            return True
        if self.is_overdue or objection.warning in action.warnings:
            return False
        # A node that joined late has not been tried for long.
        since = max(action.phase_started_at, action.launch.node_ready_at or self.now)
        return self.now < since + tolerance.seconds(self.settings)


def weigh(
    assessment: LaunchAssessment, node: Node | None, refreshing: bool, passed: Decision
) -> Decision:
    """Waits, gives up, or returns `passed` once no objection holds the launch."""
    standing = [each for each in assessment.objections if assessment.stands(each, refreshing)]
    waived = [objection for objection in assessment.objections if objection not in standing]
    warnings = [Warn(objection.warning) for objection in waived]
    if not standing:
        return passed.after(*warnings)
    reason = joined([objection.reason for objection in standing])
    if assessment.is_overdue:
        return give_up(reason, node, assessment.action, assessment.settings, assessment.now)
    return do(*warnings, then=Wait(reason))


def give_up(
    reason: str, node: Node | None, action: Action, settings: Settings, now: float
) -> Decision:
    if settings.on_launch_timeout == "abandon":
        return withdraw(reason, action, now)
    warning = f"let in unverified at the deadline while {reason}"
    if node and node.is_ready:
        return do(Warn(warning), remember(fault=storable(warning)), then=Next(Phase.ADMIT))
    # The sweep removes our marks once it is Ready.
    return do(Warn(warning), then=Finish(Outcome.UNVERIFIED, warning))


def withdraw(fault: str, action: Action, now: float) -> Decision:
    """The node may already take traffic, so it leaves like any other before it is abandoned."""
    clock = Clock(started_at=now, runs_until=action.chain.leased_until or None)
    given_up = remember(gave_up_at=now, held_since=None, fault=storable(fault), clock=clock)
    return do(given_up, then=Next(Phase.CORDON))
