"""Whether a deployment would take hooks that are not its own, and later delete them."""

import json
from collections.abc import Iterator
from typing import Any

from handover.aws.api import Aws
from handover.aws.autoscaling import AutoScaling
from handover.decide.groups import hooks
from handover.errors import GroupMissing, Unavailable
from handover.selftest.checks import Fault, Problem, aws_problem
from handover.selftest.probes import INVALID


def check(aws: Aws, event: dict[str, Any]) -> list[Problem]:
    """For a request from CloudFormation."""
    new, old = event["ResourceProperties"], event.get("OldResourceProperties")
    if event["ResourceType"] == "Custom::NodeHandoverCluster" and old:
        return _move(aws, old["Cluster"], new["Cluster"])
    if "Deployment" in new:  # only the self-test's resource has it
        before = _named_groups(old) if old else []
        return list(_foreign_hooks(aws, new["Deployment"], _named_groups(new), before))
    return []


def _named_groups(self_test: dict[str, Any]) -> list[str]:
    return list(json.loads(self_test["Settings"])["auto_scaling_groups"])


def _move(aws: Aws, old: str, new: str) -> list[Problem]:
    """A second cluster that is deployed under the first one's stack name would take its hooks."""
    if old == new:
        return []
    try:
        aws.call("eks", "DescribeCluster", name=old)
    except Unavailable as error:
        if error.code == "ResourceNotFoundException":
            return []
        return [Problem(Fault.BUSY, f"cannot tell whether cluster {old} still exists: {error}.")]
    refusal = (
        f"this stack serves cluster {old}, which still exists and would lose its hooks. Give "
        f"{new} a stack of its own with the setting stack_name, or uninstall from {old} first."
    )
    return [Problem(Fault.SETUP, refusal)]


def _foreign_hooks(
    aws: Aws, deployment: str, groups: list[str], named_before: list[str]
) -> Iterator[Problem]:
    for group in groups:
        try:
            present = AutoScaling(aws).our_hooks(group).values()
        except Unavailable as error:
            if isinstance(error, GroupMissing) or error.code in INVALID:
                continue  # the workers report a missing group
            yield aws_problem("autoscaling", error)
            return
        declared = sorted(hook.name for hook in present if hooks.is_declared(hook))
        if other := hooks.other_deployment(present, deployment):
            fix = "Take the group out of that deployment first."
            yield Problem(Fault.SETUP, f"group {group} has the hooks of deployment {other}. {fix}")
        # The stack's own hooks have no mark either, if 0.1.0 made them or a person put them back.
        elif declared and group not in named_before:
            yield Problem(
                Fault.SETUP,
                f"group {group} already has {' and '.join(declared)}, which this stack did not "
                "make. Have the owner remove them while no instance is launching, or tag the "
                "group and set discover_groups instead of naming it.",
            )
