"""The self-test: can this Lambda, with its own role and network, do all that it will have to?"""

from collections.abc import Callable, Iterator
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
from handover.errors import GroupMissing, Unavailable
from handover.kube.cluster import require
from handover.outside import Outside
from handover.selftest import probes

NETWORK_CODES = (
    "ConnectTimeoutError", "ConnectionClosedError", "EndpointConnectionError",
    "ProxyConnectionError", "ReadTimeoutError", "SSLError",
)  # fmt: skip
DENIED_CODES = ("AccessDenied", "UnauthorizedOperation", "AuthorizationError")
BUSY_CODES = ("Throttling", "RequestLimitExceeded", "ServiceUnavailable", "Internal")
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


@dataclass(frozen=True)
class Problem:
    fault: Fault
    text: str

    def __str__(self) -> str:
        return f"{self.fault}: {self.text}"


def report(problems: list[Problem]) -> dict[str, Any]:
    return {"problems": [asdict(problem) for problem in dict.fromkeys(problems)]}


def ask(aws: Aws, functions: list[str], event: dict[str, Any]) -> list[Problem]:
    """Invokes the functions side by side, and gathers the problems that they report."""

    def answer(function: str) -> list[Problem]:
        try:
            reported = invoke(aws, function, event)["problems"]
        except Unavailable as error:
            return [aws_problem("lambda", error) or Problem(Fault.BUSY, f"{error}. See its log.")]
        return [Problem(Fault(found["fault"]), found["text"]) for found in reported]

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(dict.fromkeys(p for found in pool.map(answer, functions) for p in found))


def self_test(outside: Outside, worker: str) -> list[Problem]:
    # Side by side, because each endpoint that cannot be reached takes many seconds to say so.
    checks: list[Callable[[], Iterator[Problem]]] = [partial(_kubernetes, outside)]
    for _, calls in groupby(probes.for_worker(outside, worker), lambda probe: probe.service):
        checks.append(partial(_aws, outside.aws, list(calls)))
    checks.append(partial(_groups, outside, worker))
    with ThreadPoolExecutor(len(checks)) as pool:
        return [problem for found in pool.map(lambda run: list(run()), checks) for problem in found]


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
    if error.code:
        return Problem(Fault.BUSY, f"{error}. Try again.")
    return Problem(
        Fault.NETWORK,
        f"{error}. For a private endpoint set vpc_id, subnet_ids and security_group_ids, and let "
        "them in on port 443. For a public one, check its CIDR allow-list.",
    )


def aws_problem(service: str, error: Unavailable) -> Problem | None:
    """None if the API was reached and allowed the call, whatever it made of it."""
    if error.code in NETWORK_CODES:
        name = ENDPOINT_NAMES.get(service, service)
        fix = f"Give the subnets a NAT gateway, or a VPC endpoint for {name}."
        return Problem(Fault.NETWORK, f"cannot reach the {name} API. {fix}")
    if error.code.startswith(DENIED_CODES):
        operation = str(error).partition(":")[0]
        fix = "Look for a permissions boundary, an SCP or an endpoint policy that forbids it."
        return Problem(Fault.IAM, f"{operation} is denied. {fix}")
    return (
        Problem(Fault.BUSY, f"{error}. Try again.") if error.code.startswith(BUSY_CODES) else None
    )


def _aws(aws: Aws, calls: list[probes.Probe]) -> Iterator[Problem]:
    for probe in calls:
        try:
            aws.call(probe.service, probe.operation, **probe.parameters)
        except Unavailable as error:
            if problem := aws_problem(probe.service, error):
                yield problem
                if problem.fault is Fault.NETWORK:
                    return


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


def _groups(outside: Outside, worker: str) -> Iterator[Problem]:
    """An API that does not answer is left for the probes to report."""
    settings = outside.settings
    for name in settings.auto_scaling_groups:
        try:
            group = outside.autoscaling.group(name)
        except GroupMissing as error:
            yield Problem(Fault.SETUP, f"{error}. Correct auto_scaling_groups.")
            continue
        except Unavailable:
            return
        if "eks:nodegroup-name" in group.tags:
            why = "belongs to an EKS managed node group, which EKS drains itself"
            yield Problem(Fault.SETUP, f"group {name} {why}. Remove it from auto_scaling_groups.")
        if settings.on_drain_timeout == "retain" and not group.retains_abandoned:
            yield Problem(
                Fault.SETUP,
                f"group {name} would terminate a node that on_drain_timeout=retain should keep. "
                "Set its InstanceLifecyclePolicy to retain on TerminateHookAbandon.",
            )
    with suppress(Unavailable):
        named = [] if worker == "sweep" else [*settings.target_group_arns]
        found = TargetGroups(outside.aws).describe(named)
        for arn in (arn for arn in named if arn not in found):
            yield Problem(
                Fault.SETUP, f"there is no target group {arn}. Correct target_group_arns."
            )
