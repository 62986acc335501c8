"""Looks into a synthesized template."""

import json
from pathlib import Path

from cfnlint.api import lint
from cfnlint.config import ManualArgs

from handover_lab.aws import intrinsics

HOOK = "AWS::AutoScaling::LifecycleHook"
TERMINATE = "autoscaling:TerminateInstanceInAutoScalingGroup"
KEY = "arn:aws:kms:eu-west-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab"
EVERYTHING = {
    "kms_key_arn": KEY,
    "surge": True,
    "discover_groups": True,
    "log_retention_days": " 14",
    "auto_scaling_groups": "workers,batch",
    "on_drain_timeout": "retain",
    "vpc_id": "vpc-0123456789abcdef0",
    "subnet_ids": "subnet-0123456789abcdef0",
    "security_group_ids": "sg-0123456789abcdef0",
    "ignore_target_groups": "legacy",
    "target_group_arns": "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/a/1",
    "notification_topic_arn": "arn:aws:sns:eu-west-1:123456789012:chat",
    "alarm_topic_arn": "arn:aws:sns:eu-west-1:123456789012:pager",
}
NARROW = EVERYTHING | {"tagged_writes_only": True, "alarm_topic_arn": None}
SECOND_CLUSTER = {"cluster_name": "blog", "auto_scaling_groups": "writers"}


def documented_key_policy():
    policy = (Path(__file__).parents[2] / "examples" / "kms-key-policy.json").read_text()
    return json.loads(policy)["Statement"]


def of_type(template, kind):
    resources = template["Resources"].items()
    return {
        name: resource.get("Properties", {})
        for name, resource in resources
        if resource["Type"] == kind
    }


def awaited_by(template, name):
    needs = intrinsics.dependencies(template["Resources"])
    before, pending = set(), [name]
    while pending:
        pending += (needed := needs[pending.pop()] - before)
        before |= needed
    return before


def statements(template, role):
    policies = of_type(template, "AWS::IAM::Policy").values()
    held = [policy for policy in policies if role in policy["Roles"][0]["Ref"]]
    assert held
    return [statement for policy in held for statement in policy["PolicyDocument"]["Statement"]]


def listed(value):
    return value if isinstance(value, list) else [value]


def granted(template, role):
    allowed = (
        statement for statement in statements(template, role) if statement["Effect"] == "Allow"
    )
    return {action for statement in allowed for action in listed(statement["Action"])}


def lint_errors(template):
    findings = lint(json.dumps(template), config=ManualArgs(regions=["eu-west-1"]))
    return [str(finding) for finding in findings if finding.rule.id.startswith("E")]
