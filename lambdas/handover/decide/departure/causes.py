"""Why a node is leaving, and which rules then apply. A new cause is a new row here."""

from dataclasses import dataclass

from handover.model.action import Action, Outcome, Transition


@dataclass(frozen=True)
class Cause:
    awaits_node: bool = False  # the group replaces it, and there is time to wait for that
    is_routine: bool = False  # the drain timeout's alarm and policy apply
    outcome: Outcome | None = None  # if it always ends the same way


TERMINATION = Cause(awaits_node=True, is_routine=True)
ROOT_VOLUME_SWAP = Cause(is_routine=True)
SPOT = Cause(outcome=Outcome.INTERRUPTED)
WITHDRAWN_LAUNCH = Cause(outcome=Outcome.ABANDONED)
RECLAIMED_LAUNCH = Cause(outcome=Outcome.RECLAIMED)


def of(action: Action) -> Cause:
    """Derived rather than stored, so that it is the same under any release."""
    is_reclaimed = action.hook.reclaim_at is not None
    if action.transition is Transition.LAUNCH:
        return RECLAIMED_LAUNCH if is_reclaimed else WITHDRAWN_LAUNCH
    if is_reclaimed:
        return SPOT
    return (
        ROOT_VOLUME_SWAP
        if action.hook.wait_state.startswith("ReplacingRootVolume")
        else TERMINATION
    )
