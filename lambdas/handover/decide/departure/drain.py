"""Moves the pods whose turn has come, while the node's targets drain."""

import math
from dataclasses import replace

from handover.decide.departure import evictions, obstacles, order, pods, targets
from handover.decide.departure.evictions import PodsOnNode
from handover.decide.effects import Effect, Evict, Warn, remember, surging
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Disposition, Next, Verdict, Wait, WaitKind
from handover.model.action import Phase
from handover.model.losses import LossKind
from handover.model.objects import Pod
from handover.text import joined, waiting_for_pods

# Left between a shortened grace period and the end of the action.
KILL_MARGIN_SECONDS = 5


def move_pods(facts: PodsOnNode, timing: Timing) -> Decision:
    action, drain, verdicts = timing.action, timing.action.drain, evictions.judge(facts, timing)
    found = {each: [v for v in verdicts if v.disposition is each] for each in Disposition}
    going, left = found[Disposition.GOES], found[Disposition.LEFT_BEHIND]
    held, unread = found[Disposition.HELD], found[Disposition.UNREAD]
    texts = [*(v.reason for v in (*going, *left)), *(order.mistake(v.pod) for v in verdicts)]
    lingering = {v.pod.uid for v in held} & facts.asked | {*drain.asked}
    daemons = {order.daemon_set_of(v.pod): v.pod.uid for v in going if v.pod.is_daemon}
    is_work = any(pods.may_finish(v.pod, timing.settings, timing.now) for v in going)
    noted = remember(
        asked=tuple(sorted(pod.uid for pod in facts.pods if pod.uid in lingering)),
        stopped_daemons=drain.stopped_daemons | daemons,
        has_cut_work_short=drain.has_cut_work_short or (is_work and not action.is_forced),
        no_node_until={v.pod.uid: v.no_node_until for v in verdicts if v.no_node_until},
    )
    can_surge = facts.can_surge - facts.asked
    surges = surging((v.pod for v in held if v.pod.uid in can_surge), action, timing.now)
    effects: list[Effect] = [*map(Warn, filter(None, texts)), noted, *surges]
    for verdict in going:
        evict, is_one_of_two = removal(verdict.pod, timing), facts.is_one_of_two(verdict.pod)
        effects.append(replace(evict, at_once=verdict.leaves_gap, is_one_of_two=is_one_of_two))
    then = Again() if going or surges or unread else _wait(verdicts, facts, timing) or Next()
    is_running = facts.node and timing.now < (action.hook.reclaim_at or math.inf)
    if isinstance(then, Next) and is_running and action.phase is Phase.DRAIN:
        effects.append(remember(pods_left_behind=len(left)))
    return Decision(then, tuple(effects), verdicts)


def removal(pod: Pod, timing: Timing) -> Evict:
    if not timing.action.is_forced:
        # An unready pod is in no traffic, but only for as long as it stays so.
        return Evict(pod, if_unchanged=not pod.is_ready)
    seconds_left = int(timing.final_limit - timing.now) - KILL_MARGIN_SECONDS
    grace = pod.deletion_grace or pod.spec.termination_grace_period_seconds
    return Evict(pod, grace_seconds=min(grace, max(1, seconds_left)))


def _wait(verdicts: tuple[Verdict, ...], facts: PodsOnNode, timing: Timing) -> Wait | None:
    now, durations = timing.now, timing.durations
    in_order = sorted(verdicts, key=lambda v: str(v.pod))  # so that the reason stands still
    held, finishing, stopping = (
        [verdict for verdict in in_order if verdict.disposition is disposition]
        for disposition in (Disposition.HELD, Disposition.FINISHING, Disposition.STOPPING)
    )
    draining = targets.waiting(timing.action.drain.deregistrations)
    data = [str(loss) for loss in facts.losses if loss.kind is LossKind.DATA]
    reasons = [*data, *(verdict.reason for verdict in held)]
    reasons += waiting_for_pods([verdict.pod for verdict in finishing], "finish")
    reasons += [draining.reason] if draining else []
    reasons += waiting_for_pods([verdict.pod for verdict in stopping], "stop")
    if not reasons:
        return None
    moments = []
    if draining and draining.until is not None:
        # A reading that is overdue is waiting for the rate limit, so asking sooner would not help.
        moments.append(now + durations.poll if draining.until < now - 1 else draining.until)
    is_stranded = facts.is_stranded and not (finishing or facts.losses)
    blocked = bool(data) or (any(verdict.blocked for verdict in held) and not is_stranded)
    if stopping:
        expected = max(pods.expected_gone_at(verdict.pod) for verdict in stopping)
        # Just after the expected moment it is most likely a matter of one more second.
        moments.append(min(now + durations.poll, expected if expected > now - 2 else math.inf))
    elif held and all(verdict.no_node_until for verdict in held) and not (finishing or data):
        # A node takes minutes to come.
        moments += now + durations.longest_backoff, max(v.no_node_until or 0 for v in held)
    elif held or finishing or data:
        moments.append(now + durations.backoff(timing.waited(is_blocked=blocked)))
    kind = WaitKind.STRANDED if is_stranded else WaitKind.ORDINARY
    found = obstacles.among((*held, *finishing), facts.losses)
    return Wait(joined(reasons), min(moments), blocked, kind, None, facts.moved_at, found)
