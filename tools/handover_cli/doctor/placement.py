"""Checks of where the scheduler may put the replacements of evicted pods."""

from collections import Counter
from collections.abc import Iterator

from handover.model import placement
from handover.model.balancers import Balancer
from handover.model.objects import HOSTNAME_LABEL, Node
from handover_cli.doctor.apps import App
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey
from handover_cli.doctor.views import WholePod

ZONE_LABEL = "topology.kubernetes.io/zone"


def zones(survey: Survey) -> Iterator[Finding]:
    # A single replica that cannot surge has a finding of its own.
    for app in (app for app in survey.drained_apps if app.spec.replicas > 1 or app.surges):
        for balancer in _zonal_balancers(survey, app):
            zone_of = {
                pod.uid: node.zone
                for pod in app.pods
                if pod.is_serving and (node := survey.nodes.get(pod.spec.node_name))
            }
            counts = Counter(zone_of.values())
            leaving = {zone_of[pod.uid] for pod in survey.leaving(app) if pod.uid in zone_of}
            lone = sorted(zone for zone in leaving if counts[zone] == 1)
            if lone and not app.surges:
                yield Finding(
                    "last-in-zone",
                    Severity.LOSES_TRAFFIC,
                    str(app),
                    f"It has one serving pod in {', '.join(lone)}, and {balancer} has cross-zone "
                    "load balancing off, so that zone's requests fail while the pod moves.",
                    "Turn cross-zone on, or run two pods in each zone.",
                )
            elif _may_change_zone(survey, app.pods[0]):
                yield Finding(
                    "no-zone-spread",
                    Severity.UNKNOWN,
                    str(app),
                    f"Nothing keeps its pods in each zone, and {balancer} has cross-zone load "
                    "balancing off. If a zone's pods all start elsewhere, its requests fail.",
                    f"Turn cross-zone on, or spread the pods over {ZONE_LABEL} with DoNotSchedule.",
                )


def _zonal_balancers(survey: Survey, app: App) -> list[Balancer]:
    """Returns the balancers that serve a zone only while the app has a pod in it."""
    following = [b for b in survey.balancers_of(app) if b.local_service or b.by_address]
    if not following:
        return []
    zonal = {timed.balancer.id for timed in survey.balancers if not timed.crosses_zones}
    return [balancer for balancer in following if balancer.id in zonal]


def _may_change_zone(survey: Survey, pod: WholePod) -> bool:
    nodes = (placement.settled(n, survey.settings.startup_taints) for n in survey.nodes.values())
    suitable = {node.zone for node in nodes if placement.can_run(pod.spec, node)}
    return len(suitable) > 1 and not pod.required_spread(ZONE_LABEL)


def host_spreads(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        pod = survey.leaving(app)[0]
        spread, budgets = pod.required_spread(HOSTNAME_LABEL), survey.budgets_of(pod)
        if not (spread and budgets) or spread.node_taints_policy == "Honor":
            continue
        counts = Counter(replica.spec.node_name for replica in app.pods)
        fullest = max(
            (replica.spec.node_name for replica in survey.leaving(app)), key=counts.__getitem__
        )
        if not 0 < (spare_pods := survey.spare_pods(budgets[0])) < counts[fullest]:
            continue
        stalls = _leaves_pods_behind(survey, pod, counts, fullest, spread.max_skew, spare_pods)
        yield Finding(
            "host-spread",
            Severity.STALLS if stalls else Severity.NOTE,
            str(app),
            "Its spread over hosts counts a cordoned node, so replacements can stay Pending until "
            f"that node has gone. They {'would' if stalls else 'can'} use up PodDisruptionBudget "
            f"{budgets[0]} while {fullest} still has pods.",
            "Set nodeTaintsPolicy: Honor on the constraint.",
        )


def _leaves_pods_behind(
    survey: Survey,
    pod: WholePod,
    counts: Counter[str],
    leaving: str,
    max_skew: int,
    spare_pods: int,
) -> bool:
    """Moves the node's pods one by one, with one new node and no lack of resources anywhere."""

    def is_open(node: Node) -> bool:
        return placement.can_run(pod.spec, node) and not node.unschedulable

    others = [
        n for n in survey.nodes.values() if n.name != leaving and placement.selects(pod.spec, n)
    ]
    on_open = [0, *(counts[node.name] for node in others if is_open(node))]
    on_closed = [counts[node.name] for node in others if not is_open(node)]
    pending = 0
    for remaining in range(counts[leaving] - 1, 0, -1):
        emptiest = min(on_open)
        if emptiest < min(remaining, emptiest, *on_closed) + max_skew:
            on_open[on_open.index(emptiest)] += 1
        else:
            pending += 1
    return pending >= spare_pods


CHECKS = (zones, host_spreads)
