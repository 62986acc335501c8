"""Which answers to a probe pass, which fail a deployment, and which only warn."""

import io
import json
import logging
from types import SimpleNamespace

import pytest

from handover import names
from handover.errors import Unavailable
from handover.handlers import worker
from handover.inbox.parse import parse
from handover.kube.api import Answer
from handover.model.notice import Irrelevant
from handover.outside import Outside
from handover.selftest import checks
from handover.settings import SELF_TEST, Settings, Wiring
from handover.telemetry import Metric
from handover_cli import doctor
from handover_cli.doctor.findings import Severity

WORKERS = ("launch", "terminate", "sweep")
CLUSTER = {
    "endpoint": "https://127.0.0.1",
    "certificateAuthority": {"data": ""},
    "accessConfig": {"authenticationMode": "API"},
}
# A healthy account gives these answers to calls about things that are not there.
REFUSALS = {
    "autoscaling": "ValidationError",
    "ec2 DescribeInstances": "InvalidInstanceID.Malformed",
    "ec2 DescribeInstanceStatus": "InvalidInstanceID.Malformed",
    "ec2 DescribeSpotInstanceRequests": "InvalidSpotInstanceRequestID.NotFound",
    "elb": "LoadBalancerNotFound",
    "elbv2": "TargetGroupNotFound",
    "sns": "InvalidParameter",
    "sqs": "InvalidParameterValue",
    "dynamodb PutItem": "ConditionalCheckFailedException",
}


class Deployed:
    """The workers' handlers, in an account that is healthy but for `faults`."""

    def __init__(self, monkeypatch, faults, groups, **changed):
        self.faults, self.calls, self.logs, self.metrics = faults, [], [], []
        self.forbidden, self.missing = set(), set()
        settings = Settings(cluster_name="shop", auto_scaling_groups="a")
        settings = settings.model_copy(update={"auto_scaling_groups": tuple(groups), **changed})
        wiring = Wiring(**{field: field for field in Wiring.model_fields})
        wiring = wiring.model_copy(update={"arn_template": "arn:aws:{}:eu-west-1:123456789012:"})
        monkeypatch.setattr(worker, "outside", lambda: Outside(settings, wiring, self, self, self))

    def call(self, service, operation, **parameters):
        if service == "lambda":
            name = parameters["FunctionName"]
            reply = getattr(worker, name)(SELF_TEST, SimpleNamespace(invoked_function_arn=name))
            return {"Payload": io.StringIO(json.dumps(reply))}
        self.calls.append((service, operation, parameters))
        keys = (f"{service} {operation}", service)
        code = next((self.faults[key] for key in keys if key in self.faults), None)
        if not code and operation == "DescribeAutoScalingGroups":
            asked = parameters["AutoScalingGroupNames"]
            described = [
                {"AutoScalingGroupName": n, "DesiredCapacity": 1} for n in asked if n != "gone"
            ]
            return {"AutoScalingGroups": described}
        if code := code or next((REFUSALS[key] for key in keys if key in REFUSALS), None):
            raise Unavailable(f"{service} {operation}: {code}: no", code)
        return {"cluster": CLUSTER}

    def request(self, method, path, query=None, body=None, *rest):
        if method == "GET":
            return Answer(404 if path.split("/")[-2] in self.missing else 200, {})
        asked = body["spec"]["resourceAttributes"]
        is_allowed = (asked["verb"], asked["group"], asked["resource"]) not in self.forbidden
        return Answer(201, {"status": {"allowed": is_allowed}})

    def log(self, level, text, **fields):
        self.logs.append((level, text))

    def measure(self, metric, value=1):
        self.metrics.append(metric)

    def problems(self, workers=WORKERS):
        """As the gate sees them."""
        return [str(problem) for problem in checks.ask(self, list(workers), SELF_TEST)]


@pytest.fixture
def deploy(monkeypatch):
    return lambda faults=(), groups=("a",), **settings: Deployed(
        monkeypatch, dict(faults), groups, **settings
    )


@pytest.mark.parametrize("groups", [(), ("a",)])
def test_a_healthy_account_passes_in_silence(deploy, groups):
    deployed = deploy(groups=groups)

    assert (deployed.problems(), deployed.logs) == ([], [])


@pytest.mark.parametrize("code", ["InvalidClientTokenId", "NonExistentQueue", "RateExceeded"])
@pytest.mark.parametrize(
    "service", ["autoscaling", "dynamodb", "ec2", "elb", "elbv2", "resourcegroupstaggingapi", "sqs"]
)
def test_an_answer_that_is_not_expected_fails_and_is_quoted(deploy, service, code):
    problems = deploy({service: code}).problems()

    assert problems
    assert all(service in problem and code in problem for problem in problems)


def test_one_probes_expected_answer_does_not_excuse_another(deploy):
    (problem,) = deploy({"dynamodb GetItem": "ConditionalCheckFailedException"}).problems()

    assert "dynamodb GetItem" in problem


@pytest.mark.parametrize("code", ["AccessDenied", "Throttling", "ReadTimeoutError", "Novel"])
def test_a_write_to_a_made_up_group_can_only_warn(deploy, code):
    deployed = deploy({"autoscaling CancelInstanceRefresh": code})

    assert deployed.problems(["launch"]) == []
    ((level, text),) = deployed.logs
    assert level == logging.WARNING
    assert "CancelInstanceRefresh" in text


def test_a_denied_write_fails_on_a_named_group_and_warns_where_none_is_named(deploy):
    denied = {"autoscaling RecordLifecycleActionHeartbeat": "AccessDenied"}
    (problem,) = deploy(denied).problems()
    assert problem.startswith("IAM: autoscaling RecordLifecycleActionHeartbeat is denied")

    unnamed = deploy(denied, groups=())
    assert unnamed.problems() == []
    assert len(unnamed.logs) == len(WORKERS)
    assert unnamed.metrics == [Metric.SWEEP_SUCCEEDED]


def test_an_api_out_of_reach_fails_after_one_call_though_no_group_is_named(deploy):
    deployed = deploy({"autoscaling": "ConnectTimeoutError"}, groups=())

    (problem,) = deployed.problems(["launch"])
    assert problem.startswith("Network: cannot reach the autoscaling API")
    assert [call[0] for call in deployed.calls].count("autoscaling") == 1


def test_no_refresh_of_a_real_group_is_ever_cancelled(deploy):
    deployed = deploy()
    deployed.problems()

    cancelled = [given for _, name, given in deployed.calls if name == "CancelInstanceRefresh"]
    assert cancelled == [{"AutoScalingGroupName": names.PROBE_GROUP}] * 2


def test_a_hundred_groups_cost_no_more_calls_than_one_and_each_is_still_checked(deploy):
    one = deploy()
    one.problems()
    many = deploy(groups=[*(f"group-{number}" for number in range(99)), "gone"])

    assert many.problems() == [
        "Setup: Auto Scaling reports no group named gone. Correct auto_scaling_groups."
    ]
    assert len(many.calls) == len(one.calls)


def test_doctor_notes_a_warning_and_takes_a_problem_seriously(deploy):
    deployed = deploy({"autoscaling CancelInstanceRefresh": "AccessDenied", "sqs": "AccessDenied"})

    problem, warning = doctor.self_test(deployed, list(WORKERS))
    assert (problem.severity, warning.severity) == (Severity.LOSES_TRAFFIC, Severity.NOTE)
    assert "SendMessage" in problem.fix
    assert "CancelInstanceRefresh" in warning.fix


def test_a_topic_in_another_region_fails_though_sns_answers_as_for_any_other(deploy):
    def problems(region):
        topic = f"arn:aws:sns:{region}:123456789012:chat"
        return deploy({"sns": "InvalidParameter"}, notification_topic_arn=topic).problems()

    assert problems("eu-west-1") == []
    (problem,) = problems("us-east-1")
    assert problem.startswith("Setup: The setting notification_topic_arn cannot be")
    assert problem.endswith("the stack's Region, eu-west-1.")


def test_only_with_a_key_is_a_message_really_sent_and_the_workers_ignore_it(deploy):
    def accepted(**settings):
        deployed = deploy(**settings)
        deployed.problems(["launch"])
        sent = [given for _, name, given in deployed.calls if name == "SendMessage"]
        return {
            g["QueueUrl"]: type(parse(g["MessageBody"])) for g in sent if "DelaySeconds" not in g
        }

    assert accepted() == {}
    assert accepted(kms_key_arn="key") == {
        "launch_queue": Irrelevant,
        "terminate_queue": Irrelevant,
    }


@pytest.mark.parametrize("name", WORKERS)
def test_rbac_that_cannot_see_a_loss_fails_and_names_the_step(deploy, name):
    deployed = deploy(surge=False)
    deployed.forbidden = {
        ("list", "", "persistentvolumes"),
        ("get", "storage.k8s.io", "storageclasses"),
        ("get", "batch", "jobs"),
    }

    assert deployed.problems([name]) == [
        "RBAC: the cluster does not allow: list persistentvolumes, get storageclasses, get jobs. "
        "Run: handover rbac --name rbac_name --no-surge | kubectl apply -f -"
    ]


@pytest.mark.parametrize(
    "resource", ["validatingadmissionpolicies", "validatingadmissionpolicybindings"]
)
def test_rbac_without_its_admission_policy_fails_and_names_the_step(deploy, resource):
    deployed = deploy(surge=True)
    deployed.missing = {resource}

    (problem,) = deployed.problems()
    assert problem.startswith("RBAC: the cluster lacks the ValidatingAdmissionPolicy")
    assert problem.endswith("Run: handover rbac --name rbac_name | kubectl apply -f -")


@pytest.mark.parametrize(("name", "tries"), [("launch", 0), ("terminate", 1), ("sweep", 1)])
def test_the_right_to_update_a_group_is_tried_on_no_real_group(deploy, name, tries):
    deployed = deploy({"autoscaling UpdateAutoScalingGroup": "AccessDenied"})

    assert deployed.problems([name]) == []
    updates = [given for _, called, given in deployed.calls if called == "UpdateAutoScalingGroup"]
    assert updates == [{"AutoScalingGroupName": names.PROBE_GROUP}] * tries
    assert ["UpdateAutoScalingGroup" in text for _, text in deployed.logs] == [True] * tries


@pytest.mark.parametrize("topic", [None, "arn:aws:sns:eu-west-1:123456789012:chat"])
def test_the_topic_that_would_hear_of_a_loss_is_tried_with_no_message(deploy, topic):
    deployed = deploy(notification_topic_arn=topic)
    deployed.problems()

    published = [given for _, name, given in deployed.calls if name == "Publish"]
    assert published == [{"TopicArn": topic or "alarm_topic", "Message": ""}]


def test_a_sweep_that_cannot_find_the_node_of_a_scheduled_event_fails(deploy):
    deployed = deploy({"ec2 DescribeInstances": "UnauthorizedOperation"})

    (problem,) = deployed.problems(["sweep"])
    assert problem.startswith("IAM: ec2 DescribeInstances is denied")
