"""ALB and NLB target groups."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from handover.aws.api import Aws, listing
from handover.errors import Unavailable, ignoring
from handover.model.balancers import Balancer, Health, Kind, Target

if TYPE_CHECKING:
    from types_boto3_elbv2 import type_defs as shapes

MOST_ARNS_PER_CALL = 20
DEFAULT_DELAY_SECONDS = 300
CROSS_ZONE = "load_balancing.cross_zone.enabled"
DESCRIPTIONS = "TargetHealthDescriptions"
GONE = "TargetGroupNotFound"
# A binding can hold any text where an ARN belongs.
NOT_A_GROUP = (GONE, "ValidationError")
NO_TARGET = (GONE, "InvalidTarget")


class TargetGroups:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._list = partial(listing, aws, "elbv2")

    def describe(self, arns: list[str]) -> dict[str, shapes.TargetGroupTypeDef]:
        """Groups that do not exist are left out."""
        if 0 < len(arns) <= MOST_ARNS_PER_CALL:
            with ignoring(*NOT_A_GROUP):
                groups = self._list("DescribeTargetGroups", "TargetGroups", TargetGroupArns=arns)
                if len(described := {raw["TargetGroupArn"]: raw for raw in groups}) == len(arns):
                    return described
                raise Unavailable("elbv2 DescribeTargetGroups: the reply is short", "EmptyReply")
        # One missing group fails the whole call, so halve it until that one stands alone.
        half = len(arns) // 2
        return self.describe(arns[:half]) | self.describe(arns[half:]) if half else {}

    def balancers(self, arns: list[str]) -> dict[str, Balancer]:
        return {
            arn: Balancer(
                arn,
                kind_of(raw),
                ports=(raw["Port"],),
                by_address=raw.get("TargetType") == "ip",
                in_use=bool(raw.get("LoadBalancerArns")),
            )
            for arn, raw in self.describe(arns).items()
            if raw.get("TargetType", "instance") in ("instance", "ip")
        }

    def targets(self, arn: str) -> tuple[Target, ...]:
        """Reads all targets, because an instance can be registered on any number of ports."""
        listed: list[shapes.TargetHealthDescriptionTypeDef] = []
        with ignoring(GONE):
            listed += self._list("DescribeTargetHealth", DESCRIPTIONS, TargetGroupArn=arn)
        return tuple(
            Target(raw["Target"]["Id"], raw["Target"].get("Port", 0), _health(raw["TargetHealth"]))
            for raw in listed
            if raw["TargetHealth"].get("Reason") != "Target.NotRegistered"
        )

    def delay(self, arn: str) -> int:
        attributes = self._attributes("DescribeTargetGroupAttributes", TargetGroupArn=arn)
        delay = attributes.get("deregistration_delay.timeout_seconds", DEFAULT_DELAY_SECONDS)
        return int(delay) if attributes else 0

    def crosses_zones(self, arn: str) -> bool:
        """A target group can override its load balancer. Only an NLB has it off by default."""
        own = self._attributes("DescribeTargetGroupAttributes", TargetGroupArn=arn).get(CROSS_ZONE)
        if own in ("true", "false"):
            return own == "true"
        described = self.describe([arn]).get(arn)
        if described is None or kind_of(described) is Kind.APPLICATION:
            return True
        of_balancers = (
            self._attributes("DescribeLoadBalancerAttributes", LoadBalancerArn=balancer_arn)
            for balancer_arn in described.get("LoadBalancerArns", ())
        )
        return all(attributes.get(CROSS_ZONE) == "true" for attributes in of_balancers)

    def _attributes(self, operation: str, **parameters: str) -> dict[str, str]:
        with ignoring(GONE, "LoadBalancerNotFound"):
            attributes = self._list(operation, "Attributes", **parameters)
            return {attribute["Key"]: attribute["Value"] for attribute in attributes}
        return {}

    def register(self, arn: str, ids: list[str], **port: int) -> None:
        targets = [{"Id": target_id, **port} for target_id in ids]
        self._aws.call("elbv2", "RegisterTargets", TargetGroupArn=arn, Targets=targets)

    def deregister(self, arn: str, ids_and_ports: Iterable[tuple[str, int]]) -> None:
        targets = [{"Id": target_id, "Port": port} for target_id, port in ids_and_ports]
        with ignoring(*NO_TARGET):
            self._aws.call("elbv2", "DeregisterTargets", TargetGroupArn=arn, Targets=targets)


def kind_of(described: shapes.TargetGroupTypeDef) -> Kind:
    return Kind.APPLICATION if described.get("Protocol") in ("HTTP", "HTTPS") else Kind.NETWORK


def _health(raw: shapes.TargetHealthTypeDef) -> Health:
    if raw.get("Reason") == "Target.HealthCheckDisabled":
        return Health.HEALTHY  # it takes traffic, and will never be said to be healthy
    return next((known for known in Health if known == raw["State"]), Health.UNHEALTHY)
