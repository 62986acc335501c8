"""`handover doctor`"""

from typing import Annotated

import typer

from handover_cli.options import (
    DEFAULT_STACK,
    Cluster,
    FailOn,
    Ignore,
    Json,
    Level,
    Profile,
    Region,
    Stack,
    Verbose,
)


def doctor(
    groups: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="GROUP", help="Check this Auto Scaling group. Repeatable."),
    ] = None,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
    ignore: Ignore = None,
    fail_on: FailOn = Level.LOSES_TRAFFIC,
    verbose: Verbose = False,
    tagged_writes_only: Annotated[
        bool, typer.Option("--tagged-writes-only", help="Check as if tagged_writes_only were on.")
    ] = False,
) -> None:
    """Find what would make a refresh lose data or requests, or stall.

    It changes nothing, and exits with 1 if a finding is as severe as --fail-on.
    Before Handover is deployed, give --cluster and --group.

    \b
    Examples:
      handover doctor
      handover doctor --cluster shop --group general
      handover doctor --fail-on stalls --ignore single-replica
    """
    from dataclasses import asdict

    from handover_cli import doctor, output
    from handover_cli.connection import Connection
    from handover_cli.doctor import findings, report

    ignored = findings.known_ids(ignore or ())
    connection = Connection(stack, profile, region, cluster)
    undeployed = cluster if cluster and groups and not doctor.covers(connection, groups) else None
    diagnosis = doctor.diagnose(
        connection, undeployed, groups, ignored=ignored, tagged_writes_only=tagged_writes_only
    )
    if as_json:
        output.print_json([asdict(finding) for finding in diagnosis.findings])
    else:
        report.show(diagnosis.findings, output.console, seconds=diagnosis.seconds, verbose=verbose)
    if findings.reach(diagnosis.findings, fail_on):
        raise typer.Exit(1)
