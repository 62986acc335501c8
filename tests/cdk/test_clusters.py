"""The standalone stacks: `clusters` in cdk.json, and the outputs that the manual names."""

import json
import re
from pathlib import Path

import pytest

from handover.errors import SettingsError
from handover_cdk import targets
from handover_cdk.deployment import OUTPUT_DESCRIPTION
from tests.cdk.conftest import DEFAULTS
from tests.cdk.templates import KEY

ROOT = Path(__file__).parents[2]
SHOP = {"cluster_name": "shop", "account": "111111111111", "region": "eu-west-1"}
BLOG = SHOP | {"cluster_name": "my_blog"}
ABROAD = SHOP | {"region": "us-east-1"}


def read(clusters, **shared):
    return targets.read({"discover_groups": True, "clusters": clusters} | shared)


def test_each_cluster_gets_a_stack_and_namesakes_differ_only_in_cdks_id():
    found = read([SHOP, BLOG, ABROAD, SHOP | {"account": "222222222222"}])

    assert [(target.name, target.id) for target in found] == [
        ("NodeHandover-shop", "NodeHandover-shop-111111111111-eu-west-1"),
        ("NodeHandover-my-blog", "NodeHandover-my-blog"),
        ("NodeHandover-shop", "NodeHandover-shop-111111111111-us-east-1"),
        ("NodeHandover-shop", "NodeHandover-shop-222222222222-eu-west-1"),
    ]


def test_an_entry_inherits_overrides_or_undoes_a_shared_setting():
    entries = [{}, {"poll_seconds": 9, "region": "us-east-1"}, {"poll_seconds": None}]
    named = [entry | {"cluster_name": name} for entry, name in zip(entries, "abc", strict=True)]
    found = read(named, poll_seconds=7, account=SHOP["account"], region="eu-west-1")

    assert [(target.settings.poll_seconds, target.region) for target in found] == [
        (7, "eu-west-1"),
        (9, "us-east-1"),
        (5, "eu-west-1"),
    ]


@pytest.mark.parametrize("account", [111111111111, " 111111111111 ", "1111-1111-1111"])
def test_an_account_may_be_typed_as_it_is_shown_and_the_list_given_as_text(account):
    assert read(json.dumps([SHOP | {"account": account}])) == read([SHOP])


def test_the_manuals_example_is_accepted():
    blocks = re.findall(r"```json\n(.*?),\n```", (ROOT / "docs/deploying.md").read_text(), re.S)
    (example,) = (block for block in blocks if '"clusters"' in block)

    assert len({target.id for target in targets.read(json.loads(f"{{{example}}}"))}) == 2


@pytest.mark.parametrize(
    ("entry", "sentence"),
    [
        ("shop", " cannot be 'shop': make it an object with cluster_name"),
        (SHOP | {"cluster_name": None}, ": The setting cluster_name is missing"),
        (SHOP | {"region": None}, " ('shop'): The setting region is missing"),
        (SHOP | {"region": "eu-west-1a"}, " ('shop'): The setting region cannot be 'eu-west-1a'"),
        (SHOP | {"account": 11111111111}, " ('shop'): The setting account cannot be 11111111111"),
        (SHOP | {"dryrun": True}, " ('shop'): There is no setting 'dryrun': write dry_run"),
        (SHOP | {"stack_name": "a_b"}, " ('shop'): The setting stack_name cannot be 'a_b'"),
        (ABROAD | {"kms_key_arn": KEY}, " ('shop'): The setting kms_key_arn"),
        (
            SHOP | {"cluster_name": "my-blog"},
            " ('my-blog'): Stack NodeHandover-my-blog in 111111111111/eu-west-1 is also that of "
            "entry 1",
        ),
    ],
)
def test_an_error_names_the_entry_and_the_cause(entry, sentence):
    with pytest.raises(SettingsError, match=re.escape(f"Entry 2 of clusters{sentence}")):
        read([BLOG, entry])


@pytest.mark.parametrize("clusters", [[], None, SHOP, "shop,blog"])
def test_clusters_must_be_a_list_with_an_entry(clusters):
    with pytest.raises(SettingsError, match=r"The setting clusters (cannot be|is not JSON)"):
        read(clusters)


def test_one_who_moves_to_clusters_is_told_how_to_keep_their_stack():
    with pytest.raises(SettingsError, match='add "stack_name": "NodeHandover" there to keep'):
        read([BLOG], cluster_name="shop")


@pytest.fixture(scope="module")
def stacks(new_app):
    from handover_cdk.standalone import add_stack

    def synthesize(context):
        app = new_app()
        for target in targets.read(context):
            add_stack(app, target)
        return [(s.stack_name, s.environment.name, s.template) for s in app.synth().stacks]

    return synthesize


@pytest.mark.parametrize("name", ["NodeHandover", pytest.param("Shop", marks=pytest.mark.soak)])
def test_a_stack_that_moves_into_clusters_stays_the_same_beside_a_namesake(stacks, name):
    shared = {key: value for key, value in DEFAULTS.items() if key != "cluster_name"}
    shared |= {"stack_name": name}
    (alone,) = stacks(shared | SHOP)
    here, abroad = stacks(shared | {"clusters": [SHOP, ABROAD]})

    # CDK puts a stack's id in the description of its own function.
    renamed = json.dumps(here).replace(f"({name}-111111111111-eu-west-1/", f"({name}/")
    assert renamed == json.dumps(alone)
    assert abroad[:2] == (name, "aws://111111111111/us-east-1")


def test_the_standalone_stack_has_the_outputs_that_the_manual_names(stacks, synth):
    ((*_, template),), (of_the_construct, _) = stacks(DEFAULTS), synth()
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    named = {"AlarmTopic", "RollbackAlarm", *re.findall(r"`([A-Z]\w+)`\s+output", manual)}
    outputs = template["Outputs"]

    for key in named:
        (hashed,) = (k for k in of_the_construct["Outputs"] if k.startswith(f"Handover{key}"))
        assert outputs[key] == outputs[hashed]
    assert [o["Description"] for o in outputs.values()].count(OUTPUT_DESCRIPTION) == 1
    assert template["Resources"] == of_the_construct["Resources"]
