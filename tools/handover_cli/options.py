"""Options that several commands share."""

from typing import Annotated

import typer

DEFAULT_STACK = "NodeHandover"
WHERE = "Finding the deployment"

Stack = Annotated[
    str, typer.Option(envvar="HANDOVER_STACK", help="The stack's name.", rich_help_panel=WHERE)
]
Profile = Annotated[str | None, typer.Option(help="The AWS profile.", rich_help_panel=WHERE)]
Region = Annotated[str | None, typer.Option(help="The AWS Region.", rich_help_panel=WHERE)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing anything.")]
