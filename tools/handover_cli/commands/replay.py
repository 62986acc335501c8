"""`handover replay`"""

import sys
from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Cluster, Json, Profile, Region, Stack, Yes


def replay(
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="A file of saved messages, or - for standard input."),
    ] = None,
    instance: Annotated[
        str | None, typer.Option(metavar="NODE", help="Rebuild this node's or instance's event.")
    ] = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Read the dead-letter queue.")
    ] = False,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="Only this dead letter. Repeatable."),
    ] = None,
    print_event: Annotated[
        bool,
        typer.Option(
            "--print", help="With --instance, print its latest event, even if it has left."
        ),
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Only parse the input, offline.")] = False,
    apply: Annotated[bool, typer.Option("--apply", help="Send each message to its queue.")] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Run the next step here, not in the Lambdas.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
    discard: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Show this dead letter, and delete it.")
    ] = None,
) -> None:
    """Preview what a lifecycle event would do, or send it again.

    Without --apply, --local or --discard it changes nothing. Sending an event twice is safe.

    \b
    Examples:
      handover replay --instance i-0123456789abcdef0 --print > event.json
      handover replay event.json
      handover replay --instance i-0123456789abcdef0 --local
      handover replay --dead-letters --apply
      handover replay --dead-letters --discard 5fea7756-0ea4-451a-a703-a558b933e274
    """
    from handover.errors import HandoverError
    from handover_cli import events, output, replaying, saved_messages
    from handover_cli.connection import Connection

    if discard:
        if len(discard) > 1 or any((file, instance, ids, check, apply, local, print_event)):
            raise HandoverError("The option --discard takes one dead letter, and no other mode.")
        services = Connection(stack, profile, region, cluster).services()
        replaying.discard(services, discard[0].strip(), yes=yes, as_json=as_json)
        return
    if print_event and not instance:
        raise HandoverError("With --print, name a node with --instance.")
    sources = sum(map(bool, (file, instance, dead_letters)))
    if sources > 1 or (sources == 0 and sys.stdin.isatty()):
        raise HandoverError("Give one of a file, standard input, --instance and --dead-letters.")
    if check + apply + local + print_event > 1:
        raise HandoverError("Give at most one of --check, --apply, --local and --print.")
    if check and (instance or dead_letters):
        raise HandoverError("The option --check works offline, on a file or standard input.")
    if ids and not dead_letters:
        raise HandoverError("The option --id chooses among --dead-letters.")

    saved = [] if instance or dead_letters else saved_messages.read(file or "-")
    if check:
        replaying.list_parsed(saved, as_json=as_json)
        return
    connection = Connection(stack, profile, region, cluster)
    if instance and print_event:
        output.print_json(events.latest(connection, instance))
        return
    run = replaying.Replay(connection.services(), apply=apply, local=local, yes=yes)
    if dead_letters:
        run.dead_letters(ids or [])
    else:
        run.messages(replaying.rebuild(connection, instance) if instance else saved)
    run.report(as_json=as_json)
    if run.left_behind:
        raise typer.Exit(1)
