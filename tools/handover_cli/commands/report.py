"""`handover report`"""

from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Cluster, Json, Profile, Region, Stack, where

MOST_OTHERS = 10


def report(
    group: Annotated[
        str | None,
        typer.Argument(metavar="GROUP", help="Only this Auto Scaling group's refreshes."),
    ] = None,
    refresh: Annotated[
        str | None, typer.Option(metavar="ID", help="This refresh, and not the latest.")
    ] = None,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Print what a refresh of the last 14 days did, and why, as Markdown.

    It needs no cluster access, and exits with 1 if the report is incomplete.

    \b
    Examples:
      handover report
      handover report general --refresh 08b91cf7-8fa6-48af-b6a6-d227f40f1b9b > ticket.md
    """
    from handover_cli import output
    from handover_cli.connection import Connection
    from handover_cli.report import Report, choice, history_of, markdown
    from handover_cli.report.way_back import Invocation

    connection = Connection(stack, profile, region, cluster)
    services = connection.services()
    listed = choice.recent(services, connection.groups([group] if group else None))
    chosen = choice.choose(listed, refresh, group)
    history = history_of(services, chosen.group, chosen.refresh)
    invocation = Invocation(where(cluster, stack, profile, region))
    facts = Report(
        services, chosen.refresh, history, invocation, followed_by=chosen.followed_by
    ).facts()
    if as_json:
        output.print_json(facts)
    else:
        print(markdown.render(facts), flush=True)
    if refresh is None and (others := listed[1 : 1 + MOST_OTHERS]):
        output.tell("The refreshes before it, for --refresh:")
        for other in others:
            output.tell(f"  {other}")
    if facts["gaps"]:
        raise typer.Exit(1)
