"""The construct in other people's apps."""

import json
import runpy
from pathlib import Path

import pytest

from handover.errors import SettingsError
from handover_cdk.settings import REGIONAL
from tests.cdk.conftest import DEFAULTS
from tests.cdk.templates import EVERYTHING, HOOK, NARROW, awaited_by, lint_errors, of_type


@pytest.fixture
def cdk(nodejs):
    import aws_cdk

    return aws_cdk


def handover(scope, id="Handover", **settings):
    from handover_cdk import NodeHandover

    return NodeHandover(scope, id, **{"architecture": "x86_64"} | settings)


def platform(stack, **group_options):
    from aws_cdk import aws_autoscaling, aws_ec2, aws_eks_v2

    vpc = aws_ec2.Vpc(stack, "Vpc", max_azs=2)
    cluster = aws_eks_v2.Cluster(
        stack, "Cluster", vpc=vpc, version=aws_eks_v2.KubernetesVersion.of("1.34")
    )
    image = aws_ec2.MachineImage.latest_amazon_linux2023()
    launch = aws_ec2.LaunchTemplate(
        stack, "Template", instance_type=aws_ec2.InstanceType("m7i.large"), machine_image=image
    )
    groups = [
        aws_autoscaling.AutoScalingGroup(
            stack, name, vpc=vpc, launch_template=launch, **group_options
        )
        for name in "AB"
    ]
    network = {
        "vpc_id": vpc.vpc_id,
        "subnet_ids": [subnet.subnet_id for subnet in vpc.private_subnets],
    }
    return {"cluster": cluster, "auto_scaling_groups": groups, **network}


@pytest.mark.parametrize("same_stack", [True, False])
def test_with_cluster_and_group_objects(cdk, new_app, same_stack):
    def synthesize(choose):
        app = new_app()
        home = cdk.Stack(app, "Platform")
        objects = platform(home)
        stack = home if same_stack else cdk.Stack(app, "Second")
        handover(stack, **objects | {"auto_scaling_groups": choose(objects["auto_scaling_groups"])})
        return app.synth().get_stack_by_name(stack.stack_name).template

    both, second_only = synthesize(list), synthesize(lambda groups: groups[1:])

    assert lint_errors(both) == [], "a dependency cycle would be among these"
    assert len(of_type(both, HOOK)) == 4
    assert of_type(second_only, HOOK).items() <= of_type(both, HOOK).items()
    (ingress,) = [
        r
        for name, r in of_type(both, "AWS::EC2::SecurityGroupIngress").items()
        if "Handover" in name
    ]
    assert (ingress["FromPort"], ingress["ToPort"]) == (443, 443)


@pytest.mark.parametrize("same_stack", [True, False])
@pytest.mark.parametrize(
    ("own", "least", "most"),
    [({}, 100, 110), ({"min_healthy_percentage": 50, "max_healthy_percentage": 100}, 50, 100)],
)
def test_a_group_object_gains_a_launch_first_policy_unless_it_has_one_and_nothing_else(
    cdk, new_app, same_stack, own, least, most
):
    def groups(is_served):
        app = new_app()
        home = cdk.Stack(app, "Platform")
        given, _ = platform(home, **own)["auto_scaling_groups"]
        if is_served:
            stack = home if same_stack else cdk.Stack(app, "Second")
            handover(stack, cluster_name="shop", auto_scaling_groups=[given])
        template = app.synth().get_stack_by_name("Platform").template
        return of_type(template, "AWS::AutoScaling::AutoScalingGroup")

    expected = groups(is_served=False)
    policy = {"MinHealthyPercentage": least, "MaxHealthyPercentage": most}
    expected[min(expected)]["InstanceMaintenancePolicy"] = policy

    assert groups(is_served=True) == expected


def test_hold_lets_a_silent_hook_continue_and_sets_no_lifecycle_policy(cdk, new_app):
    app = new_app()
    stack = cdk.Stack(app, "Platform")
    handover(stack, **platform(stack), on_drain_timeout="hold")
    template = app.synth().stacks[0].template

    hooks = of_type(template, HOOK)
    assert [h["DefaultResult"] for name, h in hooks.items() if "Terminate" in name] == [
        "CONTINUE"
    ] * 2
    assert "InstanceLifecyclePolicy" not in json.dumps(template)


def test_an_imported_group_gets_its_hooks(cdk, new_app):
    app = new_app()
    stack = cdk.Stack(app, "NodeHandover")
    group = cdk.aws_autoscaling.AutoScalingGroup.from_auto_scaling_group_name(stack, "G", "theirs")
    handover(stack, cluster_name="shop", auto_scaling_groups=[group])

    hooks = of_type(app.synth().stacks[0].template, HOOK).values()
    assert [hook["AutoScalingGroupName"] for hook in hooks] == ["theirs"] * 2


def test_twice_in_one_account(cdk, new_app):
    app = new_app()
    first, second = cdk.Stack(app, "First"), cdk.Stack(app, "Second")
    made = [
        handover(scope, id, cluster_name="shop", auto_scaling_groups=[group])
        for scope, id, group in ((first, "One", "a"), (first, "Two", "b"), (second, "One", "c"))
    ]
    templates = [stack.template for stack in app.synth().stacks]

    assert len({construct.rbac_name for construct in made}) == 3
    fixed_names = {
        "QueueName",
        "TableName",
        "RoleName",
        "AlarmName",
        "DashboardName",
        "TopicName",
        "LogGroupName",
        "Name",
    }
    for template in templates:
        assert not any(
            fixed_names & set(resource.get("Properties", ()))
            for resource in template["Resources"].values()
            if resource["Type"] != "AWS::Lambda::Alias"  # Its name counts only within its function.
        )
    alarms = [
        a
        for t in templates
        for name, a in of_type(t, "AWS::CloudWatch::Alarm").items()
        if "Blocked" in name
    ]
    assert len({json.dumps(alarm["Dimensions"]) for alarm in alarms}) == 3


@pytest.mark.parametrize("settings", [{}, EVERYTHING, NARROW])
def test_cdk_nag_passes(cdk, new_app, settings):
    from cdk_nag import AwsSolutionsChecks

    app = new_app()
    stack = cdk.Stack(app, "NodeHandover")
    handover(stack, **DEFAULTS | settings)
    cdk.aws_sqs.Queue(stack, "Canary")  # This queue proves that the checks ran.

    report = AwsSolutionsChecks(app).validate_scope(stack)

    findings = {
        (violation.rule_name, place.construct_path)
        for violation in report.violations
        for place in violation.violating_resources
    }
    assert {finding for finding in findings if "Canary" not in finding[1]} == set()
    assert findings


def test_the_example_refreshes_launch_first(new_app):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "launch_first.py"))
    app = new_app()
    example["build"](app)
    template = app.synth().stacks[0].template

    (group,) = [
        r for r in template["Resources"].values() if r["Type"].endswith("::AutoScalingGroup")
    ]
    assert group["Properties"]["InstanceMaintenancePolicy"] == {
        "MinHealthyPercentage": 100,
        "MaxHealthyPercentage": 110,
    }
    assert "AutoScalingInstanceRefresh" in group["UpdatePolicy"]
    assert len(of_type(template, HOOK)) == 2
    assert lint_errors(template) == []


@pytest.mark.parametrize("groups", ["", "workers"])
def test_what_depends_on_the_hooks_waits_for_the_gate_even_if_none_is_named(cdk, new_app, groups):
    app = new_app()
    stack = cdk.Stack(app, "NodeHandover")
    made = handover(stack, cluster_name="shop", auto_scaling_groups=groups, discover_groups=True)
    cdk.CfnWaitConditionHandle(stack, "Theirs").node.add_dependency(made.hooks)
    template = app.synth().stacks[0].template
    kinds = ("Custom::NodeHandoverSelfTest", "Custom::NodeHandoverGroups", HOOK)
    gate = {name for kind in kinds for name in of_type(template, kind)}

    for waiting in ("Theirs", "SweepFailing", "MissingGroupOrHook"):
        (name,) = [name for name in template["Resources"] if waiting in name]
        assert awaited_by(template, name) >= gate


@pytest.mark.parametrize("key", REGIONAL)
def test_an_arn_in_another_region_is_refused_if_the_stack_has_a_region(cdk, new_app, key):
    stack = cdk.Stack(new_app(), "NodeHandover", env=cdk.Environment(region="us-east-1"))

    with pytest.raises(SettingsError, match=f"{key} cannot be .* Region, us-east-1"):
        handover(stack, **DEFAULTS | {key: EVERYTHING[key]})
