"""Whether one workload or target group is back, and whose fault it is if not.

A workload is *missing* pods while it is below its count, or its owner's lower wish. It is *short*
if that is because a replacement is failing, refused, unschedulable or late, and *overdue* once it
has been so for the timeout. A pod that no departure has touched is the application's own affair.

The timeout counts from when a replacement could have started. A pod that gives no sign of failure
has twice as long, or twice what its siblings took. Blame is asked for last, and changes no count.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from handover.model.balancers import Balancer, Health, Reading
from handover.model.groups import Group
from handover.model.recovery import Awaited, Replica
from handover.model.refreshes import Ground
from handover.settings import Settings

# While one of these is stuck on a new revision, its old ReplicaSet still replaces evicted pods.
KEEPS_OLD_REVISION = ("Deployment", "Rollout")


@dataclass(frozen=True)
class Circumstances:
    """The nodes around a departure, at one check."""

    node: str | None  # the one that leaves
    has_left: bool
    settings: Settings
    now: float
    began_at: float = 0
    is_retained: bool = False  # the departure was called off, so the pods that are left stay
    new_nodes: frozenset[str] = frozenset()  # the group's, made since the work began
    old_nodes: frozenset[str] = frozenset()  # older than every refresh that is in doubt
    node_is_coming: bool = False
    node_is_leaving: bool = False  # this one, or another
    has_unchecked_node: bool = False  # a new node has joined, and its launch is still checking it
    targets_are_draining: bool = False  # and nothing else stands in the drain's way
    is_last_chance: bool = False  # the bake is about to end, and with it the chance of a rollback

    def limit(self, seconds: float) -> float:
        """A rollback has to come before the alarm of a drain that may be keeping a last pod."""
        return seconds if self.has_left else min(seconds, self.settings.durations.for_replacement)


def is_back(awaited: Awaited, replicas: Sequence[Replica], node: str | None) -> bool:
    serving = [replica for replica in replicas if replica.is_serving]
    return len(serving) >= awaited.before and all(replica.node != node for replica in serving)


def is_short_by(awaited: Awaited, settings: Settings, now: float) -> bool:
    """A missing pod that no later check has seen made may be refused, so a drain takes no more."""
    since, lag = awaited.unreplaced_since, 2 * settings.durations.between_checks
    return awaited.is_short or bool(since and now >= since + lag)


def is_failing(unready: Replica, siblings_took: float, settings: Settings, now: float) -> bool:
    to_start = max(settings.durations.until_pod_is_broken, 2 * siblings_took)
    return unready.is_crashing or unready.was_ready or now >= unready.since + to_start


def review_workload(
    awaited: Awaited, replicas: Sequence[Replica], wanted: int | None, around: Circumstances
) -> Awaited | None:
    """None once it is back. `wanted` is the owner's count, where that can be read."""
    now = around.now
    serving = [replica for replica in replicas if replica.is_serving]
    unready = [replica for replica in replicas if not (replica.is_serving or replica.is_stopping)]
    proven = {*awaited.revisions, *(replica.revision for replica in serving)}
    replacements = [r for r in unready if _is_replacement(r, awaited, proven, around)]
    needed = awaited.before if wanted is None else min(awaited.before, wanted)
    unmade = max(0, (needed if wanted is None else wanted) - len(serving) - len(unready))
    missing = min(needed - len(serving), len(replacements) + unmade)

    is_seen_off = around.is_retained or all(replica.node != around.node for replica in replicas)
    awaited = awaited.but(
        seen_off_at=(awaited.seen_off_at or now) if is_seen_off else None,
        needs_node_gone=any(replica.may_need_node_gone for replica in replacements),
    )
    has_moved = any(
        replica.node in around.new_nodes or replica.made_at >= int(around.began_at)
        for replica in serving
    )
    counts = f"{awaited} has {len(serving)} of {needed} pods Ready"
    if missing > 0 and replacements:
        judged = _judge(awaited, replicas, replacements, missing, around)
        if has_moved and not judged.is_short:
            # A pod that a budget has let go late, or a later departure has taken, is not behind.
            judged = judged.but(in_doubt_since=min(replica.made_at for replica in replacements))
            if _is_left_to_later(judged, serving, around):
                return None
        # A pod that is merely starting, as one is that has just been moved, blames no node.
        timing = awaited.took, around.settings, now
        telling = [each for each in replacements if not each.node or is_failing(each, *timing)]
        blamed = _blame(judged, counts, unready, telling or replacements, proven, around)
        return blamed.but(ground=awaited.ground) if awaited.is_overdue and not telling else blamed
    if missing > 0 and (refused := _unreplaced(awaited, replicas, wanted, counts, around)):
        return refused
    if around.is_retained or all(replica.node != around.node for replica in serving):
        return None
    # A pod that still serves is in no doubt, unless it is the first of its kind to move.
    return _open(awaited, None).but(
        # Its other pods must not wait for the rest. In a refresh those may yet reach a new node.
        before=min(awaited.before, len(serving) + len(unready) * awaited.is_on_record),
        reason=f"{awaited} has yet to leave node {around.node}",
        holds_refresh=not (has_moved or around.targets_are_draining),
    )


def _is_replacement(
    replica: Replica, awaited: Awaited, proven: set[str], around: Circumstances
) -> bool:
    is_rollout = awaited.workload[0] in KEEPS_OLD_REVISION and replica.revision not in proven
    is_touched = replica.made_at >= int(around.began_at) or replica.node in around.new_nodes
    return is_touched and replica.node != around.node and not is_rollout


def _judge(
    awaited: Awaited,
    replicas: Sequence[Replica],
    replacements: Sequence[Replica],
    missing: int,
    around: Circumstances,
) -> Awaited:
    now, timeout = around.now, around.settings.recovery_timeout_seconds
    # A StatefulSet makes no further pod until the one that it has made is Ready.
    spare = max(0, len(replacements) - missing)

    def is_early(replica: Replica) -> bool:
        is_kept_out = replica.may_need_node_gone and around.node_is_leaving
        return replica.is_starting or (not replica.node and (around.node_is_coming or is_kept_out))

    def patience(replica: Replica) -> float:
        if replica.is_crashing or not replica.node:
            return around.limit(timeout)
        return max(around.limit(2 * timeout), 2 * awaited.took)

    expected = [replica for replica in replacements if not is_early(replica)]
    if len(expected) <= spare:
        return _open(awaited, now)
    since = awaited.missing_since or now
    failing = [r for r in expected if is_failing(r, awaited.took, around.settings, now)]
    unscheduled = [replica for replica in expected if not replica.node]
    late = [r for r in expected if now >= max(since, r.since) + patience(r)]
    # Pods that are made again after each failure are always young.
    progressed_at = max([since, *(replica.made_at for replica in replicas if replica.is_serving)])
    is_stalled = now >= progressed_at + timeout + max(map(patience, expected))
    has_lasted = now >= since + around.settings.durations.for_controller
    is_urgent = around.is_last_chance and has_lasted and len(failing) > max(1, spare)
    return _open(
        awaited.but(is_crashing=any(replica.is_crashing for replica in expected)),
        since,
        is_short=len({*failing, *unscheduled}) > spare,
        is_late=len(late) > spare or is_stalled or is_urgent,
    )


def _is_left_to_later(awaited: Awaited, serving: Sequence[Replica], around: Circumstances) -> bool:
    """Its own replacements serve. Those that are starting stand for pods of a later batch."""
    if awaited.seen_off_at is None or all(r.made_at < int(around.began_at) for r in serving):
        return False
    lag = around.settings.durations.between_checks
    return awaited.in_doubt_since > awaited.seen_off_at + lag


def _unreplaced(
    awaited: Awaited,
    replicas: Sequence[Replica],
    wanted: int | None,
    counts: str,
    around: Circumstances,
) -> Awaited | None:
    now, settle = around.now, around.settings.durations.for_controller
    # A StatefulSet makes the next pod only once the last has stopped, or the one before is Ready.
    is_early = any(
        replica.is_starting
        or (replica.since and replica.node == around.node and not around.has_left)
        or now < replica.since + settle
        for replica in replicas
        if replica.is_stopping or replica.is_starting
    )
    since = now if is_early else awaited.unreplaced_since or now
    is_refused = now >= since + settle
    if is_refused and wanted is None:
        return None  # An operator that starts no replacement no longer wants one.
    missing_since, timeout = awaited.missing_since or now, around.settings.recovery_timeout_seconds
    is_late = now >= max(since, missing_since) + around.limit(timeout)
    judged = _open(awaited, missing_since, is_short=is_refused, is_late=is_late)
    if not is_refused:
        return judged.but(reason=counts, unreplaced_since=since)
    reason = f"{counts}, and its owner makes no more: a quota or a webhook may refuse them"
    return judged.but(reason=reason, unreplaced_since=since, ground=Ground.OWN_FAULT)


def _blame(
    awaited: Awaited,
    counts: str,
    unready: Sequence[Replica],
    replacements: Sequence[Replica],
    proven: set[str],
    around: Circumstances,
) -> Awaited:
    long_ago = around.now - around.settings.durations.until_pod_is_broken
    failing_anyway = {
        replica.revision
        for replica in unready
        if replica.node in around.old_nodes and (replica.is_crashing or replica.since <= long_ago)
    }
    suspects = [r for r in replacements if r.revision in proven - failing_anyway]
    shown = min(
        suspects or replacements,
        key=lambda r: (r.node not in around.new_nodes, not r.is_crashing, r.since),
    )
    reason = f"{counts}: {_describe(shown, around)}"
    if not suspects:
        why = "fails on old nodes too" if shown.revision in proven else "is Ready nowhere"
        note = f"; its revision {why}, so the new nodes are not to blame" * awaited.is_short
        return awaited.but(reason=reason + note, ground=Ground.OWN_FAULT)
    if shown.node in around.new_nodes:
        return awaited.but(reason=reason, ground=Ground.FAILS_ON_NEW_NODES)
    is_unscheduled = any(not replica.node for replica in suspects)
    ground = Ground.NOT_RECOVERED if is_unscheduled else Ground.FAILS_ELSEWHERE
    return awaited.but(reason=reason, ground=ground)


def _describe(replica: Replica, around: Circumstances) -> str:
    if replica.node:
        age = "new " if replica.node in around.new_nodes else ""
        return f"pod {replica.name} on {age}node {replica.node}: {replica.why_unready}"
    example = f", not even new node {min(around.new_nodes)}" if around.new_nodes else ""
    return f"no node takes pod {replica.name}{example}: {replica.why_unready}"


def needs_rescheduling(awaited: Awaited, replicas: Sequence[Replica]) -> bool:
    """Its pods wait to run beside one that has gone. The scheduler sees that only in minutes."""
    refused = ("pod affinity" in replica.why_unready and not replica.node for replica in replicas)
    return bool(replicas) and all(refused) and not awaited.was_rescheduled


def is_target(balancer: Balancer, reading: Reading, instance_id: str) -> bool:
    """Under policy Local health follows the pods, so there the controller's part is to register."""
    healths = reading.healths(instance_id) - {Health.DRAINING}
    return bool(healths) if balancer.local_service else Health.HEALTHY in healths


def count_targets(balancer: Balancer, reading: Reading, group: Group) -> tuple[int, int]:
    """How many of the group's instances are targets: in all, and of those that stay."""
    targets = [m for m in group.members if is_target(balancer, reading, m.instance_id)]
    return len(targets), sum(member.is_staying for member in targets)


def review_targets(
    awaited: Awaited,
    balancer: Balancer,
    reading: Reading,
    group: Group,
    candidates: Mapping[str, str],
    around: Circumstances,
) -> Awaited | None:
    """`candidates` are the new nodes that the balancer should have: their names by instance id."""
    (everyone, staying), needed = count_targets(balancer, reading, group), awaited.before
    states = {
        name: min(reading.healths(instance_id), default="not registered")
        for instance_id, name in candidates.items()
        if not is_target(balancer, reading, instance_id)
    }
    absent = {name: state for name, state in states.items() if state is not Health.UNUSED}
    awaits_node = around.node_is_coming or around.has_unchecked_node
    may_come_back = absent or awaits_node or (awaited.is_overdue and not staying)
    if staying >= min(needed, group.desired) or not may_come_back:
        return None
    since = awaited.missing_since if absent and awaited.missing_since else around.now
    reason = f"{awaited} has {staying} of {needed} targets"
    if absent:
        reason += ": new node {} is {}".format(*min(absent.items()))
    is_late = around.now >= since + around.limit(around.settings.recovery_timeout_seconds)
    old = (member.instance_id for member in group.members if member.instance_id not in candidates)
    if is_late and not everyone and any(map(reading.of, old)):
        return None  # The application is down, which is not for want of any node.
    holds = len(states) == len(candidates) and (bool(absent) or around.has_unchecked_node)
    judged = _open(awaited, since, is_short=holds, is_late=is_late)
    return judged.but(reason=reason, holds_refresh=holds)


def _open(
    awaited: Awaited, missing_since: float | None, *, is_short: bool = False, is_late: bool = False
) -> Awaited:
    # It stays overdue for as long as pods are missing, however young a moved pod is.
    is_overdue = is_late or (awaited.is_overdue and missing_since is not None)
    return awaited.but(
        missing_since=missing_since,
        unreplaced_since=None,
        holds_refresh=True,
        in_doubt_since=0,
        is_short=is_short or is_overdue,
        is_overdue=is_overdue,
    )
