"""The judge allows a stop or a withdrawal only for its cause. Each test plays Handover."""

import pytest

from handover.names import LAUNCH_HOOK
from tests.simulation.promises import Broken
from tests.simulation.test_judging_trouble import complete, idle_world
from tests.simulation.workers import Process


def next_launch(world):
    def waiting():
        return [m.id for m in world.group.having("Pending:Wait") if not world.hook(m.id).result]

    world.run_until(waiting)
    return waiting()[0]


def fail_a_launch(world):
    world.image["joins"] = False
    instance_id = next_launch(world)
    world.run(world.settings.launch_timeout_seconds)
    complete(world, instance_id, LAUNCH_HOOK, "ABANDON")


def cancel(world):
    Process(world).services.autoscaling.cancel_refresh(world.group.name)


def test_a_first_launch_that_fails_may_stop_its_refresh():
    world = idle_world(launch_timeout_seconds=60)
    refresh = world.refresh()
    fail_a_launch(world)
    cancel(world)

    assert refresh.status.startswith("Cancel")


def test_a_launch_from_before_a_refresh_may_not_stop_it():
    world = idle_world(launch_timeout_seconds=60)
    world.image["joins"] = False
    earlier = world.launch()
    world.run(30)
    world.image["joins"] = True
    world.refresh()
    world.run(40)
    complete(world, earlier, LAUNCH_HOOK, "ABANDON")

    with pytest.raises(Broken, match=r"9: the refresh .* was stopped"):
        cancel(world)


@pytest.mark.parametrize("failures", [2, 3])
def test_once_a_node_has_passed_it_takes_three_failures_in_a_row(failures):
    world = idle_world(launch_timeout_seconds=60)
    world.promises.stops_at_first = False
    world.refresh()
    world.autoscaling.end(world.hook(next_launch(world)), "CONTINUE")
    for _ in range(failures):
        fail_a_launch(world)
    cancel(world)

    assert any("was stopped" in breach for breach in world.promises.broken) == (failures < 3)


@pytest.mark.parametrize(
    ("status", "is_needed", "is_allowed"),
    [
        ("Cancelled", False, True),
        ("Failed", False, True),
        ("Cancelled", True, False),
        ("InProgress", False, False),
    ],
)
def test_a_sound_launch_may_be_withdrawn_only_if_a_stop_has_left_it_unneeded(
    status, is_needed, is_allowed
):
    world = idle_world()
    world.promises.stops_at_first = False
    refresh = world.refresh()
    instance_id = next_launch(world)
    refresh.status = status
    world.group.desired += is_needed
    complete(world, instance_id, LAUNCH_HOOK, "ABANDON")

    assert any("was abandoned" in breach for breach in world.promises.broken) != is_allowed
