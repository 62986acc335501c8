"""What the roles that `handover policy` prints can ask of the workers."""

from types import SimpleNamespace

import pytest

from handover.errors import HandoverError
from handover.handlers import worker
from handover.settings import SELF_TEST
from handover_cdk.deployment import WORKERS
from handover_lab.aws.basics import arn


def through_the_alias(name, event):
    context = SimpleNamespace(
        invoked_function_arn=arn("lambda", f"function:{name}:self-test"),
        get_remaining_time_in_millis=lambda: 60_000,
    )
    return getattr(worker, name)(event, context)


@pytest.mark.parametrize("name", WORKERS)
@pytest.mark.parametrize(
    "event",
    [
        {},
        {"stance": "withdrawing"},
        SELF_TEST | {"stance": "named"},
        {"Records": [{"messageId": "1", "body": "{}"}]},
    ],
)
def test_the_alias_refuses_all_but_the_self_test(monkeypatch, name, event):
    monkeypatch.setattr(worker, "outside", lambda: pytest.fail("It went on to act."))

    with pytest.raises(HandoverError, match="only runs the self-test"):
        through_the_alias(name, event)


@pytest.mark.parametrize("name", WORKERS)
def test_a_self_test_through_the_alias_cannot_silence_the_sweeps_alarm(monkeypatch, name):
    measured = []
    outside = SimpleNamespace(measure=measured.append)
    monkeypatch.setattr(worker, "outside", lambda: outside)
    monkeypatch.setattr(worker.checks, "self_test", lambda *_: [])

    assert through_the_alias(name, SELF_TEST) == {"problems": [], "warnings": []}
    assert measured == []
