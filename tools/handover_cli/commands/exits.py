"""`handover release` and `handover bypass`"""

from enum import StrEnum
from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Cluster, Json, Profile, Region, Stack, Yes

Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="GROUP", help="Only this Auto Scaling group. Repeatable."),
]


class Position(StrEnum):
    ON = "on"
    OFF = "off"


def release(
    instance: Annotated[
        str | None, typer.Argument(metavar="NODE", help="A node's name or an instance id.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Release every instance that waits on a hook.")
    ] = False,
    groups: Groups = None,
    yes: Yes = False,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Let waiting nodes go on now, without a drain or health check.

    It completes their lifecycle hooks, and works even if the Lambdas, table and cluster are down.
    Given a retained node, it says what is still on it, and terminates it.

    \b
    Examples:
      handover release i-0123456789abcdef0
      handover release --all --yes
    """
    from handover.errors import HandoverError
    from handover_cli import emergency
    from handover_cli.connection import Connection

    if bool(instance) == everything:
        raise HandoverError("Give either an instance id or --all.")
    emergency.release(
        Connection(stack, profile, region, cluster), instance, groups, yes=yes, as_json=as_json
    )


def bypass(
    position: Annotated[
        Position, typer.Argument(metavar="on|off", help="Whether to bypass Handover.")
    ],
    groups: Groups = None,
    yes: Yes = False,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Turn Handover's protection off in an emergency, or back on.

    With `bypass on`, nodes come and go without a drain or health check. `bypass off` protects
    them again. Both work even if the Lambdas, table and cluster are down.

    \b
    Examples:
      handover bypass on
      handover bypass off --group general
    """
    from handover_cli import emergency
    from handover_cli.connection import Connection

    connection = Connection(stack, profile, region, cluster)
    emergency.bypass(connection, position is Position.ON, groups, yes=yes, as_json=as_json)
