"""One harmless call to each AWS operation that a worker uses.

Each write names something that does not exist or is out of range. AWS then refuses it either for
lack of permission or on its merits. A probe passes on success or on a refusal that it expects.

The first named group stands for all of them, since one statement grants them all. AWS does not
document how IAM treats a group that does not exist, so an unexpected answer about the made-up group
is only a warning.
"""

from dataclasses import dataclass, replace
from typing import Any

from handover import names
from handover.outside import Outside

NOBODY = "i-00000000000000000"
IGNORED_MESSAGE = '{"Event": "autoscaling:TEST_NOTIFICATION"}'

# Expected refusals. Where a call is wrong in two ways, AWS does not say which it will name.
INVALID = ("ValidationError",)  # all that Auto Scaling says of a missing group, hook or action
NO_REFRESH = ("ActiveInstanceRefreshNotFound", *INVALID)
NO_INSTANCE = ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
NO_SPOT_REQUEST = (
    "InvalidSpotInstanceRequestID.NotFound",
    "InvalidSpotInstanceRequestID.Malformed",
)
NO_TARGET_GROUP = ("TargetGroupNotFound", "InvalidTarget", *INVALID)
NO_BALANCER = ("LoadBalancerNotFound", "InvalidInstance", *INVALID)
OUT_OF_RANGE = ("InvalidParameterValue",)
NO_MESSAGE = ("InvalidParameter", *INVALID)
NO_ITEM = ("ConditionalCheckFailedException",)


@dataclass(frozen=True)
class Probe:
    service: str
    operation: str
    parameters: dict[str, Any]
    expected: tuple[str, ...] = ()  # error codes
    only_warns: bool = False  # for a probe that rests on what AWS does not document


def for_worker(outside: Outside, worker: str) -> list[Probe]:
    """Sorted by service, and within one, those that can fail first."""
    wiring, settings = outside.wiring, outside.settings
    # One statement grants all the named groups, so one of them speaks for the rest.
    group = next(iter(settings.auto_scaling_groups), names.PROBE_GROUP)
    action = {"LifecycleHookName": names.LAUNCH_HOOK, "InstanceId": NOBODY}
    queues = [wiring.launch_queue, wiring.terminate_queue]
    probes = [
        _probe("autoscaling", "DescribeAutoScalingGroups", AutoScalingGroupNames=[group]),
        _read(group, "DescribeLifecycleHooks"),
        _read(group, "DescribeInstanceRefreshes"),
        _write(group, "RecordLifecycleActionHeartbeat", **action),
        *_table(wiring.table),
    ]
    if worker == "sweep":
        probes.append(_read(group, "DescribeWarmPool"))
    else:
        queues.append(wiring.dead_letter_queue)
        probes += [
            _probe("autoscaling", "DescribeAutoScalingInstances", INVALID, InstanceIds=[NOBODY]),
            _write(group, "CompleteLifecycleAction", **action, LifecycleActionResult="CONTINUE"),
            _probe("ec2", "DescribeInstances", NO_INSTANCE, InstanceIds=[NOBODY]),
            *_balancers(outside, worker),
        ]
    if worker != "launch":
        probes.append(_write(names.PROBE_GROUP, "UpdateAutoScalingGroup"))
    if worker == "sweep" and settings.discover_groups:
        for operation in ("PutLifecycleHook", "DeleteLifecycleHook"):
            probes.append(_write(names.PROBE_GROUP, operation, LifecycleHookName=names.PROBE_GROUP))
    if worker == "sweep" and settings.scheduled_events:
        # Terminating is not tried: IAM can allow it only for a real instance of our groups.
        for operation in ("DescribeInstances", "DescribeInstanceStatus"):
            probes.append(_probe("ec2", operation, NO_INSTANCE, InstanceIds=[NOBODY]))
    if worker == "sweep" and (topic := settings.notification_topic_arn or wiring.alarm_topic):
        empty = {"TopicArn": topic, "Message": ""}
        probes.append(Probe("sns", "Publish", empty, NO_MESSAGE, only_warns=True))
    if worker != "sweep" and settings.stop_refresh_on_failure:
        probes.append(_write(names.PROBE_GROUP, "CancelInstanceRefresh", NO_REFRESH))
        probes.append(_write(names.PROBE_GROUP, "RollbackInstanceRefresh", NO_REFRESH))
    if worker == "terminate" and settings.spot_interruptions:
        request = {"SpotInstanceRequestIds": ["sir-00000000"]}
        probes.append(_probe("ec2", "DescribeSpotInstanceRequests", NO_SPOT_REQUEST, **request))
    probes += [
        _probe("sqs", "SendMessage", OUT_OF_RANGE, QueueUrl=url, MessageBody="{}", DelaySeconds=901)
        for url in queues
    ]
    if settings.kms_key_arn:
        # SQS turns to KMS only for a message that it accepts. A dead letter would raise an alarm.
        probes += [
            _probe("sqs", "SendMessage", QueueUrl=url, MessageBody=IGNORED_MESSAGE)
            for url in (wiring.launch_queue, wiring.terminate_queue)
        ]
    return sorted(probes, key=lambda probe: (probe.service, probe.only_warns))


def _probe(
    service: str, operation: str, expected: tuple[str, ...] = (), /, **parameters: Any
) -> Probe:
    return Probe(service, operation, parameters, expected)


def _read(group: str, operation: str) -> Probe:
    return _probe("autoscaling", operation, INVALID, AutoScalingGroupName=group)


def _write(
    group: str, operation: str, expected: tuple[str, ...] = INVALID, /, **parameters: Any
) -> Probe:
    """A call that could change a real group must name `PROBE_GROUP`."""
    probe = _probe("autoscaling", operation, expected, AutoScalingGroupName=group, **parameters)
    # A group's ARN holds its UUID. AWS does not say what IAM is asked about one that has none.
    return replace(probe, only_warns=group == names.PROBE_GROUP)


def _table(table: str) -> list[Probe]:
    key = {"pk": {"S": NOBODY}, "sk": {"S": "-"}}
    values = {"ExpressionAttributeValues": {":key": key["pk"]}}
    never = {"ConditionExpression": "attribute_exists(pk)"}
    return [
        _probe("dynamodb", "Query", TableName=table, KeyConditionExpression="pk = :key", **values),
        _probe("dynamodb", "GetItem", TableName=table, Key=key),
        _probe("dynamodb", "DeleteItem", TableName=table, Key=key),
        _probe("dynamodb", "PutItem", NO_ITEM, TableName=table, Item=key, **never),
    ]


def _balancers(outside: Outside, worker: str) -> list[Probe]:
    name = names.PROBE_GROUP
    arn = (
        outside.wiring.arn_template.format("elasticloadbalancing")
        + f"targetgroup/{name}/{'0' * 16}"
    )
    targets = {"TargetGroupArn": arn, "Targets": [{"Id": NOBODY}]}
    instances = {"LoadBalancerName": name, "Instances": [{"InstanceId": NOBODY}]}
    tags = [{"Key": names.CONTROLLER_CLUSTER_TAG, "Values": [name]}]
    probes = [
        _probe("resourcegroupstaggingapi", "GetResources", TagFilters=tags),
        _probe("elbv2", "DescribeTargetGroups", NO_TARGET_GROUP, TargetGroupArns=[arn]),
        _probe("elbv2", "DescribeTargetGroupAttributes", NO_TARGET_GROUP, TargetGroupArn=arn),
        _probe("elbv2", "DescribeTargetHealth", NO_TARGET_GROUP, TargetGroupArn=arn),
        _probe("elbv2", "DeregisterTargets", NO_TARGET_GROUP, **targets),
        _probe("elbv2", "RegisterTargets", NO_TARGET_GROUP, **targets),
        _probe("elb", "DescribeLoadBalancers", NO_BALANCER, LoadBalancerNames=[name]),
        _probe("elb", "DescribeLoadBalancerAttributes", NO_BALANCER, LoadBalancerName=name),
        _probe("elb", "DescribeInstanceHealth", NO_BALANCER, LoadBalancerName=name),
        _probe("elb", "DeregisterInstancesFromLoadBalancer", NO_BALANCER, **instances),
    ]
    if worker == "launch":
        probes.append(_probe("elb", "RegisterInstancesWithLoadBalancer", NO_BALANCER, **instances))
    return probes
