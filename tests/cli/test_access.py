"""The printed permissions. Every lab test runs its commands under them: see `tests.commands`."""

import pytest
import yaml

from handover.names import CLUSTER_TAG
from handover_lab.aws.basics import ACCOUNT, NODE_ROLE, REGION, AwsError, arn
from handover_lab.aws.iam import Role
from handover_lab.aws.kms import Kms
from handover_lab.install import install
from tests import commands
from tests.cli.simulated import handover
from tests.simulation.world import World


@pytest.fixture(scope="module")
def world():
    return World(nodes=1, discover_groups=True)


def granted(policy):
    return {action for statement in policy["Statement"] for action in statement["Action"]}


def test_a_ci_job_may_refresh_but_not_release_or_terminate(world):
    ci, operator = (
        granted(handover(world, f"policy --role {role} --node-role {NODE_ROLE}").json)
        for role in ("ci", "operator")
    )

    assert {"autoscaling:StartInstanceRefresh", "ec2:RunInstances", "iam:PassRole"} <= ci < operator
    assert {
        "autoscaling:CompleteLifecycleAction",
        "autoscaling:TerminateInstanceInAutoScalingGroup",
        "sqs:SendMessage",
    } <= operator - ci
    assert not [action for action in operator if "*" in action]


def test_with_a_key_the_commands_can_read_the_table_and_the_operator_can_send():
    key = arn("kms", "key/1")
    world, kms = World(nodes=1, kms_key_arn=key), Kms()
    everyone = {"AWS": f"arn:aws:iam::{ACCOUNT}:root"}
    kms.policies[key] = [{"Effect": "Allow", "Principal": everyone, "Action": "*", "Resource": "*"}]
    kms.key_of = {"table": key, "queue": key}
    ci, operator = (
        Role(
            name, handover(world, f"policy --role {name} --node-role {NODE_ROLE}").json["Statement"]
        )
        for name in ("ci", "operator")
    )

    kms.check(ci, "dynamodb", "table", {})
    kms.check(operator, "sqs", "queue", {"MessageBody": "{}"})
    with pytest.raises(AwsError, match="GenerateDataKey"):
        kms.check(ci, "sqs", "queue", {"MessageBody": "{}"})


def may_launch(role, template="lt-0123", *, tags=None, region=REGION, is_own_image=True):
    """EC2 authorizes each resource of the request by itself."""
    prefix = f"arn:aws:ec2:{region}:{ACCOUNT}:"
    used = {"ec2:LaunchTemplate": f"{prefix}launch-template/{template}"} if template else {}
    own = {"ec2:IsLaunchTemplateResource": str(bool(template and is_own_image)).lower()}
    asked = [(prefix + kind, {}, used) for kind in ("instance/*", "subnet/subnet-1", "volume/*")]
    asked += [(f"arn:aws:ec2:{region}::image/ami-1", {}, used | own)]
    asked += [(name, tags or {}, used) for name in used.values()]
    return all(role.allows("ec2:RunInstances", *request) for request in asked)


@pytest.mark.parametrize("name", ["ci", "operator"])
def test_a_role_launches_only_its_clusters_templates_and_passes_the_role_only_to_ec2(world, name):
    printed = handover(world, f"policy --role {name} --node-role {NODE_ROLE}").json
    role = Role(name, printed["Statement"])

    assert may_launch(role)
    assert may_launch(role, "lt-new", tags={CLUSTER_TAG: "shop"})
    assert not may_launch(role, None)
    assert not may_launch(role, "lt-other", tags={CLUSTER_TAG: "blog"})
    assert not may_launch(role, region="us-east-1", tags={CLUSTER_TAG: "shop"})
    assert not may_launch(role, is_own_image=False)
    assert [
        service
        for service in ("ec2.amazonaws.com", "lambda.amazonaws.com")
        if role.allows("iam:PassRole", NODE_ROLE, {}, {"iam:PassedToService": service})
    ] == ["ec2.amazonaws.com"]


def test_a_role_name_in_place_of_its_arn_is_refused(world):
    refused = handover(world, "policy --node-role nodes")

    assert (refused.code, "'nodes' is not a role's ARN" in refused.err) == (2, True)


def test_the_ci_jobs_cluster_role_only_reads(world):
    role, binding = yaml.safe_load_all(handover(world, "rbac --role ci").out)

    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list"}
    assert binding["subjects"][0]["name"] == role["metadata"]["name"] == "node-handover-ci"


async def test_a_refresh_under_the_printed_policy_needs_the_right_node_role(lab):
    await lab.start_nodes(1)
    await install(lab)
    other = NODE_ROLE.replace("nodes", "other")
    printed = await commands.handover(lab, "policy", "--role", "ci", "--node-role", other)
    job = lab.iam.add(Role("job", printed.json["Statement"], ["system:masters"]))

    denied = await commands.handover(lab, "refresh", "workers", "-y", **lab.environment(job))

    assert (denied.code, lab.group.refreshes) == (2, [])
    assert f"iam:PassRole on {NODE_ROLE}" in denied.err
