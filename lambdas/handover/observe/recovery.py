"""Counts what a departure takes, and fetches what has become of it. Nothing here writes."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from handover.decide import recovery
from handover.decide import shortfall as shortfalls
from handover.decide.departure.replacement import Shortfall
from handover.decide.launch import health
from handover.decide.shortfall import Circumstances
from handover.errors import RateLimited
from handover.kube import workloads
from handover.model.action import Outcome, Transition
from handover.model.balancers import Health, describe
from handover.model.losses import LossKind
from handover.model.objects import REVISION_LABELS, Node, Pod
from handover.model.recovery import Awaited, Recovery, Replica, WorkloadKey
from handover.observe.step import Step

# Many departures wait for a workload with more pods than this, so they share one list of them.
LARGE_WORKLOAD = 100
COUNTING_SECONDS = 5
# A pod that turned Ready later than this had most likely been Ready before.
LONGEST_START = 1800


class Listed(NamedTuple):
    """A Node, in the list that all workers share."""

    name: str
    instance_id: str
    created_at: float
    is_cordoned: bool


def counting(step: Step) -> Recovery | None:
    """Counts in short rounds, each of which is stored. None once the count is complete."""
    if step.action.drain.is_counted:
        return _count_to_keep(step)
    record = _own_recovery(step)
    if step.action.is_hurried or step.node is None:
        return record.but(is_counted=True)
    known, counted = {awaited.workload for awaited in record.awaited}, list(record.awaited)
    by_readiness = sorted(filter(recovery.has_served, step.pods), key=lambda pod: pod.is_ready)
    pods = {workloads.lineage(pod): pod for pod in by_readiness}
    until = step.now + min(COUNTING_SECONDS, (step.stop_by - step.now) / 2)
    try:
        for key in (key for key in pods if key and key not in known):
            if len(counted) > len(record.awaited) and step.now > until:
                raise RateLimited("waiting to count the node's workloads")
            counted.append(_count_workload(step, pods[key], key))
    except RateLimited:
        if len(counted) == len(record.awaited):
            raise
        return record.but(awaited=tuple(counted), is_counted=False)
    firsts = (_first_count(step, each.workload) for each in counted if each.has_failed_pod)
    counted = recovery.with_pods_taken(counted, record.group, _current_counts(step), firsts)
    listed = {awaited.balancer for awaited in record.awaited}
    counted += [awaited for awaited in _count_targets(step) if awaited.balancer not in listed]
    return record.but(awaited=tuple(counted), is_counted=True)


def _count_to_keep(step: Step) -> Recovery | None:
    """The count of a scale-in is kept only for a while, but a drain that is held still needs it."""
    is_held = step.now > step.action.started_at + step.settings.drain_timeout_seconds
    own = step.own_recovery() if is_held else None
    until = step.timing.outlasting_any_hook
    return own if own and not own.is_followed and own.expires_at < until else None


def shortfall(step: Step, pod: Pod, siblings: Iterable[Pod], replicas: int) -> Shortfall:
    """How the workload of a pod that may be its last compares with its earlier count."""
    key, others = workloads.lineage(pod), [other for other in siblings if other.uid != pod.uid]
    serving = 1 + sum(other.is_serving for other in others)
    # Its sibling may have been evicted a moment ago.
    awaited = step.awaited(afresh=serving == 1) if serving < replicas else ()
    own = [(record, each) for record, each in awaited if each.workload == key]
    short = [record for record, each in own if serving < each.before]
    if own and not short and (first := _first_count(step, own[-1][1].workload)):
        # A sibling that was unready when its node left is in no departure's count.
        most = max(first.before, first.ever_ready if serving == 1 else 0)
        short = [own[-1][0]] if serving < most else []
    shares_a_claim = any({*other.claims} & {*pod.claims} for other in others)
    claims = workloads.claims_of(step.outside.cluster, pod) if shares_a_claim else ()
    exclusive = frozenset(claim.name for claim in claims if claim.is_single_node)
    is_kept = serving == 1 and step.keeps(LossKind.LAST_POD)
    return Shortfall(bool(short), any(record.refresh_id for record in short), is_kept, exclusive)


def _first_count(step: Step, key: WorkloadKey) -> Awaited | None:
    """The workload as the departure's refresh has counted it."""
    refresh = None if step.without_aws else step.own_refresh()
    return step.outside.state.counts.of(refresh.id).get("/".join(key)) if refresh else None


def is_check_late(step: Step) -> bool:
    own = (each for each in step.recoveries() if each.instance_id == step.action.instance_id)
    return any(r.needs_check and step.now > r.due_at + step.durations.until_lost for r in own)


def most_counted(step: Step, key: WorkloadKey) -> int:
    """The most Ready pods that a departure has seen the workload with."""
    return max((a.before for _, a in _current_counts(step) if a.workload == key), default=0)


def _current_counts(step: Step) -> Iterator[tuple[Recovery, Awaited]]:
    """Nobody learns whether an operator still wants what a scale-in took, so that soon lapses."""
    since = step.now - step.durations.for_autoscaler
    return ((r, a) for r, a in step.awaited(afresh=True) if r.is_followed or r.began_at > since)


def unrecovered_balancers(step: Step) -> frozenset[str]:
    """Until its first check, nobody knows whether a departure is part of a refresh."""
    return frozenset(a.balancer for r, a in step.awaited() if r.refresh_id or r.new_since is None)


def replicas(step: Step, awaited: Awaited, phase: str = "") -> list[Replica]:
    key, is_large = awaited.workload, awaited.before > LARGE_WORKLOAD
    listed = partial(step.outside.cluster.pods, key[1], awaited.selector, phase)

    def condensed(pods: Iterable[Pod]) -> list[Replica]:
        return [recovery.as_replica(pod, step.settings, step.now) for pod in _own(step, key, pods)]

    first = [] if is_large else list(islice(listed(LARGE_WORKLOAD + 1), LARGE_WORKLOAD + 1))
    if is_large or len(first) > LARGE_WORKLOAD:
        name, since = "/".join(("replicas", *key, phase)), step.now - step.durations.reuse_of_lists
        every = step.outside.cache.shared(name, since, lambda: condensed(listed()), list[Replica])
    else:
        step.counted[key], every = (step.now, _own(step, key, first)), condensed(first)
    readings = step.outside.balancers.read(awaited.address_groups)
    healthy = {describe(name): reading.having(Health.HEALTHY) for name, reading in readings.items()}
    return recovery.behind_addresses(every, healthy)


def pods_of(step: Step, awaited: Awaited) -> list[Pod]:
    listed = step.outside.cluster.pods(awaited.workload[1], awaited.selector)
    return _own(step, awaited.workload, listed)


def _own(step: Step, key: WorkloadKey, pods: Iterable[Pod]) -> list[Pod]:
    return [p for p in step.as_seen(pods) if workloads.lineage(p) == key and not p.is_finished]


def circumstances_of(step: Step, record: Recovery) -> tuple[Circumstances, dict[str, str]]:
    """Also the names of the new nodes that have passed their checks, by instance id."""
    assert record.new_since is not None
    members = {member.instance_id: member for member in step.group().members}
    is_launching = step.group().launching(record.instance_id)
    held = set(step.outside.state.held.of(record.group).all() if is_launching else ())
    own = (node for node in nodes(step) if node.instance_id in members)
    new = {node.instance_id: node.name for node in own if node.created_at >= record.new_since}
    # Another group may have the same new image, and a stopped refresh leaves its nodes behind.
    in_doubt = (r.new_since for r in step.recoveries() if r.refresh_id and r.needs_check)
    old_until = min([record.new_since, *filter(None, in_doubt)])
    coming = {i for group in step.groups() for i in group.launching(record.instance_id)} - held
    began_at = record.clock.timed_from(step.now) if record.clock else record.began_at
    is_early = step.now < began_at + step.durations.for_replacement
    refresh, settle = step.refresh(), step.durations.for_controller
    bake_ends_at = record.baking_since and refresh and record.baking_since + refresh.bake_seconds
    has_left = recovery.has_left(step.action, step.group())
    circumstances = Circumstances(
        node=record.node,
        has_left=has_left,
        settings=step.settings,
        now=step.now,
        began_at=record.began_at,
        is_retained=step.action.outcome is Outcome.RETAINED,
        new_nodes=frozenset(new.values()),
        old_nodes=frozenset(node.name for node in nodes(step) if node.created_at < old_until),
        node_is_coming=bool(coming) and is_early,
        node_is_leaving=not has_left or any(m.is_leaving for m in members.values()),
        has_unchecked_node=bool(coming & new.keys()),
        targets_are_draining=not (step.action.drain.targets_drained or step.action.clock.stall),
        is_last_chance=bool(bake_ends_at and step.now >= bake_ends_at - 2 * settle),
    )
    passed = {key: name for key, name in new.items() if members[key].is_in_service or key in held}
    return circumstances, passed


def nodes(step: Step) -> list[Listed]:
    def read() -> list[Listed]:
        listed = list(step.outside.cluster.each(Node, "nodes"))
        known = {node.instance_id for node in listed}
        # For a Node with no providerID, its launch has found the instance.
        members = {m.instance_id for group in step.groups() for m in group.members if "" in known}
        launches = filter(None, map(step.outside.state.latest, sorted(members - known)))
        by_name = {launch.node: launch.instance_id for launch in launches}
        ids = {node.name: node.instance_id or by_name.get(node.name, "") for node in listed}
        return [Listed(n.name, ids[n.name], n.created_at, n.unschedulable) for n in listed]

    cache, every = step.outside.cache, step.durations.reuse_of_lists
    return cache.shared("nodes", cache.ago(every), read, list[Listed])


def _own_recovery(step: Step) -> Recovery:
    action, stored = step.action, step.own_recovery()
    # A launch that was given up has taken pods before its termination begins.
    if stored and not stored.is_settled and stored.expires_at > step.now:
        return stored
    group = step.group()
    # By now its replacement may be in service, so the wait for that is the evidence.
    is_replaced = action.transition is Transition.TERMINATE and action.drain.is_replaced
    return Recovery(
        instance_id=action.instance_id,
        sequence=action.sequence,
        group=action.group,
        node=step.node_name,
        is_replaced=is_replaced or group.is_short,
        began_at=action.started_at,
        expires_at=0,
        revision=stored.revision if stored else 0,
    )


def _count_workload(step: Step, pod: Pod, key: WorkloadKey) -> Awaited:
    # Not a Service that selects one pod alone, such as a broker, or one revision.
    labels = workloads.twin_selector(pod).match_labels.items()
    shared = {label for label in labels if label[0] not in REVISION_LABELS}
    services = {str(each) for each in step.services_of(pod) if each.selector.items() <= shared}
    behind = (b.id for b in step.balancers(by_address=True) if str(b.service) in services)
    readings = step.outside.balancers.read(behind).items()
    groups = tuple(arn for arn, each in readings if Health.HEALTHY in each.healths(*pod.addresses))
    selector = str(workloads.selector_of(step.outside.cluster, pod))
    awaited = Awaited(before=0, workload=key, selector=selector, address_groups=groups)
    running = replicas(step, awaited, workloads.RUNNING)
    serving = [each for each in running if each.is_serving]
    revisions = tuple(sorted({pod.revision, *(replica.revision for replica in serving)}))
    took = min(median_low([replica.took for replica in serving] or [0]), LONGEST_START)
    before, lapsed = max(int(pod.is_serving), len(serving)), sum(r.was_ready for r in running)
    awaited = awaited.but(is_crashing=any(replica.is_crashing for replica in running))
    return awaited.but(before=before, ever_ready=before + lapsed, revisions=revisions, took=took)


def _count_targets(step: Step) -> Iterator[Awaited]:
    """Only the controllers' groups that are short already. A launch proves those that are ours."""
    group, instance_id = step.group(), step.action.instance_id
    theirs = [b for b in step.balancers() if b.in_use and not health.is_ours_to_fill(b)]
    readings = step.outside.balancers.read((b.id for b in theirs), since=step.action.started_at)
    for balancer in (b for b in theirs if shortfalls.is_target(b, readings[b.id], instance_id)):
        everyone, staying = shortfalls.count_targets(balancer, readings[balancer.id], group)
        if staying < (before := min(everyone, group.desired)):
            yield Awaited(before=before, balancer=balancer.id)
