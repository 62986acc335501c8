"""Reads deployments from the outputs of CloudFormation stacks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from handover.aws.api import Aws, listing
from handover.errors import HandoverError, Unavailable
from handover.selftest.checks import DENIED_CODES
from handover.text import first_problem
from handover_cdk.deployment import OUTPUT_DESCRIPTION, STACK_DESCRIPTION, Deployment

Stack = Mapping[str, Any]


class NoStack(HandoverError):
    pass


@dataclass(frozen=True)
class Found:
    stack: str
    choice: str  # This is the value of --stack that chooses it.
    deployment: Deployment


def named(aws: Aws, choice: str, cluster: str | None, region: str) -> Found:
    """The choice is a stack's name, which a slash and the start of an output's key may follow."""
    name, _, construct = choice.partition("/")
    if not (stack := _describe(aws, name)):
        raise NoStack(
            f"There is no stack {name} in {region}: pass --cluster, or check --stack and --region."
        )
    try:
        found = list(_held_by(stack, construct))
    except ValidationError as error:
        problem = first_problem(error)
        raise HandoverError(
            f"Stack {name} has an output that cannot be read ({problem})."
        ) from None
    if not found:
        raise NoStack(f"Stack {choice} ({stack['StackStatus']}) has no Handover in its outputs.")
    if not (matching := _serving(cluster, found) if cluster else found):
        raise HandoverError(f"Stack {choice} is for cluster {_clusters(found)}, not {cluster}.")
    return _only(matching, f"Stack {name} holds several Handovers")


def of_cluster(aws: Aws, cluster: str, region: str) -> Found:
    try:
        found, hidden = _readable(listing(aws, "cloudformation", "DescribeStacks", "Stacks")), 0
    except Unavailable as error:
        if not error.code.startswith(DENIED_CODES):
            raise
        found, hidden = _one_by_one(aws, cluster)
    if matching := _serving(cluster, found):
        return _only(matching, f"Cluster {cluster} has several Handovers", " in place of --cluster")
    which = "that you may read " if hidden else ""
    others = f", only for {_clusters(found)}" if found else ""
    raise NoStack(
        f"No stack {which}in {region} has a Handover for cluster {cluster}{others}: "
        "check --cluster, --profile and --region."
    )


def _one_by_one(aws: Aws, cluster: str) -> tuple[list[Found], int]:
    """For a role that may list stacks but read only its own. It also counts those it may not read.

    An account may have hundreds of stacks, so the standalone ones are tried first.
    """
    listed = listing(aws, "cloudformation", "ListStacks", "StackSummaries")
    live = [stack for stack in listed if stack["StackStatus"] != "DELETE_COMPLETE"]
    standalone = [s["StackName"] for s in live if s.get("TemplateDescription") == STACK_DESCRIPTION]
    others = [stack["StackName"] for stack in live if stack["StackName"] not in standalone]
    found: list[Found] = []
    hidden = 0
    for names in (standalone, others):
        for name in names:
            try:
                found += _readable(filter(None, [_describe(aws, name)]))
            except Unavailable as error:
                if not error.code.startswith(DENIED_CODES):
                    raise
                hidden += 1
        if _serving(cluster, found):
            break
    return found, hidden


def _describe(aws: Aws, name: str) -> Stack | None:
    try:
        stack: Stack = aws.call("cloudformation", "DescribeStacks", StackName=name)["Stacks"][0]
    except Unavailable as error:
        if error.code != "ValidationError":
            raise
        return None
    return stack


def _held_by(stack: Stack, construct: str = "") -> Iterator[Found]:
    name = stack["StackName"]
    outputs = [o for o in stack.get("Outputs", ()) if o.get("Description") == OUTPUT_DESCRIPTION]
    for output in (output for output in outputs if output["OutputKey"].startswith(construct)):
        choice = f"{name}/{output['OutputKey']}" if len(outputs) > 1 else name
        yield Found(name, choice, Deployment.model_validate_json(output["OutputValue"]))


def _readable(stacks: Iterable[Stack]) -> list[Found]:
    """One stack with a broken output must not stop the commands for every other cluster."""
    found: list[Found] = []
    for stack in stacks:
        try:
            found += _held_by(stack)
        except ValidationError:
            continue
    return found


def _serving(cluster: str, found: list[Found]) -> list[Found]:
    return [one for one in found if one.deployment.settings.cluster_name == cluster]


def _clusters(found: list[Found]) -> str:
    return ", ".join(sorted({one.deployment.settings.cluster_name for one in found}))


def _only(found: list[Found], problem: str, how: str = "") -> Found:
    if len(found) > 1:
        choices = " or ".join(f"--stack {one.choice}" for one in found)
        raise HandoverError(f"{problem}: pass {choices}{how}.")
    return found[0]
