"""Why a node is leaving, and on what terms. A new cause is a new row, not a new branch."""

from dataclasses import dataclass

from handover.decide.verdicts import Finish
from handover.model.action import Action, Outcome, Transition


@dataclass(frozen=True)
class Cause:
    awaits_node: bool = False  # the group replaces it, and there is time to wait for that
    is_routine: bool = False  # the drain timeout's alarm and policy apply
    takes_turns: bool = True  # to be forced out
    ending: Finish | None = None  # if it always ends the same way


TERMINATION = Cause(awaits_node=True, is_routine=True)
ROOT_VOLUME_SWAP = Cause(is_routine=True)
SPOT = Cause(
    takes_turns=False, ending=Finish(Outcome.INTERRUPTED, "drained ahead of a Spot interruption")
)
WITHDRAWN_LAUNCH = Cause(ending=Finish(Outcome.ABANDONED, "gave up {fault}"))
RECLAIMED_LAUNCH = Cause(takes_turns=False, ending=Finish(Outcome.RECLAIMED, "gave up {fault}"))


def of(action: Action) -> Cause:
    """Derived rather than stored, so that it is the same under any release."""
    is_reclaimed = action.reclaim_at is not None
    if action.transition is Transition.LAUNCH:
        return RECLAIMED_LAUNCH if is_reclaimed else WITHDRAWN_LAUNCH
    if is_reclaimed:
        return SPOT
    return ROOT_VOLUME_SWAP if action.wait_state.startswith("ReplacingRootVolume") else TERMINATION
