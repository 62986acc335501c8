"""`handover demo`"""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from handover_cli.options import Json


def demo(
    scenario: Annotated[str, typer.Option(metavar="NAME", help="What to run.")] = "refresh",
    list_them: Annotated[bool, typer.Option("--list", help="Describe the scenarios.")] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave a lab running, with a stuck node to practise on.")
    ] = False,
    report: Annotated[Path, typer.Option(help="Where to write the report.")] = Path(
        "handover-demo.html"
    ),
    as_json: Json = False,
) -> None:
    """Replace nodes under load in a local lab, and count the failed requests.

    It runs with no hooks, with a hook that runs kubectl drain, and with Handover. Only
    Handover's run decides the exit code.

    \b
    Examples:
      handover demo
      handover demo --scenario both-leave
      handover demo --keep
    """
    from handover.errors import HandoverError
    from handover_cli import extras, output

    with extras.needing("lab"):
        from handover_lab import demo, playground, scenarios

    if list_them:
        described = {name: listed.description for name, listed in scenarios.SCENARIOS.items()}
        if as_json:
            output.print_json(described)
        else:
            output.table(["Scenario", "What happens"], described.items())
        return
    if scenario not in scenarios.SCENARIOS:
        raise HandoverError(f"There is no scenario {scenario!r}: see handover demo --list.")
    if report.is_dir() or not os.access(report.parent, os.W_OK):
        raise HandoverError(f"Cannot write the report to {report}: choose a file with --report.")
    # Being told to stop should tidy up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with extras.needing("lab"):  # The lab imports its installer only when it has to.
        if keep:
            playground.keep(output.console)
        elif not demo.demo(output.console, scenario, report, as_json=as_json):
            raise typer.Exit(1)
