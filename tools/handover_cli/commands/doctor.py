"""`handover doctor`"""

from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Json, Profile, Region, Stack


def doctor(
    cluster: Annotated[
        str | None, typer.Option(help="Before the first deploy: the cluster.")
    ] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", help="An Auto Scaling group. Repeatable.")
    ] = None,
    as_json: Json = False,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Find what would make a refresh fail requests or stall. Exits with 1 if it would fail some.

    \b
    Examples:
      handover doctor
      handover doctor --cluster shop --group workers
    """
    from dataclasses import asdict

    from handover_cli import doctor, output
    from handover_cli.connection import Connection

    findings = doctor.examine(Connection(stack, profile, region), cluster, groups)
    if as_json:
        output.print_json([asdict(finding) for finding in findings])
    else:
        doctor.show(findings, output.console)
    if any(finding.loses_traffic for finding in findings):
        raise typer.Exit(1)
