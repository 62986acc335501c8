"""What to do when the leaving node is a load balancer's last healthy target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from handover.decide.verdicts import Again, Decision, Effect, Evict, Wait, Warn, do
from handover.model.balancers import Balancer
from handover.model.objects import Pod
from handover.text import summary


@dataclass(frozen=True)
class Backing:
    """The pods behind a Local Service, which decide where its targets can be healthy."""

    here: tuple[Pod, ...] = ()  # serving on the leaving node
    idle_here: tuple[Pod, ...] = ()  # on it too, but unready or stopping
    elsewhere: tuple[Pod, ...] = ()  # in any state, unscheduled ones too
    serving_instances: frozenset[str] = frozenset()
    is_replicated: bool = False
    has_room: bool = False

    @property
    def spare(self) -> Pod | None:
        """With all of them here, nothing can turn healthy elsewhere until this one moves."""
        if self.elsewhere or any(pod.is_deleting for pod in self.idle_here):
            return None
        return next(iter((*self.idle_here, *self.here[1:])), None)


@dataclass(frozen=True)
class Case:
    balancer: Balancer
    backing: Backing | None
    target_can_come: bool
    newcomer: bool
    awaits_surge: bool
    is_tired: bool


@dataclass(frozen=True)
class Remedy:
    """With nothing set, the node goes all the same."""

    wait: str = ""
    move_first: Pod | None = None
    warning: str = ""


def remedy(case: Case) -> Remedy:
    backing = case.backing
    if backing is None or backing.here[0].stays_with_node:
        return _wait_if(case.target_can_come, case)
    return next(found for rule in POD_RULES if (found := rule(case, backing)))


def _nowhere_to_go(case: Case, backing: Backing) -> Remedy | None:
    return Remedy() if case.is_tired or not (backing.has_room or case.newcomer) else None


def _all_pods_are_here(case: Case, backing: Backing) -> Remedy | None:
    return Remedy(move_first=backing.spare) if backing.spare else None


def _was_surged(case: Case, backing: Backing) -> Remedy | None:
    return _wait_if(case.awaits_surge, case) if backing.here[0].surged_from else None


def _has_siblings(case: Case, backing: Backing) -> Remedy | None:
    has_siblings = backing.elsewhere or backing.idle_here or backing.is_replicated
    return Remedy(_reason(case)) if has_siblings else None


def _is_the_only_pod(case: Case, backing: Backing) -> Remedy:
    """Its replacement cannot start until it goes, so evicting first gives the shortest gap."""
    pod = backing.here[0]
    warning = f"pod {pod} is the only one behind {case.balancer}, so requests will fail as it moves"
    return Remedy(move_first=pod, warning=warning)


# For a target that is healthy because of a pod that can move. The first that applies decides.
POD_RULES: tuple[Callable[[Case, Backing], Remedy | None], ...] = (
    _nowhere_to_go,
    _all_pods_are_here,
    _was_surged,
    _has_siblings,
    _is_the_only_pod,
)


def decide(remedies: list[Remedy], refusals: Mapping[str, str]) -> Decision | None:
    """Harmless moves come first, then waits, and only then a move that leaves a gap."""
    moves = {found.move_first.uid: found for found in remedies if found.move_first}
    allowed = [found for uid, found in moves.items() if uid not in refusals]
    if harmless := [found for found in allowed if not found.warning]:
        return _move(harmless)
    waits = [found.wait for found in remedies if found.wait]
    waits += [refusals[uid] for uid in moves if uid in refusals]
    if waits:
        return do(then=Wait(summary(waits), blocked=True))
    return _move(allowed) if allowed else None


def _move(remedies: list[Remedy]) -> Decision:
    effects: list[Effect] = [Warn(found.warning) for found in remedies if found.warning]
    effects += [Evict(found.move_first) for found in remedies if found.move_first]
    return do(*effects, then=Again())


def _wait_if(condition: bool, case: Case) -> Remedy:
    return Remedy(_reason(case)) if condition else Remedy()


def _reason(case: Case) -> str:
    return f"waiting for another healthy target in {case.balancer}"
