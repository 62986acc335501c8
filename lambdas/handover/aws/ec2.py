"""Whether an instance is alive, and whether Spot is really taking it back."""

from handover.aws.api import Aws, listing
from handover.errors import Unavailable
from handover.model.groups import Machine

SPOT_NOTICE_SECONDS = 120


class Ec2:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def machine(self, instance_id: str) -> Machine:
        found = listing(
            self._aws, "ec2", "DescribeInstances", "Reservations", InstanceIds=[instance_id]
        )
        for raw in (raw for reservation in found for raw in reservation["Instances"]):
            return Machine(
                state=raw["State"]["Name"],
                private_dns_name=raw.get("PrivateDnsName", ""),
                spot_request=raw.get("SpotInstanceRequestId"),
            )
        raise Unavailable(f"EC2 does not list instance {instance_id}", "EmptyReply")

    def reclaim_time(self, spot_request: str) -> float | None:
        found = listing(
            self._aws, "ec2", "DescribeSpotInstanceRequests", "SpotInstanceRequests",
            SpotInstanceRequestIds=[spot_request],
        )  # fmt: skip
        for status in (request["Status"] for request in found):
            if status["Code"].startswith("marked-for-"):
                return float(status["UpdateTime"].timestamp()) + SPOT_NOTICE_SECONDS
        return None
