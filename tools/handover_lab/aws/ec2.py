"""EC2 instances, and the calls that describe them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from handover_lab.aws.basics import REGION, AwsError, Reply
from handover_lab.aws.groups import AutoScalingGroup

IMAGE_PARAMETER = "resolve:ssm:/nodes/image"


@dataclass
class Instance:
    id: str
    number: int
    zone: str = f"{REGION}a"
    state: str = "pending"
    is_spot: bool = False
    marked_at: float | None = None
    launched_at: float = 0
    image: str = ""
    events: list[Reply] = field(default_factory=list)

    @cached_property
    def dns_name(self) -> str:
        return f"ip-10-0-{self.number // 250}-{self.number % 250}.{REGION}.compute.internal"


def image_of(version: str) -> str:
    """Each version of a launch template has an AMI of its own."""
    return f"ami-{int(version):017x}"


class Ec2:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.instances: dict[str, Instance] = {}
        self.latest_version: Callable[[str], str] = lambda template_id: "1"
        # Each group holds its launch template's state.
        self.groups: dict[str, AutoScalingGroup] = {}
        self.id_for: Callable[[int], str] = lambda number: f"i-0{number:016x}"
        self.on_power: Callable[[Instance], None] = lambda instance: None

    def create(self, *, is_spot: bool = False, zone: str = Instance.zone) -> Instance:
        number = len(self.instances) + 1
        instance = Instance(
            self.id_for(number), number, zone, is_spot=is_spot, launched_at=self._clock()
        )
        self.instances[instance.id] = instance
        return instance

    def power(self, instance_id: str, state: str) -> None:
        instance = self.instances[instance_id]
        if instance.state != state:
            instance.state = state
            self.on_power(instance)

    def is_running(self, instance_id: str) -> bool:
        return instance_id in self.instances and self.instances[instance_id].state == "running"

    def warn_of_interruption(self, instance_id: str) -> Reply:
        self.instances[instance_id].marked_at = self._clock()
        return {
            "source": "aws.ec2",
            "detail-type": "EC2 Spot Instance Interruption Warning",
            "detail": {"instance-id": instance_id, "instance-action": "terminate"},
        }

    def describe_instances(self, request: Reply) -> Reply:
        described = []
        names = {name for rule in request.get("Filters", ()) for name in rule["Values"]}
        named = (
            i.id for i in self.instances.values() if i.dns_name in names and i.state != "terminated"
        )
        for instance_id in named if names else request["InstanceIds"]:
            if not (instance := self.instances.get(instance_id)):
                message = f"The instance ID '{instance_id}' does not exist"
                raise AwsError("InvalidInstanceID.NotFound", message)
            spot = {"SpotInstanceRequestId": f"sir-{instance.id}"} if instance.is_spot else {}
            name = "" if instance.state == "terminated" else instance.dns_name
            state = {"Name": instance.state}
            launched_at = datetime.fromtimestamp(int(instance.launched_at), UTC)
            launch = {"LaunchTime": launched_at, "ImageId": instance.image}
            described.append(
                {"InstanceId": instance.id, "State": state, "PrivateDnsName": name} | launch | spot
            )
        return {"Reservations": [{"Instances": described}]}

    def schedule(
        self, instance_id: str, code: str, days: float = 14, description: str = ""
    ) -> None:
        at = datetime.fromtimestamp(self._clock() + days * 86400, UTC)
        event = {"Code": code, "NotBefore": at, "Description": description or "Degraded hardware"}
        self.instances[instance_id].events.append(event)

    def describe_instance_status(self, request: Reply) -> Reply:
        self.describe_instances({"InstanceIds": request.get("InstanceIds", ())})
        codes = {code for rule in request.get("Filters", ()) for code in rule["Values"]}
        return {
            "InstanceStatuses": [
                {"InstanceId": instance.id, "Events": instance.events}
                for instance in self.instances.values()
                if instance.state == "running" and codes & {e["Code"] for e in instance.events}
            ]
        }

    def describe_launch_templates(self, request: Reply) -> Reply:
        template_id = request["LaunchTemplateIds"][0]
        default = int(self._group_using(template_id).version_number("$Default"))
        latest = int(self.latest_version(template_id))
        return {
            "LaunchTemplates": [{"LatestVersionNumber": latest, "DefaultVersionNumber": default}]
        }

    def describe_launch_template_versions(self, request: Reply) -> Reply:
        group, described = self._group_using(request["LaunchTemplateId"]), []
        for number in map(group.version_number, request["Versions"]):
            shows_parameter = group.uses_image_parameter(number) and not request.get("ResolveAlias")
            image = IMAGE_PARAMETER if shows_parameter else image_of(number)
            described.append(
                {"VersionNumber": int(number), "LaunchTemplateData": {"ImageId": image}}
            )
        return {"LaunchTemplateVersions": described}

    def _group_using(self, template_id: str) -> AutoScalingGroup:
        for group in self.groups.values():
            if group.template_id == template_id:
                return group
        raise AwsError("InvalidLaunchTemplateId.NotFound", f"No launch template {template_id}")

    def describe_spot_instance_requests(self, request: Reply) -> Reply:
        described = []
        for request_id in request["SpotInstanceRequestIds"]:
            if not (instance := self.instances.get(request_id.removeprefix("sir-"))):
                raise AwsError("InvalidSpotInstanceRequestID.NotFound", f"No request {request_id}")
            code = "fulfilled" if instance.marked_at is None else "marked-for-termination"
            updated = datetime.fromtimestamp(int(instance.marked_at or 0), UTC)
            described.append({"Status": {"Code": code, "UpdateTime": updated}})
        return {"SpotInstanceRequests": described}
