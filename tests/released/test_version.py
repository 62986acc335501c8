import tomllib
from pathlib import Path

from typer.testing import CliRunner

from handover_cli.main import app

ROOT = Path(__file__).parents[2]
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_the_command_prints_the_projects_version():
    result = CliRunner().invoke(app, ["--version"])

    assert (result.exit_code, result.stdout) == (0, f"handover {VERSION}\n")


def test_the_changelog_has_a_section_for_it():
    assert f"## {VERSION}" in (ROOT / "CHANGELOG.md").read_text().splitlines()
