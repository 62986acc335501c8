"""Each setting's change, both ways and with a rollback, through the lab's CloudFormation."""

import asyncio
import copy
import json

import pytest

from handover import names, rbac
from handover.settings import SELF_TEST, SETTINGS_VARIABLE
from handover_cdk import admission
from handover_cdk.deployment import WORKERS
from handover_cdk.settings import StackSettings
from handover_lab.aws import storage
from handover_lab.aws.basics import arn
from handover_lab.aws.cloudformation import Stack, StackFailed
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.processes import until
from tests.cdk.conftest import DEFAULTS
from tests.cdk.templates import EVERYTHING, KEY, documented_key_policy, of_type
from tests.cdk.test_upgrade import released  # noqa: F401

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900)]

LISTED = Group("listed")
# With surge, the installed RBAC holds all that either side needs.
BEFORE = {"surge": True}
AFTER = EVERYTHING | {
    "surge": False,
    "spot_interruptions": False,
    "scheduled_events": False,
    "rbac": "manual",
    "target_group_arns": LISTED.arn,
    "tagged_writes_only": True,
    "poll_seconds": 2,
    "propagation_seconds": 3,
    "launch_timeout_seconds": 600,
    "on_launch_timeout": "continue",
    "strict_launches": True,
    "startup_taints": "example.com/",
    "ignore_daemon_sets": "kube-system/agent",
    "ignore_resources": "nvidia.com/gpu",
    "drain_timeout_seconds": 7200,
    "recovery_timeout_seconds": 300,
    "wait_for_jobs": "none",
    "stop_refresh_on_failure": False,
    "dry_run": True,
}
NOT_DEPLOYED = {
    "cluster_name": "the gate refuses it, as test_deployment.py shows",
    "architecture": "a machine can run only its own architecture's bundle",
}


def test_every_setting_is_changed():
    before, after = (dict(StackSettings.parse(DEFAULTS | side)) for side in (BEFORE, AFTER))

    assert {key for key in before if before[key] == after[key]} == NOT_DEPLOYED.keys()


def failing_last(template):
    """Everything is updated before this resource fails, so everything has to be rolled back."""
    broken = copy.deepcopy(template)
    broken["Resources"]["Last"] = {
        "Type": "AWS::Lambda::Function",
        "Properties": {"Runtime": "none"},
        "DependsOn": list(template["Resources"]),
    }
    return broken


def workers(lab):
    return [f for f in lab.serverless.functions.values() if f.handler in WORKERS.values()]


async def self_test(lab):
    results = await asyncio.gather(*(worker.invoke(SELF_TEST) for worker in workers(lab)))
    return [problem for result in results for problem in result.payload["problems"]]


async def assert_serves(lab, given):
    settings = StackSettings.parse(DEFAULTS | given)
    served = {*settings.auto_scaling_groups, *["tagged"] * settings.discover_groups}
    results = {
        names.LAUNCH_HOOK: settings.on_launch_timeout.upper(),
        names.TERMINATE_HOOK: "ABANDON" if settings.on_drain_timeout == "retain" else "CONTINUE",
    }

    def has_its_hooks(group):
        present = {name: hook.default_result for name, hook in group.hooks.items()}
        return present == (results if group.name in served else {})

    await until(lambda: all(map(has_its_hooks, lab.autoscaling.groups.values())), "the hooks")
    for worker in workers(lab):
        running = json.loads(worker.environment[SETTINGS_VARIABLE])
        assert running == json.loads(json.dumps(settings.for_environment()))
    assert await self_test(lab) == []
    assert set(lab.account.kms.key_of.values()) == {settings.kms_key_arn}


async def test_every_setting_changes_both_ways_and_rolls_back(lab, synth):
    before, after = [await asyncio.to_thread(synth, **side) for side in (BEFORE, AFTER)]
    lab.group.retains = True
    lab.autoscaling.add(AutoScalingGroup("batch", retains=True))
    lab.autoscaling.add(AutoScalingGroup("tagged", retains=True, tags={names.CLUSTER_TAG: "shop"}))
    lab.elb.add(copy.deepcopy(LISTED))
    lab.account.kms.policies[KEY] = documented_key_policy()
    stack = Stack(lab)
    await stack.deploy(*before)
    hooks = dict(lab.group.hooks)

    for current, wanted, (template, assets) in ((BEFORE, AFTER, after), (AFTER, BEFORE, before)):
        with pytest.raises(StackFailed, match="no runtime none"):
            await stack.deploy(failing_last(template), assets)
        await assert_serves(lab, current)
        await stack.deploy(template, assets)
        await assert_serves(lab, wanted)

    assert all(lab.group.hooks[name] is hook for name, hook in hooks.items())
    assert stack.log.count(("Create", "AWS::DynamoDB::Table")) == 1
    assert [kind for verb, kind in stack.log if verb == "DeleteFailed"] == []
    await stack.delete()
    assert await lab.admin.get("clusterroles", rbac.DEFAULT_NAME) == {}


async def test_an_unusable_key_fails_and_the_documented_one_serves(lab, synth):
    topic, kms = EVERYTHING["notification_topic_arn"], lab.account.kms
    template, assets = await asyncio.to_thread(
        synth, kms_key_arn=KEY, notification_topic_arn=topic, tagged_writes_only=True
    )
    kms.policies[KEY] = [s for s in documented_key_policy() if "Service" in s["Principal"]]
    stack = Stack(lab, patience=0)
    with pytest.raises(StackFailed, match=r"dynamodb cannot use the KMS key.*sqs cannot use the"):
        await stack.deploy(template, assets)

    topic_key = kms.key_of[topic] = arn("kms", "key/of-the-topic")
    kms.policies[KEY] = kms.policies[topic_key] = documented_key_policy()
    await stack.deploy(template, assets)
    lab.group.desired = 1
    (launch,) = await until(lambda: lab.autoscaling.actions, "a launch hook")
    await until(lambda: launch.result, "the launch to end")

    assert (launch.result, lab.endpoint.denied) == ("CONTINUE", [])
    assert not any("RevivedAction" in metric for metric in lab.serverless.metrics)
    (letters,) = [name for name in of_type(template, "AWS::SQS::Queue") if "DeadLetters" in name]
    assert storage.bodies(letters) == []
    (sweep,) = [role for role in lab.iam.roles.values() if "SweepRole" in role.name]
    kms.check(sweep, "sns", topic, {"Message": "news"})
    assert not sweep.allows("kms:Decrypt", topic_key, {})


@pytest.mark.parametrize("released", ["0.1.0", "0.2.0", "0.3.0"], indirect=True)
async def test_an_upgrade_to_manual_asks_for_new_rbac_and_then_keeps_it(released, lab, synth):  # noqa: F811
    stack, manual = Stack(lab, patience=2), await asyncio.to_thread(synth, rbac="manual")
    await stack.deploy(*released)
    with pytest.raises(
        StackFailed, match=r"^RBAC: the cluster does not allow: patch pods/status.*handover rbac"
    ):
        await stack.deploy(*manual)

    await lab.admin.delete("clusterroles", rbac.DEFAULT_NAME)
    await lab.admin.create(rbac.manifests(surge=True)[0], *admission.manifests())
    await stack.deploy(*manual)

    assert ("Delete", "Custom::NodeHandoverRbac") in stack.log
    assert await self_test(lab) == []
