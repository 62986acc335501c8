"""`handover replace`"""

from typing import Annotated

import typer

from handover_cli.options import (
    DEFAULT_STACK,
    Cluster,
    Ignore,
    Json,
    ProbeRate,
    ProbeUrls,
    Profile,
    Region,
    Stack,
    Timeout,
    Yes,
)


def replace(
    node: Annotated[str, typer.Argument(metavar="NODE", help="A node's name or an instance id.")],
    probe: ProbeUrls = None,
    probe_rate: ProbeRate = 3,
    timeout: Timeout = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Replace it even if the checks refuse, and accept the losses that they show.",
        ),
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
    ignore: Ignore = None,
) -> None:
    """Drain and replace one node, and watch until that is done.

    If the node is already leaving, the command watches, and passes on --ignore and --force.

    \b
    Example:
      handover replace ip-10-0-1-23.eu-west-1.compute.internal --probe https://shop.example/
    """
    from handover_cli import replacing
    from handover_cli.connection import Connection
    from handover_cli.doctor.findings import known_ids
    from handover_cli.probe import Probe

    ignored = known_ids(ignore or ())
    connection, prober = Connection(stack, profile, region, cluster), Probe(probe or (), probe_rate)
    facts = replacing.run(connection, node, prober, timeout, ignored=ignored, force=force, yes=yes)
    replacing.show(facts, as_json=as_json)
    if prober.has_failed or facts["status"] not in replacing.GOOD_ENDS:
        raise typer.Exit(1)
