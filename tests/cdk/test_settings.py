import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_origin, get_type_hints

import pytest

from handover.decide.groups.hooks import wanted
from handover.errors import SettingsError
from handover.model.groups import Group
from handover_cdk.__main__ import our_context
from handover_cdk.settings import SettingKeywords, StackSettings
from tests.cdk.conftest import DEFAULTS
from tests.cdk.templates import HOOK, of_type

ROOT = Path(__file__).parents[2]
GIVEN = {"cluster_name": "shop", "auto_scaling_groups": "workers"}


@pytest.mark.parametrize(
    ("settings", "sentence"),
    [
        (
            {"auto_scaling_groups": "a"},
            "cluster_name is missing: set it to the name of the EKS cluster",
        ),
        ({"clustername": "shop"}, "no setting 'clustername': write cluster_name instead"),
        (GIVEN | {"dryRun": "true"}, "write dry_run instead"),
        (GIVEN | {"drain_timeout": "7200"}, "write drain_timeout_seconds instead"),
        (GIVEN | {"launchTimeout": "600"}, "write launch_timeout_seconds instead"),
        (GIVEN | {"drain-timout": "600"}, "write drain_timeout_seconds instead"),
        (GIVEN | {"poll": "2"}, "write poll_seconds instead"),
        (GIVEN | {"on_drain_timout": "retain"}, "write on_drain_timeout instead"),
        (GIVEN | {"colour": "red"}, "no setting 'colour': remove it"),
        (GIVEN | {"auto_scaling_groups": " , "}, "auto_scaling_groups is missing"),
        (GIVEN | {"auto_scaling_groups": '["a"'}, "as a JSON list or separated by commas"),
        (GIVEN | {"poll_seconds": "0"}, "poll_seconds cannot be '0': set it to whole seconds"),
        (GIVEN | {"poll_seconds": "5s"}, "poll_seconds cannot be '5s'"),
        (GIVEN | {"poll_seconds": True}, "poll_seconds cannot be True"),
        (GIVEN | {"drain_timeout_seconds": 172800}, "from 1 to 169200"),
        (GIVEN | {"on_drain_timeout": "keep"}, "set it to hold, retain or terminate"),
        (GIVEN | {"surge": "maybe"}, "set it to true or false"),
        (GIVEN | {"target_group_arns": "web"}, "set it to target group ARNs"),
        (GIVEN | {"log_retention_days": "10"}, "cannot be '10': set it to one of 1, 3, 5, 7, 14"),
        (GIVEN | {"log_retention_days": True}, "log_retention_days cannot be True"),
        (GIVEN | {"kms_key_arn": "alias/aws/sqs"}, "the ARN of a KMS key, not of an alias"),
        (GIVEN | {"subnet_ids": "subnet-1"}, "vpc_id is missing"),
    ],
)
def test_a_bad_setting_gets_one_sentence_that_names_it_and_the_fix(settings, sentence):
    with pytest.raises(SettingsError) as caught:
        StackSettings.parse(settings)

    assert sentence in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("groups", ["a,b", " a , b ,a", '["a", "b"]', ["a", "b"]])
def test_lists_may_be_json_or_comma_separated(groups):
    assert StackSettings.parse(GIVEN | {"auto_scaling_groups": groups}).auto_scaling_groups == (
        "a",
        "b",
    )


@pytest.mark.parametrize("drain", [3600, 86400, 169200])
def test_aws_never_ends_a_hook_before_its_deadline_and_an_hour(drain):
    settings = StackSettings.parse(GIVEN | {"drain_timeout_seconds": drain})

    assert {hook.seconds for hook in wanted(Group("workers", 0), settings)} == {1800}
    assert settings.drain_timeout_seconds + 3600 <= min(100 * 1800, 172800)


def test_cdks_own_context_is_not_taken_for_settings(monkeypatch):
    theirs = {"aws:cdk:enable-path-metadata": True, "@aws-cdk/core:x": 1, "cli-telemetry": False}
    monkeypatch.setenv("CDK_CONTEXT_JSON", json.dumps(theirs | {"cluster_name": "shop"}))

    assert our_context(["surge=true"]) == {"cluster_name": "shop", "surge": "true"}


@pytest.mark.parametrize(
    ("context", "sentence"),
    [
        ({"cluster_name": "shop"}, "auto_scaling_groups is missing"),
        ({"aws:cdk:bundling-stacks": ["**"]}, "cluster_name is missing"),
        (GIVEN | {"stack_name": "my_stack"}, "stack_name cannot be 'my_stack'"),
    ],
)
def test_the_app_prints_just_that_sentence(context, sentence):
    environment = os.environ | {"CDK_CONTEXT_JSON": json.dumps(context)}
    finished = subprocess.run(
        [sys.executable, ROOT / "app.py"], capture_output=True, text=True, env=environment
    )

    assert finished.returncode == 1
    assert finished.stderr.startswith(f"The setting {sentence}")
    assert finished.stderr.count("\n") == 1


@pytest.mark.usefixtures("nodejs")
@pytest.mark.soak
def test_a_second_stack_shares_no_name_with_the_first(tmp_path, synth):
    context = {"CDK_CONTEXT_JSON": json.dumps(DEFAULTS | {"stack_name": " Blog "})}
    command = [sys.executable, ROOT / "app.py"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | context, check=True)
    first, second = synth()[0], json.loads((tmp_path / "cdk.out/Blog.template.json").read_text())

    for kind, key in ((HOOK, "NotificationMetadata"), ("Custom::NodeHandoverRbac", "RbacName")):
        ours, theirs = (
            {properties[key] for properties in of_type(t, kind).values()} for t in (first, second)
        )
        assert ours.isdisjoint(theirs)


def test_the_constructs_keywords_are_the_settings_and_their_text_forms():
    def as_keyword(kind):
        if get_origin(kind) is Literal:
            return kind
        return (Sequence[str] if kind == tuple[str, ...] else kind) | str

    kinds = get_type_hints(StackSettings)
    own = {"auto_scaling_groups"}  # It has a parameter of its own, since it takes objects too.

    assert get_type_hints(SettingKeywords) == {
        name: as_keyword(kinds[name]) for name in StackSettings.model_fields.keys() - own
    }


def test_every_setting_is_in_the_manual():
    manual = (ROOT / "docs" / "settings.md").read_text()

    assert [key for key in StackSettings.model_fields if f"`{key}`" not in manual] == []
