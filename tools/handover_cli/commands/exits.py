"""`handover release` and `handover bypass`"""

from enum import StrEnum
from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Json, Profile, Region, Stack, Yes

Groups = Annotated[list[str] | None, typer.Option("--group", help="Only this group. Repeatable.")]


class Position(StrEnum):
    ON = "on"
    OFF = "off"


def release(
    instance: Annotated[
        str | None, typer.Argument(metavar="NODE", help="The node or instance to let go.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every waiting instance.")] = False,
    groups: Groups = None,
    yes: Yes = False,
    as_json: Json = False,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Complete hooks now, unprotected. Works with the Lambdas, table and cluster all down.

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
        Connection(stack, profile, region), instance, groups, yes=yes, as_json=as_json
    )


def bypass(
    position: Annotated[Position, typer.Argument(metavar="on|off")],
    groups: Groups = None,
    yes: Yes = False,
    as_json: Json = False,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Bypass Handover. With on, nodes come and go unprotected. With off, it protects them again.

    Works with the Lambdas, table and cluster all down.

    \b
    Examples:
      handover bypass on
      handover bypass off --group workers
    """
    from handover_cli import emergency
    from handover_cli.connection import Connection

    connection = Connection(stack, profile, region)
    emergency.bypass(connection, position is Position.ON, groups, yes=yes, as_json=as_json)
