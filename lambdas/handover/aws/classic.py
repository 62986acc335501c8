"""Classic load balancers, made to look like target groups."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from handover.aws.api import Aws, listing
from handover.errors import Unavailable, ignoring
from handover.model.balancers import Balancer, Health, Kind, Target

if TYPE_CHECKING:
    from types_boto3_elb import type_defs as shapes

GONE = "LoadBalancerNotFound"


class ClassicBalancers:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def describe(self, names: list[str]) -> dict[str, shapes.LoadBalancerDescriptionTypeDef]:
        """Balancers that do not exist are left out."""
        read = partial(self._unless_gone, "DescribeLoadBalancers", "LoadBalancerDescriptions")
        return {name: raw for name in names for raw in read(LoadBalancerNames=[name])}

    def balancers(self, names: list[str]) -> dict[str, Balancer]:
        found = {}
        for name, raw in self.describe(names).items():
            ports = tuple(each["Listener"]["InstancePort"] for each in raw["ListenerDescriptions"])
            found[name] = Balancer(name, Kind.CLASSIC, ports=ports)
        return found

    def targets(self, name: str) -> tuple[Target, ...]:
        states: list[shapes.InstanceStateTypeDef] = self._unless_gone(
            "DescribeInstanceHealth", "InstanceStates", LoadBalancerName=name
        )
        healths = {raw["InstanceId"]: _health(raw) for raw in states}
        return tuple(Target(instance, 0, health) for instance, health in healths.items() if health)

    def delay(self, name: str) -> int:
        """Draining ends early when the instance is idle, so no least time can be assumed."""
        return 0

    def crosses_zones(self, name: str) -> bool:
        reply = self._aws.call("elb", "DescribeLoadBalancerAttributes", LoadBalancerName=name)
        if not (attributes := reply.get("LoadBalancerAttributes")):
            raise Unavailable(f"elb: the attributes of {name} are missing", "EmptyReply")
        return bool(attributes["CrossZoneLoadBalancing"]["Enabled"])

    def register(self, name: str, instance_ids: list[str]) -> None:
        self._change("RegisterInstancesWithLoadBalancer", name, instance_ids)

    def deregister(self, name: str, targets: Iterable[tuple[str, int]]) -> None:
        with ignoring(GONE, "InvalidInstance"):
            self._change("DeregisterInstancesFromLoadBalancer", name, list(dict(targets)))

    def _change(self, operation: str, name: str, instance_ids: list[str]) -> None:
        instances = [{"InstanceId": instance_id} for instance_id in instance_ids]
        self._aws.call("elb", operation, LoadBalancerName=name, Instances=instances)

    def _unless_gone(self, operation: str, key: str, **parameters: object) -> list[Any]:
        with ignoring(GONE):
            return list(listing(self._aws, "elb", operation, key, **parameters))
        return []


def _health(raw: shapes.InstanceStateTypeDef) -> Health | None:
    # The state alone misleads: a draining instance still reads InService.
    description = raw.get("Description", "").lower()
    if "not currently registered" in description:
        return None
    if "deregistration" in description:
        return Health.DRAINING if raw["State"] == "InService" else None
    if raw["State"] == "InService":
        return Health.HEALTHY
    if "availability zone" in description:
        return Health.UNUSED
    return Health.INITIAL if "registration" in description else Health.UNHEALTHY
