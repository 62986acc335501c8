"""The self-test: can this Lambda, with its own role and network, do all that it will have to?"""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import partial
from itertools import groupby
from typing import Any

from handover import rbac
from handover.aws import eks
from handover.aws.api import Aws
from handover.aws.functions import invoke
from handover.aws.target_groups import TargetGroups
from handover.engine.report import log
from handover.errors import Unavailable
from handover.kube.api import TLS_FAILED
from handover.kube.cluster import require
from handover.outside import Outside
from handover.selftest import probes
from handover.settings import region_mistake

NETWORK_CODES = (
    "ConnectTimeoutError", "ConnectionClosedError", "EndpointConnectionError",
    "ProxyConnectionError", "ReadTimeoutError", "SSLError",
)  # fmt: skip
DENIED_CODES = ("AccessDenied", "UnauthorizedOperation", "AuthorizationError")
BUSY_CODES = (
    "Internal", "RateExceeded", "RequestLimitExceeded", "ResourceContention", "ServiceUnavailable",
    "Throttling",
)  # fmt: skip
ENDPOINT_NAMES = {
    "elb": "elasticloadbalancing",
    "elbv2": "elasticloadbalancing",
    "resourcegroupstaggingapi": "tagging",
}


class Fault(StrEnum):
    NETWORK = "Network"
    IDENTITY = "Identity"
    RBAC = "RBAC"
    IAM = "IAM"
    BUSY = "AWS"
    SETUP = "Setup"
    IN_USE = "In use"
    STRANDED = "Hooks"


@dataclass(frozen=True)
class Problem:
    fault: Fault
    text: str

    def __str__(self) -> str:
        return f"{self.fault}: {self.text}"


@dataclass(frozen=True)
class Result:
    """Problems fail a deployment. Warnings may be the self-test's own mistake, and never do."""

    problems: list[Problem]
    warnings: list[Problem]


def report(problems: Iterable[Problem], warnings: Iterable[Problem] = ()) -> dict[str, Any]:
    return asdict(Result(_distinct(problems), _distinct(warnings)))


def ask(aws: Aws, functions: list[str], event: dict[str, Any]) -> list[Problem]:
    return gather(aws, functions, event).problems


def gather(aws: Aws, functions: list[str], event: dict[str, Any]) -> Result:
    """Invokes the functions side by side, and joins their reports."""

    def answer(function: str) -> Result:
        try:
            reply = invoke(aws, function, event)
        except Unavailable as error:
            unknown = Problem(Fault.BUSY, f"{error}. See its log.")
            return Result([aws_problem("lambda", error) or unknown], [])
        return Result(_parsed(reply["problems"]), _parsed(reply["warnings"]))

    return _side_by_side([partial(answer, function) for function in functions])


def self_test(outside: Outside, worker: str) -> Result:
    by_service = groupby(probes.for_worker(outside, worker), lambda probe: probe.service)
    # Each endpoint that cannot be reached takes many seconds to say so.
    result = _side_by_side(
        [
            lambda: Result(list(_kubernetes(outside)), []),
            *(partial(_aws, outside.aws, list(calls)) for _, calls in by_service),
            lambda: Result([*_topic(outside), *_groups(outside, worker)], []),
        ]
    )
    for warning in result.warnings:
        log(outside, logging.WARNING, warning.text)
    return result


def cluster_setup(aws: Aws, cluster: str) -> Problem | None:
    try:
        endpoint = eks.describe_cluster(aws, cluster)
    except Unavailable as error:
        if error.code == "ResourceNotFoundException":
            missing = f"EKS has no cluster named {cluster} in this Region. Correct cluster_name."
            return Problem(Fault.SETUP, missing)
        return aws_problem("eks", error) or Problem(Fault.BUSY, f"{error}. Try again.")
    if endpoint.authentication_mode != "CONFIG_MAP":
        return None
    return Problem(
        Fault.IDENTITY,
        f"cluster {cluster} uses CONFIG_MAP authentication, which has no access entries. Run: aws "
        f"eks update-cluster-config --name {cluster} --access-config "
        "authenticationMode=API_AND_CONFIG_MAP (this cannot be undone).",
    )


def cluster_problem(error: Unavailable) -> Problem:
    if error.code == "401":
        fix = "Check that the role has an EKS access entry; a new one takes a moment to work."
        return Problem(Fault.IDENTITY, f"the cluster rejects the Lambda's token. {fix}")
    if error.code == "403":
        return Problem(Fault.RBAC, f"{error}. Check the role's access entry.")
    if error.code == TLS_FAILED:
        return Problem(Fault.IDENTITY, f"{error}. Look for a proxy on the way to the cluster.")
    if error.code:
        return Problem(Fault.BUSY, f"{error}. Try again.")
    return Problem(
        Fault.NETWORK,
        f"{error}. For a private endpoint set vpc_id, subnet_ids and security_group_ids, and let "
        "them in on port 443. For a public one, check its CIDR allow-list.",
    )


def aws_problem(service: str, error: Unavailable) -> Problem | None:
    """None for an error that only the caller can make sense of."""
    if error.code in NETWORK_CODES:
        name = ENDPOINT_NAMES.get(service, service)
        fix = f"Give the subnets a NAT gateway, or a VPC endpoint for {name}."
        return Problem(Fault.NETWORK, f"cannot reach the {name} API. {fix}")
    # SQS and SNS name KMS in the error's code, and DynamoDB in its message.
    if not error.is_throttling and (
        error.code.upper().startswith("KMS") or "KMS key" in str(error)
    ):
        fix = "Check that the key is enabled, and that its policy lets this account's roles use it."
        return Problem(Fault.IAM, f"{service} cannot use the KMS key ({error.code}). {fix}")
    if error.code.startswith(DENIED_CODES):
        operation = str(error).partition(":")[0]
        fix = "Look for a permissions boundary, an SCP or an endpoint policy that forbids it."
        return Problem(Fault.IAM, f"{operation} is denied. {fix}")
    return (
        Problem(Fault.BUSY, f"{error}. Try again.") if error.code.startswith(BUSY_CODES) else None
    )


def _side_by_side(checks: list[Callable[[], Result]]) -> Result:
    with ThreadPoolExecutor(len(checks)) as pool:
        results = list(pool.map(lambda check: check(), checks))
    return Result(
        _distinct(problem for result in results for problem in result.problems),
        _distinct(warning for result in results for warning in result.warnings),
    )


def _distinct(problems: Iterable[Problem]) -> list[Problem]:
    return list(dict.fromkeys(problems))


def _parsed(reported: list[dict[str, str]]) -> list[Problem]:
    return [Problem(Fault(problem["fault"]), problem["text"]) for problem in reported]


def _aws(aws: Aws, calls: list[probes.Probe]) -> Result:
    result = Result([], [])
    for probe in calls:
        if not (problem := _try(aws, probe)):
            continue
        if probe.only_warns:
            text = f"the self-test could not confirm {probe.operation}: {problem.text}"
            result.warnings.append(Problem(problem.fault, text))
        else:
            result.problems.append(problem)
        if problem.fault is Fault.NETWORK:
            break
    return result


def _try(aws: Aws, probe: probes.Probe) -> Problem | None:
    try:
        aws.call(probe.service, probe.operation, **probe.parameters)
    except Unavailable as error:
        if error.code not in probe.expected:
            text = f"{str(error).rstrip('.')}. A working deployment does not get this answer."
            return aws_problem(probe.service, error) or Problem(Fault.BUSY, text)
    return None


def _kubernetes(outside: Outside) -> Iterator[Problem]:
    settings = outside.settings
    if problem := cluster_setup(outside.aws, settings.cluster_name):
        yield problem
        return
    try:
        lacking = [
            f"{verb} {resource}"
            for rule in rbac.rules(settings.surge)
            for resource in rule.resources
            for verb in rule.verbs
            if not _is_allowed(outside, rule.api_group, resource, verb)
        ]
    except Unavailable as error:
        yield cluster_problem(error)
        return
    if lacking:
        surge = " --surge" if settings.surge else ""
        fix = f"Run: handover rbac --name {outside.wiring.rbac_name}{surge} | kubectl apply -f -"
        yield Problem(Fault.RBAC, f"the cluster does not allow: {', '.join(lacking)}. {fix}")


def _is_allowed(outside: Outside, group: str, resource: str, verb: str) -> bool:
    name, _, subresource = resource.partition("/")
    asked = {"group": group, "resource": name, "subresource": subresource, "verb": verb}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    answer = outside.cluster.kube.request(
        "POST", path, body={"spec": {"resourceAttributes": asked}}
    )
    return bool(require(answer, "an access review")["status"]["allowed"])


def _topic(outside: Outside) -> Iterator[Problem]:
    """SNS refuses a topic in another Region with the same code as the probe's empty message."""
    if topic := outside.settings.notification_topic_arn:
        region = outside.wiring.arn_template.split(":")[3]
        if mistake := region_mistake("notification_topic_arn", topic, region):
            yield Problem(Fault.SETUP, mistake)


def _groups(outside: Outside, worker: str) -> Iterator[Problem]:
    settings = outside.settings
    try:
        groups = {g.name: g for g in outside.autoscaling.groups(settings.auto_scaling_groups)}
    except Unavailable as error:
        yield aws_problem("autoscaling", error) or Problem(Fault.BUSY, f"{error}. Try again.")
        return
    for name in settings.auto_scaling_groups:
        if not (group := groups.get(name)):
            missing = f"Auto Scaling reports no group named {name}"
            yield Problem(Fault.SETUP, f"{missing}. Correct auto_scaling_groups.")
            continue
        if group.is_managed:
            why = "belongs to an EKS managed node group, which EKS drains itself"
            yield Problem(Fault.SETUP, f"group {name} {why}. Remove it from auto_scaling_groups.")
        if settings.on_drain_timeout == "retain" and not group.retains_abandoned:
            yield Problem(
                Fault.SETUP,
                f"group {name} would terminate a node that on_drain_timeout=retain should keep. "
                "Set its InstanceLifecyclePolicy to retain on TerminateHookAbandon.",
            )
    with suppress(Unavailable):  # the probes report an API that does not answer
        named = [] if worker == "sweep" else [*settings.target_group_arns]
        existing = TargetGroups(outside.aws).describe(named)
        for arn in (arn for arn in named if arn not in existing):
            yield Problem(
                Fault.SETUP, f"there is no target group {arn}. Correct target_group_arns."
            )
