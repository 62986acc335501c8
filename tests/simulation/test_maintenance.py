"""Instances that EC2 is going to retire or reboot."""

import pytest

from handover.model.action import Outcome
from handover.names import BYPASS_TAG, TERMINATE_HOOK
from tests.simulation.helpers import watch
from tests.simulation.layouts import Layout
from tests.simulation.world import World


def terminated(world):
    calls = (call for call in world.calls if call[2] == "TerminateInstanceInAutoScalingGroup")
    return [parameters["InstanceId"] for *_, parameters in calls]


def test_they_are_replaced_through_the_hooks_one_at_a_time_and_the_earliest_first():
    world = World(nodes=4, tick=2, scheduled_events=True)
    world.image["ready_seconds"] = 200
    late, early, past, _ = world.in_service()
    world.ec2.schedule(late, "instance-retirement", days=14)
    world.ec2.schedule(early, "system-reboot", days=3)
    world.ec2.schedule(past, "instance-stop", description="[Completed] Degraded hardware")
    leaving = watch(world, lambda: len(world.group.having("Terminating", "Terminating:Wait")))
    serving = watch(world, lambda: len(world.in_service()))
    world.run(900)
    world.settle()

    assert terminated(world) == [early, late]
    assert {world.action(instance_id).outcome for instance_id in (early, late)} == {Outcome.DRAINED}
    assert (max(leaving), min(serving)) == (1, 3)


def test_a_replacement_that_never_comes_does_not_hold_up_other_groups_for_ever():
    world = Layout(gpus=2, scheduled_events=True, launch_timeout_seconds=120)
    first, second = (next(iter(group.members)) for group in world.groups)
    world.ec2.schedule(first, "instance-retirement", days=3)
    world.ec2.schedule(second, "instance-retirement", days=4)
    world.image["joins"], world.tick_seconds = False, 20
    world.run(2 * 3600)

    assert terminated(world) == [first, second]


def refreshing(world):
    for member in list(world.group.members.values())[1:]:
        member.protected = True
    world.group.warmup_seconds = 1000
    world.refresh()


@pytest.mark.parametrize(
    ("settings", "arrange", "why"),
    [
        ({"scheduled_events": False}, lambda world: None, ""),
        ({"dry_run": True}, lambda world: None, "dry run"),
        ({}, refreshing, "is being refreshed"),
        ({}, lambda world: world.group.tags.update({BYPASS_TAG: "true"}), "switched off"),
        ({}, lambda world: world.group.hooks.pop(TERMINATE_HOOK), "lacks a hook"),
        ({}, lambda world: setattr(world.group, "launches_suspended", True), "suspended"),
    ],
    ids=["off", "dry run", "refresh", "bypass", "no hook", "no launches"],
)
def test_none_is_replaced_where_that_could_do_harm(settings, arrange, why):
    world = World(tick=4, **{"scheduled_events": True} | settings)
    world.ec2.schedule(world.in_service()[0], "instance-retirement")
    arrange(world)
    world.run(200)

    assert terminated(world) == []
    assert why in " ".join(entry["message"] for entry in world.logs)
