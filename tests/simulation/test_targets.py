"""When a target counts as drained."""

import pytest

from handover.model.action import Outcome
from tests.simulation.helpers import deregistrations, duration, leave, vault
from tests.simulation.workers import Process
from tests.simulation.world import World


def test_handover_deregisters_from_a_controllers_group_only_if_the_controller_does_not():
    world = World(nodes=4)
    leave(world, "web")
    world.settle()
    assert deregistrations(world, world.mesh) == []

    world.controller_paused = True
    leave(world, "web")
    world.settle()
    assert len(deregistrations(world, world.mesh)) == 1


def test_a_target_that_is_registered_again_from_a_stale_cache_drains_again():
    world = World()
    leaving = leave(world, "ingress")
    world.run(6)
    assert world.elb.states(world.ingress, leaving) == {"draining"}
    world.elb.register(world.ingress, leaving)
    world.settle()

    (again,) = deregistrations(world, world.ingress)
    assert world.hook(leaving).ended_at >= again + world.settings.propagation_seconds


def test_unhealthy_draining_is_neither_gone_nor_deregistered():
    world = World()
    world.controller_paused = world.ingress.keeps_unhealthy_connections = True
    (podless,) = set(world.in_service()) - set(world.hosts_of("ingress"))
    assert world.elb.states(world.ingress, podless) == {"unhealthy.draining"}
    world.terminate(podless)
    world.settle()

    assert len(deregistrations(world, world.ingress)) == 1


def test_an_nlb_gets_two_minutes_of_propagation_by_default():
    world = World(propagation_seconds=None)
    world.ingress.lag = 120
    leaving = leave(world, "ingress")
    world.settle()

    assert 120 <= duration(world, leaving) <= 150


def test_a_due_target_is_read_again_if_the_shared_reading_is_a_moment_too_old():
    world = World(propagation_seconds=12, tick=0.25)
    world.ingress.delay = 30
    leaving = leave(world, "ingress")
    world.run(10)
    look_at = max(departure.look_at for departure in world.action(leaving).drain.deregistrations)
    world.run_until(lambda: world.action(leaving).chain.due_at >= look_at)
    due_at = world.action(leaving).chain.due_at
    world.run_until(lambda: world.now + 0.25 >= look_at)
    Process(world).services.balancers.read([world.ingress.arn])
    assert due_at - world.now < 1, "that reading is still young enough to be shared"
    world.run_until(lambda: world.action(leaving).chain.stepped_at >= due_at)

    assert world.action(leaving).drain.targets_drained


@pytest.mark.parametrize("offset", [0, 7, 14, 44])
def test_attached_and_controllers_groups_drain_side_by_side(offset):
    world = World()
    world.web.delay = world.mesh.delay = world.ingress.delay = 300
    world.run_until(lambda: world.count("SweepSucceeded"))
    world.run(offset)
    leaving, began = world.hosts_of("ingress")[0], world.now
    world.terminate(leaving)
    world.run_until(lambda: world.action(leaving), 16)
    assert world.hook(leaving) is None
    world.settle()

    (action,) = world.actions(leaving)
    assert action.outcome is Outcome.DRAINED
    assert world.hook(leaving).ended_at - began <= 300 * 1.15


def test_a_head_start_takes_nothing_from_the_drain_timeout():
    world = World(apps=[vault()], drain_timeout_seconds=200, on_drain_timeout="terminate")
    world.web.delay = 300
    stuck = leave(world, "vault")
    world.settle()

    assert world.action(stuck).outcome is Outcome.FORCED
    assert world.action(stuck).drain.forced_at >= world.hook(stuck).started_at + 200


def test_a_departure_that_no_hook_follows_ends_quietly():
    world = World()
    world.web.delay, world.group.hooks = 300, {}
    leaving = leave(world, "web")
    world.settle()

    assert world.action(leaving).outcome is Outcome.SUPERSEDED
