import pytest
from hypothesis import HealthCheck, Phase, given, settings

from handover_lab.sabotage import removing
from tests.simulation.promises import Broken
from tests.simulation.refreshes import cases, play

FIXED = settings(
    max_examples=120,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@FIXED
@given(cases)
def test_every_promise_holds_through_a_refresh(case):
    world = play(case)

    assert world.group.refreshes[0].status in ("Successful", "Cancelled")


@pytest.mark.parametrize(
    ("mechanism", "promises"),
    [
        ("health-gate", {1}),
        ("readiness", {1, 2}),
        ("drain-wait", {3}),
        ("local-order", {3}),
        ("reservation", {4}),
        ("last-target", {4}),
        ("last-pod", {4}),
        ("budgets", {5}),
        ("state-check", {6}),
        ("sweep", {7}),
        ("own-marks", {8}),
    ],
)
def test_the_simulation_notices_a_missing_mechanism(mechanism, promises):
    @settings(FIXED, phases=[Phase.generate], report_multiple_bugs=False)
    @given(cases)
    def search(case):
        play(case)

    with removing(mechanism), pytest.raises(Broken) as caught:
        search()

    assert caught.value.promise in promises
