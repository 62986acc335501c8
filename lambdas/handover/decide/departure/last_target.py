"""What to do when deregistering a node would leave too little serving.

Three things are kept: a load balancer's last healthy target, a zone's last where cross-zone is off,
and the PodDisruptionBudget of pods that would lose their traffic long before their eviction.

If a node has more of a Local Service's pods than can be spared, they move one by one while the rest
serve. A zone that no other pod can serve loses its target, with a warning.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from handover.decide.departure import obstacles, pods, replacement
from handover.decide.departure.replacement import EXPECTED, NEVER
from handover.decide.effects import Effect, Evict, Warn, surging
from handover.decide.verdicts import Again, Decision, Wait, do
from handover.model.action import Action
from handover.model.balancers import Balancer, Health, Reading
from handover.model.controllers import DisruptionBudget
from handover.model.drain_queue import behind
from handover.model.losses import Obstacle
from handover.model.objects import Pod
from handover.model.workloads import Room, Workload
from handover.settings import Settings
from handover.text import joined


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
    workload: Workload = field(default_factory=lambda: Workload("", 0))  # with all that it selects
    serving_instances: frozenset[str] = frozenset()
    hosts: Mapping[str, Host] = field(default_factory=dict)  # those that were read, by name
    budget: DisruptionBudget | None = None
    budgeted: tuple[Pod, ...] = ()  # all that serve under that budget
    selects_replacements: bool = True  # false for a Service that is for one pod alone

    @property
    def spare(self) -> Pod | None:
        """A pod to move first. With all of them here, no other target can turn healthy."""
        first = self.here[0]
        others = [pod for pod in self.workload.pods if pod.uid != first.uid]
        if any(pod.is_deleting or pod.spec.node_name != first.spec.node_name for pod in others):
            return None
        return min(others, key=lambda pod: pod.is_serving, default=None)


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
    obstacle: Obstacle | None = None


def keep_target(context: TargetContext) -> Remedy:
    """Decides what to do about the last target of a load balancer, or of a zone."""
    endpoints, waiting = context.endpoints, f"waiting for another healthy target in {context.scope}"
    if not endpoints.here or context.pod.stays_with_node:
        is_expected = context.target_is_starting or context.awaits_new_targets
        return Remedy(waiting, is_expected) if is_expected or context.node_can_come else Remedy()
    pod, timing = context.pod, (context.action, context.settings, context.now)
    if pods.waives_keep_last(pod):
        return Remedy()
    case = replacement.Case(pod, endpoints.workload, context.nodes_ahead, *timing)
    if context.can_surge or not case.is_kept_for_a_node:
        if pods.late_pod_limit_reached(context.action) or case.now >= replacement.room_until(case):
            return Remedy()
        if endpoints.spare:
            return Remedy(move_first=endpoints.spare)
        if context.can_surge:
            return Remedy(surge=pod)
    if outlook := replacement.outlook(case, partial(_is_target_by, context, case.patience)):
        return Remedy(
            waiting + outlook.behind, outlook.is_blocked, obstacle=obstacles.of_pod(pod, waiting)
        )
    if context.zone or pod.surged_from:
        return Remedy()
    # Nothing else can serve until it goes, so evicting first gives the shortest gap.
    warning = f"pod {pod} is the only one behind {context.scope}, so requests will fail as it moves"
    return Remedy(move_first=pod, warning=warning)


def _is_target_by(context: TargetContext, patience: float, sibling: Pod | None) -> float:
    """Until when the sibling's node may turn into a healthy target where one is needed."""
    if sibling is None or not sibling.spec.node_name:
        return patience if context.zone else EXPECTED  # it may never land in this zone
    name = sibling.spec.node_name
    host = context.endpoints.hosts.get(name)
    if sibling in context.endpoints.here or context.zone not in ("", host and host.zone):
        return NEVER
    healths = {t.health for t in context.reading.of(host.instance_id)} if host else set()
    is_checked = healths & {Health.INITIAL, Health.UNHEALTHY, Health.UNHEALTHY_DRAINING}
    is_moving = not sibling.is_serving or name in context.nodes_ahead
    if is_moving or is_checked or context.awaits_new_targets:
        return EXPECTED
    # Its node has yet to be registered, or there is no telling which target is its.
    is_joining = host and host.instance_id in context.launching and not host.is_cordoned
    shows_by = patience if is_joining or (host and not host.instance_id) else NEVER
    settled_at = context.action.phase_started_at + context.settings.durations.for_controller
    return shows_by if context.zone else max(shows_by, settled_at)


def keep_budget(context: TargetContext) -> Remedy | None:
    """None if the budget can spare this node's pods, besides those of the nodes ahead."""
    budget, endpoints = context.endpoints.budget, context.endpoints
    if budget is None or endpoints.workload.room is Room.NONE:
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
    wait = f"waiting for PodDisruptionBudget {budget}: {counts}{queued}"
    obstacle = replace(obstacles.of_pod(context.pod, wait), holder=budget, is_of_budget=False)
    return Remedy(wait, blocked=not queued, obstacle=obstacle)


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
        found = [remedy.obstacle for remedy in remedies if remedy.blocked and remedy.obstacle]
        stuck = (
            r.move_first for r in moves.values() if r.move_first and r.move_first.uid in refusals
        )
        found += (obstacles.of_pod(pod, refusals[pod.uid]) for pod in stuck)
        return do(then=Wait(joined(waits), blocked=blocked, obstacles=tuple(found)))
    return _move(allowed) if allowed else None


def _move(remedies: list[Remedy]) -> Decision:
    effects: list[Effect] = [Warn(remedy.warning) for remedy in remedies if remedy.warning]
    effects += [Evict(r.move_first, at_once=bool(r.warning)) for r in remedies if r.move_first]
    return do(*effects, then=Again())
