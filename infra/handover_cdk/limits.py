"""AWS's size limits, checked at synth instead of halfway through a deployment."""

import json

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from constructs import Construct

from handover.errors import SettingsError

POLICY_CHARACTERS = 10_240  # of all of a role's inline policies
PATTERN_CHARACTERS = 2048
ENVIRONMENT_BYTES = 4096
# For what only the deployment knows. Anything else is taken for an ARN or a queue's URL.
LENGTHS = {"AWS::Partition": 3, "AWS::Region": 14, "AWS::AccountId": 12}
USUAL_LENGTH = 115


def size(scope: Construct, value: object) -> int:
    filled = _filled(cdk.Stack.of(scope).resolve(value))
    return len(filled if isinstance(filled, str) else json.dumps(filled, separators=(",", ":")))


def check_worker(worker: Construct, environment: dict[str, str]) -> None:
    policies = (found for found in worker.node.find_all() if isinstance(found, iam.Policy))
    variables = (len(name) + size(worker, value) for name, value in environment.items())
    documents = (size(worker, policy.document.to_json()) for policy in policies)
    for what, needed, limit in (
        ("IAM policy", sum(documents), POLICY_CHARACTERS),
        ("environment", sum(variables), ENVIRONMENT_BYTES),
    ):
        if needed > limit:
            raise SettingsError(
                f"The named groups and ARNs would make a Lambda's {what} about {needed} characters "
                f"long, and AWS allows {limit}: tag the groups and set discover_groups instead of "
                "naming them, and attach or bind target groups instead of listing them."
            )


def _filled(value: object) -> object:
    match value:
        case {"Fn::Join": [separator, list(parts)]}:
            return separator.join(str(_filled(part)) for part in parts)
        case {"Ref": name}:
            return "x" * LENGTHS.get(name, USUAL_LENGTH)
        case dict() if any(key.startswith("Fn::") for key in value):
            return "x" * USUAL_LENGTH
        case dict():
            return {key: _filled(inner) for key, inner in value.items()}
        case list():
            return list(map(_filled, value))
    return value
