"""Holds today's code to the list that `record.py` made of the last release. Never edit it."""

import re
from pathlib import Path

import pytest

from tests.released import stack, usage

RELEASED = Path(__file__).with_name("0.3.0.txt")
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


def released(pattern):
    listed = RELEASED.read_text().splitlines()
    lines = [line for line in listed if re.match(rf"({pattern})\b", line)]
    assert lines
    return lines


def has_upgrade_step(line, names):
    """A default may change if the changelog says how to get the old one back."""
    name, _, default = line.partition(" = ")
    step = f"`{name.removeprefix('setting ')}={default.strip(chr(34))}`"
    if name.startswith("flag ") and default == "False":
        _, command, flag, *_ = name.split()
        step = f"`handover {command} --no-{flag.removeprefix('--')}`"
    return name in names and step in CHANGELOG.read_text().partition("## 0.3.0")[0]


def fail_for(problems):
    if problems:
        pytest.fail("\n".join(["The release promised more:", *problems]), pytrace=False)


@pytest.mark.usefixtures("nodejs")
def test_the_construct_keeps_its_keywords_attributes_logical_ids_and_outputs():
    before = set(released("keyword|attribute|resource|output"))

    assert before - set(stack.construct_and_ids()) == set()


def test_metrics_and_notification_events_keep_their_names():
    assert set(released("metric|event")) - set(stack.metrics_and_events()) == set()


@pytest.mark.parametrize(
    ("kinds", "listing"),
    [
        ("command|argument|flag", usage.commands),
        ("setting", usage.settings),
        ("json", usage.json_keys),
    ],
    ids=["commands", "settings", "json"],
)
def test_what_operators_use_is_still_there_with_its_default(kinds, listing):
    before, today = released(kinds), list(listing())
    old_commands = {line.split()[1] for line in released("command")}
    demanded = [
        line
        for line in today
        if line.endswith(" required") and (kinds == "setting" or line.split()[1] in old_commands)
    ]

    # What was required may become optional.
    optional = {line.partition(" = ")[0] for line in today}
    kept = [line for line in before if line.removesuffix(" required") not in optional - {line}]

    kept = [line for line in kept if not has_upgrade_step(line, optional)]

    fail_for(
        [f"missing or changed: {line}" for line in kept if line not in today]
        + [f"newly required: {line}" for line in demanded if line not in before]
    )
