"""Which team's object holds a drain, what that team can do, and when it is told."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from handover.decide import losses
from handover.decide.timing import Timing
from handover.decide.verdicts import Disposition, Verdict, Wait, WaitKind
from handover.model.losses import Loss, Obstacle
from handover.model.objects import Pod

MOST_IN_NAMESPACE, MOST_AT_ONCE = 5, 50
BUDGET = "waiting for PodDisruptionBudget"
# By a sign in the reason for the pod's wait.
REMEDIES = (
    (BUDGET, "get all of its pods Ready, add a replica, or let it allow one more disruption"),
    ("more than one PodDisruptionBudget", "narrow the budgets' selectors until one is left"),
    ("waiting for another", f"find out why no other replica serves, or {losses.ACCEPT_GAP}"),
    ("waiting for the other members", f"mend the member that is down, or {losses.ACCEPT_GAP}"),
    (" to finish", f"let it end, or {losses.LET_GO}"),
    ("", "have the operator or webhook that guards it let it go, or delete it yourself"),
)


def of_pod(pod: Pod, reason: str) -> Obstacle:
    remedy = next(remedy for sign, remedy in REMEDIES if sign in reason)
    return Obstacle(pod, f"the drain is {reason}", remedy, is_of_budget=reason.startswith(BUDGET))


def among(verdicts: Iterable[Verdict], found: Sequence[Loss]) -> Iterator[Obstacle]:
    """A pod that stays for a loss is told of that, unless it is its claim that is in the way."""
    yield from (loss.obstacle for loss in found)
    explained = {loss.pod.uid for loss in found if loss.pod}
    for verdict in (verdict for verdict in verdicts if verdict.pod.uid not in explained):
        if verdict.blocked or verdict.disposition is Disposition.FINISHING:
            yield of_pod(verdict.pod, verdict.reason)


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
