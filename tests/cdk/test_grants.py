"""How far the grants reach that keep a node and tell of a loss."""

import json
from collections import defaultdict

import pytest

from handover.names import CLUSTER_TAG, MANAGED_GROUP_TAG
from handover.settings import WIRING_VARIABLE, Wiring
from handover_cdk.deployment import OUTPUT_DESCRIPTION, Deployment
from handover_cli import access
from handover_lab.aws import intrinsics
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.aws.iam import Role
from tests.cdk.templates import EVERYTHING, KEY, NARROW, of_type, statements

MADE = "arn:aws:sns:eu-west-1:123456789012:made-by-the-stack"
PAGER, CHAT = EVERYTHING["alarm_topic_arn"], EVERYTHING["notification_topic_arn"]


def resolved(template, value):
    topics = {name: {"Ref": MADE} for name in of_type(template, "AWS::SNS::Topic")}
    return intrinsics.resolve(value, defaultdict(lambda: defaultdict(str), topics))


def role_in(template, name):
    return Role(name, resolved(template, statements(template, f"{name}Role")))


@pytest.mark.parametrize("settings", [{}, EVERYTHING, NARROW])
def test_only_named_and_tagged_groups_may_be_updated_and_not_by_a_launch(synth, settings):
    template, _ = synth(**settings)
    roles = [role_in(template, name) for name in ("Launch", "Terminate", "Sweep")]

    def holders(group, tags):
        action, arn = "autoscaling:UpdateAutoScalingGroup", AutoScalingGroup(group).arn
        return [role.name for role in roles if role.allows(action, arn, tags)]

    both, ours = ["Terminate", "Sweep"], {CLUSTER_TAG: "shop"}
    assert holders("workers", {}) == both
    assert holders("other", ours) == (both if settings.get("discover_groups") else [])
    for tags in ({}, {CLUSTER_TAG: "blog"}, ours | {MANAGED_GROUP_TAG: "x"}):
        assert holders("other", tags) == []


@pytest.mark.parametrize(
    ("settings", "alarms", "told", "may_be_encrypted"),
    [
        ({}, MADE, MADE, False),
        ({"kms_key_arn": KEY}, MADE, MADE, True),
        ({"alarm_topic_arn": PAGER}, PAGER, PAGER, True),
        (EVERYTHING, PAGER, CHAT, True),
    ],
)
def test_the_sweep_may_publish_to_the_alarm_topic_unless_notifications_have_their_own(
    synth, settings, alarms, told, may_be_encrypted
):
    template, _ = synth(**settings)
    sweep = role_in(template, "Sweep")
    functions = of_type(template, "AWS::Lambda::Function")
    (variables,) = [f["Environment"]["Variables"] for n, f in functions.items() if "Sweep" in n]
    through_topic = {
        "kms:ViaService": "sns.eu-west-1.amazonaws.com",
        "kms:EncryptionContext:aws:sns:topicArn": told,
    }

    assert (
        Wiring(**json.loads(resolved(template, variables[WIRING_VARIABLE]))).alarm_topic == alarms
    )
    assert [t for t in (MADE, PAGER, CHAT) if sweep.allows("sns:Publish", t, {})] == [told]
    for action in ("kms:Decrypt", "kms:GenerateDataKey"):
        assert sweep.allows(action, KEY, {}, through_topic) is may_be_encrypted


def test_the_printed_roles_may_invoke_the_workers_only_by_their_aliases(synth):
    template, _ = synth()
    made = defaultdict(lambda: defaultdict(str))
    made |= {name: {"Ref": name} for name in of_type(template, "AWS::Lambda::Function")}
    (output,) = (o for o in template["Outputs"].values() if o["Description"] == OUTPUT_DESCRIPTION)
    record = Deployment.model_validate_json(intrinsics.resolve(output["Value"], made))
    aliases = {
        f"{alias['FunctionName']['Ref']}:{alias['Name']}": alias["FunctionVersion"]
        for alias in of_type(template, "AWS::Lambda::Alias").values()
    }

    assert aliases == dict.fromkeys(record.workers.values(), "$LATEST")
    for holder in access.Role:
        policy = access.iam_policy(holder, record, "NodeHandover", [], [])["Statement"]
        (grant,) = (s for s in policy if "lambda:InvokeFunction" in s["Action"])
        assert [name.split(":")[7:] for name in grant["Resource"]] == [["self-test"]] * 3


@pytest.mark.parametrize("action", ["kms:ReEncryptFrom", "kms:GenerateDataKeyWithoutPlaintext"])
def test_the_logs_may_use_the_key_as_their_guide_asks(synth, action):
    role = role_in(synth(**EVERYTHING)[0], "Sweep")

    assert role.allows(action, KEY, {}, {"kms:ViaService": "logs.eu-west-1.amazonaws.com"})
    assert not role.allows(action, KEY, {})


def test_the_sweep_may_find_the_node_of_a_scheduled_event(synth):
    template, _ = synth(**EVERYTHING)

    assert role_in(template, "Sweep").allows("ec2:DescribeInstances", "*", {})


@pytest.mark.parametrize("settings", [{}, NARROW])
@pytest.mark.parametrize("name", ["Launch", "Terminate"])
@pytest.mark.parametrize("operation", ["DeregisterTargets", "RegisterTargets"])
def test_a_drain_may_take_an_address_out_and_put_it_back(synth, settings, name, operation):
    role, action = role_in(synth(**settings)[0], name), f"elasticloadbalancing:{operation}"
    arn = Group("pods", target_type="ip").arn

    assert role.allows(action, arn, {"elbv2.k8s.aws/cluster": "shop"})
    assert not role.allows(action, arn, {"elbv2.k8s.aws/cluster": "blog"})
