"""`handover refresh`"""

from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Json, Profile, Region, Stack, Yes


def refresh(
    group: Annotated[str, typer.Argument(help="The Auto Scaling group.")],
    template_version: Annotated[
        int | None, typer.Option(min=1, help="The launch template version to move to.")
    ] = None,
    max_healthy: Annotated[
        int, typer.Option(min=100, max=200, help="Percent of the group that may run at once.")
    ] = 110,
    force: Annotated[
        bool, typer.Option("--force", help="Start despite doctor's findings.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Start a launch-first refresh. Runs doctor first, and follows it to its end.

    \b
    Examples:
      handover refresh workers
      handover refresh workers --template-version 8
    """
    from handover_cli import output, refreshing
    from handover_cli.connection import Connection

    connection = Connection(stack, profile, region)
    refreshing.check(connection, group, force=force)
    refresh_id = refreshing.start(connection, group, template_version, max_healthy, yes=yes)
    ended = refreshing.follow(connection, group, refresh_id)
    if as_json:
        output.print_json(
            {"id": refresh_id, "status": ended["Status"], "reason": ended.get("StatusReason")}
        )
    else:
        output.say(
            f"Refresh {refresh_id}: {ended['Status']}. {ended.get('StatusReason', '')}".strip()
        )
    if ended["Status"] != "Successful":
        raise typer.Exit(1)
