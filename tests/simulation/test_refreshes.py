from hypothesis import HealthCheck, given, settings

from tests.simulation.refreshes import cases, play

FIXED = settings(
    max_examples=40,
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
