"""What the template says, whatever the lab then makes of it."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from handover import rbac
from handover.errors import SettingsError
from handover.names import CLUSTER_TAG
from handover.telemetry import Metric
from handover_cdk import admission
from handover_lab.aws import intrinsics
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.aws.iam import Role
from tests.cdk.templates import (
    EVERYTHING,
    HOOK,
    KEY,
    NARROW,
    SECOND_CLUSTER,
    TERMINATE,
    awaited_by,
    granted,
    lint_errors,
    listed,
    of_type,
    statements,
)

ROOT = Path(__file__).parents[2]
READ_BY_ELB = [
    f"Describe{what}"
    for what in (
        "AccountAttributes", "ClassicLinkInstances", "Instances", "InternetGateways",
        "SecurityGroups", "Subnets", "VpcClassicLink", "Vpcs",
    )
]  # fmt: skip
WORKERS = ("LaunchRole", "TerminateRole", "SweepRole")


@pytest.mark.parametrize("settings", [{}, EVERYTHING])
def test_cfn_lint_finds_no_error(synth, settings):
    assert lint_errors(synth(**settings)[0]) == []


def test_hooks_queues_and_workers(synth):
    template, _ = synth(**EVERYTHING | {"discover_groups": False})

    hooks = of_type(template, HOOK).values()
    assert {
        (h["AutoScalingGroupName"], h["LifecycleHookName"], h["DefaultResult"]) for h in hooks
    } == {
        (group, f"node-handover-{kind}", "ABANDON")
        for group in ("workers", "batch")
        for kind in ("launch", "terminate")
    }
    patterns = [
        rule.get("EventPattern", {}).get("detail")
        for rule in of_type(template, "AWS::Events::Rule").values()
    ]
    assert [pattern for pattern in patterns if pattern] == [
        {
            "AutoScalingGroupName": ["batch", "workers"],
            "LifecycleHookName": [f"node-handover-{kind}"],
        }
        for kind in ("launch", "terminate")
    ]
    for policy in of_type(template, "AWS::SQS::QueuePolicy").values():
        denial, *allowances = policy["PolicyDocument"]["Statement"]
        assert denial["Condition"] == {"Bool": {"aws:SecureTransport": "false"}}
        assert all(
            "aws:SourceArn" in statement["Condition"]["ArnEquals"] for statement in allowances
        )
    functions = {
        f["Handler"].rpartition(".")[2]: f
        for f in of_type(template, "AWS::Lambda::Function").values()
    }
    assert {name for name, f in functions.items() if "VpcConfig" in f} == {
        "launch",
        "terminate",
        "sweep",
        "on_request",
    }
    assert all("LogGroup" in function["LoggingConfig"] for function in functions.values())


@pytest.mark.parametrize(
    ("partition", "allowed"), [("aws", ["launch", "terminate"]), ("aws-us-gov", []), ("aws-cn", [])]
)
def test_recursive_loop_is_sent_only_where_lambda_knows_it(synth, partition, allowed):
    template = {"Resources": intrinsics.resources_in(synth()[0], partition)}

    assert {
        function["Handler"].rpartition(".")[2]: function["RecursiveLoop"]
        for function in of_type(template, "AWS::Lambda::Function").values()
        if "RecursiveLoop" in function
    } == dict.fromkeys(allowed, "Allow")


@pytest.mark.parametrize(("settings", "days"), [({}, 90), (EVERYTHING, 14)])
def test_every_log_expires(synth, settings, days):
    groups = of_type(synth(**settings)[0], "AWS::Logs::LogGroup").values()

    assert {group["RetentionInDays"] for group in groups} == {days}


def test_a_key_encrypts_all_that_is_stored_and_replaces_nothing(synth):
    plain, encrypted = synth()[0], synth(**NARROW)[0]
    for_table = {"KMSMasterKeyId": KEY, "SSEEnabled": True, "SSEType": "KMS"}

    for kind, without_key, with_key in (
        ("AWS::SQS::Queue", {"SqsManagedSseEnabled": True}, {"KmsMasterKeyId": KEY}),
        ("AWS::DynamoDB::Table", {}, {"SSESpecification": for_table}),
        ("AWS::SNS::Topic", {}, {"KmsMasterKeyId": KEY}),
        ("AWS::Logs::LogGroup", {"RetentionInDays": 90}, {"RetentionInDays": 14, "KmsKeyId": KEY}),
    ):
        before, after = of_type(plain, kind), of_type(encrypted, kind)
        assert before.keys() == after.keys() != set()
        for name, properties in before.items():
            assert properties.items() >= without_key.items()
            kept = {key: value for key, value in properties.items() if key not in without_key}
            assert after[name] == kept | with_key


def test_the_workers_may_use_a_key_before_anything_is_encrypted_with_it(synth):
    template, _ = synth(**NARROW)
    policies = {name for name in of_type(template, "AWS::IAM::Policy") if "Key" in name}

    assert len(policies) == len(WORKERS)
    for name in of_type(template, "AWS::SQS::Queue") | of_type(template, "AWS::DynamoDB::Table"):
        assert awaited_by(template, name) >= policies


def test_every_function_in_a_vpc_is_called_at_least_daily(synth):
    def rates(template):
        return {
            rule["Targets"][0]["Arn"]["Fn::GetAtt"][0]: rule["ScheduleExpression"]
            for rule in of_type(template, "AWS::Events::Rule").values()
            if "ScheduleExpression" in rule
        }

    private, _ = synth(**EVERYTHING)
    functions = of_type(private, "AWS::Lambda::Function")

    assert list(rates(synth()[0]).values()) == ["rate(1 minute)"]
    assert set(rates(private)) == {name for name in functions if "VpcConfig" in functions[name]}
    assert set(rates(private).values()) == {"rate(1 day)", "rate(1 minute)"}


def test_hooks_wait_for_the_self_test_and_for_all_that_delivers_their_events(synth):
    template, _ = synth()
    resources = template["Resources"]
    skipped = ("AWS::CloudWatch::", "AWS::SNS::", HOOK)
    resources = {
        name: resource
        for name, resource in resources.items()
        if not re.search("Gate(Guard|Groups)", name)
    }

    for hook in of_type(template, HOOK):
        assert awaited_by(template, hook) >= {
            name for name in resources if not resources[name]["Type"].startswith(skipped)
        }


def test_nothing_that_serves_a_cluster_changes_before_the_cluster_is_checked(synth):
    first, second = synth()[0], synth(**SECOND_CLUSTER)[0]
    (check,) = of_type(second, "Custom::NodeHandoverCluster")
    changed = {
        name
        for name, resource in second["Resources"].items()
        if resource != first["Resources"].get(name)
    }

    assert {name for name in changed if check not in awaited_by(second, name)} == {check}


def test_discovery_starts_after_all_else_and_each_hook_is_deleted_after_its_guard(synth):
    template, _ = synth(**EVERYTHING)
    (groups,) = of_type(template, "Custom::NodeHandoverGroups")
    guards = of_type(template, "Custom::NodeHandoverGuard")

    assert awaited_by(template, groups) >= {*guards, *of_type(template, HOOK)}
    for name, hook in of_type(template, HOOK).items():
        (guard,) = [g for g in guards if guards[g]["Group"] == hook["AutoScalingGroupName"]]
        assert name in awaited_by(template, guard)


def long_names(count):
    return [f"production-eu-west-1-workers-general-purpose-{n:020}" for n in range(count)]


def test_named_groups_that_overflow_the_event_pattern_still_fit(synth):
    template, _ = synth(auto_scaling_groups=long_names(30))
    rules = of_type(template, "AWS::Events::Rule").values()

    assert max(len(json.dumps(rule.get("EventPattern", {}))) for rule in rules) < 2048
    made = defaultdict(lambda: defaultdict(lambda: "x" * 100))
    for role in of_type(template, "AWS::IAM::Role"):
        documents = [
            json.dumps(intrinsics.resolve(policy["PolicyDocument"], made), separators=(",", ":"))
            for policy in of_type(template, "AWS::IAM::Policy").values()
            if {"Ref": role} in policy["Roles"]
        ]
        assert 0 < len("".join(documents)) <= 10_240, role
    assert lint_errors(template) == []


@pytest.mark.parametrize(
    ("settings", "what"),
    [
        # Only the gate's policy is too long.
        ({"auto_scaling_groups": long_names(34)}, "IAM policy"),
        (
            {"target_group_arns": [f"{EVERYTHING['target_group_arns']}{n}" for n in range(50)]},
            "env",
        ),
    ],
)
def test_what_cannot_fit_is_refused_at_synth(synth, settings, what):
    with pytest.raises(SettingsError, match=f"Lambda's {what}.* set discover_groups"):
        synth(**settings)


def test_reordering_or_adding_groups_replaces_no_hook(synth):
    one, two, swapped = (
        synth(**given)[0]
        for given in (
            {},
            {"auto_scaling_groups": "workers,batch"},
            {"auto_scaling_groups": "batch,workers"},
        )
    )

    assert of_type(one, HOOK).items() <= of_type(two, HOOK).items()
    assert two == swapped


def test_logical_ids_are_those_of_the_first_release(synth):
    stable = (Path(__file__).parent / "logical-ids.txt").read_text().split()

    assert set(stable) <= set(synth()[0]["Resources"])


def operations_in_the_code():
    source = "".join(
        path.read_text() for path in (ROOT / "lambdas").rglob("*.py") if path.name != "probes.py"
    )
    return set(re.findall(r'"([A-Z][a-z]+(?:[A-Z][a-z]+)*)"', source))


def test_no_action_is_granted_that_no_code_uses(synth):
    template, _ = synth(**EVERYTHING)
    by_lambda_itself = re.compile(
        r"logs:|kms:|ec2:.*(NetworkInterface|PrivateIp|Subnets)|sqs:(Receive|Delete|GetQueue)"
    )
    used = operations_in_the_code() | {"InvokeFunction", *READ_BY_ELB}

    for role in (*WORKERS, "GateHandlerRole", "GateInstallerRole"):
        ours = {action for action in granted(template, role) if not by_lambda_itself.match(action)}
        assert {action.partition(":")[2] for action in ours} - used == set()


@pytest.mark.parametrize("role", ["LaunchRole", "TerminateRole"])
def test_the_reads_that_elb_may_make_are_granted_even_in_a_vpc(synth, role):
    template, _ = synth(**EVERYTHING)
    denials = (
        statement for statement in statements(template, role) if statement["Effect"] == "Deny"
    )
    denied = {action for statement in denials for action in listed(statement["Action"])}

    assert {f"ec2:{read}" for read in READ_BY_ELB} <= granted(template, role) - denied


def test_every_granted_action_is_in_the_manual(synth):
    template, _ = synth(**EVERYTHING)
    manual = (ROOT / "docs" / "permissions.md").read_text()
    actions = {
        action for role in (*WORKERS, "GateHandlerRole") for action in granted(template, role)
    }

    assert [
        action
        for action in sorted(actions)
        if not re.search(rf"[`:]{re.escape(action.partition(':')[2])}`", manual)
    ] == []


def test_only_the_sweep_may_terminate_and_only_for_scheduled_events(synth):
    def holders(**settings):
        return [role for role in WORKERS if TERMINATE in granted(synth(**settings)[0], role)]

    assert (holders(), holders(scheduled_events=False)) == (["SweepRole"], [])


def test_every_worker_may_see_whether_a_refresh_is_running(synth):
    template, _ = synth()

    for role in WORKERS:
        assert "autoscaling:DescribeInstanceRefreshes" in granted(template, role)


def test_no_write_is_granted_on_everything(synth):
    template, _ = synth()

    for role in WORKERS:
        for statement in statements(template, role):
            if statement["Resource"] == "*":
                assert all(
                    re.search(":(Describe|Get)", action) for action in listed(statement["Action"])
                )


@pytest.mark.parametrize("name", WORKERS)
def test_tagged_writes_only_reaches_what_is_named_or_tagged_and_nothing_else(synth, name):
    template, _ = synth(**NARROW)
    made = defaultdict(lambda: defaultdict(str))
    role = Role(name, intrinsics.resolve(statements(template, name), made))
    writes = {
        action
        for action in granted(template, name)
        if re.match("(autoscaling|elasticloadbalancing):(?!Describe)", action)
    }
    on_groups = {action for action in writes if action.startswith("autoscaling:")}

    def allowed(arn, tags):
        return {action for action in writes if role.allows(action, arn, tags)}

    group, balancer = AutoScalingGroup("other").arn, Group("other").arn
    assert allowed(group, {CLUSTER_TAG: "shop"}) == on_groups
    assert "autoscaling:RecordLifecycleActionHeartbeat" in allowed(
        AutoScalingGroup("batch").arn, {}
    )
    for tags in ({"elbv2.k8s.aws/cluster": "shop"}, {"kubernetes.io/cluster/shop": "shared"}):
        assert allowed(balancer, tags) == writes - on_groups
    assert allowed(NARROW["target_group_arns"], {}) == {a for a in writes if a.endswith("Targets")}
    for tags in ({}, {CLUSTER_TAG: "blog", "elbv2.k8s.aws/cluster": "blog"}):
        assert allowed(group, tags) | allowed(balancer, tags) == set()


def test_the_cluster_role_has_no_wildcard_no_secrets_and_patches_pods_only_for_surge():
    plain, surging = (rbac.manifests(surge=surge)[0]["rules"] for surge in (False, True))

    def patched(rules):
        return {name for rule in rules if "patch" in rule["verbs"] for name in rule["resources"]}

    assert not re.search(r"\*|secrets", json.dumps(surging))
    assert patched(plain) == {"nodes", "pods/status"}
    assert patched(surging) == {"nodes", "pods/status", "pods"} == admission.ALLOWED.keys()


def described(alarm):
    _, parts = alarm["AlarmDescription"]["Fn::Join"]
    return "".join(part if isinstance(part, str) else f"<{part['Ref']}>" for part in parts)


def test_each_alarm_notifies_the_topic_and_has_a_runbook_entry(synth):
    where = re.escape("cluster shop (account <AWS::AccountId>, <AWS::Region>)")
    template, _ = synth(**EVERYTHING)
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    alarms = {
        re.match(rf"(\w+) in {where}\. .+\. (Run|Check) ", described(a))[1]: a
        for a in of_type(template, "AWS::CloudWatch::Alarm").values()
    }
    commands = re.findall("`(.+?)`", " ".join(map(described, alarms.values())))

    assert {command.partition(" --stack ")[2] for command in commands} == {
        "NodeHandover --region <AWS::Region>"
    }
    assert [name for name in alarms if f"## {name}\n" not in runbook] == []
    assert alarms.pop("Rollback")["TreatMissingData"] == "notBreaching"
    assert [alarm["AlarmActions"] for alarm in alarms.values()] == [
        [EVERYTHING["alarm_topic_arn"]]
    ] * 9
    assert alarms["RecoveryOverdue"]["MetricName"] == Metric.RECOVERY_OVERDUE
    assert [
        name for name, alarm in alarms.items() if alarm["TreatMissingData"] != "notBreaching"
    ] == ["SweepFailing"]
    assert alarms["SweepFailing"]["TreatMissingData"] == "breaching"
    assert all(alarm["OKActions"] == alarm["AlarmActions"] for alarm in alarms.values())
    assert any("RollbackAlarm" in key for key in template["Outputs"])
