"""Lists what an operator relies on: commands, flags, settings and the keys of `--json`."""

import json
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, patch

from typer.main import get_command
from typer.testing import CliRunner

from handover_cdk.settings import StackSettings
from handover_cli.main import app
from tests.cli.simulated import Simulated
from tests.simulation.helpers import leave, vault
from tests.simulation.world import World


def commands():
    for name, command in get_command(app).commands.items():
        yield f"command {name}"
        shown = [parameter for parameter in command.params if not parameter.hidden]
        arguments = [p for p in shown if p.param_type_name == "argument"]
        for parameter in shown:
            default = "required" if parameter.required else f"= {parameter.default}"
            if parameter in arguments:
                yield f"argument {name} {arguments.index(parameter) + 1} {default}"
                continue
            value = "" if parameter.is_flag else " VALUE..." if parameter.multiple else " VALUE"
            variable = f" or ${parameter.envvar}" if parameter.envvar else ""
            for flag in parameter.opts:
                yield f"flag {name} {flag}{value} {default}{variable}"


def settings():
    for name, field in StackSettings.model_fields.items():
        default = "required" if field.is_required() else f"= {json.dumps(field.default)}"
        yield f"setting {name} {default}"


def json_keys():
    """Runs each command against a simulated cluster in which one node is stuck."""
    world = World(apps=[vault()], nodes=4)
    stuck = leave(world, "vault")
    world.run(60)
    event = json.dumps(world.hook(stuck).event)
    connection = Simulated(world, dead_letters=[event, "{"])

    def keys(command, stdin=None):
        words = command.replace("STUCK", stuck).replace("NODE", world.hosts_of("web")[0]).split()
        result = CliRunner().invoke(app, [*words, "--json"], stdin, catch_exceptions=False)
        start = 0 if result.stdout[0] == "[" else result.stdout.index("{")
        paths = _paths(json.loads(result.stdout[start:]))
        return [f"json {command}: {path}" for path in sorted(set(paths))]

    def end_the_refresh(_seconds):
        if world.group.refresh:
            world.group.refresh.status = "Cancelled"

    with (
        patch("handover_cli.connection.Connection", lambda *_: connection),
        patch("time.sleep", end_the_refresh),
    ):
        for command in ("status STUCK", "plan NODE", "doctor", "replay --dead-letters"):
            yield from keys(command)
        yield from keys("replay --check", event)
        yield from keys("replay", event)
        yield from keys("refresh workers --force --yes")
        connection.also_lists("gone")
        yield from keys("status")
        connection.also_lists()
        yield from keys("release STUCK --yes")
        yield from keys("bypass on --yes")
    yield from keys("demo --list")
    traffic = SimpleNamespace(sent=1, failed=0, started_at=0, ended_at=1)
    run = SimpleNamespace(traffic=traffic, violations=[], waits=[], is_clean=True)
    with (
        patch("handover_lab.demo.ControlPlane", nullcontext),
        patch("handover_lab.demo._run", AsyncMock(return_value=run)),
        patch("handover_lab.report.render"),
        patch("pathlib.Path.write_text"),
        patch("signal.signal"),
    ):
        yield from keys("demo")


def _paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("i-"):  # An instance id is data.
                yield f"{path}.{key}"
                yield from _paths(item, f"{path}.{key}")
