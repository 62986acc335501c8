"""Reads, once, everything that the checks look at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, TypeVar, cast

from handover import names
from handover.aws.api import listing
from handover.aws.autoscaling import as_group
from handover.decide.groups import hooks as hook_rules
from handover.decide.groups import overrides
from handover.errors import HandoverError, Unavailable
from handover.model.balancers import Balancer, Kind, Reading
from handover.model.controllers import Controller
from handover.model.groups import Group
from handover.model.objects import Binding, Node, Object, Pod, Service
from handover.outside import Outside
from handover.selftest.checks import DENIED_CODES
from handover.settings import Settings
from handover_cli.doctor import routes
from handover_cli.doctor.apps import App, gather
from handover_cli.doctor.snapshot import Snapshot
from handover_cli.doctor.views import BalancedService, Budget, WholePod
from handover_cli.losses import Foreseen, foresee

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import (
        AccountSettingTypeDef,
        AutoScalingGroupTypeDef,
        LifecycleHookTypeDef,
    )
    from types_boto3_elb.type_defs import DescribeLoadBalancerAttributesOutputTypeDef
    from types_boto3_elbv2.type_defs import TargetGroupTypeDef

T = TypeVar("T")

LAMBDA_SETTINGS = "Lambda's account settings"


@dataclass(frozen=True)
class Timed:
    balancer: Balancer
    delay: int
    notices_death_in: int
    crosses_zones: bool = True
    reading: Reading = field(default_factory=lambda: Reading((), 0))


@dataclass(frozen=True)
class TrafficSource:
    """A way by which outside requests reach an app's pods."""

    name: str
    service: Service | None
    balancer: Balancer | None = None  # None for an in-cluster route, or if it cannot be read


@dataclass(frozen=True)
class Survey:
    settings: Settings
    groups: tuple[Group, ...]
    launch_first: frozenset[str]
    hooks: dict[str, dict[str, LifecycleHookTypeDef]] | None  # None before the first deploy
    uncovered: tuple[str, ...]
    balancers: tuple[Timed, ...]
    apps: tuple[App, ...]
    budgets: tuple[Budget, ...]
    missing: tuple[str, ...] = ()  # named groups that have gone
    described: Mapping[str, AutoScalingGroupTypeDef] = field(default_factory=dict)
    other_hooks: Mapping[str, list[LifecycleHookTypeDef]] = field(default_factory=dict)
    spot_groups: frozenset[str] = frozenset()
    nodes: Mapping[str, Node] = field(default_factory=dict)  # all, by name
    group_of: Mapping[str, Group] = field(default_factory=dict)  # by the name of a surveyed node
    routed: tuple[TrafficSource, ...] = ()
    services: tuple[Service, ...] = ()
    unread_balancers: tuple[TrafficSource, ...] = ()
    losses: tuple[Foreseen, ...] = ()
    last_minimum: Mapping[str, int] = field(default_factory=dict)  # of each group's last refresh
    tagged: frozenset[str] = frozenset()  # the balancers with the cluster's tag
    concurrency: int | None = None
    unread: Mapping[str, str] = field(default_factory=dict)  # what was denied, and in what words
    now: float = 0
    # These are the options of `handover refresh`, if that asked for the survey.
    max_healthy: int | None = None
    warmup: int | None = None

    @cached_property
    def drained_apps(self) -> list[App]:
        return [app for app in self.apps if app.is_drained]

    @cached_property
    def address_groups(self) -> list[Balancer]:
        return [timed.balancer for timed in self.balancers if timed.balancer.by_address]

    @cached_property
    def budgeted(self) -> list[tuple[Budget, list[Pod]]]:
        """Each budget, with the pods under it that a drain would have to evict."""
        return [(budget, [pod for _, pod in self.under(budget)]) for budget in self.budgets]

    def under(self, budget: Budget) -> list[tuple[App, Pod]]:
        labels = budget.selector.match_labels if budget.selector else {}
        nearby = self._candidates(budget.namespace, labels)
        return [
            (app, pod) for app, pod in nearby if budget.selects(pod) and not pod.stays_with_node
        ]

    def spare_pods(self, budget: Budget) -> int:
        """How many of its pods may be down, once those that are being replaced are back."""
        covered = self.under(budget)
        apps = {str(app): app for app, _ in covered}.values()
        return budget.spare_pods(
            len(covered) + sum(max(0, a.spec.replicas - len(a.pods)) for a in apps)
        )

    def budgets_of(self, pod: Pod) -> list[Budget]:
        return self._budgets_by_pod.get(str(pod), [])

    def behind(self, service: Service | None) -> list[App]:
        if not (service and service.selector):
            return []
        nearby = self._candidates(service.namespace, service.selector)
        return list({str(app): app for app, pod in nearby if service.selects(pod)}.values())

    def balancers_of(self, app: App) -> list[Balancer]:
        return [source.balancer for source in self.traffic_sources(app) if source.balancer]

    def traffic_sources(self, app: App) -> list[TrafficSource]:
        return self._traffic_sources_by_app.get(str(app), [])

    def services_of(self, app: App) -> list[Service]:
        return self._services_by_app.get(str(app), [])

    def settings_on(self, pod: Pod) -> Settings:
        """Returns the settings for this pod's node, with its group's tags applied."""
        group = self.group_of.get(pod.spec.node_name)
        return overrides.settings_for(group, self.settings) if group else self.settings

    def leaving(self, app: App) -> list[WholePod]:
        return [pod for pod in app.pods if pod.spec.node_name in self.group_of]

    def _candidates(self, namespace: str, labels: Mapping[str, str]) -> list[tuple[App, Pod]]:
        """Narrows the pods by label, since trying every selector on every pod would take
        minutes.
        """
        matches = (self._by_label.get((namespace, *label), []) for label in ((), *labels.items()))
        return min(matches, key=len)

    @cached_property
    def _by_label(self) -> dict[tuple[str, ...], list[tuple[App, Pod]]]:
        by_label: dict[tuple[str, ...], list[tuple[App, Pod]]] = defaultdict(list)
        for app in self.apps:
            for pod in app.pods:
                for label in ((), *pod.labels.items()):
                    by_label[pod.namespace, *label].append((app, pod))
        return by_label

    @cached_property
    def _budgets_by_pod(self) -> dict[str, list[Budget]]:
        by_pod = defaultdict(list)
        for budget, pods in self.budgeted:
            for pod in pods:
                by_pod[str(pod)].append(budget)
        return by_pod

    @cached_property
    def _services_by_app(self) -> dict[str, list[Service]]:
        by_app = defaultdict(list)
        for service in self.services:
            for app in self.behind(service):
                by_app[str(app)].append(service)
        return by_app

    @cached_property
    def _traffic_sources_by_app(self) -> dict[str, list[TrafficSource]]:
        direct = (
            TrafficSource(str(t.balancer), t.balancer.service, t.balancer) for t in self.balancers
        )
        by_app = defaultdict(list)
        for source in (*direct, *self.unread_balancers, *self.routed):
            for app in self.behind(source.service):
                by_app[str(app)].append(source)
        return by_app


def take(
    services: Outside, group_names: tuple[str, ...], *, deployed: bool, spared: Collection[str] = ()
) -> Survey:
    """`spared` are the instances that the refresh would not replace."""
    autoscaling, cluster, unread = services.autoscaling, services.cluster, dict[str, str]()

    def if_allowed(what: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except Unavailable as error:
            if not error.code.startswith((*DENIED_CODES, "403")):
                raise
            unread[what] = str(error)
            return None

    described = {raw["AutoScalingGroupName"]: raw for raw in autoscaling.named(group_names)}
    groups = tuple(map(as_group, described.values()))
    missing = tuple(name for name in group_names if name not in described)
    if missing and not deployed:
        raise HandoverError(f"There is no Auto Scaling group named {missing[0]}.")
    by_default = _account_launches_first(services)
    balancers = {b.id: b for group in groups for b in services.balancers.of(group, 0) if b.in_use}
    hooks = {name: autoscaling.hooks(name) for name in described}
    nodes = {node.name: node for node in cluster.each(Node, "nodes")}
    owners = {member.instance_id: group for group in groups for member in group.members}
    group_of = {name: owners[n.instance_id] for name, n in nodes.items() if n.instance_id in owners}
    jobs = if_allowed("jobs", lambda: list(cluster.each(Controller, "jobs"))) or ()
    route_names: dict[str, str] = {}
    for resource in routes.KINDS:
        route_names |= if_allowed(resource, partial(routes.read, cluster, resource)) or {}
    all_services = tuple(cluster.each(BalancedService, "services"))
    apps, ended = gather(cluster, group_of, services.settings, jobs)
    budgets = tuple(cluster.each(Budget, "poddisruptionbudgets"))
    listed = copy(services)
    known: dict[str, Iterable[Object]] = {"poddisruptionbudgets": budgets}
    if "jobs" not in unread:
        known["jobs"] = jobs
    listed.cluster = Snapshot(cluster, nodes.values(), known)
    pods = chain(ended, *(app.pods for app in apps))
    old = [node for node in nodes.values() if node.instance_id not in spared]
    losses = if_allowed("what the nodes hold", lambda: tuple(_losses(listed, groups, old, pods)))
    return Survey(
        settings=services.settings,
        groups=groups,
        launch_first=frozenset(
            n for n, raw in described.items() if _launches_first(raw, by_default)
        ),
        hooks=hooks if deployed else None,
        uncovered=_uncovered(services),
        balancers=tuple(_timed(services, balancer) for balancer in balancers.values()),
        apps=apps,
        budgets=budgets,
        missing=missing,
        described=described,
        other_hooks={
            group: [
                hook for name, hook in group_hooks.items() if not name.startswith("node-handover-")
            ]
            for group, group_hooks in hooks.items()
        },
        spot_groups=frozenset(g.name for g in groups if _runs_spot(services, g, described[g.name])),
        nodes=nodes,
        group_of=group_of,
        routed=tuple(
            TrafficSource(route_names[str(service)], service)
            for service in all_services
            if str(service) in route_names
        ),
        services=all_services,
        unread_balancers=tuple(
            _unread_balancers(all_services, cluster.bindings(), balancers.values())
        ),
        losses=losses or (),
        last_minimum=dict(_last_minimums(services, described)),
        tagged=frozenset(services.balancers.tagged(0)),
        concurrency=if_allowed(LAMBDA_SETTINGS, partial(_concurrency, services)),
        unread=unread,
        now=services.clock(),
    )


def _losses(
    services: Outside, groups: Iterable[Group], nodes: Iterable[Node], pods: Iterable[Pod]
) -> Iterator[Foreseen]:
    by_instance, by_node = {node.instance_id: node for node in nodes}, defaultdict(list)
    for pod in pods:
        by_node[pod.spec.node_name].append(pod)
    for group in groups:
        own = (by_instance.get(m.instance_id) for m in group.members if m.is_in_service)
        yield from foresee(services, group, list(filter(None, own)), by_node)


def _last_minimums(services: Outside, groups: Iterable[str]) -> Iterator[tuple[str, int]]:
    for name in groups:
        refresh = services.autoscaling.latest_refresh(name)
        if refresh and "MinHealthyPercentage" in refresh.get("Preferences", {}):
            yield name, refresh["Preferences"]["MinHealthyPercentage"]


def _unread_balancers(
    services: Iterable[BalancedService], bindings: Iterable[Binding], known: Iterable[Balancer]
) -> Iterator[TrafficSource]:
    served = {str(balancer.service) for balancer in known}
    foreign = {
        f"{binding.namespace}/{binding.service}"
        for binding in bindings
        if binding.other_account_role
    }
    for service in services:
        if str(service) in foreign:
            yield TrafficSource("a target group in another account", service)
        elif service.has_balancer and str(service) not in served:
            of_class = f" of class {service.balancer_class}" if service.balancer_class else ""
            yield TrafficSource(f"a load balancer{of_class}", service)


def _account_launches_first(services: Outside) -> bool:
    with suppress(Unavailable):  # few roles are allowed this call, and "no" is the safe answer
        account_settings: Iterator[AccountSettingTypeDef] = listing(
            services.aws, "autoscaling", "DescribeAccountSettings", "Settings"
        )
        return any(
            (s["Name"], s.get("Value")) == ("launchBeforeTerminate", "enabled")
            for s in account_settings
        )
    return False


def _launches_first(raw: AutoScalingGroupTypeDef, by_default: bool) -> bool:
    least = raw.get("InstanceMaintenancePolicy", {}).get("MinHealthyPercentage", -1)
    return by_default if least == -1 else least == 100


def _runs_spot(services: Outside, group: Group, raw: AutoScalingGroupTypeDef) -> bool:
    if policy := raw.get("MixedInstancesPolicy"):
        shares = policy.get("InstancesDistribution", {})
        return shares.get("OnDemandPercentageAboveBaseCapacity", 100) < 100
    # Otherwise it is the launch template's choice, and so the same for every instance.
    member = next((member for member in group.members if member.is_in_service), None)
    return bool(member and services.ec2.machine(member.instance_id).spot_request)


def _concurrency(services: Outside) -> int:
    limits = services.aws.call("lambda", "GetAccountSettings")["AccountLimit"]
    return int(limits["UnreservedConcurrentExecutions"])


def _uncovered(services: Outside) -> tuple[str, ...]:
    tag = names.PROVIDER_CLUSTER_TAG_PREFIX + services.settings.cluster_name
    described = services.autoscaling.described(Filters=[{"Name": "tag-key", "Values": [tag]}])
    return tuple(
        group.name
        for group in map(as_group, described)
        if not (group.is_managed or group.name in services.settings.auto_scaling_groups)
        and not hook_rules.is_tagged(group, services.settings)
        and names.TERMINATE_HOOK not in services.autoscaling.hooks(group.name)
    )


def _timed(services: Outside, balancer: Balancer) -> Timed:
    elb, adapter = services.balancers, services.balancers.adapter(balancer.id)
    if balancer.kind is not Kind.CLASSIC:
        raw: TargetGroupTypeDef = elb.target_groups.describe([balancer.id]).get(balancer.id, {})
        seconds = raw.get("HealthCheckIntervalSeconds", 0) * raw.get("UnhealthyThresholdCount", 0)
        delay = elb.target_groups.delay(balancer.id)
    else:
        check = elb.classic.describe([balancer.id])[balancer.id]["HealthCheck"]
        seconds = check["Interval"] * check["UnhealthyThreshold"]
        reply = services.aws.call(
            "elb", "DescribeLoadBalancerAttributes", LoadBalancerName=balancer.id
        )
        described = cast("DescribeLoadBalancerAttributesOutputTypeDef", reply)
        draining = described["LoadBalancerAttributes"]["ConnectionDraining"]
        delay = draining["Timeout"] if draining["Enabled"] else 0
    reading = elb.read([balancer.id])[balancer.id]
    return Timed(balancer, delay, seconds, bool(adapter.crosses_zones(balancer.id)), reading)
