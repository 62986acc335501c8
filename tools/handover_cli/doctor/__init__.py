"""Will a refresh fail requests or stall? A check is a function from a `Survey` to findings."""

from collections import Counter

from rich.console import Console

from handover.aws.api import Aws
from handover.deployment import SELF_TEST
from handover.errors import HandoverError
from handover.selftest import checks
from handover.settings import Settings
from handover_cli import output
from handover_cli.connection import Connection, NoStack
from handover_cli.doctor import balancers, groups, neighbours, survey, workloads
from handover_cli.doctor.findings import Finding, Severity

CHECKS = (*groups.CHECKS, *balancers.CHECKS, *workloads.CHECKS, *neighbours.CHECKS)
STYLES = {Severity.LOSES_TRAFFIC: "bold red", Severity.STALLS: "bold yellow", Severity.NOTE: "bold"}


def examine(connection: Connection, cluster: str | None, chosen: list[str] | None) -> list[Finding]:
    findings: list[Finding] = []
    if cluster:
        if not chosen:
            raise HandoverError("With --cluster, name its Auto Scaling groups with --group.")
        services = connection.services(
            Settings.parse({"cluster_name": cluster, "auto_scaling_groups": chosen})
        )
    else:
        try:
            services = connection.services()
        except NoStack as error:
            raise HandoverError(
                f"{str(error)[:-1]}, or before a deploy pass --cluster and --group."
            ) from None
    names = tuple(chosen or ()) if cluster else connection.groups(chosen)
    surveyed = survey.take(services, names, deployed=not cluster)
    if not cluster:
        findings += self_test(connection.patient_aws, list(connection.deployment.workers.values()))
    findings += (finding for check in CHECKS for finding in check(surveyed))
    return sorted(
        dict.fromkeys(findings), key=lambda finding: list(Severity).index(finding.severity)
    )


def self_test(aws: Aws, functions: list[str]) -> list[Finding]:
    result = checks.gather(aws, functions, SELF_TEST)
    failing = "Hooks may time out, which abandons launches and leaves nodes undrained."
    doubtful = "Possibly none: AWS does not document how it answers this probe."
    return [
        Finding("self-test", severity, "Handover's Lambdas", consequence, str(problem))
        for severity, consequence, problems in (
            (Severity.LOSES_TRAFFIC, failing, result.problems),
            (Severity.NOTE, doubtful, result.warnings),
        )
        for problem in problems
    ]


def show(findings: list[Finding], console: Console) -> None:
    for finding in findings:
        title = output.text(f"{finding.severity}: ", STYLES[finding.severity])
        console.print(
            title
            + output.text(finding.subject, "bold")
            + output.text(f"  [{finding.check}]", "dim")
        )
        console.print(output.text(f"  {finding.consequence}"), soft_wrap=True)
        console.print(output.text(f"  Fix: {finding.fix}"), "", sep="\n", soft_wrap=True)
    counts = Counter(finding.severity for finding in findings)
    console.print(
        f"{counts[Severity.LOSES_TRAFFIC]} would lose traffic, {counts[Severity.STALLS]} would "
        f"stall a refresh, {counts[Severity.NOTE]} to note."
    )
