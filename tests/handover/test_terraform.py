"""The hooks that Terraform users copy are those that the stack would have made."""

import re
from pathlib import Path

import pytest

from handover.decide.groups.hooks import wanted
from handover.model.groups import Group
from handover.settings import Settings

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("file", ["examples/terraform/main.tf", "docs/terraform.md"])
def test_the_declared_hooks_have_the_stacks_names_heartbeat_and_default_results(file):
    settings = Settings(cluster_name="shop", auto_scaling_groups="workers")
    blocks = re.findall(r"{([^{}]*lifecycle_transition[^{}]*)}", (ROOT / file).read_text())

    assert [dict(re.findall(r'(\w+) += "?([^"\n]+)', block)) for block in blocks] == [
        {
            "name": hook.name,
            "lifecycle_transition": hook.transition,
            "heartbeat_timeout": str(hook.seconds),
            "default_result": hook.result,
        }
        for hook in wanted(Group("workers", 0), settings)[::-1]
    ]


@pytest.mark.parametrize("file", ["examples/terraform/main.tf", "docs/terraform.md"])
@pytest.mark.parametrize("block", ["instance_maintenance_policy", "preferences"])
def test_the_policy_and_the_preferences_that_override_it_both_launch_first(file, block):
    (body,) = re.findall(rf"{block} (?:= )?{{([^{{}}]*)", (ROOT / file).read_text())

    assert re.findall(r"(\w+)_healthy_percentage += (\d+)", body) == [
        ("min", "100"),
        ("max", "110"),
    ]
