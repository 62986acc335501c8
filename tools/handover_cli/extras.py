"""Tells the user how to install an extra that a command needs."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires
from importlib.util import find_spec

import typer

from handover_cli import output


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("handover"):
            raise
        output.complain(f"This needs the {extra} extra ({error.name} is missing). Install it with:")
        output.tell(f"  {install_command(extra)}")
        raise typer.Exit(2) from None


def install_command(extra: str) -> str:
    """It names the extra's packages, since the project's own source may have moved or gone."""
    marker = re.compile(rf"\s*;\s*extra == ['\"]{extra}['\"]$")
    declared = requires("node-handover") or ()
    packages = [marker.sub("", package) for package in declared if marker.search(package)]
    if find_spec("pip"):
        return shlex.join([sys.executable, "-m", "pip", "install", *packages])
    # uv makes environments that have no pip.
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
