"""Will a refresh fail requests or stall? A check is a function from a `Survey` to findings."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from handover import names
from handover.aws import eks
from handover.aws.api import Aws
from handover.errors import ClusterUnavailable, HandoverError, Unavailable
from handover.outside import Outside
from handover.selftest import checks
from handover.settings import SELF_TEST, Settings
from handover_cdk.settings import StackSettings
from handover_cli.connection import Connection
from handover_cli.doctor import (
    balancers,
    budgets,
    groups,
    losses,
    neighbours,
    pace,
    placement,
    replicas,
    survey,
    workloads,
)
from handover_cli.doctor.findings import Finding, Severity, split_ids
from handover_cli.losses import CHECK_IDS as LOSS_IDS
from handover_cli.stacks import NoStack

CHECKS = (
    *losses.CHECKS, *groups.CHECKS, *balancers.CHECKS, *replicas.CHECKS, *placement.CHECKS,
    *workloads.CHECKS, *budgets.CHECKS, *neighbours.CHECKS,
)  # fmt: skip


@dataclass(frozen=True)
class Diagnosis:
    survey: survey.Survey
    findings: list[Finding]

    @property
    def seconds(self) -> tuple[float, float]:
        return pace.length(self.survey)


def covers(connection: Connection, chosen: list[str]) -> bool:
    """Whether one deployment that the caller may read has all of these groups."""
    try:
        return bool(connection.groups(chosen))
    except HandoverError as error:
        if isinstance(error, Unavailable) and not error.code.startswith(checks.DENIED_CODES):
            raise
        return False


def examine(connection: Connection, cluster: str | None, chosen: list[str] | None) -> list[Finding]:
    return diagnose(connection, cluster, chosen).findings


def diagnose(
    connection: Connection,
    cluster: str | None,
    chosen: list[str] | None,
    *,
    ignored: Collection[str] = (),
    max_healthy: int | None = None,
    warmup: int | None = None,
    tagged_writes_only: bool = False,
    spared: Collection[str] = (),
) -> Diagnosis:
    services = _services(connection, cluster, chosen)
    cluster_name = services.settings.cluster_name
    is_mapped = eks.describe_cluster(services.aws, cluster_name).authentication_mode == "CONFIG_MAP"
    group_names = tuple(chosen or ()) if cluster else connection.groups(chosen)
    try:
        surveyed = survey.take(services, group_names, deployed=not cluster, spared=spared)
    except ClusterUnavailable as error:
        if not (is_mapped and error.code == "401"):
            raise
        raise HandoverError(
            f"Cluster {cluster_name} rejects your AWS identity: add it to the aws-auth ConfigMap."
        ) from None
    surveyed = replace(surveyed, max_healthy=max_healthy, warmup=warmup)
    if tagged_writes_only:
        narrowed = surveyed.settings.overridden({"tagged_writes_only": True})
        surveyed = replace(surveyed, settings=narrowed)

    findings = [finding for check in CHECKS for finding in check(surveyed)]
    findings += _unread(surveyed)
    if not cluster:
        findings += self_test(connection.patient_aws, list(connection.deployment.workers.values()))
    elif is_mapped and (
        problem := next(iter(checks.cluster_setup(services.aws, cluster_name)), None)
    ):
        subject, consequence = f"cluster {cluster_name}", "Handover cannot be deployed to it yet."
        findings.append(
            Finding(
                "authentication-mode", Severity.LOSES_TRAFFIC, subject, consequence, str(problem)
            )
        )
    waivers = _waivers(surveyed)
    kept = (
        finding
        for finding in dict.fromkeys(findings)
        if finding.check not in ignored
        # The drain's own rules have read the annotations that waive a loss.
        if finding.check in LOSS_IDS
        or finding.check not in waivers.get(finding.subject.partition(", for")[0], ())
    )
    return Diagnosis(surveyed, sorted(kept, key=lambda finding: finding.severity.rank))


def _services(connection: Connection, cluster: str | None, chosen: list[str] | None) -> Outside:
    if cluster:
        given = StackSettings.parse({"cluster_name": cluster, "auto_scaling_groups": chosen})
        return connection.services(Settings.model_validate(given.for_workers()))
    try:
        return connection.services()
    except NoStack as error:
        fix = "or before a deploy pass --cluster and --group"
        raise HandoverError(f"{str(error)[:-1]}, {fix}.") from None


def _unread(surveyed: survey.Survey) -> Iterator[Finding]:
    for what, denial in surveyed.unread.items():
        yield Finding(
            "unread",
            Severity.UNKNOWN,
            what,
            f"Your identity may not read this, so its checks were left out ({denial}).",
            "Ask for the permission. `handover rbac` and `handover policy` print what is needed.",
            blocks_refresh=what != survey.LAMBDA_SETTINGS,  # those can hide no loss
        )


def _waivers(surveyed: survey.Survey) -> dict[str, set[str]]:
    """The checks that each subject's own annotation or tag waives."""

    def listed(*marks: Mapping[str, str]) -> set[str]:
        return split_ids(annotations.get(names.IGNORE_CHECKS, "") for annotations in marks)

    served = (timed.balancer for timed in surveyed.balancers)
    return (
        {
            str(app): listed(app.spec.annotations, *(p.annotations for p in app.pods))
            for app in surveyed.apps
        }
        | {
            f"PodDisruptionBudget {budget}": listed(budget.annotations)
            for budget in surveyed.budgets
        }
        | {f"Service {service}": listed(service.annotations) for service in surveyed.services}
        | {f"group {group.name}": listed(group.tags) for group in surveyed.groups}
        | {
            str(balancer): listed(balancer.service.annotations)
            for balancer in served
            if balancer.service
        }
    )


def self_test(aws: Aws, functions: list[str]) -> list[Finding]:
    found = checks.gather(aws, functions, SELF_TEST)
    failing = "Hooks may time out, which abandons launches and leaves nodes undrained."
    doubtful = "Possibly none: AWS does not document how it answers this probe."
    return [
        Finding("self-test", severity, "Handover's Lambdas", consequence, str(problem))
        for severity, consequence, only_warns in (
            (Severity.LOSES_TRAFFIC, failing, False),
            (Severity.NOTE, doubtful, True),
        )
        for problem in found
        if problem.only_warns == only_warns
    ]
