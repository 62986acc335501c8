"""The self-test: can this Lambda, with its own role and network, do all that it will have to?"""

import json
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, groupby
from typing import Any

from handover import rbac
from handover.aws import eks
from handover.aws.api import Aws
from handover.aws.target_groups import TargetGroups
from handover.errors import GroupMissing, Unavailable, ignoring
from handover.kube.api import TLS_FAILED, Kube
from handover.kube.cluster import require
from handover.outside import Outside
from handover.selftest import probes
from handover.settings import region_mistake

NETWORK_CODES = (
    "ConnectTimeoutError", "ConnectionClosedError", "EndpointConnectionError",
    "ProxyConnectionError", "ReadTimeoutError", "SSLError",
)  # fmt: skip
DENIED_CODES = ("AccessDenied", "UnauthorizedOperation", "AuthorizationError")
BUSY_CODES = ("Internal", "ResourceContention", "ServiceUnavailable")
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
    only_warns: bool = False  # it may be the self-test's own mistake, so it fails no deployment

    def __str__(self) -> str:
        return f"{self.fault}: {self.text}"


def report(found: Iterable[Problem]) -> dict[str, list[dict[str, str]]]:
    """A function's answer, as `gather` reads it."""
    answer: dict[str, list[dict[str, str]]] = {"problems": [], "warnings": []}
    for problem in found:
        kind = "warnings" if problem.only_warns else "problems"
        answer[kind].append({"fault": problem.fault, "text": problem.text})
    return answer


def ask(aws: Aws, functions: list[str], event: dict[str, Any]) -> list[Problem]:
    return [problem for problem in gather(aws, functions, event) if not problem.only_warns]


def gather(aws: Aws, functions: list[str], event: dict[str, Any]) -> list[Problem]:
    """Invokes the functions side by side, and joins their reports."""

    def answer(function: str) -> Iterator[Problem]:
        try:
            reply = _invoke(aws, function, event)
        except Unavailable as error:
            yield aws_problem("lambda", error, "See its log.")
            return
        for kind in ("problems", "warnings"):
            for found in reply[kind]:
                yield Problem(Fault(found["fault"]), found["text"], kind == "warnings")

    return _side_by_side(*map(answer, functions))


def _invoke(aws: Aws, function: str, event: dict[str, Any]) -> Any:
    reply = aws.call("lambda", "Invoke", FunctionName=function, Payload=json.dumps(event))
    answer, name = json.load(reply["Payload"]), function.rpartition(":function:")[2]
    if "FunctionError" in reply:
        raise Unavailable(f"function {name} failed: {answer.get('errorMessage')}", "FunctionError")
    return answer


def self_test(outside: Outside, worker: str) -> list[Problem]:
    by_service = groupby(probes.for_worker(outside, worker), lambda probe: probe.service)
    # Each endpoint that cannot be reached takes many seconds to say so.
    apis = (_aws(outside.aws, list(calls)) for _, calls in by_service)
    found = _side_by_side(_kubernetes(outside), *apis, _settings(outside, worker))
    for warning in (problem for problem in found if problem.only_warns):
        outside.log(logging.WARNING, warning.text)
    return found


def cluster_setup(aws: Aws, cluster: str) -> list[Problem]:
    try:
        mode = eks.describe_cluster(aws, cluster).authentication_mode
    except Unavailable as error:
        missing = f"EKS has no cluster named {cluster} in this Region. Correct cluster_name."
        is_missing = error.code == "ResourceNotFoundException"
        return [Problem(Fault.SETUP, missing) if is_missing else aws_problem("eks", error)]
    text = (
        f"cluster {cluster} uses CONFIG_MAP authentication, which has no access entries. Run: aws "
        f"eks update-cluster-config --name {cluster} --access-config "
        "authenticationMode=API_AND_CONFIG_MAP (this cannot be undone)."
    )
    return [Problem(Fault.IDENTITY, text)] if mode == "CONFIG_MAP" else []


def cluster_problem(error: Unavailable) -> Problem:
    if error.code == "401":
        fix = "Check that the role has an EKS access entry; a new one takes a moment to work."
        return Problem(Fault.IDENTITY, f"the cluster rejects the Lambda's token. {fix}")
    if error.code == "403":
        return Problem(Fault.RBAC, f"{error}. Check the role's access entry.")
    if error.code == "404":
        return Problem(Fault.SETUP, f"{error}. Handover needs Kubernetes 1.30 or newer.")
    if error.code == TLS_FAILED:
        return Problem(Fault.IDENTITY, f"{error}. Look for a proxy on the way to the cluster.")
    if error.code:
        return Problem(Fault.BUSY, f"{error}. Try again.")
    return Problem(
        Fault.NETWORK,
        f"{error}. For a private endpoint set vpc_id, subnet_ids and security_group_ids, and let "
        "them in on port 443. For a public one, check its CIDR allow-list.",
    )


def aws_problem(service: str, error: Unavailable, advice: str = "Try again.") -> Problem:
    """The advice is for an error that only the caller can make sense of."""
    if error.code in NETWORK_CODES:
        name = ENDPOINT_NAMES.get(service, service)
        fix = f"Give the subnets a NAT gateway, or a VPC endpoint for {name}."
        return Problem(Fault.NETWORK, f"cannot reach the {name} API. {fix}")
    # SQS and SNS name KMS in the error's code, and DynamoDB in its message.
    names_kms = error.code.upper().startswith("KMS") or "KMS key" in str(error)
    if names_kms and not error.is_throttling:
        fix = "Check that the key is enabled, and that its policy lets this account's roles use it."
        return Problem(Fault.IAM, f"{service} cannot use the KMS key ({error.code}). {fix}")
    if error.code.startswith(DENIED_CODES):
        operation = str(error).partition(":")[0]
        fix = "Look for a permissions boundary, an SCP or an endpoint policy that forbids it."
        return Problem(Fault.IAM, f"{operation} is denied. {fix}")
    advice = "Try again." if error.is_throttling or error.code.startswith(BUSY_CODES) else advice
    return Problem(Fault.BUSY, f"{str(error).rstrip('.')}. {advice}")


def _side_by_side(*checks: Iterator[Problem]) -> list[Problem]:
    """Runs each generator in a thread of its own, and drops repeated problems."""
    with ThreadPoolExecutor(len(checks)) as pool:
        return list(dict.fromkeys(chain.from_iterable(pool.map(list, checks))))


def _aws(aws: Aws, calls: list[probes.Probe]) -> Iterator[Problem]:
    for probe in calls:
        try:
            with ignoring(*probe.expected):
                aws.call(probe.service, probe.operation, **probe.parameters)
        except Unavailable as error:
            advice = "A working deployment does not get this answer."
            problem = aws_problem(probe.service, error, advice)
            doubt = f"the self-test could not confirm {probe.operation}: {problem.text}"
            yield Problem(problem.fault, doubt, only_warns=True) if probe.only_warns else problem
            if problem.fault is Fault.NETWORK:
                return


def _kubernetes(outside: Outside) -> Iterator[Problem]:
    settings = outside.settings
    if problems := cluster_setup(outside.aws, settings.cluster_name):
        yield from problems
        return
    try:
        lacking = [
            f"{verb} {resource}"
            for rule in rbac.rules(settings.surge)
            for resource in rule.resources
            for verb in rule.verbs
            if not _is_allowed(outside.cluster.kube, rule.api_group, resource, verb)
        ]
        flaw = f"does not allow: {', '.join(lacking)}" if lacking else _policy_flaw(outside)
    except Unavailable as error:
        yield cluster_problem(error)
        return
    if flaw:
        flags = f"--name {outside.wiring.rbac_name}{'' if settings.surge else ' --no-surge'}"
        fix = f"Run: handover rbac {flags} | kubectl apply -f -"
        yield Problem(Fault.RBAC, f"the cluster {flaw}. {fix}")


def _policy_flaw(outside: Outside) -> str | None:
    for resource in rbac.POLICY_RESOURCES:
        path = f"/apis/{rbac.ADMISSION_API}/v1/{resource}/{outside.wiring.rbac_name}"
        if (answer := outside.cluster.kube.request("GET", path)).status == 404:
            return "lacks the ValidatingAdmissionPolicy that confines Handover, or its binding"
        require(answer, f"get {resource}")
    return None


def _is_allowed(kube: Kube, group: str, resource: str, verb: str) -> bool:
    name, _, subresource = resource.partition("/")
    asked = {"group": group, "resource": name, "subresource": subresource, "verb": verb}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    answer = kube.request("POST", path, body={"spec": {"resourceAttributes": asked}})
    return bool(require(answer, "an access review")["status"]["allowed"])


def _settings(outside: Outside, worker: str) -> Iterator[Problem]:
    settings, topic = outside.settings, outside.settings.notification_topic_arn
    # SNS refuses a topic in another Region with the same code as the probe's empty message.
    if mistake := topic and region_mistake("notification_topic_arn", topic, outside.wiring.region):
        yield Problem(Fault.SETUP, mistake)
    try:
        groups = {g.name: g for g in outside.autoscaling.groups(settings.auto_scaling_groups)}
    except Unavailable as error:
        yield aws_problem("autoscaling", error)
        return
    for name in settings.auto_scaling_groups:
        if not (group := groups.get(name)):
            yield Problem(Fault.SETUP, f"{GroupMissing(name)}. Correct auto_scaling_groups.")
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
        for missing in (f"there is no target group {arn}" for arn in named if arn not in existing):
            yield Problem(Fault.SETUP, f"{missing}. Correct target_group_arns.")
