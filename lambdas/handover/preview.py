"""Says what a step would do, by running the same decisions and performing none of them."""

from handover import phases
from handover.decide import deadlines
from handover.decide.verdicts import Evict, Finish, Next, Remember, Reserve, Wait
from handover.phases.step import Step


def next_step(step: Step) -> list[str]:
    """Each line completes the sentence "It would ..."."""
    lines: list[str] = []
    while True:
        decision = phases.decide(step)
        if isinstance(wait := decision.then, Wait) and not decision.effects:
            escalation = deadlines.escalate(wait, None, step.action, step.settings, step.now)
            decision = escalation or decision
        for effect in decision.effects:
            if isinstance(effect, Remember):
                step.action = step.action.but(**effect.changes)
            elif isinstance(effect, Evict):
                refusal = step.services.cluster.evict(effect.pod, dry_run=True)
                lines.append(f"try to {effect} ({refusal})" if refusal else str(effect))
            elif not isinstance(effect, Reserve):
                lines.append(str(effect))
        match decision.then:
            case Next(phase):
                following = phase or step.action.phase.following
                step.action = step.action.but(phase=following, phase_started_at=step.now)
            case Wait(reason):
                return [*lines, f"come back later, {reason}"]
            case Finish(outcome, reason):
                return [*lines, f"complete the hook with {outcome.hook_result}: {reason}"]
            case _ if lines:
                return [*lines, "look again at what is left"]
