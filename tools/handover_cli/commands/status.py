"""`handover status`"""

from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Cluster, Json, Profile, Region, Stack, where


def status(
    instance: Annotated[
        str | None, typer.Argument(metavar="NODE", help="Show this node's or instance's timeline.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep updating until Ctrl-C.")
    ] = False,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Show what is happening, and what each node is waiting for. Needs no cluster access.

    \b
    Examples:
      handover status --watch
      handover status i-0123456789abcdef0
    """
    from handover_cli import overview
    from handover_cli.connection import Connection

    connection, options = (
        Connection(stack, profile, region, cluster),
        where(cluster, stack, profile, region),
    )
    overview.show(connection, instance, options, watch=watch, as_json=as_json)
