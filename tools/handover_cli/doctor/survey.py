"""Reads, once, everything that the checks look at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from handover import names
from handover.aws.api import listing
from handover.aws.autoscaling import as_group
from handover.errors import HandoverError, Unavailable
from handover.model.balancers import Balancer, Kind
from handover.model.groups import Group
from handover.model.objects import Controller, Node, Object, Pod
from handover.model.selectors import Selector, at
from handover.outside import Outside
from handover.settings import Settings

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import (
        AccountSettingTypeDef,
        AutoScalingGroupTypeDef,
        LifecycleHookTypeDef,
    )
    from types_boto3_elb.type_defs import DescribeLoadBalancerAttributesOutputTypeDef
    from types_boto3_elbv2.type_defs import TargetGroupTypeDef

KINDS = {"deployments": "Deployment", "statefulsets": "StatefulSet", "daemonsets": "DaemonSet"}


class Budget(Object):
    selector: Selector | None = at("spec.selector", None)
    min_available: int | str | None = at("spec.minAvailable", None)
    max_unavailable: int | str | None = at("spec.maxUnavailable", None)

    def covers(self, pod: Pod) -> bool:
        return pod.namespace == self.namespace and bool(
            self.selector and self.selector.matches(pod.labels)
        )


class Spec(Controller):
    containers: tuple[dict[str, Any], ...] = at("spec.template.spec.containers", ())


@dataclass(frozen=True)
class App:
    kind: str
    spec: Spec
    pods: tuple[Pod, ...]
    is_drained: bool  # a refresh of the surveyed groups would evict some of its pods

    def __str__(self) -> str:
        return f"{self.kind} {self.spec}"


@dataclass(frozen=True)
class Timed:
    balancer: Balancer
    delay: int
    notices_death_in: int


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

    @property
    def drained_apps(self) -> list[App]:
        return [app for app in self.apps if app.is_drained]

    def balancers_of(self, app: App) -> list[Balancer]:
        found = (timed.balancer for timed in self.balancers)
        return [b for b in found if b.service and any(map(b.service.selects, app.pods))]

    def surges(self, app: App) -> bool:
        asked = all(pod.annotations.get(names.SURGE_ANNOTATION) == "true" for pod in app.pods)
        return self.settings.surge and asked and app.kind == "Deployment" and app.spec.replicas == 1


def take(services: Outside, group_names: tuple[str, ...], *, deployed: bool) -> Survey:
    autoscaling = services.autoscaling
    described = autoscaling.named(group_names)
    groups = tuple(map(as_group, described))
    missing = tuple(sorted(set(group_names) - {group.name for group in groups}))
    if missing and not deployed:
        raise HandoverError(f"There is no Auto Scaling group named {missing[0]}.")
    by_default = _account_launches_first(services)
    balancers = {b.id: b for group in groups for b in services.balancers.of(group, 0) if b.in_use}
    return Survey(
        settings=services.settings,
        groups=groups,
        launch_first=frozenset(
            raw["AutoScalingGroupName"] for raw in described if _launches_first(raw, by_default)
        ),
        hooks={group.name: autoscaling.hooks(group.name) for group in groups} if deployed else None,
        uncovered=_uncovered(services),
        missing=missing,
        balancers=tuple(_timed(services, balancer) for balancer in balancers.values()),
        apps=_apps(services, groups),
        budgets=tuple(services.cluster.each(Budget, "poddisruptionbudgets")),
    )


def _account_launches_first(services: Outside) -> bool:
    with suppress(Unavailable):  # few roles are allowed this call, and "no" is the safe answer
        found: Iterator[AccountSettingTypeDef] = listing(
            services.aws, "autoscaling", "DescribeAccountSettings", "Settings"
        )
        return any(
            (s["Name"], s.get("Value")) == ("launchBeforeTerminate", "enabled") for s in found
        )
    return False


def _launches_first(raw: AutoScalingGroupTypeDef, by_default: bool) -> bool:
    least = raw.get("InstanceMaintenancePolicy", {}).get("MinHealthyPercentage", -1)
    return by_default if least == -1 else least == 100


def _uncovered(services: Outside) -> tuple[str, ...]:
    tag = names.PROVIDER_CLUSTER_TAG_PREFIX + services.settings.cluster_name
    found = services.autoscaling.described(Filters=[{"Name": "tag-key", "Values": [tag]}])
    return tuple(
        group.name
        for group in map(as_group, found)
        if group.name not in services.settings.auto_scaling_groups
        and "eks:nodegroup-name" not in group.tags
        and names.TERMINATE_HOOK not in services.autoscaling.hooks(group.name)
    )


def _timed(services: Outside, balancer: Balancer) -> Timed:
    elb = services.balancers
    if balancer.kind is not Kind.CLASSIC:
        raw: TargetGroupTypeDef = elb.target_groups.describe([balancer.id]).get(balancer.id, {})
        seconds = raw.get("HealthCheckIntervalSeconds", 0) * raw.get("UnhealthyThresholdCount", 0)
        return Timed(balancer, elb.target_groups.delay(balancer.id), seconds)
    check = elb.classic.describe([balancer.id])[balancer.id]["HealthCheck"]
    reply = services.aws.call("elb", "DescribeLoadBalancerAttributes", LoadBalancerName=balancer.id)
    described = cast("DescribeLoadBalancerAttributesOutputTypeDef", reply)
    draining = described["LoadBalancerAttributes"]["ConnectionDraining"]
    delay = draining["Timeout"] if draining["Enabled"] else 0
    return Timed(balancer, delay, check["Interval"] * check["UnhealthyThreshold"])


def _apps(services: Outside, groups: tuple[Group, ...]) -> tuple[App, ...]:
    cluster = services.cluster
    instances = {member.instance_id for group in groups for member in group.members}
    nodes = {node.name for node in cluster.each(Node, "nodes") if node.instance_id in instances}
    by_namespace: dict[str, list[Pod]] = defaultdict(list)
    for pod in cluster.each(Pod, "pods"):
        if not (pod.is_finished or pod.is_deleting):
            by_namespace[pod.namespace].append(pod)
    apps = []
    for resource, kind in KINDS.items():
        for spec in cluster.each(Spec, resource):
            pods = tuple(
                pod for pod in by_namespace[spec.namespace] if spec.selector.matches(pod.labels)
            )
            here = any(pod.spec.node_name in nodes and not pod.stays_with_node for pod in pods)
            apps.append(App(kind, spec, pods, here))
    return tuple(apps)
