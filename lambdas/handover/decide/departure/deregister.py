"""Takes a node's targets out, but never a group's last healthy one while another can come."""

from collections.abc import Iterator

from handover.decide.departure import last_target, marks, pods, targets
from handover.decide.departure.leaving import Leaving, TargetContext
from handover.decide.effects import Deregister, Warn, remember
from handover.decide.timing import Timing
from handover.decide.verdicts import Decision, Next, do
from handover.model.action import Action, Transition
from handover.model.action_parts import Deregistration
from handover.model.balancers import Balancer, Health, Owner, Reading
from handover.model.objects import Node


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
    if any(reading.read_at < timing.action.started_at for reading in facts.readings.values()):
        return do(then=targets.stale_readings(timing.now))

    contexts = [TargetContext(balancer, facts, timing) for balancer in facts.balancers]
    contexts = [context for context in contexts if context.serves and not facts.skips_target_waits]
    last_of = [context for context in contexts if context.zone or context.is_last]
    if facts.node and contexts and not timing.action.is_hurried:
        remedies = [*map(last_target.keep_target, last_of), *_keep_serving(facts, last_of)]
        remedies += filter(None, map(last_target.keep_budget, contexts))
        if hold := last_target.decide(remedies, facts.refusals, timing):
            return hold

    warnings = (Warn(f"{context} loses its last healthy target") for context in last_of)
    planned, ours = _plan(facts, timing)
    # The label goes first: without it, a controller would register the node again.
    label = marks.exclude(facts.node) if facts.node else ()
    return do(*warnings, remember(deregistrations=planned), *label, *ours, then=Next())


def _keep_serving(facts: Leaving, last_of: list[TargetContext]) -> Iterator[last_target.Remedy]:
    """A pod that stays on the node goes on being served."""
    for loss in facts.losses:
        if loss.pod and loss.pod.is_serving and pods.takes_local_traffic(loss.pod, facts.services):
            yield last_target.Remedy(str(loss), blocked=True, obstacle=loss)
    remaining = any(
        pod.is_serving
        and not (pod.stays_with_node or pods.takes_local_traffic(pod, facts.services))
        and any(service.selects(pod) for service in facts.services)
        for pod in facts.pods
    )
    for context in (c for c in last_of if remaining and not (c.zone or c.balancer.local_service)):
        yield last_target.Remedy(f"waiting for another healthy target in {context}", True)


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
        if not ports:
            departure, _ = targets.review(departure, reading, timing)
        elif balancer.is_ours or facts.node is None:
            ours.append(Deregister(balancer.id, ports))
        else:
            departure = targets.left_to_controller(departure, controlled, now)
        planned[balancer.id] = departure
    return tuple(planned.values()), ours
