"""Watches the targets drain, and meanwhile moves the pods whose turn has come."""

from collections.abc import Mapping

from handover.decide import deadlines, fates, pods, targets
from handover.decide.fates import Residents
from handover.decide.verdicts import (
    Again,
    Decision,
    Delete,
    Effect,
    Evict,
    Fate,
    Next,
    Verdict,
    Wait,
    Warn,
    do,
    remember,
)
from handover.model.action import Action
from handover.model.balancers import Reading
from handover.model.objects import Pod
from handover.settings import Settings
from handover.text import summary

# Left between a shortened grace period and the hard deadline.
KILL_MARGIN_SECONDS = 10


def watch_targets(
    readings: Mapping[str, Reading], action: Action, settings: Settings, now: float
) -> Decision | None:
    """Takes in fresh readings, and steps in where the node is still registered."""
    reviewed, again = targets.review_all(
        action.departures, readings, action.instance_id, settings.poll_seconds, now
    )
    if reviewed == action.departures and not again:
        return None
    return do(remember(departures=reviewed), *again, then=Again())


def move_pods(facts: Residents, action: Action, settings: Settings, now: float) -> Decision:
    return act_on(fates.judge(facts, action, settings, now), action, settings, now)


def act_on(
    verdicts: tuple[Verdict, ...], action: Action, settings: Settings, now: float
) -> Decision:
    effects: list[Effect] = [
        Warn(found.reason)
        for found in verdicts
        if found.reason and found.fate in (Fate.GOES, Fate.LEFT_BEHIND)
    ]
    going = [found.pod for found in verdicts if found.fate is Fate.GOES]
    effects += [_remove(pod, action, now) for pod in going]
    has_more = going or any(found.fate is Fate.UNREAD for found in verdicts)
    then = Again() if has_more else _wait(verdicts, action, settings, now) or Next()
    return Decision(then, tuple(effects), verdicts)


def _remove(pod: Pod, action: Action, now: float) -> Evict | Delete:
    if not action.is_forced:
        return Evict(pod)
    grace = pod.spec.termination_grace_period_seconds
    if action.reclaim_at is not None:
        grace = min(grace, max(1, int(action.reclaim_at - now) - KILL_MARGIN_SECONDS))
    return Delete(pod, grace)


def _wait(
    verdicts: tuple[Verdict, ...], action: Action, settings: Settings, now: float
) -> Wait | None:
    in_order = sorted(verdicts, key=lambda found: str(found.pod))  # so that the reason stands still
    held = [found.reason for found in in_order if found.fate is Fate.HELD]
    stopping = [found for found in in_order if found.fate is Fate.STOPPING]
    draining = targets.waiting(action.departures)
    reasons = [*held, *([draining.reason] if draining else []), *(f.reason for f in stopping)]
    if not reasons:
        return None
    moments = [draining.until] if draining and draining.until is not None else []
    if stopping:
        moments.append(now + settings.poll_seconds)
        expected = max(pods.expected_gone_at(found.pod) for found in stopping)
        # Just after the expected moment it is most likely a matter of one more second.
        if expected > now - 2:
            moments.append(expected)
    elif held:
        moments.append(now + deadlines.backoff(now - (action.blocked_since or now), settings))
    return Wait(summary(reasons), until=min(moments), blocked=bool(held))
