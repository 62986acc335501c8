"""`handover plan`"""

from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Cluster, Json, Profile, Region, Stack


def plan(
    node_or_instance: Annotated[
        str, typer.Argument(metavar="NODE", help="A node's name or an instance id.")
    ],
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Show how a node would be drained, without changing anything.

    It says what would block the drain, and how long the drain would take.

    \b
    Example:
      handover plan ip-10-0-1-23.eu-west-1.compute.internal
    """
    from dataclasses import asdict

    from handover_cli import output, planning
    from handover_cli.connection import Connection

    node_plan = planning.make(Connection(stack, profile, region, cluster), node_or_instance)
    if as_json:
        output.print_json(asdict(node_plan))
    else:
        planning.show(node_plan)
