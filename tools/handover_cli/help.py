"""Formats a command's `--help`: options under headings, and arguments without Python types."""

from collections.abc import Callable
from typing import Any, TypeVar

from typer.core import TyperArgument, TyperCommand

F = TypeVar("F", bound=Callable[..., None])
_HEADINGS: dict[str, dict[str, str]] = {}


def grouped(headings: dict[str, str]) -> Callable[[F], F]:
    """Lists a command's options under these headings, each with the names of its parameters."""

    def note(command: F) -> F:
        _HEADINGS[command.__name__] = headings
        return command

    return note


class Command(TyperCommand):
    """Shows each argument by its metavar alone. Typer keeps its context's types private."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (p for p in self.params if isinstance(p, TyperArgument))
        return [
            "[OPTIONS]",
            *(f"{a.metavar}" if a.required else f"[{a.metavar}]" for a in arguments),
        ]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = {parameter.name: parameter for parameter in self.get_params(ctx)}
        sections: dict[str, list[Any]] = {"Arguments": []}
        for heading, names in _HEADINGS.get(self.name or "", {"Options": ""}).items():
            sections[heading] = [parameters.pop(n).get_help_record(ctx) for n in names.split()]
        rest = "Options" if "Options" in sections else "Other options"
        for parameter in parameters.values():
            if not (row := parameter.get_help_record(ctx)):
                continue
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((parameter.metavar, parameter.help))
            else:
                heading = getattr(parameter, "rich_help_panel", None) or rest
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
