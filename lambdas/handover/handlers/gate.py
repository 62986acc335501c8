"""Answers CloudFormation. An exception here fails the deployment, with its text as the reason."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import boto3
from aws_lambda_powertools.utilities.typing import LambdaContext

from handover.aws.api import INVOKE_CONFIG, Aws, BotoAws
from handover.aws.autoscaling import AutoScaling
from handover.decide.groups.hooks import is_near_a_hook
from handover.errors import GroupMissing, HandoverError, Unavailable
from handover.model.action import Transition
from handover.model.notice import Notice
from handover.names import LAUNCH_HOOK
from handover.selftest import checks, ownership
from handover.selftest.checks import Fault, Problem
from handover.settings import (
    DISCOVERY_MODE,
    LOG_GROUP_VARIABLE,
    RBAC_MODE_VARIABLE,
    SELF_TEST,
    DiscoveryMode,
)
from handover.telemetry import Powertools
from handover.text import printable

# New roles, access entries and security group rules take a while to work.
SETTLING_SHARE = 0.2
# Open actions get most of an invocation to finish in.
DRAINING_SHARE = 0.8
LASTING = {Fault.SETUP, Fault.STRANDED}
LONGEST_PAUSE_SECONDS = 6
# CloudFormation refuses an answer of more than 4,096 bytes.
LONGEST_REASON = 1800


def on_event(event: dict[str, Any], context: LambdaContext) -> dict[str, str]:
    try:
        return _answer(event, context)
    except Exception as error:
        # CDK's provider goes on to name Lambda's default log group, whichever one is in use.
        where = f"The log group is {os.environ.get(LOG_GROUP_VARIABLE)}, not the one named below."
        reason = str(error) if isinstance(error, HandoverError) else f"{error!r}."
        raise HandoverError(f"{printable(reason, LONGEST_REASON)} {where}") from error


def _answer(event: dict[str, Any], context: LambdaContext) -> dict[str, str]:
    kind = event["ResourceType"].removeprefix("Custom::NodeHandover")
    properties = event["ResourceProperties"]
    aws = BotoAws(boto3.Session(), INVOKE_CONFIG)
    seconds = context.get_remaining_time_in_millis() / 1000
    if event["RequestType"] == "Delete":
        if kind in REMOVALS:
            REMOVALS[kind](aws, properties, seconds)
        return {"PhysicalResourceId": event["PhysicalResourceId"]}

    patience = seconds * (DRAINING_SHARE if kind == "Groups" else SETTLING_SHARE)
    passing = set(Fault) - LASTING - ({Fault.IDENTITY} if kind == "Cluster" else set())
    problems = _retry(lambda: ownership.check(aws, event), passing, patience)
    if problems := problems or _retry(lambda: CHECKS[kind](aws, properties), passing, patience):
        # A rollback meets the same fault, and failing it too would wedge the whole stack.
        if event["RequestType"] == "Create" or not _is_rolling_back(aws, event["StackId"]):
            raise HandoverError(" ".join(map(str, problems)))
        _warn("let the rollback go on", problems)
    # Stable, or CloudFormation would follow each update by deleting what was just installed.
    if kind == "Rbac":
        return {"PhysicalResourceId": f"{properties['Cluster']}/{properties['RbacName']}"}
    return {"PhysicalResourceId": properties.get("Group", kind)}


def _retry(
    check: Callable[[], list[Problem]], passing: set[Fault], patience: float
) -> list[Problem]:
    """Tries again for as long as every fault is of a kind that may pass by itself."""
    give_up_at = time.monotonic() + patience
    while (problems := check()) and time.monotonic() < give_up_at:
        if any(problem.fault not in passing for problem in problems):
            break
        time.sleep(min(patience / 20, LONGEST_PAUSE_SECONDS))
    return problems


def _is_rolling_back(aws: Aws, stack_id: str) -> bool:
    with suppress(Unavailable):
        (stack,) = aws.call("cloudformation", "DescribeStacks", StackName=stack_id)["Stacks"]
        return "ROLLBACK" in stack["StackStatus"]
    return False


def _warn(what: str, problems: list[Problem]) -> None:
    for problem in problems:
        Powertools("gate").log(logging.WARNING, f"{what}. {problem}")


def _install(aws: Aws, properties: dict[str, Any], remove: bool = False) -> list[Problem]:
    request = {"cluster": properties["Cluster"], "surge": properties["Surge"] == "true"}
    return checks.ask(aws, properties["Functions"], request | {"remove": remove})


def _set_discovery_mode(aws: Aws, properties: dict[str, Any]) -> list[Problem]:
    return checks.ask(aws, properties["Functions"], {DISCOVERY_MODE: properties["Stance"]})


def _uninstall(aws: Aws, properties: dict[str, Any], seconds: float) -> None:
    """Best effort: the cluster may be gone, and that must not keep the stack."""
    # The resource is also deleted when an update, or its rollback, ends at rbac=manual. That comes
    # last of all, so this function has the setting by then, whichever release made the resource.
    if os.environ.get(RBAC_MODE_VARIABLE) == "manual":
        return
    patience = seconds * SETTLING_SHARE
    problems = _retry(lambda: _install(aws, properties, remove=True), {Fault.BUSY}, patience)
    _warn("left the RBAC in the cluster", problems)


def _withdraw(aws: Aws, properties: dict[str, Any], seconds: float) -> None:
    """Keeps the stack for as long as a hook depends on it."""
    leaving = properties | {"Stance": DiscoveryMode.WITHDRAWING}
    passing = set(Fault) - LASTING
    problems = _retry(lambda: _set_discovery_mode(aws, leaving), passing, seconds * DRAINING_SHARE)
    # A broken sweep need not keep a stack whose hooks CloudFormation itself deletes.
    has_added_hooks = properties["Stance"] == DiscoveryMode.DISCOVERING
    keeping = set(Fault) if has_added_hooks else {Fault.IN_USE, *LASTING}
    if any(problem.fault in keeping for problem in problems):
        raise HandoverError(" ".join(map(str, problems)))
    _warn("could not wait for open actions", problems)


def _complete_launch_hooks(aws: Aws, properties: dict[str, Any], seconds: float) -> None:
    """Deleting a launch hook abandons every instance that waits on it."""
    autoscaling, name = AutoScaling(aws), properties["Group"]

    def let_in() -> list[Problem]:
        try:
            members = autoscaling.members(autoscaling.group(name))
            launching = [m for m in members if "Pending" in m.state and is_near_a_hook(m)]
            for each in launching:
                autoscaling.complete(Notice(Transition.LAUNCH, each.instance_id, name, LAUNCH_HOOK))
        except GroupMissing:
            return []
        except Unavailable as error:
            return [checks.aws_problem("autoscaling", error)]
        return [Problem(Fault.IN_USE, f"{m.instance_id} is still launching.") for m in launching]

    problems = _retry(let_in, {Fault.BUSY, Fault.IN_USE}, seconds * SETTLING_SHARE)
    _warn(f"went on to delete the hooks of {name}", problems)


CHECKS: dict[str, Callable[[Aws, dict[str, Any]], list[Problem]]] = {
    "Cluster": lambda aws, given: checks.cluster_setup(aws, given["Cluster"]),
    "Rbac": _install,
    "SelfTest": lambda aws, given: checks.ask(aws, given["Functions"], SELF_TEST),
    "Guard": lambda aws, given: [],
    "Groups": _set_discovery_mode,
}
REMOVALS: dict[str, Callable[[Aws, dict[str, Any], float], None]] = {
    "Rbac": _uninstall,
    "Guard": _complete_launch_hooks,
    "Groups": _withdraw,
}
