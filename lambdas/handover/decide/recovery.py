"""The life of a recovery: its count, its checks and its verdict.

A Ready node proves little. The proof of a new image is that real pods run on it. So each departure
counts its workloads' Ready pods and its target groups' healthy targets before it takes any, and
`decide.shortfall` compares them with the counts until they are back. A refresh keeps each
workload's highest count, and one of its recoveries stays open to watch for pods that fail later.

A pod that crashes on a new node might do so anywhere. So before the new nodes are blamed for it,
it has a short trial on an old one.
"""

from collections.abc import Iterable, Mapping, Sequence

from handover.decide.departure import pods, targets
from handover.decide.effects import Share, remember
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, do
from handover.model.action import Action
from handover.model.clock import Clock
from handover.model.groups import Group
from handover.model.objects import Pod
from handover.model.recovery import Awaited, Recovery, Replica
from handover.model.refreshes import BLAME_SECONDS, Ground
from handover.settings import OVERTIME_SECONDS, Settings
from handover.text import joined, printable

LONGEST_REASON = 400
COUNTED = {"before", "workload", "selector", "revisions", "address_groups", "took"}
# A settled recovery is kept for the command to show.
KEPT_SECONDS = 900
# An overdue recovery is checked this many times less often.
SLOWDOWN = 3
LONGEST_PAUSE = 300


def count(counted: Recovery | None, timing: Timing) -> Decision | None:
    if counted is None:
        return None
    due_at = counted.due_at or timing.now + timing.durations.between_checks
    recovery = counted.but(due_at=due_at, expires_at=timing.outlasting_any_hook)
    return do(Share(recovery), remember(is_counted=counted.is_counted), then=Again())


def has_served(pod: Pod) -> bool:
    """It is or was Ready, and is expected back."""
    is_exempt = pod.is_deleting or pod.stays_with_node or pods.waives_keep_last(pod)
    return (pod.is_ready or pods.was_ready(pod)) and not is_exempt


def as_replica(pod: Pod, settings: Settings, now: float) -> Replica:
    started_at = pod.started_at or pod.created_at
    known = pod.name, pod.spec.node_name, " ".join(pod.addresses), pod.revision, pod.created_at
    marked_at = pod.unready_since if pods.is_marked_unready(pod) else 0
    # A surged pod only stands in for its replacement.
    if pod.deletion_due or pod.surged_from or marked_at:
        return Replica(*known, pod.deletion_due or marked_at, is_stopping=True)
    # A pod with no readiness probe is Ready for a moment between two crashes.
    recently = now - settings.durations.for_controller
    is_crashing = pod.has_failed_since(recently if pod.is_ready else pod.unready_since)
    if pod.is_ready and not is_crashing:
        return Replica(*known, started_at, True, took=max(0, pod.unready_since - started_at))
    was_ready = pods.was_ready(pod)
    since = started_at if is_crashing else pod.unready_since if was_ready else pod.first_probed_at
    refusal, why = pod.scheduler_refusal, printable(pod.why_unready, LONGEST_REASON)
    return Replica(
        *known,
        since,
        is_starting=pod.is_starting(now),
        is_crashing=is_crashing,
        was_ready=was_ready,
        may_need_node_gone="pod affinity" in refusal or "topology spread" in refusal,
        why_unready="it has just restarted" if pod.is_ready else why,
    )


def behind_addresses(replicas: Sequence[Replica], healthy: Mapping[str, set[str]]) -> list[Replica]:
    """Behind IP targets, a Ready pod serves only once its address is healthy in each group."""

    def judged(replica: Replica) -> Replica:
        own = replica.addresses.split()
        lacking = (name for name, addresses in healthy.items() if addresses.isdisjoint(own))
        if replica.is_serving and (name := next(lacking, None)):
            return replica._replace(is_serving=False, why_unready=f"it is not healthy in {name}")
        return replica

    return list(map(judged, replicas))


def with_pods_taken(
    counted: Iterable[Awaited],
    group: str,
    every: Iterable[tuple[Recovery, Awaited]],
    of_refresh: Iterable[Awaited | None],
) -> list[Awaited]:
    """A pod that another departure has taken was not down before. A way back inherits no shortfall.

    If a pod has failed meanwhile, the workload is short before any check has said so.
    """
    others = [a for r, a in every if not (a.is_short and r.group == group)]
    others += filter(None, of_refresh)
    most = {a.workload: a.before for a in sorted(others, key=lambda a: a.before) if not a.balancer}
    return [
        each.but(before=before, is_short=each.has_failed_pod, reason=f"{each} is missing pods")
        if (before := most.get(each.workload, 0)) > each.before
        else each
        for each in counted
    ]


def highest_count(awaited: Awaited, first: Awaited | None) -> Awaited:
    """`first` is the workload as its refresh has counted it so far."""
    first = first or Awaited(**awaited.model_dump(include=COUNTED))
    revisions = tuple(sorted({*awaited.revisions, *first.revisions}))
    most = {"before": max(awaited.before, first.before), "revisions": revisions}
    return first.but(ever_ready=max(awaited.ever_ready, first.ever_ready), **most)


def resumed(recovery: Recovery, settings: Settings, now: float) -> Recovery:
    """Gives back the time for which its clock stood still, when nothing could be checked.

    Pods go on starting or failing while a check is merely late, so they get none of that.
    What was overdue may have come back meanwhile, so a verdict needs to see it late again.
    """
    clock = recovery.clock or Clock(started_at=recovery.began_at, runs_until=recovery.due_at)
    lost = clock.lost(now)
    awaited = recovery.awaited
    if lost > settings.durations.until_checks_are_down:
        awaited = tuple(
            a.but(missing_since=a.missing_since and a.missing_since + lost) for a in awaited
        )
    if lost and not (recovery.is_reported or recovery.on_trial):
        awaited = tuple(each.but(is_overdue=False) for each in awaited)
    return recovery.but(awaited=awaited, clock=clock.wound(now, now))


def reviewed(
    recovery: Recovery, reviews: Sequence[Awaited | None], can_try: bool, now: float
) -> Recovery:
    """The reviews are of its first entries. The next check begins with the others."""
    recovery = recovery.but(awaited=(*recovery.awaited[len(reviews) :], *filter(None, reviews)))
    if not (recovery.overdue or recovery.on_trial):
        return recovery.but(failed_at=None, is_reported=False)
    if recovery.is_reported or recovery.on_trial:
        return recovery
    blamed = [awaited for awaited in recovery.overdue if awaited.ground.blames_image]
    is_in_doubt = all(a.is_crashing and a.ground is Ground.FAILS_ON_NEW_NODES for a in blamed)
    on_trial = {str(awaited): awaited.reason for awaited in blamed if can_try and is_in_doubt}
    return recovery.but(failed_at=now if on_trial else recovery.failed_at or now, on_trial=on_trial)


def awaits_other_verdict(
    own: Recovery, every: Iterable[tuple[Recovery, Awaited]], timing: Timing
) -> bool:
    """Its pods fail on nodes of another group, whose refresh gets the time to bring them back."""
    theirs = {a.workload for r, a in every if r.refresh_id and r.group != own.group and a.is_short}
    grace = timing.durations.for_trial + timing.durations.for_controller
    is_theirs = (a.ground is Ground.FAILS_ELSEWHERE and a.workload in theirs for a in own.overdue)
    return not own.on_trial and all(is_theirs) and timing.now < (own.failed_at or 0) + grace


def verdict(recovery: Recovery, settings: Settings, now: float) -> tuple[Ground, str] | None:
    """What to tell people and its refresh, if the time for that has come."""
    if recovery.failed_at is None or recovery.is_reported:
        return None
    overdue = {str(awaited): awaited for awaited in recovery.overdue}
    if cured := [why for name, why in recovery.on_trial.items() if name not in overdue]:
        return Ground.FAILS_ON_NEW_NODES, joined(cured)
    if recovery.on_trial and now < recovery.failed_at + settings.durations.for_trial:
        return None
    tried = recovery.on_trial.items()
    if uncleared := [why for name, why in tried if overdue[name].ground is not Ground.OWN_FAULT]:
        return Ground.FAILS_ON_NEW_NODES, joined(uncleared)
    ground = min((awaited.ground for awaited in overdue.values()), key=list(Ground).index)
    return ground, joined([a.reason for a in overdue.values() if a.ground is ground])


def has_left(departure: Action, group: Group) -> bool:
    member = group.member(departure.instance_id)
    return not (departure.is_open or (member and member.is_leaving))


def scheduled(recovery: Recovery, group: Group, is_behind: bool, timing: Timing) -> Recovery:
    """With the time of its next check, and that of its expiry."""
    departure, settings, now = timing.action, timing.settings, timing.now
    pause: float = settings.durations.between_checks
    draining = None if departure.clock.stall else targets.waiting(departure.drain.deregistrations)
    if is_behind:
        pause = 1
    elif recovery.is_reported or (departure.alarmed and not recovery.on_trial):
        lasted = now - (recovery.failed_at or recovery.began_at)
        pause = min(max(SLOWDOWN * pause, lasted / 20), LONGEST_PAUSE)
    elif not recovery.awaited:  # It only watches.
        pause = min(max(2 * SLOWDOWN * pause, (now - recovery.began_at) / 200), LONGEST_PAUSE)
    elif draining and draining.until and not any(a.missing_since for a in recovery.awaited):
        # What is left most likely waits for those targets.
        pause = min(max(pause, draining.until - now), 2 * SLOWDOWN * pause)
    could_go_on = recovery.baking_since or group.launching(besides="")
    if recovery.watches and could_go_on and not recovery.is_reported:
        pause = min(pause, 2 * settings.durations.between_checks)
    if recovery.failed_at or recovery.watches:
        expires_at = (recovery.failed_at or now) + BLAME_SECONDS
    elif recovery.needs_check:
        expires_at = recovery.expires_at
    else:  # Until then, other departures compare with its counts.
        lasting = settings.drain_timeout_seconds + OVERTIME_SECONDS
        is_over = has_left(departure, group) and not recovery.awaited
        expires_at = now + (KEPT_SECONDS if is_over else lasting)
    runs_until = now + pause + settings.durations.until_lost
    clock = recovery.clock and recovery.clock.but(runs_until=runs_until)
    return recovery.but(due_at=now + pause, expires_at=expires_at, clock=clock)
