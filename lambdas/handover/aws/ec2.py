"""Whether an instance is alive, whether Spot is taking it back, and what EC2 plans for it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from handover.aws.api import Aws, listing
from handover.errors import Unavailable
from handover.model.groups import Machine, ScheduledEvent

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as shapes

SPOT_NOTICE_SECONDS = 120
EVENT_CODES = (
    "instance-reboot", "instance-retirement", "instance-stop",
    "system-maintenance", "system-reboot",
)  # fmt: skip
# EC2 goes on listing an event that is over, with one of these before its description.
PAST_EVENTS = ("[Completed]", "[Canceled]")


class Ec2:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def machine(self, instance_id: str) -> Machine:
        reservations: Iterator[shapes.ReservationTypeDef] = listing(
            self._aws, "ec2", "DescribeInstances", "Reservations", InstanceIds=[instance_id]
        )
        raw = next((raw for reservation in reservations for raw in reservation["Instances"]), None)
        if raw is None:
            raise Unavailable(f"EC2 does not list instance {instance_id}", "EmptyReply")
        return Machine(
            state=raw["State"]["Name"],
            private_dns_name=raw.get("PrivateDnsName", ""),
            spot_request=raw.get("SpotInstanceRequestId"),
            launched_at=raw["LaunchTime"].timestamp() if "LaunchTime" in raw else None,
            image=raw.get("ImageId", ""),
        )

    def reclaim_time(self, spot_request: str) -> float | None:
        requests: Iterator[shapes.SpotInstanceRequestTypeDef] = listing(
            self._aws, "ec2", "DescribeSpotInstanceRequests", "SpotInstanceRequests",
            SpotInstanceRequestIds=[spot_request],
        )  # fmt: skip
        for status in (request["Status"] for request in requests):
            if status["Code"].startswith("marked-for-"):
                return status["UpdateTime"].timestamp() + SPOT_NOTICE_SECONDS
        return None

    def scheduled_events(self) -> list[ScheduledEvent]:
        """The events of all running instances in the Region, the earliest first."""
        statuses: Iterator[shapes.InstanceStatusTypeDef] = listing(
            self._aws, "ec2", "DescribeInstanceStatus", "InstanceStatuses",
            Filters=[{"Name": "event.code", "Values": list(EVENT_CODES)}],
        )  # fmt: skip
        return sorted(
            ScheduledEvent(event["NotBefore"].timestamp(), status["InstanceId"], event["Code"])
            for status in statuses
            for event in status.get("Events", ())
            if not event.get("Description", "").startswith(PAST_EVENTS)
        )
