"""The synthesized template, deployed into the lab: its bundle, Python 3.13 and its IAM policies."""

import asyncio
import json
import re

import pytest
import yaml

from handover import rbac
from handover.names import CLUSTER_TAG, LAUNCH_HOOK
from handover_lab import scenarios
from handover_lab.aws import storage
from handover_lab.aws.cloudformation import Stack, StackFailed
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import LAUNCHING, AutoScalingGroup, Hook
from handover_lab.processes import until
from tests.cdk.templates import (
    EVERYTHING,
    HOOK,
    KEY,
    SECOND_CLUSTER,
    TERMINATE,
    documented_key_policy,
    granted,
    listed,
    of_type,
    statements,
)
from tests.commands import handover


async def test_the_template_completes_a_launch_and_a_termination_with_the_printed_rbac(lab, synth):
    template, assets = await asyncio.to_thread(synth, rbac="manual")
    old, *_ = await lab.start_nodes(3)
    await asyncio.gather(scenarios.attached_web(lab), scenarios.local_ingress(lab, 3))
    await lab.add_balancer(Group("classic", "classic"), "provider", "web")
    await lab.add_balancer(Group("attached-classic", "classic"), "attached")
    stack = Stack(lab, patience=0)
    with pytest.raises(
        StackFailed, match=r"^RBAC: the cluster does not allow: get nodes, .* Run: handover rbac"
    ):
        await stack.deploy(template, assets)
    assert ("Create", HOOK) not in stack.log

    policy, binding, *rights = yaml.safe_load_all((await handover(None, "rbac")).out)
    await lab.admin.create(policy, *rights)
    with pytest.raises(StackFailed, match=r"^RBAC: the cluster lacks the ValidatingAdmissionPol"):
        await stack.deploy(template, assets)

    await lab.admin.create(binding)
    await stack.deploy(template, assets)
    await lab.balanced()
    async with lab.traffic() as traffic:
        lab.terminate(old)
        await lab.settled()
        await asyncio.sleep(1.5)

    assert traffic.failures == []
    assert [(hook.result, hook.timed_out) for hook in lab.autoscaling.actions] == [
        ("CONTINUE", False)
    ] * 2
    assert lab.endpoint.denied == []
    assert "k8s-aws-v1" not in "".join(lab.serverless.output)
    (letters,) = [name for name in of_type(template, "AWS::SQS::Queue") if "DeadLetters" in name]
    assert storage.bodies(letters) == []

    # What the workers emit must be what the alarms and the dashboard look for.
    (alarm,) = [
        a
        for name, a in of_type(template, "AWS::CloudWatch::Alarm").items()
        if "SweepFailing" in name
    ]
    (emitted, *_) = [metric for metric in lab.serverless.metrics if alarm["MetricName"] in metric]
    (declared,) = emitted["_aws"]["CloudWatchMetrics"]
    assert declared["Namespace"] == alarm["Namespace"]
    assert {name: emitted[name] for name in declared["Dimensions"][0]} == {
        d["Name"]: d["Value"] for d in alarm["Dimensions"]
    }
    assert all(
        any(name in metric for metric in lab.serverless.metrics)
        for name in ("Launched", "Drained", "DrainSeconds")
    )
    (dashboard,) = of_type(template, "AWS::CloudWatch::Dashboard").values()
    columns = set(re.findall(r"latest\(`?(\w+)", str(dashboard)))
    *_, row = (
        e for e in lab.serverless.logs if "reason" in e and e["instance_id"] == old.instance_id
    )
    assert columns == {"node", "group", "phase", "reason"}
    assert all(row[column] for column in columns)
    assert len((await handover(lab, "status", old.instance_id, "--json")).json["actions"]) == 1


async def test_install_update_and_delete(lab, synth):
    plain, assets = await asyncio.to_thread(synth, surge=False)
    everything, _ = await asyncio.to_thread(synth, **EVERYTHING | {"target_group_arns": ""})
    stack = Stack(lab, patience=0)
    lab.account.kms.policies[KEY] = documented_key_policy()

    async def pod_verbs():
        rules = (await lab.admin.get("clusterroles", "node-handover")).get("rules", ())
        return {verb for rule in rules if rule["resources"] == ["pods"] for verb in rule["verbs"]}

    await stack.deploy(plain, assets)
    assert await pod_verbs() == {"list", "delete"}
    assert (await handover(lab, "doctor", "--cluster", "shop", "--fail-on", "never")).code == 0
    invoked = [c.parameters["FunctionName"] for c in lab.endpoint.calls if c.operation == "Invoke"]
    assert [name.rpartition(":")[2] for name in invoked[-3:]] == ["self-test"] * 3
    launch_hook = lab.group.hooks["node-handover-launch"]
    (terminate,) = [role for role in lab.iam.roles.values() if "TerminateRole" in role.name]
    theirs = AutoScalingGroup("theirs").arn
    assert not terminate.allows("autoscaling:CompleteLifecycleAction", theirs, {})

    # A second cluster under the same stack name is refused before anything else changes.
    second, _ = await asyncio.to_thread(synth, **SECOND_CLUSTER)
    lab.eks.others.add("blog")
    stack.log.clear()
    with pytest.raises(StackFailed, match=r"serves cluster shop, which still exists.*stack_name"):
        await stack.deploy(second, assets)
    assert stack.log == [("Update", "Custom::NodeHandoverCluster")] * 2
    assert lab.stacks.status == "UPDATE_ROLLBACK_COMPLETE"

    lab.autoscaling.add(AutoScalingGroup("batch", retains=True, tags={"eks:nodegroup-name": "x"}))
    with pytest.raises(StackFailed) as failed:
        await stack.deploy(everything, assets)
    assert "Setup: group batch belongs to an EKS managed node group" in str(failed.value)
    assert "Setup: group workers would terminate a node that on_drain_timeout=retain" in str(
        failed.value
    )

    assert (lab.stacks.status, await pod_verbs()) == (
        "UPDATE_ROLLBACK_COMPLETE",
        {"list", "delete"},
    )

    # The rollback's own self-test fails too, and must not wedge the stack.
    lab.group.tags["eks:nodegroup-name"] = "x"
    with pytest.raises(StackFailed, match="group workers belongs to an EKS managed node group"):
        await stack.deploy(everything, assets)
    assert lab.stacks.status == "UPDATE_ROLLBACK_COMPLETE"
    del lab.group.tags["eks:nodegroup-name"]

    lab.group.retains = True
    lab.autoscaling.groups["batch"].tags.clear()
    lab.endpoint.calls.clear()
    await stack.deploy(everything, assets)
    assert await pod_verbs() == {"list", "delete", "patch"}
    assert lab.group.hooks["node-handover-launch"] is launch_hook
    assert len(lab.autoscaling.groups["batch"].hooks) == 2

    # The self-test tries everything that a worker is granted, so a missing grant cannot deploy.
    for role in ("LaunchRole", "TerminateRole", "SweepRole"):
        tried = {call.action for call in lab.endpoint.calls if role in call.role}
        # No harmless call can try a termination.
        untried = granted(everything, role) - tried - {TERMINATE}
        assert {
            action for action in untried if not action.startswith(("logs:", "sqs:", "ec2:", "kms:"))
        } == set()

    for group, allowed in (
        (Group("attached"), True),
        (Group("ours", tags={"elbv2.k8s.aws/cluster": "shop"}), True),
        (Group("theirs", tags={"elbv2.k8s.aws/cluster": "other"}), False),
        (
            Group(
                "theirs",
                tags={"kubernetes.io/service-name": "a/b", "kubernetes.io/cluster/other": "owned"},
            ),
            False,
        ),
        (Group("legacy"), False),
    ):
        assert (
            terminate.allows("elasticloadbalancing:DeregisterTargets", group.arn, group.tags)
            is allowed
        )
    for operation, tags, allowed in (
        ("CancelInstanceRefresh", {CLUSTER_TAG: "shop"}, True),
        ("CancelInstanceRefresh", {CLUSTER_TAG: "blog"}, False),
        ("CompleteLifecycleAction", {}, True),
        ("CompleteLifecycleAction", {CLUSTER_TAG: "shop", "eks:nodegroup-name": "x"}, False),
    ):
        group_arn = AutoScalingGroup("found").arn
        assert terminate.allows(f"autoscaling:{operation}", group_arn, tags) is allowed

    (wake,) = [
        rule["Targets"][0]
        for name, rule in of_type(everything, "AWS::Events::Rule").items()
        if "InstallerWake" in name
    ]
    installer = lab.serverless.function(wake["Arn"]["Fn::GetAtt"][0])
    assert (await installer.invoke(json.loads(wake["Input"]))).payload["problems"] == []

    stack.log.clear()
    await stack.delete()
    assert await pod_verbs() == set()
    order = [kind for _, kind in stack.log if not kind.startswith(("AWS::CloudWatch", "AWS::SNS"))]
    assert order[0] == "Custom::NodeHandoverGroups"
    assert order.index("Custom::NodeHandoverSelfTest") > max(
        position for position, kind in enumerate(order) if kind == HOOK
    )


async def test_each_kind_of_fault_is_told_apart_and_no_hook_is_made(lab, synth):
    template, assets = await asyncio.to_thread(synth)
    stack = Stack(lab, patience=0)

    async def failure(broken=template):
        with pytest.raises(StackFailed) as failed:
            await stack.deploy(broken, assets)
        assert ("Create", HOOK) not in stack.log
        assert await lab.admin.get("clusterroles", "node-handover") == {}, "it was rolled back"
        (logs,) = [name for name in template["Resources"] if "GateHandlerLogs" in name]
        assert f"The log group is {logs}," in str(failed.value)
        return str(failed.value)

    lab.eks.authentication_mode = "CONFIG_MAP"
    assert (await failure()).startswith("Identity: cluster shop uses CONFIG_MAP authentication")
    lab.eks.authentication_mode, lab.eks.endpoint = "API", "https://127.0.0.1:9"
    assert (await failure()).startswith("Network: cannot reach https://127.0.0.1:9")
    lab.eks.endpoint = lab.plane.url

    broken = json.loads(json.dumps(template))
    for statement in statements(broken, "LaunchRole"):
        statement["Action"] = [
            a for a in listed(statement["Action"]) if not a.endswith(":RegisterTargets")
        ]
    (entry,) = [
        properties
        for name, properties in of_type(broken, "AWS::EKS::AccessEntry").items()
        if "Sweep" in name
    ]
    entry["PrincipalArn"] = next(iter(of_type(broken, "AWS::EKS::AccessEntry").values()))[
        "PrincipalArn"
    ]
    del lab.autoscaling.groups["workers"]
    told = await failure(broken)
    assert "IAM: elbv2 RegisterTargets is denied" in told
    assert "Identity: the cluster rejects the Lambda's token" in told
    assert "Setup: Auto Scaling reports no group named workers" in told


async def test_a_slow_access_entry_is_awaited_and_deletion_needs_no_cluster(lab, synth):
    stack = Stack(lab)
    review, rejections = lab.iam.bearer_of, iter([True] * 4)
    lab.iam.bearer_of = lambda *token: None if next(rejections, False) else review(*token)
    await stack.deploy(*await asyncio.to_thread(synth))
    assert (len(lab.group.hooks), next(rejections, None)) == (2, None)

    lab.eks.exists = False
    await asyncio.wait_for(stack.delete(), 30)
    assert lab.group.hooks == {}
    assert any("left the RBAC in the cluster" in entry["message"] for entry in lab.serverless.logs)


@pytest.mark.long
@pytest.mark.soak
async def test_groups_come_and_go_under_the_stacks_own_policies_and_no_launch_is_lost(lab, synth):
    named, assets = await asyncio.to_thread(synth)
    discovering, _ = await asyncio.to_thread(
        synth, rbac="manual", auto_scaling_groups="", discover_groups=True
    )
    tagged = lab.autoscaling.add(AutoScalingGroup("found", tags={CLUSTER_TAG: "shop"}))
    stack = Stack(lab, patience=5)
    await stack.deploy(named, assets)

    # The named group is dropped while a launch that cannot succeed waits on its hook.
    lab.image.joins = False
    lab.group.desired = 1
    (waiting,) = await until(lambda: lab.autoscaling.actions, "a launch hook")
    await stack.deploy(discovering, assets)
    assert (waiting.result, lab.group.hooks) == ("CONTINUE", {})
    # The same update went from rbac=install to manual, and the workers still need their RBAC.
    assert ("Delete", "Custom::NodeHandoverRbac") in stack.log
    assert await lab.admin.get("clusterrolebindings", rbac.DEFAULT_NAME)
    assert await lab.admin.get("clusterroles", rbac.DEFAULT_NAME)

    await until(lambda: len(tagged.hooks) == 2, "the tagged group's hooks")
    tagged.tags.clear()
    await until(lambda: not tagged.hooks, "the untagged group's hooks to go")

    tagged.tags[CLUSTER_TAG] = "shop"
    tagged.hooks[LAUNCH_HOOK] = Hook(LAUNCH_HOOK, LAUNCHING)
    await until(lambda: len(tagged.hooks) == 2, "the hook that the group did not declare")
    with pytest.raises(StackFailed, match="Hooks: group found declares Handover's hooks itself"):
        await stack.delete()
    assert list(tagged.hooks) == [LAUNCH_HOOK]
    tagged.hooks.clear()
    await stack.delete()
    assert {call.parameters.get("AutoScalingGroupName") for call in lab.endpoint.denied} <= {
        # It is denied between the update of the Lambdas' policies and that of their code.
        "workers"
    }
