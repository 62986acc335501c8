"""The API calls of ELB, Classic ELB and the Tagging API."""

from handover_lab.aws.basics import AwsError, Reply, page
from handover_lab.aws.elb import Elb, Group

REASONS = {
    "initial": "Elb.RegistrationInProgress",
    "unhealthy": "Target.FailedHealthChecks",
    "draining": "Target.DeregistrationInProgress",
    "unused": "Target.NotInUse",
    "stopped": "Target.InvalidState",
}
CROSS_ZONE_KEY = "load_balancing.cross_zone.enabled"
CROSS_ZONE = {True: "true", False: "false", None: "use_load_balancer_configuration"}
CLASSIC_STATES = {
    "healthy": ("InService", "N/A"),
    "draining": ("InService", "Instance deregistration currently in progress."),
    "initial": ("OutOfService", "Instance registration is still in progress."),
    "unhealthy": ("OutOfService", "Instance has failed the UnhealthyThreshold of health checks."),
    "unused": ("OutOfService", "Instance is in an Availability Zone that is not configured."),
}


def _target_health(state: str | None) -> Reply:
    if state is None:
        return {"State": "unused", "Reason": "Target.NotRegistered"}
    reason = {"Reason": REASONS[state]} if state in REASONS else {}
    return {"State": "unused" if state == "stopped" else state} | reason


class TargetGroupApi:
    def __init__(self, elb: Elb) -> None:
        self._elb = elb

    def describe_target_groups(self, request: Reply) -> Reply:
        arns = request["TargetGroupArns"]
        described = [
            {
                "TargetGroupArn": group.arn,
                "TargetGroupName": group.name,
                "Protocol": "HTTP" if group.kind == "alb" else "TCP",
                "Port": group.port,
                "TargetType": group.target_type,
                "IpAddressType": group.ip_address_type,
                "HealthCheckIntervalSeconds": max(1, round(group.check_interval)),
                "UnhealthyThresholdCount": group.unhealthy_threshold,
                "LoadBalancerArns": [group.balancer_arn] if group.in_use else [],
            }
            for group in map(self._group, arns)
        ]
        return page(described, "TargetGroups", "NextMarker", request.get("Marker"), 400)

    def describe_target_group_attributes(self, request: Reply) -> Reply:
        group = self._group(request["TargetGroupArn"])
        attributes = {
            "deregistration_delay.timeout_seconds": str(group.delay),
            CROSS_ZONE_KEY: CROSS_ZONE[group.cross_zone],
        }
        return {"Attributes": [{"Key": key, "Value": value} for key, value in attributes.items()]}

    def describe_load_balancer_attributes(self, request: Reply) -> Reply:
        for group in self._elb.groups.values():
            if group.kind != "classic" and group.balancer_arn == request["LoadBalancerArn"]:
                value = CROSS_ZONE[group.balancer_crosses_zones]
                return {"Attributes": [{"Key": CROSS_ZONE_KEY, "Value": value}]}
        raise AwsError("LoadBalancerNotFound", "One or more load balancers not found")

    def describe_target_health(self, request: Reply) -> Reply:
        group = self._group(request["TargetGroupArn"])
        states = {(target.id, target.port): state for target, state in self._elb.described(group)}
        asked = [(t["Id"], t.get("Port", group.port)) for t in request.get("Targets", ())]
        return {
            "TargetHealthDescriptions": [
                {
                    "Target": {"Id": target_id, "Port": port},
                    "TargetHealth": _target_health(states.get((target_id, port))),
                }
                for target_id, port in asked or states
            ]
        }

    def register_targets(self, request: Reply) -> None:
        group = self._group(request["TargetGroupArn"])
        for target in request["Targets"]:
            self._elb.register(group, target["Id"], target.get("Port"))

    def deregister_targets(self, request: Reply) -> None:
        group = self._group(request["TargetGroupArn"])
        for target in request["Targets"]:
            self._elb.deregister(group, target["Id"], target.get("Port"))

    def _group(self, group_arn: str) -> Group:
        if ":targetgroup/" not in group_arn:
            raise AwsError("ValidationError", f"'{group_arn}' is not a valid target group ARN")
        if group_arn not in self._elb.groups:
            raise AwsError("TargetGroupNotFound", "One or more target groups not found")
        return self._elb.groups[group_arn]


class ClassicApi:
    def __init__(self, elb: Elb) -> None:
        self._elb = elb

    def describe_load_balancers(self, request: Reply) -> Reply:
        return {
            "LoadBalancerDescriptions": [
                {
                    "LoadBalancerName": group.name,
                    "ListenerDescriptions": [{"Listener": {"InstancePort": group.port}}],
                    "HealthCheck": {
                        "Interval": max(1, round(group.check_interval)),
                        "UnhealthyThreshold": group.unhealthy_threshold,
                    },
                }
                for group in map(self._group, request["LoadBalancerNames"])
            ]
        }

    def describe_load_balancer_attributes(self, request: Reply) -> Reply:
        group = self._group(request["LoadBalancerName"])
        attributes = {
            "ConnectionDraining": {"Enabled": group.delay > 0, "Timeout": group.delay or 300},
            "CrossZoneLoadBalancing": {"Enabled": group.crosses_zones},
        }
        return {"LoadBalancerAttributes": attributes}

    def describe_instance_health(self, request: Reply) -> Reply:
        described = self._elb.described(self._group(request["LoadBalancerName"]))
        return {
            "InstanceStates": [
                {"InstanceId": target.id, "State": shown[0], "Description": shown[1]}
                for target, state in described
                if (shown := CLASSIC_STATES.get(state))
            ]
        }

    def register_instances_with_load_balancer(self, request: Reply) -> None:
        for instance in request["Instances"]:
            self._elb.register(self._group(request["LoadBalancerName"]), instance["InstanceId"])

    def deregister_instances_from_load_balancer(self, request: Reply) -> None:
        for instance in request["Instances"]:
            self._elb.deregister(self._group(request["LoadBalancerName"]), instance["InstanceId"])

    def _group(self, name: str) -> Group:
        if name not in self._elb.groups:
            raise AwsError("LoadBalancerNotFound", f"There is no ACTIVE Load Balancer '{name}'")
        return self._elb.groups[name]


class TaggingApi:
    def __init__(self, elb: Elb) -> None:
        self._elb = elb

    def get_resources(self, request: Reply) -> Reply:
        def matches(group: Group) -> bool:
            return all(
                rule["Key"] in group.tags
                and (not rule.get("Values") or group.tags[rule["Key"]] in rule["Values"])
                for rule in request["TagFilters"]
            )

        mappings = [
            {"ResourceARN": g.arn, "Tags": [{"Key": k, "Value": v} for k, v in g.tags.items()]}
            for g in filter(matches, self._elb.groups.values())
        ]
        token, size = request.get("PaginationToken"), request.get("ResourcesPerPage", 50)
        return {"PaginationToken": ""} | page(
            mappings, "ResourceTagMappingList", "PaginationToken", token, size
        )
