"""Answers CloudFormation. An exception here fails the deployment, with its text as the reason."""

import logging
import time
from collections.abc import Callable
from typing import Any

import boto3
from aws_lambda_powertools.utilities.typing import LambdaContext

from handover import preflight
from handover.aws.api import Aws, BotoAws
from handover.aws.functions import INVOKE_CONFIG
from handover.deployment import SELF_TEST
from handover.errors import HandoverError
from handover.preflight import Fault, Problem
from handover.telemetry import Powertools
from handover.text import printable

# New roles, access entries and security group rules take a while to work.
SETTLING_SHARE = 0.2
# CloudFormation refuses an answer of more than 4,096 bytes.
LONGEST_REASON = 1800


def on_event(event: dict[str, Any], context: LambdaContext) -> dict[str, str]:
    kind = event["ResourceType"].removeprefix("Custom::NodeHandover")
    given = event["ResourceProperties"]
    aws = BotoAws(boto3.Session(), INVOKE_CONFIG)
    if event["RequestType"] == "Delete":
        # Best effort: the cluster may be gone, and that must not keep the stack.
        for problem in _install(aws, given, remove=True) if kind == "Rbac" else ():
            Powertools("gate").log(logging.WARNING, f"left the RBAC in the cluster. {problem}")
        return {"PhysicalResourceId": event["PhysicalResourceId"]}

    patience = context.get_remaining_time_in_millis() / 1000 * SETTLING_SHARE
    give_up_at = time.monotonic() + patience
    while problems := CHECKS[kind](aws, given):
        lasting = kind == "Cluster" and problems[0].fault is Fault.IDENTITY
        if lasting or Fault.SETUP in {p.fault for p in problems} or time.monotonic() > give_up_at:
            raise HandoverError(printable(" ".join(map(str, problems)), LONGEST_REASON))
        time.sleep(patience / 20)
    # Stable, or CloudFormation would follow each update by deleting what was just installed.
    return {
        "PhysicalResourceId": f"{given['Cluster']}/{given['RbacName']}" if kind == "Rbac" else kind
    }


def _check_cluster(aws: Aws, given: dict[str, Any]) -> list[Problem]:
    problem = preflight.cluster_setup(aws, given["Cluster"])
    return [problem] if problem else []


def _install(aws: Aws, given: dict[str, Any], remove: bool = False) -> list[Problem]:
    request = {
        "cluster": given["Cluster"],
        "name": given["RbacName"],
        "surge": given["Surge"] == "true",
        "remove": remove,
    }
    return preflight.ask(aws, given["Functions"], request)


def _self_test(aws: Aws, given: dict[str, Any]) -> list[Problem]:
    return preflight.ask(aws, given["Functions"], SELF_TEST)


CHECKS: dict[str, Callable[[Aws, dict[str, Any]], list[Problem]]] = {
    "Cluster": _check_cluster,
    "Rbac": _install,
    "SelfTest": _self_test,
}
