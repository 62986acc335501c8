"""One harmless call to each AWS operation that a worker uses.

Each write names something that does not exist or is out of range. AWS then refuses it either for
lack of permission or on its merits. A probe passes on success or on a refusal that it expects.

The first named group stands for all of them, since one statement grants them all. AWS does not
document how IAM treats a group that does not exist, so an unexpected answer about the made-up group
is only a warning.
"""

from typing import Any

from handover import names
from handover.names import PROBE_GROUP
from handover.outside import Outside

NOBODY = "i-00000000000000000"
IGNORED_MESSAGE = '{"Event": "autoscaling:TEST_NOTIFICATION"}'

# Expected refusals. Where a call is wrong in two ways, AWS does not say which it will name.
INVALID = ("ValidationError",)  # all that Auto Scaling says of a missing group, hook or action
NO_REFRESH = ("ActiveInstanceRefreshNotFound", *INVALID)
NO_INSTANCE = ("InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed")
NO_REQUEST = ("InvalidSpotInstanceRequestID.NotFound", "InvalidSpotInstanceRequestID.Malformed")
NO_TARGET_GROUP = ("TargetGroupNotFound", "InvalidTarget", *INVALID)
NO_BALANCER = ("LoadBalancerNotFound", "InvalidInstance", *INVALID)
OUT_OF_RANGE = ("InvalidParameterValue",)
NO_MESSAGE = ("InvalidParameter", *INVALID)
NO_ITEM = ("ConditionalCheckFailedException",)

Codes = tuple[str, ...]


class Probe:
    def __init__(self, service: str, operation: str, expected: Codes = (), /, **parameters: Any):
        self.service, self.operation, self.parameters = service, operation, parameters
        self.expected = expected
        # A group's ARN holds its UUID. AWS does not say what IAM is asked about one that has none.
        is_made_up = parameters.get("AutoScalingGroupName") == PROBE_GROUP
        self.only_warns = service == "sns" or (is_made_up and not operation.startswith("Describe"))


def for_worker(outside: Outside, worker: str) -> list[Probe]:
    """Sorted by service, and within one, those that can fail first."""
    wiring, settings = outside.wiring, outside.settings
    # One statement grants all the named groups, so one of them speaks for the rest.
    group = next(iter(settings.auto_scaling_groups), PROBE_GROUP)
    action = {"LifecycleHookName": names.LAUNCH_HOOK, "InstanceId": NOBODY}
    queues = [wiring.launch_queue, wiring.terminate_queue]
    probes = [
        Probe("autoscaling", "DescribeAutoScalingGroups", AutoScalingGroupNames=[group]),
        _of_group(group, "DescribeLifecycleHooks"),
        _of_group(group, "DescribeInstanceRefreshes"),
        _of_group(group, "RecordLifecycleActionHeartbeat", **action),
        *_table(wiring.table),
    ]
    if worker == "sweep":
        probes.append(_of_group(group, "DescribeWarmPool"))
    else:
        queues.append(wiring.dead_letter_queue)
        probes += [
            Probe("autoscaling", "DescribeAutoScalingInstances", INVALID, InstanceIds=[NOBODY]),
            _of_group(group, "CompleteLifecycleAction", **action, LifecycleActionResult="CONTINUE"),
            Probe("ec2", "DescribeInstances", NO_INSTANCE, InstanceIds=[NOBODY]),
            *_balancers(outside, worker),
        ]
    if worker != "launch":
        probes.append(_of_group(PROBE_GROUP, "UpdateAutoScalingGroup"))
    if worker == "sweep" and settings.discover_groups:
        for operation in ("PutLifecycleHook", "DeleteLifecycleHook"):
            probes.append(_of_group(PROBE_GROUP, operation, LifecycleHookName=PROBE_GROUP))
    if worker == "sweep" and settings.scheduled_events:
        # Terminating is not tried: IAM can allow it only for a real instance of our groups.
        for operation in ("DescribeInstances", "DescribeInstanceStatus"):
            probes.append(Probe("ec2", operation, NO_INSTANCE, InstanceIds=[NOBODY]))
    if worker == "sweep" and (topic := outside.topic):
        probes.append(Probe("sns", "Publish", NO_MESSAGE, TopicArn=topic, Message=""))
    if worker != "sweep" and settings.stop_refresh_on_failure:
        probes.append(_of_group(PROBE_GROUP, "CancelInstanceRefresh", NO_REFRESH))
        probes.append(_of_group(PROBE_GROUP, "RollbackInstanceRefresh", NO_REFRESH))
    if worker == "terminate" and settings.spot_interruptions:
        request = {"SpotInstanceRequestIds": ["sir-00000000"]}
        probes.append(Probe("ec2", "DescribeSpotInstanceRequests", NO_REQUEST, **request))
    probes += [
        Probe("sqs", "SendMessage", OUT_OF_RANGE, QueueUrl=url, MessageBody="{}", DelaySeconds=901)
        for url in queues
    ]
    if settings.kms_key_arn:
        # SQS turns to KMS only for a message that it accepts. A dead letter would raise an alarm.
        probes += [
            Probe("sqs", "SendMessage", QueueUrl=url, MessageBody=IGNORED_MESSAGE)
            for url in (wiring.launch_queue, wiring.terminate_queue)
        ]
    return sorted(probes, key=lambda probe: (probe.service, probe.only_warns))


def _of_group(group: str, operation: str, expected: Codes = INVALID, /, **more: str) -> Probe:
    """A call that could change a real group must name `PROBE_GROUP`."""
    return Probe("autoscaling", operation, expected, AutoScalingGroupName=group, **more)


def _table(table: str) -> list[Probe]:
    key = {"pk": {"S": NOBODY}, "sk": {"S": "-"}}
    values = {"ExpressionAttributeValues": {":key": key["pk"]}}
    never = {"ConditionExpression": "attribute_exists(pk)"}
    return [
        Probe("dynamodb", "Query", TableName=table, KeyConditionExpression="pk = :key", **values),
        Probe("dynamodb", "GetItem", TableName=table, Key=key),
        Probe("dynamodb", "DeleteItem", TableName=table, Key=key),
        Probe("dynamodb", "PutItem", NO_ITEM, TableName=table, Item=key, **never),
    ]


def _balancers(outside: Outside, worker: str) -> list[Probe]:
    name = PROBE_GROUP
    prefix = outside.wiring.arn_template.format("elasticloadbalancing")
    arn = f"{prefix}targetgroup/{name}/{'0' * 16}"
    targets = {"TargetGroupArn": arn, "Targets": [{"Id": NOBODY}]}
    instances = {"LoadBalancerName": name, "Instances": [{"InstanceId": NOBODY}]}
    tags = [{"Key": names.CONTROLLER_CLUSTER_TAG, "Values": [name]}]
    probes = [
        Probe("resourcegroupstaggingapi", "GetResources", TagFilters=tags),
        Probe("elbv2", "DescribeTargetGroups", NO_TARGET_GROUP, TargetGroupArns=[arn]),
        Probe("elbv2", "DescribeTargetGroupAttributes", NO_TARGET_GROUP, TargetGroupArn=arn),
        Probe("elbv2", "DescribeTargetHealth", NO_TARGET_GROUP, TargetGroupArn=arn),
        Probe("elbv2", "DeregisterTargets", NO_TARGET_GROUP, **targets),
        Probe("elbv2", "RegisterTargets", NO_TARGET_GROUP, **targets),
        Probe("elb", "DescribeLoadBalancers", NO_BALANCER, LoadBalancerNames=[name]),
        Probe("elb", "DescribeLoadBalancerAttributes", NO_BALANCER, LoadBalancerName=name),
        Probe("elb", "DescribeInstanceHealth", NO_BALANCER, LoadBalancerName=name),
        Probe("elb", "DeregisterInstancesFromLoadBalancer", NO_BALANCER, **instances),
    ]
    if worker == "launch":
        probes.append(Probe("elb", "RegisterInstancesWithLoadBalancer", NO_BALANCER, **instances))
    return probes
