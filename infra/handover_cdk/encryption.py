"""Who may use a customer managed key. The key's own policy is examples/kms-key-policy.json.

The self-test cannot act as EventBridge or CloudWatch, so it cannot check their statements. An
unusable key stops the Lambdas until the rollback, and after an update they cannot read messages
under the former key.
"""

import aws_cdk as cdk
from aws_cdk import aws_logs as logs
from constructs import Construct

from handover_cdk.acknowledgements import acknowledge
from handover_cdk.functions import Function, Grants, LoggingRole

USE = ["kms:Decrypt", "kms:GenerateDataKey"]
FOR_LOGS = ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt"]
FAMILIES_FOR_LOGS = ["kms:GenerateDataKey*", "kms:ReEncrypt*"]
AS_LISTED = "The guide to CloudWatch Logs lists it so. It holds for one key, and only through Logs."
UNKNOWN_KEY = "The topic's key is not known at synth. A condition asks for this topic's messages."


def encrypt_logs(scope: Construct, key_arn: str) -> None:
    for owner in scope.node.find_all():
        if isinstance(owner, LoggingRole):
            resource = owner.log_group.node.default_child
            assert isinstance(resource, logs.CfnLogGroup)
            resource.kms_key_id = key_arn
            actions = [*FOR_LOGS, *FAMILIES_FOR_LOGS]
            owner.allow(actions, [key_arn], conditions={"StringEquals": _through("logs")})
            for family in FAMILIES_FOR_LOGS:
                acknowledge(owner.role, f"IAM5[Action::{family}]", AS_LISTED)


def grant_storage_key(worker: Grants, key_arn: str) -> None:
    worker.allow(USE, [key_arn], conditions={"StringEquals": _through("dynamodb", "sqs")})


def grant_topic_key(publisher: Function, topic_arn: str) -> None:
    """The topic may be another account's, and may be given a key after the deployment."""
    keys = cdk.Stack.of(publisher).format_arn(service="kms", account="*", resource="key/*")
    for_topic = _through("sns") | {"kms:EncryptionContext:aws:sns:topicArn": topic_arn}
    publisher.allow(USE, [keys], conditions={"StringEquals": for_topic}, wildcard=UNKNOWN_KEY)


def _through(*services: str) -> dict[str, object]:
    return {"kms:ViaService": [f"{name}.{cdk.Aws.REGION}.amazonaws.com" for name in services]}
