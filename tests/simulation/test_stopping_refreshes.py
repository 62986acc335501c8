"""Which refresh a bad launch stops, and how."""

import pytest

from handover.telemetry import Metric
from tests.simulation.helpers import finish, launch
from tests.simulation.layouts import Layout
from tests.simulation.workers import WIRING, Process
from tests.simulation.world import LAUNCH_FIRST

WATCHING = LAUNCH_FIRST | {"AlarmSpecification": {"Alarms": [WIRING.rollback_alarm]}}
ROLLING_BACK = {"AutoRollback": True}
NEW_IMAGE = {"LaunchTemplate": {"Version": "2"}}


def two_groups(**settings):
    """The group `gpu` is in a slow and healthy refresh that watches the alarm."""
    world = Layout(nodes=2, gpus=1, launch_timeout_seconds=60, **settings)
    world.groups[1].boot_seconds = 3000
    return world, world.autoscaling.start_refresh(world.groups[1], WATCHING | ROLLING_BACK)


@pytest.mark.parametrize(
    ("preferences", "desired", "launches", "status"),
    [
        (WATCHING | ROLLING_BACK, NEW_IMAGE, 1, "RollbackInProgress"),
        (WATCHING | ROLLING_BACK, None, 1, "Cancelled"),
        (LAUNCH_FIRST, NEW_IMAGE, 1, "RollbackInProgress"),
        (LAUNCH_FIRST, None, 1, "Cancelled"),
    ],
)
def test_a_bad_image_stops_its_own_refresh_and_no_other(preferences, desired, launches, status):
    world, other = two_groups()
    world.image["joins"] = False
    refresh = world.refresh(preferences)
    refresh.desired_configuration = desired
    world.run_until(lambda: refresh.status not in ("Pending", "InProgress"))

    assert (refresh.status, world.count("AbandonedLaunch")) == (status, launches)
    assert (other.status, world.count(Metric.BAD_REFRESH)) == ("InProgress", 0)
    assert "to join" in Process(world).services.state.refresh("workers", refresh.id).stop.why


def test_a_node_that_is_let_in_unverified_stops_a_refresh_that_watches():
    world, _ = two_groups(on_launch_timeout="continue")
    world.image["joins"] = False
    refresh = world.refresh(WATCHING)
    world.run_until(lambda: world.count("UnverifiedLaunch"))

    assert refresh.status == "Cancelled"


@pytest.mark.parametrize("may_stop", [True, False])
def test_an_abandoned_scale_out_raises_no_rollback_alarm(may_stop):
    world, other = two_groups(stop_refresh_on_failure=may_stop)
    finish(world, launch(world, joins=False))

    assert world.count("AbandonedLaunch") == 1
    assert (other.status, world.count(Metric.BAD_REFRESH)) == ("InProgress", 0)


@pytest.mark.parametrize(("preferences", "raised"), [(WATCHING, 1), (LAUNCH_FIRST, 0)])
def test_the_alarm_stops_a_refresh_that_handover_may_not(preferences, raised):
    world, _ = two_groups(stop_refresh_on_failure=False)
    world.image["joins"] = False
    refresh = world.refresh(preferences)
    world.run_until(lambda: world.count("AbandonedLaunch"))

    assert (refresh.status, world.count(Metric.BAD_REFRESH)) == ("InProgress", raised)
