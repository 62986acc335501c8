"""The self-test says which kind of fault it met, and what to do about it."""

import socket

import boto3
import pytest
from botocore.config import Config

from handover.aws.api import BotoAws
from handover.errors import Unavailable
from handover.selftest import checks
from handover.selftest.checks import Fault
from tests.handover.scripted import Scripted


@pytest.fixture
def cut_off(monkeypatch):
    """Real clients, whose endpoint is a port that nothing listens on."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield BotoAws(boto3.Session(), Config(retries={"total_max_attempts": 1}))


@pytest.mark.parametrize(
    ("service", "operation", "endpoint"),
    [
        ("autoscaling", "DescribeAutoScalingGroups", "autoscaling"),
        ("elbv2", "DescribeTargetGroups", "elasticloadbalancing"),
        ("elb", "DescribeLoadBalancers", "elasticloadbalancing"),
    ],
)
def test_an_api_out_of_reach_names_the_vpc_endpoint_to_add(cut_off, service, operation, endpoint):
    with pytest.raises(Unavailable) as raised:
        cut_off.call(service, operation)
    problem = checks.aws_problem(service, raised.value)

    assert problem.fault is Fault.NETWORK
    assert problem.text.endswith(f"a VPC endpoint for {endpoint}.")


def test_eks_out_of_reach_is_not_taken_for_a_missing_cluster(cut_off):
    assert str(checks.cluster_setup(cut_off, "shop")[0]).startswith(
        "Network: cannot reach the eks API."
    )


@pytest.mark.parametrize(
    ("answer", "fault", "fix"),
    [
        (Unavailable("no", "ResourceNotFoundException"), Fault.SETUP, "Correct cluster_name"),
        (Unavailable("no", "AccessDeniedException"), Fault.IAM, "permissions boundary"),
        (Unavailable("no", "ThrottlingException"), Fault.BUSY, "Try again"),
        (Unavailable("no", "ServerException"), Fault.BUSY, "Try again"),
        ({"cluster": {"status": "CREATING"}}, Fault.BUSY, "no endpoint for cluster shop"),
    ],
)
def test_each_answer_of_eks_gets_its_own_fix(answer, fault, fix):
    (problem,) = checks.cluster_setup(Scripted(answer), "shop")

    assert problem.fault is fault
    assert fix in problem.text


@pytest.mark.parametrize(
    ("service", "code", "message"),
    [
        ("sqs", "KMS.AccessDeniedException", "not authorized"),
        ("sqs", "KmsDisabled", "disabled"),
        ("dynamodb", "AccessDeniedException", "KMS key access denied error"),
    ],
)
def test_a_key_that_cannot_be_used_is_not_taken_for_a_missing_grant(service, code, message):
    problem = checks.aws_problem(service, Unavailable(message, code))

    assert str(problem).startswith(f"IAM: {service} cannot use the KMS key ({code}). Check that")
