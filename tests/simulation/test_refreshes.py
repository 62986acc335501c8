from hypothesis import HealthCheck, Phase, given, settings

from tests.simulation.refreshes import cases, play

FIXED = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking a refresh takes minutes
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)


@FIXED
@given(cases)
def test_every_promise_holds_through_a_refresh(case):
    world = play(case)

    assert world.group.refreshes[0].status in ("Successful", "Cancelled")
