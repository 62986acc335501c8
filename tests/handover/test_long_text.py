"""Text from outside is cut where it enters, so that no item, log line or error grows with it."""

import boto3
import pytest
from botocore.stub import Stubber

from handover.aws.api import BotoAws
from handover.decide.departure import pods
from handover.errors import SettingsError, Unavailable
from handover.kube.api import Answer
from handover.kube.cluster import Cluster
from handover.model.objects import TARGET_NODES_ANNOTATION, Pod, Service
from handover.model.selectors import Requirement
from handover.settings import Settings
from handover.text import brief, fitted, is_news, joined, waiting_for_pods
from handover_cdk.settings import StackSettings
from tests.handover.scripted import Scripted

LONG = "the cause " + "x" * 100_000
GIVEN = {"cluster_name": "shop", "auto_scaling_groups": "workers"}


def assert_cut(text):
    assert "cause" in text
    assert "…" in text
    assert len(text) < 2100


@pytest.mark.parametrize(
    "body",
    [
        {"message": LONG},
        {"details": {"causes": [{"reason": "DisruptionBudget", "message": LONG}]}},
    ],
)
def test_a_refusal(body):
    assert_cut(Cluster(Scripted(Answer(429, body))).evict(Pod(name="web")))


@pytest.mark.parametrize(
    "answer",
    [
        Answer(500, {"message": LONG}),
        Answer(200, {"metadata": {"name": "web", "creationTimestamp": LONG}}),
    ],
)
def test_an_error_from_the_cluster(answer):
    with pytest.raises(Unavailable) as raised:
        Cluster(Scripted(answer)).get(Pod, "pods", "web")
    assert_cut(str(raised.value))


def test_an_error_from_aws(monkeypatch):
    session = boto3.Session("dummy", "dummy", region_name="eu-west-1")
    client = session.client("sqs", endpoint_url="http://127.0.0.1:9")
    monkeypatch.setattr(session, "client", lambda *_, **__: client)
    stubber = Stubber(client)
    stubber.add_client_error("list_queues", "AccessDenied", LONG)
    with stubber, pytest.raises(Unavailable) as raised:
        BotoAws(session).call("sqs", "ListQueues")

    assert_cut(str(raised.value))
    assert raised.value.code == "AccessDenied"


@pytest.mark.parametrize(
    "status",
    [
        {"conditions": [{"type": "Ready", "status": "False", "reason": LONG, "message": LONG}]},
        {"containerStatuses": [{"state": {"waiting": {"reason": LONG, "message": LONG}}}]},
    ],
)
def test_why_a_pod_is_not_ready(status):
    assert_cut(Pod.model_validate({"metadata": {"name": "web"}, "status": status}).why_unready)


@pytest.mark.parametrize(
    ("condition", "why"),
    [
        ({"type": "PodScheduled", "reason": "Unschedulable"}, "Unschedulable: Insufficient cpu"),
        ({"type": "Ready", "reason": "ContainersNotReady"}, "ContainersNotReady"),
    ],
)
def test_a_condition_gives_its_reason_and_not_its_message(condition, why):
    condition |= {"status": "False", "message": 'claim "secret" not found, 3 Insufficient cpu.'}
    assert Pod(name="web", conditions=[condition]).why_unready == why


def test_the_owner_of_a_pod():
    (owner,) = Pod(name="web", owners=[{"kind": LONG, "name": LONG}]).owners
    assert_cut(owner.kind + owner.name)


def test_an_annotation_is_cut_but_a_long_node_selector_is_whole():
    labels = {f"{'d' * 253}/{n:063}": "v" * 63 for n in range(20)}
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    service = Service(name="web", annotations={TARGET_NODES_ANNOTATION: selector, "note": LONG})

    assert len(service.annotations["note"]) < 10_000
    assert service.target_nodes.matches(labels)


@pytest.mark.parametrize(
    ("duration", "finishes"), [("1" * 100_000, False), ("1h1.5m", True)], ids=["digits", "duration"]
)
def test_digits_alone_are_no_duration(duration, finishes):
    annotations = {pods.KARPENTER_ANNOTATION: duration}
    job = Pod(name="job", restart_policy="Never", started_at=1, annotations=annotations)
    assert pods.may_finish(job, Settings(**GIVEN), now=3690) is finishes


@pytest.mark.parametrize("bound", ["1" * 100_000, "many"], ids=["too long", "a word"])
def test_a_comparison_with_no_usable_number_matches_nothing(bound):
    assert not Requirement(key="cores", operator="Lt", values=[bound]).holds({"cores": "4"})


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("startup_taints", "[" * 100_000, "startup_taints cannot be .* as a JSON list"),
        ("startup_taints", nested(100_000), "startup_taints cannot be .* as a JSON list"),
        ("poll_seconds", LONG, "poll_seconds cannot be .* whole seconds"),
        (LONG, "1", "There is no setting .* remove it"),
    ],
    ids=["brackets", "nested lists", "a long value", "a long key"],
)
def test_a_bad_setting_gets_a_short_error(key, value, advice):
    with pytest.raises(SettingsError, match=advice) as raised:
        StackSettings.parse(GIVEN | {key: value})
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a; b; c", "a; b; c"),
        ("a; b; c; d; e", "a; b; c; and 2 more"),
        ("pods a, b, c and d stop", "pods a, b, c and d stop"),
        ("pods a, b, c, d, e and f stop; g", "pods a, b, c and 3 more stop; g"),
        ("a\nb", "a\\nb"),
    ],
)
def test_people_get_the_first_few_and_a_count_of_the_rest(text, shown):
    assert brief(text) == brief(shown) == shown


def stopping(pods, *others):
    return joined([*others, *waiting_for_pods(list(pods), "stop")])


def test_pods_that_are_awaited_alike_share_a_clause():
    assert stopping("abc", "x", "x") == "x; waiting for pods a, b and c to stop"


@pytest.mark.parametrize(
    ("before", "text", "expected"),
    [
        (stopping("abcdef"), stopping("bcde"), False),
        ("a; b; c; d; e", "b; c; d; e", False),
        (stopping("abcdef"), stopping("bcdeg"), True),
        (stopping("abcdef"), stopping("f"), True),
        (stopping("abcdef", "a budget"), stopping("abcdef"), True),
    ],
)
def test_a_long_list_that_has_only_shrunk_is_no_news(before, text, expected):
    assert is_news(text, before) is expected


def test_a_history_of_long_lists_keeps_the_latest_complete_and_stays_small():
    texts = [stopping(f"shop/web-{n}-{pod}" for pod in range(250)) for n in range(40)]
    kept = fitted(texts)

    assert (kept[0], kept[-3:]) == (brief(texts[0]), texts[-3:])
    assert len("".join(kept)) < 20_000
