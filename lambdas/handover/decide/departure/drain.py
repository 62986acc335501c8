"""Watches the targets drain, and meanwhile moves the pods whose turn has come."""

from collections.abc import Mapping
from dataclasses import replace

from handover.decide import deadlines
from handover.decide.departure import evictions, obstacles, order, pods, targets
from handover.decide.departure.evictions import PodsOnNode
from handover.decide.effects import Effect, Evict, Warn, remember, surging
from handover.decide.verdicts import Again, Decision, Disposition, Next, Verdict, Wait, WaitKind, do
from handover.model.action import Action, Phase
from handover.model.balancers import Reading
from handover.model.clock import StallKind
from handover.model.losses import LossKind
from handover.model.objects import Pod
from handover.settings import Settings
from handover.text import joined

# Left between a shortened grace period and the end of the action.
KILL_MARGIN_SECONDS = 5


def watch_targets(
    readings: Mapping[str, Reading], action: Action, settings: Settings, now: float
) -> Decision | None:
    """Takes in fresh readings, and steps in where the node is still registered."""
    reviewed, again = targets.review_all(
        action.drain.deregistrations, readings, action.instance_id, settings.durations, now
    )
    if reviewed == action.drain.deregistrations and not again:
        return None
    return do(remember(deregistrations=reviewed), *again, then=Again())


def move_pods(facts: PodsOnNode, action: Action, settings: Settings, now: float) -> Decision:
    return act_on(evictions.judge(facts, action, settings, now), facts, action, settings, now)


def act_on(
    verdicts: tuple[Verdict, ...], facts: PodsOnNode, action: Action, settings: Settings, now: float
) -> Decision:
    effects: list[Effect] = [
        Warn(verdict.reason)
        for verdict in verdicts
        if verdict.reason and verdict.disposition in (Disposition.GOES, Disposition.LEFT_BEHIND)
    ]
    effects += [Warn(text) for verdict in verdicts if (text := order.mistake(verdict.pod))]
    going = [verdict.pod for verdict in verdicts if verdict.disposition is Disposition.GOES]
    held = [verdict.pod for verdict in verdicts if verdict.disposition is Disposition.HELD]
    if lingering := [pod.uid for pod in held if pod.uid in facts.asked - set(action.drain.asked)]:
        effects.append(remember(asked=(*action.drain.asked, *lingering)))
    if daemons := {order.daemon_set_of(pod): pod.uid for pod in going if pod.is_daemon}:
        effects.append(remember(stopped_daemons=action.drain.stopped_daemons | daemons))
    if not action.is_forced and any(pods.may_finish(pod, settings, now) for pod in going):
        effects.append(remember(has_cut_work_short=True))
    no_node = {
        verdict.pod.uid: verdict.no_node_until for verdict in verdicts if verdict.no_node_until
    }
    if no_node != action.drain.no_node_until:
        effects.append(remember(no_node_until=no_node))
    surges = surging((pod for pod in held if pod.uid in facts.can_surge - facts.asked), action, now)
    gaps = {verdict.pod.uid for verdict in verdicts if verdict.leaves_gap}
    removals = (replace(removal(pod, action, now), at_once=pod.uid in gaps) for pod in going)
    effects += [*surges, *removals]
    has_more = (
        going or surges or any(verdict.disposition is Disposition.UNREAD for verdict in verdicts)
    )
    then = Again() if has_more else _wait(verdicts, facts, action, settings, now) or Next()
    if isinstance(then, Next) and facts.node and action.phase is Phase.DRAIN:
        effects.append(
            remember(
                pods_left_behind=sum(v.disposition is Disposition.LEFT_BEHIND for v in verdicts)
            )
        )
    return Decision(then, tuple(effects), verdicts)


def removal(pod: Pod, action: Action, now: float) -> Evict:
    if not action.is_forced:
        # An unready pod is in no traffic, but only for as long as it stays so.
        return Evict(pod, if_unchanged=not pod.is_ready)
    seconds_left = int(deadlines.final_limit(action, now) - now) - KILL_MARGIN_SECONDS
    grace = pod.deletion_grace or pod.spec.termination_grace_period_seconds
    return Evict(pod, grace_seconds=min(grace, max(1, seconds_left)))


def _wait(
    verdicts: tuple[Verdict, ...], facts: PodsOnNode, action: Action, settings: Settings, now: float
) -> Wait | None:
    in_order = sorted(
        verdicts, key=lambda verdict: str(verdict.pod)
    )  # so that the reason stands still
    held, finishing, stopping = (
        [verdict for verdict in in_order if verdict.disposition is disposition]
        for disposition in (Disposition.HELD, Disposition.FINISHING, Disposition.STOPPING)
    )
    draining = targets.waiting(action.drain.deregistrations)
    data = [str(loss) for loss in facts.losses if loss.kind is LossKind.DATA]
    reasons = [*data, *(verdict.reason for verdict in (*held, *finishing))]
    reasons += [*([draining.reason] if draining else []), *(verdict.reason for verdict in stopping)]
    if not reasons:
        return None
    moments = []
    if draining and draining.until is not None:
        # A reading that is overdue is waiting for the rate limit, so asking sooner would not help.
        is_rate_limited = draining.until < now - 1
        moments.append(now + settings.poll_seconds if is_rate_limited else draining.until)
    is_stranded = facts.is_stranded and not (finishing or facts.losses)
    blocked = bool(data) or (any(verdict.blocked for verdict in held) and not is_stranded)
    if stopping:
        moments.append(now + settings.poll_seconds)
        expected = max(pods.expected_gone_at(verdict.pod) for verdict in stopping)
        # Just after the expected moment it is most likely a matter of one more second.
        if expected > now - 2:
            moments.append(expected)
    elif held and all(verdict.no_node_until for verdict in held) and not (finishing or data):
        # A node takes minutes to come.
        moments.append(now + settings.durations.longest_backoff)
        moments.append(max(verdict.no_node_until or 0 for verdict in held))
    elif held or finishing or data:
        blocked_for = action.clock.stalled_for(StallKind.BLOCKED, now)
        lasted = blocked_for if blocked else now - action.phase_started_at
        moments.append(now + settings.durations.backoff(lasted))
    kind = WaitKind.STRANDED if is_stranded else WaitKind.ORDINARY
    found = tuple(obstacles.among((*held, *finishing), facts.losses))
    return Wait(
        joined(reasons), min(moments), blocked, kind, moved_at=facts.moved_at, obstacles=found
    )
