"""Tags that override the settings, for one group."""

from handover.model.action import Outcome
from tests.simulation.helpers import duration, finish, leave, vault, warned
from tests.simulation.layouts import Layout

TIMEOUT_TAG = "node-handover/drain_timeout_seconds"


def stuck_drain(tags):
    world = Layout(apps=[vault()], gpus=1, drain_timeout_seconds=200, on_drain_timeout="terminate")
    world.group.tags |= tags
    world.groups[1].tags[TIMEOUT_TAG] = "20"
    return world, leave(world, "vault")


def test_a_tag_sets_the_timeout_and_the_policy_of_its_own_group():
    world, instance_id = stuck_drain({TIMEOUT_TAG: "80"})
    world.group.retains = True
    world.group.tags["node-handover/on_drain_timeout"] = "retain"
    finish(world, instance_id)

    assert world.action(instance_id).outcome is Outcome.RETAINED
    assert 80 <= duration(world, instance_id) < 90


def test_a_tag_gives_more_time_to_a_drain_that_is_under_way():
    world, instance_id = stuck_drain({})
    world.run(60)
    world.group.tags[TIMEOUT_TAG] = "300"
    finish(world, instance_id)

    assert 300 <= duration(world, instance_id) < 340


def test_a_bad_value_is_reported_and_the_default_applies():
    world, instance_id = stuck_drain({TIMEOUT_TAG: "5 min"})
    finish(world, instance_id)

    assert 200 <= duration(world, instance_id) < 240
    assert f"tag {TIMEOUT_TAG}=5 min of group workers is ignored" in warned(world, instance_id)
