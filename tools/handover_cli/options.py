"""Options that several commands share."""

from typing import Annotated

import typer

DEFAULT_STACK = "NodeHandover"

Stack = Annotated[str, typer.Option(envvar="HANDOVER_STACK", help="The stack's name.")]
Profile = Annotated[str | None, typer.Option(help="The AWS profile.")]
Region = Annotated[str | None, typer.Option(help="The AWS Region.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing anything.")]
