"""Whether what a departure took has come back, and whose fault it is if not.

A Ready node proves little. The proof of a new image is that real pods run on it. So each departure
counts its workloads' Ready pods and its target groups' healthy targets before it takes any, and
the counts are checked until they are back.

The timeout counts from when a replacement could have started, and stands still while the leaving
node keeps it out through topology spread or pod affinity. While the old node is there, at most a
third of the drain timeout is allowed, so that a rollback comes well before a kept pod has to go. A
workload that is deleted or scaled down needs only its lower count, and an owner that makes no
replacement holds the refresh for a minute.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from handover.decide import deadlines, durations
from handover.decide.departure import pods, targets
from handover.decide.verdicts import Again, Decision, Expect, do, remember
from handover.model.action import OVERDUE_POLLS, Action
from handover.model.balancers import Balancer, Health, Reading
from handover.model.clock import Clock
from handover.model.groups import Group
from handover.model.objects import Pod
from handover.model.recovery import Awaited, Recovery, Replica, WorkloadKey
from handover.settings import OVERTIME_SECONDS, Settings
from handover.text import printable

LONGEST_REASON = 400
# An overdue recovery is checked this long, and a settled one is kept for the command to show.
FOLLOWED_SECONDS, KEPT_SECONDS = 72 * 3600, 900
# However young its pods are, a workload is late after this many timeouts with no new Ready pod.
TIMEOUTS_WITHOUT_PROGRESS = 2
# A pod that is unready on an old node for this share of the timeout clears the new nodes of blame.
FAILING_SHARE = 1 / 2
# An overdue recovery is checked this many times less often.
SLOWDOWN = 3
LONGEST_PAUSE_SECONDS = 300


@dataclass(frozen=True)
class Counting:
    recovery: Recovery
    counted: tuple[Awaited, ...] = ()
    is_complete: bool = True


def count(
    facts: Counting | None, action: Action, settings: Settings, now: float
) -> Decision | None:
    if facts is None:
        return None
    recovery = facts.recovery.but(
        awaited=facts.recovery.awaited + facts.counted,
        is_counted=facts.is_complete,
        due_at=now + durations.between_recovery_checks(settings),
        expires_at=deadlines.outlasting_any_hook(action),
    )
    return do(Expect(recovery), remember(is_counted=facts.is_complete), then=Again())


def is_expected_back(pod: Pod) -> bool:
    return pod.is_serving and not (pod.stays_with_node or pods.waives_keep_last(pod))


def has_long_failed(pod: Pod, settings: Settings, now: float) -> bool:
    """A pod that is merely unready may be a standby, which says nothing against its workload."""
    since = now - durations.until_pod_is_broken(settings)
    return not pod.is_ready and pod.unready_since <= since and pod.has_failed_since(since)


def as_replica(pod: Pod, now: float) -> Replica:
    since = pod.started_at or pod.created_at
    replica = Replica(
        pod.name, pod.spec.node_name, pod.address, pod.revision, since, pod.is_serving
    )
    if pod.is_serving:
        return replica
    refusal = pod.scheduler_refusal
    return replica._replace(
        is_stopping=pod.is_deleting,
        is_starting=pod.is_starting(now),
        may_need_node_gone="pod affinity" in refusal or "topology spread" in refusal,
        why_unready=printable(pod.why_unready, LONGEST_REASON),
    )


def behind_addresses(replicas: Sequence[Replica], healthy: Mapping[str, set[str]]) -> list[Replica]:
    """Behind IP targets, a Ready pod serves only once its address is healthy in each group."""

    def judged(replica: Replica) -> Replica:
        lacking = (name for name, addresses in healthy.items() if replica.address not in addresses)
        if replica.is_serving and (name := next(lacking, None)):
            return replica._replace(is_serving=False, why_unready=f"it is not healthy in {name}")
        return replica

    return list(map(judged, replicas))


@dataclass(frozen=True)
class Circumstances:
    """The nodes around a departure, at one check."""

    node: str | None  # the one that leaves
    has_left: bool
    is_retained: bool = False  # the departure was called off, so the pods that are left stay
    new_nodes: frozenset[str] = frozenset()  # the group's, made since the work began
    old_nodes: frozenset[str] = frozenset()  # those that cannot have the new image
    node_is_coming: bool = False
    has_unchecked_node: bool = False  # a new node has joined, and its launch is still checking it
    targets_are_draining: bool = False  # and nothing else stands in the drain's way
    broken: frozenset[WorkloadKey] = frozenset()  # they failed on old nodes that have since left


@dataclass(frozen=True)
class Excused:
    """It has not come back, but not because of the new nodes."""

    warning: str


def has_pods_back(awaited: Awaited, replicas: Sequence[Replica], node: str | None) -> bool:
    serving = [replica for replica in replicas if replica.is_serving]
    return len(serving) >= awaited.before and all(replica.node != node for replica in serving)


def review_workload(
    awaited: Awaited,
    replicas: Sequence[Replica],
    wanted: int | None,
    circumstances: Circumstances,
    settings: Settings,
    now: float,
) -> Awaited | Excused | None:
    """None once it is back. `wanted` is the owner's count, where that can be read."""
    serving = [replica for replica in replicas if replica.is_serving]
    unready = [
        r for r in replicas if not (r.is_serving or r.is_stopping or r.node == circumstances.node)
    ]
    is_proven = any(replica.node in circumstances.new_nodes for replica in serving)
    is_kept_out = any(replica.may_need_node_gone for replica in unready)
    was_gone_since = awaited.unreplaced_since
    awaited = awaited.but(is_proven=is_proven, needs_node_gone=is_kept_out, unreplaced_since=None)
    needed = awaited.before if wanted is None else min(awaited.before, wanted)
    if (missing := needed - len(serving)) <= 0:
        if circumstances.is_retained or all(
            replica.node != circumstances.node for replica in serving
        ):
            return None
        reason = f"{awaited} has yet to leave node {circumstances.node}"
        # A pod that still serves does not hold the refresh for a whole deregistration delay.
        holds = not (is_proven or circumstances.targets_are_draining)
        return _open(awaited, reason, short_since=None, holds=holds)

    def cannot_be_expected_yet(replica: Replica) -> bool:
        awaits_node = circumstances.node_is_coming or (
            replica.may_need_node_gone and not circumstances.has_left
        )
        return replica.is_starting or (awaits_node and not replica.node)

    # A StatefulSet makes the next pod only once the last one has stopped.
    stopping = 0 if unready or circumstances.has_left else sum(r.is_stopping for r in replicas)
    # It also makes no further pod until the one that it has made is Ready.
    made = min(missing, len(unready)) or missing
    is_early = stopping or sum(map(cannot_be_expected_yet, unready)) >= made
    since = now if is_early or awaited.short_since is None else awaited.short_since
    counts = f"{awaited} has {len(serving)} of {needed} pods Ready"
    if not unready:
        # A stuck pod that was removed is made again too, however long the workload has been short.
        gone_since = now if stopping or was_gone_since is None else was_gone_since
        if now < gone_since + durations.for_controller(settings):
            awaited = awaited.but(unreplaced_since=gone_since)
            return _open(awaited, counts, short_since=since, holds=not is_proven)
        # An operator that starts no replacement no longer wants one.
        return Excused(f"{counts}, and has made no replacement") if wanted else None

    timeout = _timeout(circumstances, settings)
    young = sum(now < replica.since + timeout for replica in unready)
    # Pods that are made again after each failure are always young.
    progressed_at = max([since, *(replica.since for replica in serving)])
    is_late = (
        now >= since + timeout and young < made
    ) or now >= progressed_at + TIMEOUTS_WITHOUT_PROGRESS * timeout
    proven = {*awaited.revisions, *(replica.revision for replica in serving)}
    until_failing = timeout * FAILING_SHARE
    failing_anyway = {
        r.revision
        for r in unready
        if r.node in circumstances.old_nodes and now >= r.since + until_failing
    }
    blamable = set() if awaited.workload in circumstances.broken else proven - failing_anyway
    suspects = [replica for replica in unready if replica.revision in blamable]
    shown = min(suspects or unready, key=lambda r: (r.node not in circumstances.new_nodes, r.since))
    reason = f"{counts}: {_describe(shown, circumstances)}"
    if is_late and not suspects:
        why = "fails on old nodes too" if shown.revision in proven else "is Ready nowhere"
        return Excused(f"{reason}; its revision {why}, so the new nodes are not blamed")
    # Some pods can fit on the new nodes while the rest have no room.
    holds = not is_proven or any(not replica.node for replica in suspects)
    awaited = awaited.but(fails_on_new_node=shown.node in circumstances.new_nodes)
    return _open(awaited, reason, short_since=since, holds=holds, is_late=is_late)


def needs_rescheduling(awaited: Awaited, replicas: Sequence[Replica]) -> bool:
    """Its pods wait to run beside one that has gone. The scheduler sees that only in minutes."""
    refused = ("pod affinity" in replica.why_unready and not replica.node for replica in replicas)
    return bool(replicas) and all(refused) and not awaited.was_rescheduled


def is_target(balancer: Balancer, reading: Reading, instance_id: str) -> bool:
    """Under policy Local health follows the pods, so there the controller's part is to register."""
    healths = {target.health for target in reading.of(instance_id)} - {Health.DRAINING}
    return bool(healths) if balancer.local_service else Health.HEALTHY in healths


def count_targets(balancer: Balancer, reading: Reading, group: Group) -> tuple[int, int]:
    """How many of the group's instances are targets: in all, and of those that stay."""
    targets = [m for m in group.members if is_target(balancer, reading, m.instance_id)]
    return len(targets), sum(member.is_in_service or member.is_launching for member in targets)


def review_targets(
    awaited: Awaited,
    balancer: Balancer,
    reading: Reading,
    group: Group,
    candidates: Mapping[str, str],
    circumstances: Circumstances,
    settings: Settings,
    now: float,
) -> Awaited | Excused | None:
    """`candidates` are the new nodes that the balancer should have: their names by instance id."""
    (everyone, staying), needed = count_targets(balancer, reading, group), awaited.before
    states = {
        name: min((target.health for target in reading.of(instance_id)), default="not registered")
        for instance_id, name in candidates.items()
        if not is_target(balancer, reading, instance_id)
    }
    absent = {name: state for name, state in states.items() if state is not Health.UNUSED}
    awaits_node = circumstances.node_is_coming or circumstances.has_unchecked_node
    may_come_back = absent or awaits_node or (awaited.is_overdue and not staying)
    if staying >= min(needed, group.desired) or not may_come_back:
        return None
    since = awaited.short_since if absent and awaited.short_since else now
    reason = f"{awaited} has {staying} of {needed} targets"
    if absent:
        reason += ": new node {} is {}".format(*min(absent.items()))
    is_late = now >= since + _timeout(circumstances, settings)
    is_failing_on_old_nodes = not everyone and any(
        reading.of(m.instance_id) for m in group.members if m.instance_id not in candidates
    )
    if is_late and is_failing_on_old_nodes:
        return Excused(f"{reason}; it fails on old nodes too, so the new nodes are not blamed")
    holds = len(states) == len(candidates) and (bool(absent) or circumstances.has_unchecked_node)
    awaited = awaited.but(fails_on_new_node=bool(absent))
    return _open(awaited, reason, short_since=since, holds=holds, is_late=is_late)


def resumed(recovery: Recovery, now: float) -> Recovery:
    """Gives back the time for which its clock stood still, when nothing could be checked."""
    clock = recovery.clock or Clock(started_at=recovery.began_at, runs_until=recovery.due_at)
    lost = clock.lost(now)
    awaited = tuple(
        each.but(
            short_since=each.short_since and each.short_since + lost,
            unreplaced_since=each.unreplaced_since and each.unreplaced_since + lost,
        )
        for each in recovery.awaited
    )
    return recovery.but(awaited=awaited, clock=clock.wound(now, now))


def reviewed(
    recovery: Recovery,
    reviews: Sequence[Awaited | Excused | None],
    departure: Action,
    settings: Settings,
    now: float,
) -> Recovery:
    """The reviews are of its first entries. The next check begins with the others."""
    still_open = tuple(review for review in reviews if isinstance(review, Awaited))
    warnings = (review.warning for review in reviews if isinstance(review, Excused))
    unread = recovery.awaited[len(reviews) :]
    pause: float = durations.between_recovery_checks(settings)
    draining = None if departure.clock.stall else targets.waiting(departure.drain.deregistrations)
    if unread:
        pause = 1
    elif recovery.failed_at or departure.alarmed:
        lasted = now - (recovery.failed_at or recovery.began_at)
        pause = min(max(SLOWDOWN * pause, lasted / 20), LONGEST_PAUSE_SECONDS)
    elif draining and draining.until and all(a.short_since is None for a in still_open):
        # What is left most likely waits for those targets.
        pause = min(max(pause, draining.until - now), 2 * SLOWDOWN * pause)
    grace = OVERDUE_POLLS * settings.poll_seconds
    recovery = recovery.but(
        awaited=(*unread, *still_open),
        warnings=(*recovery.warnings, *warnings),
        due_at=now + pause,
        clock=recovery.clock and recovery.clock.but(runs_until=now + pause + grace),
    )
    if recovery.overdue and recovery.failed_at is None:
        return recovery.but(failed_at=now, expires_at=now + FOLLOWED_SECONDS)
    return recovery


def expiry(recovery: Recovery, has_left: bool, settings: Settings, now: float) -> float:
    """When a settled recovery expires. Until then, other departures compare with its counts."""
    if recovery.broken:  # later departures of its refresh need to know
        return now + FOLLOWED_SECONDS
    if has_left and not recovery.awaited:
        return now + KEPT_SECONDS
    return now + settings.drain_timeout_seconds + OVERTIME_SECONDS


def _timeout(circumstances: Circumstances, settings: Settings) -> float:
    """A rollback has to come well before the deadline of a drain that may be keeping a last pod."""
    whole = settings.recovery_timeout_seconds
    return whole if circumstances.has_left else min(whole, durations.for_replacement(settings))


def _open(
    awaited: Awaited, reason: str, *, short_since: float | None, holds: bool, is_late: bool = False
) -> Awaited:
    # It stays overdue for as long as it stays short, however young a moved pod is.
    is_overdue = is_late or (awaited.is_overdue and short_since is not None)
    return awaited.but(
        reason=reason,
        short_since=short_since,
        holds_refresh=holds or is_overdue,
        is_overdue=is_overdue,
    )


def _describe(replica: Replica, circumstances: Circumstances) -> str:
    if replica.node:
        age = "" if replica.node in circumstances.old_nodes else "new "
        return f"pod {replica.name} on {age}node {replica.node}: {replica.why_unready}"
    example = (
        f", not even new node {min(circumstances.new_nodes)}" if circumstances.new_nodes else ""
    )
    return f"no node takes pod {replica.name}{example}: {replica.why_unready}"
