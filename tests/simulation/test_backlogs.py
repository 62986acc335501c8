"""What must hold while calls are rationed, slow or failing, and messages are late."""

import pytest

from handover.model.action import Outcome
from handover_lab.aws.elb import Group
from tests.simulation.helpers import leave, vault
from tests.simulation.workloads import App
from tests.simulation.world import World


def add_target_groups(world, count, *, attached=False):
    for number in range(count):
        group = world.elb.add(Group(f"more-{number}", tags={} if attached else world.mesh.tags))
        (world.group.attached if attached else world.controlled).append(
            group.id if attached else group
        )
        for instance_id in world.in_service():
            world.elb.register(group, instance_id)


def test_a_spot_drain_does_not_wait_for_readings_that_cannot_come_in_time():
    world = World(spot_interruptions=True, tick=3)
    add_target_groups(world, 250)
    doomed = world.hosts_of("ingress")[0]
    node = world.node_of(doomed)
    world.ec2.instances[doomed].is_spot = True
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(105)

    assert world.cluster.pods_on(node["metadata"]["name"]) == []
    assert world.wanted_by_controller().isdisjoint([doomed])


def test_one_error_does_not_make_a_block_of_a_queue_that_moves():
    queue = App("queue", 30, min_available=29)
    world = World(apps=[queue], drain_timeout_seconds=900, tick=2)
    queue.start_seconds = 60
    leaving = leave(world, "queue")
    world.run(470)
    world.down = {"cluster"}
    world.run_until(lambda: "the cluster" in world.action(leaving).reason)
    world.down = set()
    world.settle()

    assert (world.action(leaving).outcome, world.count("BlockedDrain")) == (Outcome.DRAINED, 0)


def test_nor_do_errors_now_and_then_hide_a_block():
    world = World(apps=[vault()], drain_timeout_seconds=900, tick=2)
    stuck = leave(world, "vault")
    world.run(400)
    world.down = {"cluster"}
    world.run_until(lambda: "the cluster" in world.action(stuck).reason)
    world.down = set()
    world.run(70)

    assert world.count("BlockedDrain") == 1


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_hook_whose_first_message_comes_very_late_is_kept_open(is_lost):
    world = World(apps=[vault()], tick=5)
    events, world.sweeps = [], False
    world.autoscaling.on_event = events.append
    world.terminate(stuck := world.hosts_of("vault")[0])
    world.run(1500)
    world.sweeps = is_lost
    for event in [] if is_lost else events:
        world.publish(event)
    world.run(700)

    assert world.hook(stuck).result is None


def test_a_node_that_is_let_in_unverified_is_registered_about_once_with_each_group():
    world = World(launch_timeout_seconds=60, on_launch_timeout="continue", tick=2)
    add_target_groups(world, 15, attached=True)
    world.image["works"] = False
    world.launch()
    world.settle()

    assert world.count("UnverifiedLaunch") == 1
    assert sum(call[2] == "RegisterTargets" for call in world.calls) <= 2 * 16


def test_a_dry_run_completes_the_hook_however_slow_its_reads():
    world = World(apps=[App("many", 60)], dry_run=True)
    request = world.cluster.request

    def slowly(*arguments):
        world.now += 5
        return request(*arguments)

    world.cluster.request = slowly
    world.terminate(leaving := world.in_service()[0])
    world.run(120)

    assert (world.hook(leaving).result, world.crashes) == ("CONTINUE", 0)


def test_a_drain_into_a_warm_pool_does_not_describe_every_group_at_each_step():
    world = World(apps=[vault()])
    world.group.reuses_instances, world.sweeps = True, False
    stuck = leave(world, "vault")
    world.run(100)

    described = sum(call[2] == "DescribeAutoScalingGroups" for call in world.calls)
    assert described <= world.action(stuck).chain.ticket + 2


def test_readings_of_many_target_groups_do_not_starve_the_reads_of_their_delays():
    world = World(tick=5)
    add_target_groups(world, 200)
    leaving = leave(world, "web")
    world.run_until(lambda: world.action(leaving).drain.deregistrations, 130)

    assert len(world.action(leaving).drain.deregistrations) == 203
