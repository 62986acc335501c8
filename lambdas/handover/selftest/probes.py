"""One harmless call to each AWS operation that a worker uses.

Each write names something that does not exist or is out of range. AWS then refuses it either for
lack of permission or on its merits, and the self-test tells the two apart.
"""

from dataclasses import dataclass
from typing import Any

from handover import names
from handover.aws.table import OPEN_INDEX
from handover.outside import Outside

NOBODY = "i-00000000000000000"


@dataclass(frozen=True)
class Probe:
    service: str
    operation: str
    parameters: dict[str, Any]


def _probe(service: str, operation: str, /, **parameters: Any) -> Probe:
    return Probe(service, operation, parameters)


def for_worker(outside: Outside, worker: str) -> list[Probe]:
    """Sorted by service."""
    wiring, groups = outside.wiring, outside.settings.auto_scaling_groups
    queues = [wiring.launch_queue, wiring.terminate_queue]
    probes = [
        _probe("autoscaling", "DescribeAutoScalingGroups", AutoScalingGroupNames=[groups[0]]),
        _probe("autoscaling", "DescribeLifecycleHooks", AutoScalingGroupName=groups[0]),
        *_table(wiring.table),
        *_heartbeats(groups),
    ]
    if worker == "sweep":
        probes += [
            _probe("autoscaling", "DescribeWarmPool", AutoScalingGroupName=groups[0]),
            _query(wiring.table, "is_open", IndexName=OPEN_INDEX),
        ]
    else:
        queues.append(wiring.dead_letter_queue)
        probes.append(_probe("ec2", "DescribeInstances", InstanceIds=[NOBODY]))
        probes += [*_hooks(outside), *_balancers(outside, worker)]
    if worker == "terminate" and outside.settings.spot_interruptions:
        request = ["sir-00000000"]
        probes.append(_probe("ec2", "DescribeSpotInstanceRequests", SpotInstanceRequestIds=request))
    probes += [
        _probe("sqs", "SendMessage", QueueUrl=url, MessageBody="{}", DelaySeconds=901)
        for url in queues
    ]
    return sorted(probes, key=lambda probe: probe.service)


def _no_action(group: str) -> dict[str, str]:
    hook = names.LAUNCH_HOOK
    return {"AutoScalingGroupName": group, "LifecycleHookName": hook, "InstanceId": NOBODY}


def _heartbeats(groups: tuple[str, ...]) -> list[Probe]:
    return [
        _probe("autoscaling", "RecordLifecycleActionHeartbeat", **_no_action(g)) for g in groups
    ]


def _hooks(outside: Outside) -> list[Probe]:
    probes = [_probe("autoscaling", "DescribeAutoScalingInstances", InstanceIds=[NOBODY])]
    for group in outside.settings.auto_scaling_groups:
        action = _no_action(group) | {"LifecycleActionResult": "CONTINUE"}
        probes.append(_probe("autoscaling", "CompleteLifecycleAction", **action))
    if outside.settings.stop_refresh_on_failure:
        probes += [
            _probe(
                "autoscaling", "DescribeInstanceRefreshes", AutoScalingGroupName=names.PROBE_GROUP
            ),
            _probe("autoscaling", "CancelInstanceRefresh", AutoScalingGroupName=names.PROBE_GROUP),
        ]
    return probes


def _table(table: str) -> list[Probe]:
    key = {"pk": {"S": NOBODY}, "sk": {"S": "-"}}
    return [
        _query(table, "pk"),
        _probe("dynamodb", "GetItem", TableName=table, Key=key),
        _probe("dynamodb", "DeleteItem", TableName=table, Key=key),
        _probe(
            "dynamodb",
            "PutItem",
            TableName=table,
            Item=key,
            ConditionExpression="attribute_exists(pk)",
        ),
    ]


def _query(table: str, attribute: str, **options: str) -> Probe:
    return _probe(
        "dynamodb",
        "Query",
        TableName=table,
        KeyConditionExpression=f"{attribute} = :key",
        ExpressionAttributeValues={":key": {"S": NOBODY}},
        **options,
    )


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
        _probe("elbv2", "DescribeTargetGroups", TargetGroupArns=[arn]),
        _probe("elbv2", "DescribeTargetGroupAttributes", TargetGroupArn=arn),
        _probe("elb", "DescribeLoadBalancerAttributes", LoadBalancerName=name),
        _probe("elbv2", "DescribeTargetHealth", TargetGroupArn=arn),
        _probe("elbv2", "DeregisterTargets", **targets),
        _probe("elb", "DescribeLoadBalancers", LoadBalancerNames=[name]),
        _probe("elb", "DescribeInstanceHealth", LoadBalancerName=name),
        _probe("elb", "DeregisterInstancesFromLoadBalancer", **instances),
    ]
    if worker == "launch":
        probes.append(_probe("elbv2", "RegisterTargets", **targets))
        probes.append(_probe("elb", "RegisterInstancesWithLoadBalancer", **instances))
    return probes
