"""The judge lets off only what it should."""

import pytest

from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import leave, vault
from tests.simulation.pods import set_ready
from tests.simulation.promises import Broken
from tests.simulation.world import World


def stall(pods):
    for pod in pods:
        set_ready(pod, False)
        pod["starts_at"] = float("inf")


def with_an_excused_vault():
    world = World(apps=[vault()])
    world.promises.exemptions.grant(Waiver.BUDGET, instance=(empty := world.launch()))
    world.settle()
    world.cluster.move(world.cluster.serving("vault")[0], world.node_name(empty))
    return world, empty


def test_an_excused_instance_excuses_its_own_workloads_and_no_others():
    world, _ = with_an_excused_vault()
    stall(world.cluster.serving("vault"))
    world.run(5)

    stall(world.cluster.serving("web"))
    with pytest.raises(Broken, match="promise 5: web is down to 0 pods"):
        world.run(1)


def test_a_workload_is_held_to_its_budget_again_once_it_has_recovered():
    world, excused = with_an_excused_vault()
    world.run(1)
    world.ec2.power(excused, "terminated")
    world.run(30)

    stall(world.cluster.serving("vault"))
    with pytest.raises(Broken, match="promise 5: vault is down to 0 pods"):
        world.run(1)


def test_an_exception_that_leaves_a_handler_fails_the_run():
    world = World()
    world.down = {"sqs"}

    with pytest.raises(Broken, match="promise 7: a handler raised Unavailable: sqs SendMessage"):
        leave(world, "web")
