"""An error, or an answer with nothing in it, is never read as "not there"."""

import random

import boto3
import pytest

from handover.aws import eks, tagging
from handover.aws.autoscaling import AutoScaling
from handover.aws.classic import ClassicBalancers
from handover.aws.target_groups import TargetGroups
from handover.errors import ClusterUnavailable, GroupMissing, Unavailable
from handover.fleet.balancers import Balancers
from handover.fleet.cache import Cache
from handover.fleet.nodes import Nodes
from handover.kube.api import Answer
from handover.kube.cluster import Cluster, path
from handover.model.balancers import Health
from handover.model.objects import Node, Pod
from handover_lab.aws.iam import Iam, Role
from tests.handover.scripted import Scripted

ARN = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/web/1"


@pytest.mark.parametrize("answer", [{}, Unavailable("slow down", "Throttling")])
@pytest.mark.parametrize(
    "read",
    [
        lambda aws: AutoScaling(aws).member("i-1"),
        lambda aws: AutoScaling(aws).group("workers"),
        lambda aws: TargetGroups(aws).targets(ARN),
        lambda aws: TargetGroups(aws).describe([ARN]),
        lambda aws: ClassicBalancers(aws).targets("old"),
        lambda aws: tagging.cluster_balancers(aws, "shop"),
    ],
)
def test_an_aws_error_or_empty_reply_is_an_error(read, answer):
    with pytest.raises(Unavailable):
        read(Scripted(answer))


def test_a_group_that_auto_scaling_does_not_list_is_missing():
    with pytest.raises(GroupMissing, match="no group named workers") as raised:
        AutoScaling(Scripted({"AutoScalingGroups": []})).group("workers")
    assert raised.value.code == "GroupNotFound"


@pytest.mark.parametrize("answer", [{}, Unavailable("slow down", "Throttling")])
def test_a_group_that_cannot_be_read_is_not_missing(answer):
    with pytest.raises(Unavailable) as raised:
        AutoScaling(Scripted(answer)).group("workers")
    assert not isinstance(raised.value, GroupMissing)


def test_an_empty_page_is_not_the_last_page():
    mapping = {"ResourceARN": ARN}
    aws = Scripted(
        {"ResourceTagMappingList": [], "PaginationToken": "more"},
        {"ResourceTagMappingList": [mapping], "PaginationToken": ""},
        {"ResourceTagMappingList": []},
    )

    assert tagging.cluster_balancers(aws, "shop") == {ARN: None}
    assert aws.asked[1]["PaginationToken"] == "more"


def test_a_group_with_no_targets_has_to_say_so_twice():
    target = {"Target": {"Id": "i-1", "Port": 80}, "TargetHealth": {"State": "draining"}}
    aws = Scripted({"TargetHealthDescriptions": []}, {"TargetHealthDescriptions": [target]})
    balancers = Balancers(aws, None, Cache(None, lambda: 0), None, random.Random())

    assert balancers.read([ARN])[ARN].having(Health.DRAINING) == {"i-1"}


def test_one_missing_target_group_does_not_hide_the_others():
    gone = Unavailable("gone", "TargetGroupNotFound")
    aws = Scripted(gone, gone, {"TargetGroups": [{"TargetGroupArn": ARN}]})

    assert list(TargetGroups(aws).describe([ARN + "0", ARN])) == [ARN]


@pytest.mark.parametrize(
    ("state", "description", "health"),
    [
        ("InService", "N/A", [Health.HEALTHY]),
        ("InService", "Instance deregistration currently in progress.", [Health.DRAINING]),
        ("OutOfService", "Instance registration is still in progress.", [Health.INITIAL]),
        ("OutOfService", "Instance is not currently registered with the LoadBalancer.", []),
        ("Unknown", "A transient error occurred.", [Health.UNHEALTHY]),
    ],
)
def test_classic_states(state, description, health):
    answer = {"InstanceStates": [{"InstanceId": "i-1", "State": state, "Description": description}]}

    assert [target.health for target in ClassicBalancers(Scripted(answer)).targets("old")] == health


@pytest.mark.parametrize(
    "answer", [Answer(404, {}), Answer(200, {}), Answer(429, {}), Answer(503, {})]
)
def test_only_the_api_servers_own_not_found_means_that_a_node_is_gone(answer):
    with pytest.raises(ClusterUnavailable):
        Nodes(Cluster(Scripted(answer)), None).again("a", "i-1")
    with pytest.raises(ClusterUnavailable):
        Cluster(Scripted(answer)).pods_on(Node(name="a"))


def test_a_node_name_that_another_instance_has_taken_is_not_ours():
    node = {"metadata": {"name": "a"}, "spec": {"providerID": "aws:///eu-west-1a/i-2"}}

    assert Nodes(Cluster(Scripted(Answer(200, node))), None).again("a", "i-1") is None


def test_kubernetes_lists_are_read_through_empty_pages():
    kube = Scripted(
        Answer(200, {"items": [], "metadata": {"continue": "more"}}),
        Answer(200, {"items": [{"metadata": {"name": "web"}}]}),
    )

    assert [pod.name for pod in Cluster(kube).each(Pod, "pods")] == ["web"]


def test_a_name_cannot_change_a_url():
    assert path("pods", "a/../b", "c?d#e") == "/api/v1/namespaces/a%2F..%2Fb/pods/c%3Fd%23e"


def test_a_token_is_signed_for_one_cluster_and_renewed_before_it_expires(monkeypatch):
    iam = Iam()
    role, now, signings = iam.add(Role("worker")), [0], []
    tokens = eks.Tokens(boto3.Session(role.key, role.secret), "shop", lambda: now[0])
    assert iam.bearer_of(tokens.get(), "shop") is role
    assert iam.bearer_of(tokens.get(), "another") is None
    another_lab = Iam()
    another_lab.add(Role("worker"))
    assert another_lab.bearer_of(tokens.get(), "shop") is None

    monkeypatch.setattr(tokens, "_sign", lambda: signings.append(now[0]) or "token")
    for now[0] in range(0, 1500, 60):
        tokens.get()
    assert signings == [600, 1200]
