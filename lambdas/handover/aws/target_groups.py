"""ALB and NLB target groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from handover.aws.api import Aws, batches, listing
from handover.errors import Unavailable, ignoring
from handover.model.balancers import Balancer, Health, Kind, Target

if TYPE_CHECKING:
    from types_boto3_elbv2.type_defs import (
        TargetGroupAttributeTypeDef,
        TargetGroupTypeDef,
        TargetHealthDescriptionTypeDef,
        TargetHealthTypeDef,
    )

MOST_ARNS_PER_CALL = 20
DEFAULT_DELAY_SECONDS = 300
CROSS_ZONE = "load_balancing.cross_zone.enabled"
GONE = "TargetGroupNotFound"
# A binding can hold any text where an ARN belongs.
NOT_A_GROUP = (GONE, "ValidationError")
NO_TARGET = (GONE, "InvalidTarget")


class TargetGroups:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def describe(self, arns: list[str]) -> dict[str, Any]:
        """Groups that do not exist are left out."""
        described: dict[str, TargetGroupTypeDef] = {}
        for batch in batches(arns, MOST_ARNS_PER_CALL):
            described |= self._describe_batch(batch)
        return described

    def _describe_batch(self, arns: list[str]) -> dict[str, TargetGroupTypeDef]:
        try:
            groups: Iterator[TargetGroupTypeDef] = listing(
                self._aws, "elbv2", "DescribeTargetGroups", "TargetGroups", TargetGroupArns=arns
            )
            described = {raw["TargetGroupArn"]: raw for raw in groups}
        except Unavailable as error:
            if error.code not in NOT_A_GROUP:
                raise
            # One missing group fails the whole call, so halve it until that one stands alone.
            half = len(arns) // 2
            return self.describe(arns[:half]) | self.describe(arns[half:]) if half else {}
        if len(described) < len(arns):
            raise Unavailable("elbv2 DescribeTargetGroups: the reply is incomplete", "EmptyReply")
        return described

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
        descriptions: list[TargetHealthDescriptionTypeDef] = []
        with ignoring(GONE):
            descriptions += listing(
                self._aws, "elbv2", "DescribeTargetHealth", "TargetHealthDescriptions",
                TargetGroupArn=arn,
            )  # fmt: skip
        return tuple(
            Target(raw["Target"]["Id"], raw["Target"].get("Port", 0), _health(raw["TargetHealth"]))
            for raw in descriptions
            if raw["TargetHealth"].get("Reason") != "Target.NotRegistered"
        )

    def delay(self, arn: str) -> int:
        attributes = self._attributes("DescribeTargetGroupAttributes", TargetGroupArn=arn)
        if not attributes:
            return 0
        return int(attributes.get("deregistration_delay.timeout_seconds", DEFAULT_DELAY_SECONDS))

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
            attributes: Iterator[TargetGroupAttributeTypeDef] = listing(
                self._aws, "elbv2", operation, "Attributes", **parameters
            )
            return {attribute["Key"]: attribute["Value"] for attribute in attributes}
        return {}

    def register(self, arn: str, ids: list[str], **port: int) -> None:
        targets = [{"Id": target_id, **port} for target_id in ids]
        self._aws.call("elbv2", "RegisterTargets", TargetGroupArn=arn, Targets=targets)

    def deregister(self, arn: str, ids_and_ports: Iterable[tuple[str, int]]) -> None:
        targets = [{"Id": target_id, "Port": port} for target_id, port in ids_and_ports]
        with ignoring(*NO_TARGET):
            self._aws.call("elbv2", "DeregisterTargets", TargetGroupArn=arn, Targets=targets)


def kind_of(described: TargetGroupTypeDef) -> Kind:
    return Kind.APPLICATION if described.get("Protocol") in ("HTTP", "HTTPS") else Kind.NETWORK


def _health(raw: TargetHealthTypeDef) -> Health:
    if raw.get("Reason") == "Target.HealthCheckDisabled":
        return Health.HEALTHY  # it takes traffic, and will never be said to be healthy
    return next((known for known in Health if known == raw["State"]), Health.UNHEALTHY)
