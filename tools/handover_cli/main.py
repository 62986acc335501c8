"""The entry point."""

import io
import sys
from typing import Annotated

import typer

from handover_cli.commands import (
    demo,
    doctor,
    exits,
    plan,
    policy,
    rbac,
    refresh,
    replace,
    replay,
    report,
    status,
)
from handover_cli.help import Command

app = typer.Typer(
    help="Replace EKS nodes without failing requests: check, start, watch and step in.",
    epilog="\b\nExamples:\n  handover status -w\n  handover report\n  handover refresh general",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # loading Rich would triple the time that --help takes
    pretty_exceptions_enable=False,
)
for command in (
    status.status,
    report.report,
    plan.plan,
    doctor.doctor,
    replay.replay,
    refresh.refresh,
    replace.replace,
    exits.release,
    exits.bypass,
    policy.policy,
    rbac.rbac,
    demo.demo,
):
    app.command(cls=Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"handover {version('node-handover')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Options that come before a command."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may be plain ASCII
    try:
        app()
    except Exception as error:
        from handover_cli import failures, output

        if (sentence := failures.explain(error)) is None:
            raise
        output.complain(sentence)
        sys.exit(2)
