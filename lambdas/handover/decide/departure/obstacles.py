"""Which team's object holds a drain, what that team can do, and when it is told."""

from collections import Counter
from collections.abc import Iterable, Sequence

from handover.decide import losses
from handover.decide.timing import Timing
from handover.decide.verdicts import Disposition, Verdict, Wait, WaitKind
from handover.model.losses import Loss, Obstacle
from handover.model.objects import Pod
from handover.text import SEPARATOR

MOST_IN_NAMESPACE, MOST_AT_ONCE = 5, 50
BUDGET = "waiting for PodDisruptionBudget"
# For the obstacles that a drain meets as it goes, by a sign in the reason for its wait.
REMEDIES = (
    (BUDGET, "get all of its pods Ready, add a replica, or let it allow one more disruption"),
    ("more than one PodDisruptionBudget", "narrow the budgets' selectors until one is left"),
    ("waiting for another healthy", "find out why no other node or replica turns healthy there"),
    ("waiting for another pod", f"let a replacement start, or {losses.ACCEPT_GAP}"),
    ("waiting for the other members", f"mend the member that is down, or {losses.ACCEPT_GAP}"),
    (" to finish", f"let it end, or {losses.LET_GO}"),
)


def remedy_for(reason: str) -> str | None:
    return next((remedy for sign, remedy in REMEDIES if sign in reason), None)


def with_remedy(reason: str) -> str:
    """The clause that has a remedy comes first, so that people see it in a brief text too."""
    clauses, remedy = reason.split(SEPARATOR), remedy_for(reason)
    first, *rest = sorted(clauses, key=lambda clause: remedy_for(clause) != remedy)
    return SEPARATOR.join([f"{first} (to go on, {remedy})", *rest]) if remedy else reason


def of_pod(pod: Pod, reason: str) -> Obstacle:
    otherwise = "have the operator or webhook that guards it let it go, or delete it yourself"
    return Obstacle(pod, f"the drain is {reason}", remedy_for(reason) or otherwise)


def among(verdicts: Iterable[Verdict], found: Sequence[Loss]) -> tuple[Obstacle, ...]:
    """A pod that stays for a loss is told of that, unless it is its claim that is in the way."""
    explained = {loss.pod.uid for loss in found if loss.pod}
    stuck = (v for v in verdicts if v.blocked or v.disposition is Disposition.FINISHING)
    return (*found, *(of_pod(v.pod, v.reason) for v in stuck if v.pod.uid not in explained))


def worth_telling(wait: Wait, timing: Timing) -> list[Obstacle]:
    """A budget that is shut for a moment is no news."""
    lasted = timing.waited(is_blocked=wait.blocked)
    # With no node left to move to, no team is to blame.
    is_due = lasted >= timing.durations.until_blocked and wait.kind is not WaitKind.STRANDED
    return [obstacle for obstacle in wait.obstacles if is_due or obstacle.is_lasting]


def first_few(obstacles: Iterable[Obstacle]) -> list[Obstacle]:
    """One for each object. A team with very many does not crowd the others out."""
    told: Counter[str] = Counter()
    few = []
    for obstacle in {(type(o.holder), str(o.holder)): o for o in obstacles}.values():
        told[obstacle.holder.namespace] += 1
        if told[obstacle.holder.namespace] <= MOST_IN_NAMESPACE:
            few.append(obstacle)
    return few[:MOST_AT_ONCE]
