"""The two sequences. Each phase here fetches what its rule in `decide` needs, and no more."""

from handover.decide.verdicts import Decision
from handover.phases import launch, termination
from handover.phases.step import Step

SEQUENCE = launch.SEQUENCE | termination.SEQUENCE


def decide(step: Step) -> Decision:
    return SEQUENCE[step.action.phase](step)
