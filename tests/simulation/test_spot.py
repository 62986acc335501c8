"""Spot interruption warnings."""

import pytest

from handover.model.action import Outcome
from handover.names import SURGE_ANNOTATION
from tests.simulation.helpers import vault
from tests.simulation.workloads import App
from tests.simulation.world import World


def spot_world(**settings):
    world = World(
        apps=[vault()], **{"spot_interruptions": True, "propagation_seconds": None} | settings
    )
    instance_id = world.hosts_of("vault")[0]
    world.ec2.instances[instance_id].is_spot = True
    return world, instance_id


@pytest.mark.parametrize("hook", ["never", "before", "after"])
def test_a_spot_drain_fits_in_two_minutes_despite_a_budget_and_a_slow_nlb(hook):
    world, doomed = spot_world()
    name = world.ec2.instances[doomed].dns_name
    if hook == "before":
        world.terminate(doomed, shrink=False)
        world.run(12)
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(8)
    if hook == "after":
        world.terminate(doomed, shrink=False)
    world.run(108)

    assert world.cluster.pods_on(name) == []
    assert world.action(doomed).outcome is Outcome.INTERRUPTED
    assert world.elb.states(world.mesh, doomed) == set()
    assert hook == "never" or world.hook(doomed).result == "CONTINUE"
    world.run(120)
    assert hook != "never" or world.node_of(doomed)["spec"]["unschedulable"], "the sweep leaves it"


@pytest.mark.parametrize("flaw", ["not confirmed by EC2", "setting off", "another group's"])
def test_a_spot_warning_that_does_not_hold_up_changes_nothing(flaw):
    world, instance_id = spot_world(spot_interruptions=flaw != "setting off")
    if flaw == "another group's":
        instance_id = world.ec2.create(is_spot=True).id
    warning = world.ec2.warn_of_interruption(instance_id)
    if flaw == "not confirmed by EC2":
        world.ec2.instances[instance_id].marked_at = None
    world.sweeps = False
    world.publish(warning)
    world.run(60)

    assert world.actions() == world.queues.messages == []
    assert world.logs[-1]["message"].startswith("ignored: ")


def test_a_hook_that_overtakes_a_spot_drain_still_awaits_the_surged_pod():
    surging = {"annotations": {SURGE_ANNOTATION: "true"}}
    world = World(
        apps=[solo := App("solo", 1, metadata=surging)], spot_interruptions=True, surge=True
    )
    doomed, solo.start_seconds = world.hosts_of("solo")[0], 40
    world.ec2.instances[doomed].is_spot = True
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(4)
    cordoned_at = world.action(doomed).drain.cordoned_at
    world.terminate(doomed, shrink=False)
    serving = set()
    world.run_until(
        lambda: serving.add(len(world.cluster.serving("solo"))) or doomed not in world.group.members
    )

    assert min(serving) == 1
    assert world.action(doomed).drain.cordoned_at == cordoned_at
