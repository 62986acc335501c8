"""What a person or a CI job needs in order to run the commands, in AWS and in Kubernetes."""

from collections.abc import Iterable, Sequence
from typing import Any

from handover import names, rbac
from handover.rbac import Rule
from handover_cdk.deployment import Deployment
from handover_cli.options import Role

Statement = dict[str, Any]


# AWS offers no resource-level permission for these.
READS = (
    "autoscaling:DescribeAccountSettings",
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeInstanceRefreshes",
    "autoscaling:DescribeLifecycleHooks",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:DescribeWarmPool",
    "cloudformation:ListStacks",  # It gives --cluster the names, but no outputs or parameters.
    "ec2:DescribeInstances",
    "ec2:DescribeLaunchTemplates",
    "ec2:DescribeLaunchTemplateVersions",
    "ec2:DescribeSpotInstanceRequests",
    "elasticloadbalancing:DescribeInstanceHealth",
    "elasticloadbalancing:DescribeLoadBalancerAttributes",
    "elasticloadbalancing:DescribeLoadBalancers",
    "elasticloadbalancing:DescribeTargetGroupAttributes",
    "elasticloadbalancing:DescribeTargetGroups",
    "elasticloadbalancing:DescribeTargetHealth",
    "lambda:GetAccountSettings",
    "tag:GetResources",
)
REFRESH = ("StartInstanceRefresh", "CancelInstanceRefresh", "RollbackInstanceRefresh")
REPLACE_AND_BYPASS = (
    "TerminateInstanceInAutoScalingGroup",
    "CompleteLifecycleAction",
    "PutLifecycleHook",
    "CreateOrUpdateTags",
    "DeleteTags",
)
# A launch may involve these, beside its template and image. Another account may own some of them.
LAUNCHED_WITH = (
    "capacity-reservation", "instance", "key-pair", "network-interface", "placement-group",
    "security-group", "snapshot", "spot-instances-request", "subnet", "volume",
)  # fmt: skip
DEAD_LETTERS = ("sqs:ReceiveMessage", "sqs:ChangeMessageVisibility", "sqs:DeleteMessage")

DOCTOR_RULES = (
    Rule("", ("nodes",), ("get", "list")),
    Rule("", ("pods", "services", "persistentvolumes"), ("list",)),
    Rule("", ("persistentvolumeclaims",), ("get", "list")),
    Rule("storage.k8s.io", ("storageclasses",), ("get",)),
    Rule("apps", ("deployments", "statefulsets", "daemonsets"), ("list",)),
    Rule("apps", ("replicasets",), ("get",)),
    Rule("batch", ("jobs",), ("list",)),
    Rule("policy", ("poddisruptionbudgets",), ("list",)),
    Rule("networking.k8s.io", ("ingresses",), ("list",)),
    Rule("gateway.networking.k8s.io", ("httproutes", "grpcroutes"), ("list",)),
    Rule("elbv2.k8s.aws", ("targetgroupbindings",), ("list",)),
)
# `plan` and `replay` ask for evictions as dry runs, which RBAC cannot tell from real ones.
REHEARSAL_RULES = (
    *(
        rule
        for rule in rbac.RULES
        if rule.verbs == ("get",) and rule.api_group != rbac.ADMISSION_API
    ),
    Rule("", ("pods/eviction",), ("create",)),
)


def cluster_role(role: Role, rbac_name: str) -> list[dict[str, Any]]:
    rules = DOCTOR_RULES + (REHEARSAL_RULES if role is Role.OPERATOR else ())
    return rbac.granting(f"{rbac_name}-{role}", rules)


def iam_policy(
    role: Role,
    deployment: Deployment,
    stack: str,
    node_roles: Sequence[str],
    template_ids: Sequence[str],
) -> dict[str, Any]:
    arns = _Arns(deployment)
    statements = [
        *_read_statements(arns, stack),
        *_on_our_groups("Refresh", REFRESH, arns),
        *_launch_statements(arns, node_roles, template_ids),
    ]
    if role is Role.OPERATOR:
        statements += _operator_statements(arns)
    else:
        waivers = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["waived/*"]}}
        statements.append(_allow("NoteAWaiver", ["dynamodb:PutItem"], [arns.table], waivers))
    if key := deployment.settings.kms_key_arn:
        sends = ["kms:GenerateDataKey"] if role is Role.OPERATOR else []
        through = [f"{service}.{arns.region}.amazonaws.com" for service in ("dynamodb", "sqs")]
        condition = {"StringEquals": {"kms:ViaService": through}}
        statements.append(_allow("UseTheKey", ["kms:Decrypt", *sends], [key], condition))
    return {"Version": "2012-10-17", "Statement": statements}


class _Arns:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        wiring = deployment.wiring
        _, self.partition, _, self.region, *_ = wiring.arn_template.split(":")
        self.table = self.of("dynamodb", f"table/{wiring.table}")
        self.queues = [self._queue(wiring.launch_queue), self._queue(wiring.terminate_queue)]
        self.dead_letters = self._queue(wiring.dead_letter_queue)

    def of(self, service: str, resource: str) -> str:
        return self.deployment.wiring.arn_template.format(service) + resource

    def group(self, name: str) -> str:
        return self.of("autoscaling", f"autoScalingGroup:*:autoScalingGroupName/{name}")

    def _queue(self, url: str) -> str:
        return self.of("sqs", url.rpartition("/")[2])


def _read_statements(arns: _Arns, stack: str) -> list[Statement]:
    deployment = arns.deployment
    cluster = arns.of("eks", f"cluster/{deployment.settings.cluster_name}")
    functions = [arns.of("lambda", f"function:{name}") for name in deployment.workers.values()]
    return [
        _allow("Describe", READS, ["*"]),
        _allow(
            "FindTheDeployment",
            ["cloudformation:DescribeStacks"],
            [arns.of("cloudformation", f"stack/{stack}/*")],
        ),
        _allow("FindTheCluster", ["eks:DescribeCluster"], [cluster]),
        _allow("RunTheSelfTest", ["lambda:InvokeFunction"], functions),
        _allow("ReadProgress", ["dynamodb:GetItem", "dynamodb:Query"], [arns.table]),
        _allow("CountMessages", ["sqs:GetQueueAttributes"], [*arns.queues, arns.dead_letters]),
    ]


def _launch_statements(
    arns: _Arns, node_roles: Sequence[str], template_ids: Sequence[str]
) -> list[Statement]:
    """Auto Scaling checks that whoever starts a refresh could launch its template themselves.

    A launch must be allowed on each of its resources, so it needs one of the cluster's templates.
    """
    run, ec2 = ["ec2:RunInstances"], f"arn:{arns.partition}:ec2:{arns.region}"
    any_template = arns.of("ec2", "launch-template/*")
    named = [arns.of("ec2", f"launch-template/{id_}") for id_ in template_ids]
    by_template = {"ArnLike": {"ec2:LaunchTemplate": any_template}}
    its_own = by_template | {"Bool": {"ec2:IsLaunchTemplateResource": "true"}}
    at_launch = {"StringEquals": {"ec2:CreateAction": "RunInstances"}}
    to_ec2 = {"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}}
    public_images = f"arn:{arns.partition}:ssm:{arns.region}::parameter/aws/service/*"
    return [
        *([_allow("UseTheTemplates", run, named)] if named else []),
        _allow("UseTaggedTemplates", run, [any_template], _has_our_tag(arns)),
        _allow("UseTheirResources", run, (f"{ec2}:*:{k}/*" for k in LAUNCHED_WITH), by_template),
        _allow("UseTheirImages", run, [f"{ec2}:*:image/*"], its_own),
        _allow("UseTheirTags", ["ec2:CreateTags"], [arns.of("ec2", "*/*")], at_launch),
        _allow("LookUpTheirImages", ["ssm:GetParameters"], [public_images]),
        _allow("UseTheirRoles", ["iam:PassRole"], node_roles, to_ec2),
    ]


def _has_our_tag(arns: _Arns) -> dict[str, Any]:
    cluster = arns.deployment.settings.cluster_name
    return {"StringEquals": {f"aws:ResourceTag/{names.CLUSTER_TAG}": cluster}}


def _operator_statements(arns: _Arns) -> list[Statement]:
    return [
        *_on_our_groups("ReplaceReleaseAndBypass", REPLACE_AND_BYPASS, arns),
        _allow("NoteAReleaseOrWaiver", ["dynamodb:PutItem"], [arns.table]),
        _allow("Replay", ["sqs:SendMessage"], arns.queues),
        _allow("ReadDeadLetters", DEAD_LETTERS, [arns.dead_letters]),
    ]


def _on_our_groups(purpose: str, operations: Iterable[str], arns: _Arns) -> list[Statement]:
    settings, statements = arns.deployment.settings, []
    actions = [f"autoscaling:{operation}" for operation in operations]
    if named := settings.auto_scaling_groups:
        statements.append(_allow(f"{purpose}NamedGroups", actions, map(arns.group, named)))
    if settings.discover_groups:
        tagged = _has_our_tag(arns)
        statements.append(_allow(f"{purpose}TaggedGroups", actions, [arns.group("*")], tagged))
    return statements


def _allow(
    purpose: str,
    actions: Iterable[str],
    resources: Iterable[str],
    condition: dict[str, Any] | None = None,
) -> Statement:
    granted = {"Sid": purpose, "Effect": "Allow", "Action": [*actions], "Resource": [*resources]}
    return granted | ({"Condition": condition} if condition else {})
