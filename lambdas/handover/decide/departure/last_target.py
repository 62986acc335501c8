"""What to do when deregistering a node would leave too little serving.

Three things are kept: a load balancer's last healthy target, a zone's last where cross-zone is off,
and the PodDisruptionBudget of pods that would lose their traffic long before their eviction.

If a node has more of a Local Service's pods than can be spared, they move one by one while the rest
serve. A zone that no other pod can serve loses its target, with a warning.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from handover.decide import durations
from handover.decide.departure import last_pod, pods
from handover.decide.departure.last_pod import Prospect
from handover.decide.verdicts import Again, Decision, Effect, Evict, Wait, Warn, do, surging
from handover.model.action import Action
from handover.model.balancers import Balancer, Health, Reading
from handover.model.controllers import DisruptionBudget
from handover.model.drain_queue import behind
from handover.model.objects import Pod
from handover.model.workloads import Shortfall
from handover.settings import Settings
from handover.text import summary


@dataclass(frozen=True)
class Host:
    instance_id: str  # empty if it is not known
    zone: str = ""
    is_cordoned: bool = False
    is_ready: bool = True
    has_left: bool = False  # Handover has taken it out of its load balancers


@dataclass(frozen=True)
class LocalEndpoints:
    """The pods behind a Local Service, which decide where its targets can be healthy."""

    here: tuple[Pod, ...] = ()  # serving on the leaving node
    idle_here: tuple[Pod, ...] = ()  # on it too, but unready or stopping
    elsewhere: tuple[Pod, ...] = ()  # in any state, unscheduled ones too
    serving_instances: frozenset[str] = frozenset()
    is_replicated: bool = False
    has_room: bool = False
    replicas: int = 0
    hosts: Mapping[str, Host] = field(
        default_factory=dict
    )  # by node name, as far as they were read
    budget: DisruptionBudget | None = None
    budgeted: tuple[Pod, ...] = ()  # all that serve under that budget
    shortfall: Shortfall = field(default_factory=Shortfall)

    @property
    def spare(self) -> Pod | None:
        """A pod to move first. With all of them here, no other target can turn healthy."""
        if self.elsewhere or any(pod.is_deleting for pod in self.idle_here):
            return None
        return next(iter((*self.idle_here, *self.here[1:])), None)

    @property
    def lacks_pods(self) -> bool:
        everywhere = (*self.here, *self.idle_here, *self.elsewhere)
        owned = sum(not (pod.is_deleting or pod.surged_from) for pod in everywhere)
        return owned < (self.replicas or 2 * self.is_replicated)


@dataclass(frozen=True)
class TargetContext:
    balancer: Balancer
    reading: Reading
    endpoints: LocalEndpoints
    zone: str  # empty unless this is the last target of its zone
    target_is_starting: bool
    node_can_come: bool
    can_surge: bool
    nodes_ahead: frozenset[str]
    action: Action
    settings: Settings
    now: float
    awaits_new_targets: bool = False  # a refresh's new nodes have yet to show up in the balancer
    launching: frozenset[str] = frozenset()  # instance ids

    def prospect(self, sibling: Pod) -> Prospect:
        grounds = self.endpoints.shortfall, self.action, self.settings, self.now
        return last_pod.prospect(sibling, self.pod, *grounds)

    @property
    def pod(self) -> Pod:
        return self.endpoints.here[0]

    @property
    def scope(self) -> str:
        return f"zone {self.zone} of {self.balancer}" if self.zone else str(self.balancer)


@dataclass(frozen=True)
class Remedy:
    """With nothing set, the node goes all the same."""

    wait: str = ""
    blocked: bool = False
    move_first: Pod | None = None
    surge: Pod | None = None
    warning: str = ""


def keep_target(context: TargetContext) -> Remedy:
    """Decides what to do about the last target of a load balancer, or of a zone."""
    if not context.endpoints.here or context.pod.stays_with_node:
        if context.target_is_starting or context.awaits_new_targets:
            return _wait(context, blocked=True)
        return _wait(context) if context.node_can_come else Remedy()
    return next(remedy for rule in POD_RULES if (remedy := rule(context)))


def _is_waived(context: TargetContext) -> Remedy | None:
    return Remedy() if pods.waives_keep_last(context.pod) else None


def _nowhere_to_go(context: TargetContext) -> Remedy | None:
    endpoints = context.endpoints
    grounds = endpoints.shortfall, context.action, context.settings, context.now
    if context.node_can_come and endpoints.shortfall.is_kept and not context.can_surge:
        return _wait(context, blocked=True)
    has_room = endpoints.has_room or context.node_can_come
    if endpoints.is_replicated and not has_room:
        has_room = last_pod.may_get_a_node(endpoints.elsewhere, *grounds)
    return Remedy() if pods.late_pod_limit_reached(context.action) or not has_room else None


def _all_pods_are_here(context: TargetContext) -> Remedy | None:
    return Remedy(move_first=context.endpoints.spare) if context.endpoints.spare else None


def _can_surge(context: TargetContext) -> Remedy | None:
    return Remedy(surge=context.pod) if context.can_surge else None


def _was_surged(context: TargetContext) -> Remedy | None:
    if not context.pod.surged_from:
        return None
    may_serve = not context.zone or context.endpoints.lacks_pods or _coming_siblings(context)
    is_awaited = may_serve and pods.awaits_surge(context.action, context.settings, context.now)
    return _wait(context) if is_awaited else Remedy()


def _is_behind_another_node(context: TargetContext) -> Remedy | None:
    """Waits for a sibling on a node ahead. If that cannot move, its node is the blocked one."""
    moving = (
        pod for pod in context.endpoints.elsewhere if pod.spec.node_name in context.nodes_ahead
    )
    awaited = [pod for pod in moving if _is_in_zone(pod, context)]
    return Remedy(_wait(context).wait + behind(awaited)) if awaited else None


def _a_sibling_can_serve(context: TargetContext) -> Remedy | None:
    endpoints = context.endpoints
    coming = _coming_siblings(context)
    if not (coming or endpoints.lacks_pods or any(pod.is_deleting for pod in endpoints.idle_here)):
        return None
    is_sure = any(_zone_of(pod, context) == context.zone for pod in coming) or not context.zone
    if not is_sure and not pods.is_early(context.action, context.settings, context.now):
        return None  # it has not been scheduled, and may never be in this zone
    is_expected = not coming or any(
        pod.is_serving or context.prospect(pod) is Prospect.EXPECTED for pod in coming
    )
    has_node = endpoints.has_room or endpoints.shortfall.in_refresh
    return _wait(context, blocked=is_sure and has_node and is_expected)


def _a_sibling_may_yet_be_registered(context: TargetContext) -> Remedy | None:
    if context.zone or not any(pod.is_serving for pod in context.endpoints.elsewhere):
        return None
    if context.awaits_new_targets:
        return _wait(context, blocked=True)
    settled_at = context.action.phase_started_at + durations.for_controller(context.settings)
    return _wait(context) if context.now < settled_at else None


def _nothing_can_help(context: TargetContext) -> Remedy:
    if context.zone:
        return Remedy()
    # Nothing else can serve until it goes, so evicting first gives the shortest gap.
    warning = (
        f"pod {context.pod} is the only one behind {context.scope}, "
        "so requests will fail as it moves"
    )
    return Remedy(move_first=context.pod, warning=warning)


# For a target that is healthy because of a pod that can move. The first that applies decides.
POD_RULES: tuple[Callable[[TargetContext], Remedy | None], ...] = (
    _is_waived,
    _nowhere_to_go,
    _all_pods_are_here,
    _can_surge,
    _was_surged,
    _is_behind_another_node,
    _a_sibling_can_serve,
    _a_sibling_may_yet_be_registered,
    _nothing_can_help,
)


def keep_budget(context: TargetContext) -> Remedy | None:
    """None if the budget can spare this node's pods, besides those of the nodes ahead."""
    budget, endpoints = context.endpoints.budget, context.endpoints
    if budget is None or not (endpoints.has_room or context.node_can_come):
        return None
    own = [pod for pod in endpoints.here if budget.covers(pod)]
    others = [pod for pod in endpoints.budgeted if pod.uid not in {own_pod.uid for own_pod in own}]
    staying = sum(not _is_cut_off(pod, context) for pod in others)
    if staying >= budget.desired_healthy or pods.late_pod_limit_reached(context.action):
        return None
    if context.can_surge:
        return Remedy(surge=context.pod)
    never_fits = len(own) > budget.expected_pods - budget.desired_healthy
    if never_fits and len(own) > 1 and staying + len(own) > budget.desired_healthy:
        return Remedy(move_first=own[-1])  # the others here serve on meanwhile
    counts = f"needs {budget.desired_healthy} serving, would have {staying}"
    queued = behind(pod for pod in others if pod.spec.node_name in context.nodes_ahead)
    return Remedy(f"waiting for PodDisruptionBudget {budget}: {counts}{queued}", blocked=not queued)


def _is_cut_off(pod: Pod, context: TargetContext) -> bool:
    """Its node is ahead in the drain queue, or is not a healthy target yet, or any more."""
    host = context.endpoints.hosts.get(pod.spec.node_name, Host(""))
    states = {target.health for target in context.reading.of(host.instance_id)}
    is_awaited = bool(states) or host.instance_id in context.launching
    is_out = (is_awaited or host.has_left) and Health.HEALTHY not in states
    return is_out or pod.spec.node_name in context.nodes_ahead


def decide(
    remedies: list[Remedy], refusals: Mapping[str, str], action: Action, now: float
) -> Decision | None:
    """Harmless moves come first, then waits, and only then a move that leaves a gap."""
    if surges := {remedy.surge.uid: remedy.surge for remedy in remedies if remedy.surge}:
        return do(*surging(surges.values(), action, now), then=Again())
    moves = {remedy.move_first.uid: remedy for remedy in remedies if remedy.move_first}
    allowed = [remedy for uid, remedy in moves.items() if uid not in refusals]
    if harmless := [remedy for remedy in allowed if not remedy.warning]:
        return _move(harmless)
    refused = [refusals[uid] for uid in moves if uid in refusals]
    if waits := [remedy.wait for remedy in remedies if remedy.wait] + refused:
        blocked = bool(refused) or any(remedy.blocked for remedy in remedies)
        return do(then=Wait(summary(waits), blocked=blocked))
    return _move(allowed) if allowed else None


def _coming_siblings(context: TargetContext) -> list[Pod]:
    """The siblings that are on their way to being a healthy target where one is needed."""

    def is_coming(pod: Pod) -> bool:
        if not pod.is_serving:
            return not pod.is_deleting and context.prospect(pod) is not Prospect.NONE
        host = context.endpoints.hosts.get(pod.spec.node_name)
        is_joining = host and host.instance_id in context.launching and not host.is_cordoned
        # Its node has yet to be registered, or there is no telling which target is its.
        may_show_up = is_joining or (host and not host.instance_id)
        if may_show_up and pods.is_early(context.action, context.settings, context.now):
            return True
        states = (
            {target.health for target in context.reading.of(host.instance_id)} if host else set()
        )
        return bool(states & {Health.INITIAL, Health.UNHEALTHY, Health.UNHEALTHY_DRAINING})

    siblings = (*context.endpoints.elsewhere, *context.endpoints.idle_here)
    return [pod for pod in siblings if _is_in_zone(pod, context) and is_coming(pod)]


def _zone_of(pod: Pod, context: TargetContext) -> str:
    host = context.endpoints.hosts.get(pod.spec.node_name)
    return host.zone if host else ""


def _is_in_zone(pod: Pod, context: TargetContext) -> bool:
    return not context.zone or not pod.spec.node_name or _zone_of(pod, context) == context.zone


def _move(remedies: list[Remedy]) -> Decision:
    effects: list[Effect] = [Warn(remedy.warning) for remedy in remedies if remedy.warning]
    effects += [Evict(remedy.move_first) for remedy in remedies if remedy.move_first]
    return do(*effects, then=Again())


def _wait(context: TargetContext, *, blocked: bool = False) -> Remedy:
    return Remedy(f"waiting for another healthy target in {context.scope}", blocked)
