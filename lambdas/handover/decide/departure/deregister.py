"""Takes a node's targets out, but never a group's last healthy one while another can come.

Three things are kept: a load balancer's last healthy target, a zone's last where cross-zone is off,
and the PodDisruptionBudget of pods that would lose their traffic long before their eviction.

If a node has more of a Local Service's pods than can be spared, they move one by one while the rest
serve. A zone that no other pod can serve loses its target, with a warning.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from handover.decide.departure import marks, obstacles, pods, replacement, targets
from handover.decide.departure.leaving import Leaving, TargetContext
from handover.decide.departure.replacement import EXPECTED, NEVER, Room
from handover.decide.effects import Deregister, Evict, Warn, remember, surging
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Next, Wait, WaitKind, do
from handover.model.action import Action, Transition
from handover.model.action_parts import Deregistration
from handover.model.balancers import Balancer, Health, Owner, Reading
from handover.model.drain_queue import behind
from handover.model.losses import Obstacle
from handover.model.objects import Node, Pod
from handover.names import EXCLUDED_TO_LEAVE, TEMPLATE_HASH_LABEL
from handover.text import joined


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
    endpoints, timing = context.endpoints, context.timing
    waiting = f"waiting for another healthy target in {context}"
    pod = next(iter(endpoints.here), None)
    if pod is None or pod.stays_with_node:
        is_expected = context.has_starting_target or context.awaits_new_targets
        can_come = timing.is_early and any(map(context.is_bringing_target, context.facts.groups))
        return Remedy(waiting, is_expected) if is_expected or can_come else Remedy()
    if pods.waives_keep_last(pod):
        return Remedy()
    case = replacement.Case(pod, endpoints.workload, context.facts.ahead.nodes, timing)
    if context.can_surge or not case.is_kept_for_a_node:
        if pods.late_pod_limit_reached(timing.action) or timing.now >= replacement.room_until(case):
            return Remedy()
        if endpoints.spare:
            return Remedy(move_first=endpoints.spare)
        if context.can_surge:
            return Remedy(surge=pod)
    if outlook := replacement.outlook(case, partial(_is_target_by, context)):
        obstacle = obstacles.of_pod(pod, waiting)
        return Remedy(waiting + outlook.behind, outlook.is_blocked, obstacle=obstacle)
    if context.zone or pod.surged_from:
        return Remedy()
    # Nothing else can serve until it goes, so evicting first gives the shortest gap.
    warning = f"pod {pod} is the only one behind {context}, so requests will fail as it moves"
    return Remedy(move_first=pod, warning=warning)


def _is_target_by(context: TargetContext, sibling: Pod | None) -> float:
    """Until when the sibling's node may turn into a healthy target where one is needed."""
    timing = context.timing
    if sibling is None or not (name := sibling.spec.node_name):
        # It may never land in this zone, but has a moment to, however late its turn to move came.
        moved_at = max(p.deletion_due or p.created_at for p in context.endpoints.workload.pods)
        lands_by = max(timing.patience, moved_at + timing.durations.for_controller)
        return lands_by if context.zone else EXPECTED
    host = context.endpoints.hosts.get(name)
    if sibling in context.endpoints.here or context.zone not in ("", host and host.zone):
        return NEVER
    healths = context.reading.healths(host.instance_id) if host else set()
    is_checked = healths & {Health.INITIAL, Health.UNHEALTHY, Health.UNHEALTHY_DRAINING}
    is_moving = not sibling.is_serving or name in context.facts.ahead.nodes
    # A later node keeps no Deployment's pod that gets no traffic, so this one must keep its own.
    is_dropped = name in context.facts.ahead.nodes_behind and TEMPLATE_HASH_LABEL in sibling.labels
    if is_moving or is_checked or is_dropped or context.awaits_new_targets:
        return EXPECTED
    # Its node has yet to be registered, or there is no telling which target is its.
    is_joining = host and context.is_launching(host.instance_id) and not host.unschedulable
    shows_by = timing.patience if is_joining or (host and not host.instance_id) else NEVER
    settled_at = timing.action.phase_started_at + timing.durations.for_controller
    return shows_by if context.zone else max(shows_by, settled_at)


def keep_budget(context: TargetContext) -> Remedy | None:
    """None if the budget can spare this node's pods, besides those of the nodes ahead."""
    budget, endpoints = context.endpoints.budget, context.endpoints
    if budget is None or endpoints.workload.room is Room.NONE:
        return None
    own = [pod for pod in endpoints.here if budget.selects(pod)]
    others = [pod for pod in endpoints.budgeted if pod.uid not in {own_pod.uid for own_pod in own}]
    staying = sum(not _is_cut_off(pod, context) for pod in others)
    if staying >= budget.desired_healthy or pods.late_pod_limit_reached(context.timing.action):
        return None
    if context.can_surge:
        return Remedy(surge=endpoints.here[0])
    never_fits = len(own) > budget.expected_pods - budget.desired_healthy
    if never_fits and len(own) > 1 and staying + len(own) > budget.desired_healthy:
        return Remedy(move_first=own[-1])  # the others here serve on meanwhile
    counts = f"needs {budget.desired_healthy} serving, would have {staying}"
    queued = behind(pod for pod in others if pod.spec.node_name in context.facts.ahead.nodes)
    wait = f"waiting for PodDisruptionBudget {budget}: {counts}{queued}"
    return Remedy(wait, blocked=not queued, obstacle=obstacles.of_pod(endpoints.here[0], wait))


def _is_cut_off(pod: Pod, context: TargetContext) -> bool:
    """Its node is ahead in the drain queue, or is not a healthy target yet, or any more."""
    host = context.endpoints.hosts.get(pod.spec.node_name, Node(name=""))
    states = context.reading.healths(host.instance_id)
    is_awaited = bool(states) or context.is_launching(host.instance_id)
    is_out = (is_awaited or host.exclusion == EXCLUDED_TO_LEAVE) and Health.HEALTHY not in states
    return is_out or pod.spec.node_name in context.facts.ahead.nodes


def hold_for(
    remedies: list[Remedy], refusals: Mapping[str, str], timing: Timing
) -> Decision | None:
    """Harmless moves come first, then waits, and only then a move that leaves a gap."""
    if surges := {remedy.surge.uid: remedy.surge for remedy in remedies if remedy.surge}:
        return do(*surging(surges.values(), timing.action, timing.now), then=Again())
    moves = {r.move_first.uid: (r.move_first, r.warning) for r in remedies if r.move_first}
    allowed = [move for uid, move in moves.items() if uid not in refusals]
    if harmless := [Evict(pod) for pod, warning in allowed if not warning]:
        return do(*harmless, then=Again())
    refused = [(pod, refusals[pod.uid]) for pod, _ in moves.values() if pod.uid in refusals]
    if waits := [remedy.wait for remedy in remedies if remedy.wait] + [why for _, why in refused]:
        blocked = bool(refused) or any(remedy.blocked for remedy in remedies)
        found = [remedy.obstacle for remedy in remedies if remedy.blocked and remedy.obstacle]
        found += (obstacles.of_pod(*each) for each in refused)
        return do(then=Wait(joined(waits), None, blocked, WaitKind.QUEUED, obstacles=tuple(found)))
    gaps = [Evict(pod, at_once=True) for pod, _ in allowed]
    return do(*(Warn(warning) for _, warning in allowed), *gaps, then=Again()) if gaps else None


def must_leave(balancer: Balancer, reading: Reading, node: Node | None, action: Action) -> bool:
    if reading.of(action.instance_id) or balancer.id in action.launch.registered:
        return True
    if not balancer.in_use:
        return False
    if action.transition is Transition.LAUNCH:
        # Its controller may have registered it too recently for ELB to show.
        return not balancer.is_ours and node is not None and not node.is_excluded
    # Someone else may have deregistered it a moment ago, and connections may still come.
    return balancer.owner is Owner.ATTACHED or (node is not None and node.is_excluded)


def decide(facts: Leaving, timing: Timing) -> Decision:
    contexts = [TargetContext(balancer, facts, timing) for balancer in facts.balancers]
    contexts = [context for context in contexts if context.serves and not facts.skips_target_waits]
    last_of = [context for context in contexts if context.zone or context.is_last]
    if facts.node and contexts and not timing.action.is_hurried:
        remedies = [*map(keep_target, last_of), *_keep_serving(facts, last_of)]
        remedies += filter(None, map(keep_budget, contexts))
        if hold := hold_for(remedies, facts.refusals, timing):
            return hold

    warnings = (Warn(f"{context} loses its last healthy target") for context in last_of)
    planned, ours = _plan(facts, timing)
    # The label goes first: without it, a controller would register the node again.
    label = marks.exclude(facts.node) if facts.node else ()
    return do(*warnings, remember(deregistrations=planned), *label, *ours, then=Next())


def _keep_serving(facts: Leaving, last_of: list[TargetContext]) -> Iterator[Remedy]:
    """A pod that stays on the node goes on being served."""
    for loss in facts.losses:
        if loss.pod and loss.pod.is_serving and pods.takes_local_traffic(loss.pod, facts.services):
            yield Remedy(str(loss), blocked=True, obstacle=loss)
    remaining = any(
        pod.is_serving
        and not (pod.stays_with_node or pods.takes_local_traffic(pod, facts.services))
        and any(service.selects(pod) for service in facts.services)
        for pod in facts.pods
    )
    for context in (c for c in last_of if remaining and not (c.zone or c.balancer.local_service)):
        yield Remedy(f"waiting for another healthy target in {context}", True)


def _plan(facts: Leaving, timing: Timing) -> tuple[tuple[Deregistration, ...], list[Deregister]]:
    action, now, ours = timing.action, timing.now, []
    planned = {departure.balancer: departure for departure in action.drain.deregistrations}
    leaves = [balancer for balancer in facts.balancers if balancer.id in facts.delays]
    controlled = sum(not balancer.is_ours for balancer in leaves)
    # An earlier step may have made some of the calls before it met the rate limit.
    done = {key for key, each in planned.items() if (each.since or 0) >= action.phase_started_at}
    for balancer in (balancer for balancer in leaves if balancer.id not in done):
        reading = facts.readings[balancer.id]
        own = reading.of(action.instance_id)
        ports = tuple(target.port for target in own if target.health is not Health.DRAINING)
        if not own and balancer.id in action.launch.registered:
            ports = (balancer.port,)  # registered so recently that ELB may not show it yet
        departure = Deregistration(
            balancer=balancer.id,
            ports=ports,
            delay=facts.delays[balancer.id],
            propagation=balancer.propagation(timing.settings.propagation_seconds),
            asked_at=now,
            look_at=reading.read_at,
        )
        if not (own or ports or balancer.is_ours or facts.node is None or facts.node.is_excluded):
            # Its controller may be registering it just now, and follows only the label.
            departure = departure.but(since=now, look_at=now + departure.propagation)
        elif not ports:
            departure, _ = targets.review(departure, reading, timing)
        elif balancer.is_ours or facts.node is None:
            ours.append(Deregister(balancer.id, ports))
        else:
            departure = targets.left_to_controller(departure, controlled, now)
        planned[balancer.id] = departure
    return tuple(planned.values()), ours
