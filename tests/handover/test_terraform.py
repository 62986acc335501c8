"""The hooks that Terraform users copy are those that the stack would have made."""

import re
from pathlib import Path

import pytest

from handover import names
from handover.settings import Settings

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("file", ["examples/terraform/main.tf", "docs/terraform.md"])
def test_the_declared_hooks_have_the_stacks_names_heartbeat_and_default_results(file):
    settings = Settings(cluster_name="shop", auto_scaling_groups="workers")
    blocks = re.findall(r"{([^{}]*lifecycle_transition[^{}]*)}", (ROOT / file).read_text())

    assert [dict(re.findall(r'(\w+) += "?([^"\n]+)', block)) for block in blocks] == [
        {
            "name": name,
            "lifecycle_transition": f"autoscaling:EC2_INSTANCE_{transition}",
            "heartbeat_timeout": str(settings.heartbeat_seconds),
            "default_result": result,
        }
        for name, transition, result in (
            (names.LAUNCH_HOOK, "LAUNCHING", settings.launch_default_result),
            (names.TERMINATE_HOOK, "TERMINATING", settings.terminate_default_result),
        )
    ]


@pytest.mark.parametrize("file", ["examples/terraform/main.tf", "docs/terraform.md"])
@pytest.mark.parametrize("block", ["instance_maintenance_policy", "preferences"])
def test_the_policy_and_the_preferences_that_override_it_both_launch_first(file, block):
    (body,) = re.findall(rf"{block} (?:= )?{{([^{{}}]*)", (ROOT / file).read_text())

    assert re.findall(r"(\w+)_healthy_percentage += (\d+)", body) == [
        ("min", "100"),
        ("max", "110"),
    ]
