"""Options that several commands share."""

import os
from enum import StrEnum
from typing import Annotated

import typer

DEFAULT_STACK = "NodeHandover"
STACK_VARIABLE = "HANDOVER_STACK"
WHERE = "Finding Handover"  # This is a heading in --help.


def is_chosen(stack: str) -> bool:
    """Whether --stack was typed. The default and HANDOVER_STACK give way to --cluster."""
    return stack != (os.environ.get(STACK_VARIABLE) or DEFAULT_STACK)


def where(cluster: str | None, stack: str, profile: str | None, region: str | None) -> list[str]:
    """The options that lead a suggested command to the same stack, also in another shell."""
    is_needed = is_chosen(stack) or (os.environ.get(STACK_VARIABLE) and not cluster)
    return as_typed(
        cluster=cluster, stack=stack if is_needed else None, profile=profile, region=region
    )


def as_typed(**values: str | None) -> list[str]:
    given = {f"--{name.replace('_', '-')}": str(value) for name, value in values.items() if value}
    return [word for option in given.items() for word in option]


def _cluster_name(given: str | None) -> str | None:
    """An empty name, as from an unset variable, must not fall back to the default stack."""
    if given is not None and not given.strip():
        raise typer.BadParameter("it is empty: give the EKS cluster's name.")
    if given and given.strip().startswith("arn:"):
        raise typer.BadParameter("give the EKS cluster's name, not its ARN.")
    return given and given.strip()


Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        callback=_cluster_name,
        help="The EKS cluster, to find its stack by.",
        rich_help_panel=WHERE,
    ),
]
Stack = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        envvar=STACK_VARIABLE,
        help="Handover's CloudFormation stack.",
        rich_help_panel=WHERE,
    ),
]
Profile = Annotated[
    str | None, typer.Option(metavar="NAME", help="The AWS profile.", rich_help_panel=WHERE)
]
Region = Annotated[
    str | None, typer.Option(metavar="NAME", help="The AWS Region.", rich_help_panel=WHERE)
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing anything.")]


class Role(StrEnum):
    """Who runs the commands, which decides the permissions that they need."""

    OPERATOR = "operator"  # An operator runs every command but replay --local.
    CI = "ci"  # A CI job runs doctor, refresh, report and status.


class Level(StrEnum):
    LOSES_DATA = "loses-data"
    LOSES_TRAFFIC = "loses-traffic"
    STALLS = "stalls"
    UNKNOWN = "cannot-tell"
    NOTE = "note"
    NEVER = "never"


FailOn = Annotated[
    Level,
    typer.Option(
        metavar="SEVERITY",
        help=f"Fail on a finding this severe or worse. From the worst: {', '.join(Level)}.",
    ),
]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="CHECK", help="Skip this check of doctor's. Repeatable.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="List all findings and notes.")]
Timeout = Annotated[
    int | None,
    typer.Option(
        metavar="SECONDS",
        min=1,
        help="Stop watching after this long, and exit with 1. The work goes on.",
    ),
]
ProbeUrls = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="Request this URL meanwhile, and count failures. Repeatable."),
]
ProbeRate = Annotated[
    int,
    typer.Option(
        metavar="COUNT", min=1, max=20, help="Probe requests per second, shared among the URLs."
    ),
]
