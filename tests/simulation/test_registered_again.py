"""A controller can register an address again while its pod is being cut off."""

import pytest

from handover.fleet.token_bucket import TokenBucket
from tests.simulation.helpers import deregistrations, leave
from tests.simulation.ip_targets import (
    api,
    behind_ip_targets,
    first_pod,
    is_out,
    kill_once_at,
)
from tests.simulation.pods import address_of, deleting, ready
from tests.simulation.workers import Chaos, Mishap


def registered_again(world, group):
    """The pod, once a scale-up has made the controller undo its deregistration."""
    pod = first_pod(world)
    leave(world, "api")
    world.run_until(lambda: is_out(world, group, pod))
    world.run(30)
    world.cluster.scale("api", 4)
    world.run_until(lambda: not is_out(world, group, pod), 30)
    return pod


@pytest.mark.parametrize("read_lag", [0, 8])
def test_an_address_that_the_controller_registers_again_is_deregistered_again(read_lag):
    world, group = behind_ip_targets(api(), kind="nlb", lag=120)
    world.controller.rereads, world.elb.read_lag, group.registration_seconds = True, read_lag, 4
    registered_again(world, group)
    world.settle()

    assert len(deregistrations(world, group)) == 2


def test_the_wait_starts_again_even_if_the_worker_dies_as_it_deregisters_again():
    world, group = behind_ip_targets(api(), kind="nlb", lag=120)
    world.controller.rereads, group.registration_seconds = True, 4
    pod = registered_again(world, group)
    world.down = {"dynamodb"}
    world.run(30)
    world.down = set()
    kill_once_at(world, "DeregisterTargets")
    world.run_until(lambda: world.crashes)
    again_at = world.now
    world.run_until(lambda: deleting(pod))

    assert world.now >= again_at + 120


def throttle_readings(world, patch):
    patch.setattr(world, "mishap_for", lambda what: "TargetHealth" in what and Mishap.THROTTLE)


def use_up_the_rate_limit(world, patch):
    patch.setattr(TokenBucket, "_take_from", lambda bucket, table: "reads" not in bucket.name)


@pytest.mark.parametrize("withhold_readings", [throttle_readings, use_up_the_rate_limit])
def test_no_pod_is_evicted_while_nothing_says_whether_its_address_is_back(withhold_readings):
    world, group = behind_ip_targets(api())
    world.controller.rereads, group.registration_seconds = True, 4
    pod = first_pod(world)
    leave(world, "api")
    world.run_until(lambda: is_out(world, group, pod))
    with pytest.MonkeyPatch.context() as patch:
        withhold_readings(world, patch)
        world.cluster.scale("api", 4)
        world.run(90)
    assert not deleting(pod)

    world.settle()
    assert deleting(pod)


@pytest.mark.parametrize("delay", range(0, 10, 2))  # Some of these meet the kubelet's sync.
def test_a_mark_that_is_undone_and_made_again_at_once_costs_no_second_wait(delay):
    world, _ = behind_ip_targets(api(), kind="nlb", lag=120)
    world.elb.read_lag, pod = 3, first_pod(world)
    world.run(delay)
    leave(world, "api")
    world.run_until(lambda: not ready(pod))
    world.run(20)

    assert deleting(pod)


def test_an_address_that_comes_back_while_another_pod_is_slowly_evicted_is_deregistered_again():
    world, group = behind_ip_targets(api(4, pre_stop_seconds=5), tick=1)
    group.registration_seconds, pods = 12, world.cluster.serving("api")[:2]
    host = pods[0]["spec"]["nodeName"]
    for pod in world.cluster.serving("api"):
        other = next(name for name in world.cluster.nodes if name != host)
        world.cluster.move(pod, host if pod in pods else other)
    world.terminate(leaving := world.instance_of(host))
    world.run_until(lambda: all(is_out(world, group, pod) for pod in pods))
    world.chaos = Chaos(slow=1)
    world.run_until(lambda: world.now >= world.action(leaving).drain.cut_offs[0].due_at)
    for pod in pods:
        world.elb.register(group, address_of(pod), group.port)
    back_at = world.now
    world.run_until(lambda: all(map(deleting, pods)))

    assert deregistrations(world, group)[-1] > back_at


def test_an_address_that_elb_shows_only_after_the_cut_off_has_begun_is_deregistered():
    world, group = behind_ip_targets(api())
    pod, world.controller_paused = first_pod(world), True
    world.elb.deregister(group, address_of(pod), group.port)
    world.run(20)
    kill_once_at(world, f"{pod['metadata']['name']}/status")
    leave(world, "api")
    world.run_until(lambda: world.crashes)
    world.controller_paused, world.controller.rereads, world.down = False, True, {"dynamodb"}
    world.run_until(lambda: address_of(pod) in world.healthy_in(group))
    world.down = set()
    world.run_until(lambda: is_out(world, group, pod))
    out_at = world.now
    world.run_until(lambda: deleting(pod))

    assert world.now >= out_at + group.lag
