import json
import time
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handover.errors import MalformedMessage
from handover.inbox.parse import parse
from handover.model.action import Transition
from handover.model.notice import Irrelevant, Notice
from handover.text import printable

ENVELOPE = json.loads((Path(__file__).parent / "events" / "terminate.json").read_text())
DETAIL = ENVELOPE["detail"]
FLAT = {"Service": "AWS Auto Scaling", "Time": "2026-12-01T10:00:00.123Z", **DETAIL}
EXPECTED = Notice(
    Transition.TERMINATE, "i-0aaaabbbbccccdddd", "workers", "node-handover-terminate",
    DETAIL["LifecycleActionToken"], "EC2",
)  # fmt: skip


@pytest.mark.parametrize(
    "message",
    [
        ENVELOPE,
        ENVELOPE | {"time": "2026-12-01T10:00:00.123Z", "new-field": [1]},
        {"detail": DETAIL | {"Action": "Unheard", "NotificationMetadata": '{"a": "[[[["}' * 40}},
        FLAT,
        {"Type": "Notification", "Message": json.dumps(FLAT)},
        {"Type": "Notification", "Message": json.dumps(ENVELOPE)},
    ],
)
def test_every_form_of_a_hook_event_reads_the_same(message):
    assert parse(json.dumps(message)) == EXPECTED


def test_the_token_origin_and_destination_are_optional():
    bare = {
        k: v
        for k, v in DETAIL.items()
        if k not in ("LifecycleActionToken", "Origin", "Destination")
    }

    assert parse(json.dumps(bare)) == replace(EXPECTED, token=None, destination=None)


@pytest.mark.parametrize("notice", [EXPECTED, Notice(Transition.INTERRUPT, EXPECTED.instance_id)])
def test_a_requeued_message_reads_back_whole(notice):
    chained = replace(notice, ticket="2.7", attempt=3)

    assert parse(chained.to_json()) == chained


@pytest.mark.parametrize(
    "message",
    [{"Event": "autoscaling:TEST_NOTIFICATION"}, {"detail-type": "EC2 Instance Launch Successful"}],
)
def test_other_events_are_irrelevant_not_malformed(message):
    assert isinstance(parse(json.dumps(message)), Irrelevant)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "not JSON"),
        ("[]", "not a JSON object"),
        ("{}", "LifecycleTransition: Field required"),
        (json.dumps(ENVELOPE | {"detail": "text"}), "detail: "),
        (json.dumps(FLAT | {"EC2InstanceId": "../../secrets"}), "EC2InstanceId: "),
        (json.dumps(FLAT | {"EC2InstanceId": "i-0aaaabbbbccccdddd\n"}), "EC2InstanceId: "),
        (json.dumps(FLAT | {"LifecycleTransition": "x\x1b[2J"}), r"unknown value x\\x1b\[2J"),
        (json.dumps(FLAT | {"Handover": {"attempt": -1}}), "attempt: "),
        (json.dumps(FLAT | {"padding": "x" * 256 * 1024}), "over the limit of 256 KB"),
        ('{"a":' * 300 + "1" + "}" * 300, "recursion limit exceeded"),
        (
            json.dumps({"Type": "Notification", "Message": "[" * 100_000}),
            "recursion limit exceeded",
        ),
        ('"' + '\\"' * 120_000, "not JSON"),
        ('{"a": ' + "9" * 100_000 + "}", "not JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_message_is_refused_quickly_with_its_cause(body, cause):
    started = time.process_time()
    with pytest.raises(MalformedMessage, match=cause):
        parse(body)

    assert time.process_time() - started < 0.5


def test_thirty_two_levels_are_allowed():
    nested = json.loads("[" * 31 + "]" * 31)

    assert parse(json.dumps(FLAT | {"extra": nested})) == EXPECTED


anything = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from([*FLAT, "detail", "detail-type", "Handover", "Type"]), anything)
def test_any_value_in_any_field_gives_a_result_or_a_printable_cause(key, value):
    try:
        result = parse(json.dumps(FLAT | {key: value}))
    except MalformedMessage as error:
        result = Irrelevant(str(error))

    assert isinstance(result, Notice) or result.why.isprintable()


def test_outside_text_cannot_forge_a_line_or_drive_a_terminal():
    assert printable("a\nb\x1b[31m\u202e\ud800 é") == r"a\nb\x1b[31m\u202e\ud800 é"
    assert printable("x" * 20, limit=5) == "xxxx…"
