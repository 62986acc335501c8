"""Without the lab extra, the demo gives the command that installs it."""

import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from typer.testing import CliRunner

import handover_lab
from handover_cli import extras
from handover_cli.main import app

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
PYTHON = "/my tools/bin/python"


@pytest.mark.parametrize(
    ("has_pip", "installer"),
    [
        (True, [PYTHON, "-m", "pip", "install"]),
        (False, ["uv", "pip", "install", "--python", PYTHON]),
    ],
)
def test_the_last_line_installs_the_extra_into_this_environment(monkeypatch, has_pip, installer):
    for name in ("demo", "report"):
        monkeypatch.delitem(sys.modules, f"handover_lab.{name}", raising=False)
        monkeypatch.delattr(handover_lab, name, raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.setattr(sys, "executable", PYTHON)
    monkeypatch.setattr(extras, "find_spec", lambda _: has_pip)

    finished = CliRunner().invoke(app, ["demo", "--list"])

    sentence, command = finished.stderr.splitlines()
    words = shlex.split(command)
    assert (finished.exit_code, words[: len(installer)]) == (2, installer)
    assert "jinja2 is missing" in sentence
    wanted = PROJECT["optional-dependencies"]["lab"]
    assert set(map(Requirement, words[len(installer) :])) == set(map(Requirement, wanted))


def test_a_module_of_our_own_that_is_missing_stays_a_bug():
    with pytest.raises(ModuleNotFoundError), extras.needing("lab"):
        import handover_lab.nothing  # noqa: F401
