"""The judge's checks of a workload that is short can fail. Each test plays Handover."""

import pytest

from handover.names import LAUNCH_HOOK, TERMINATE_HOOK
from tests.simulation.images import apply_version
from tests.simulation.kubelet import Failure
from tests.simulation.pods import ready
from tests.simulation.test_judging_stops import cancel, next_launch
from tests.simulation.test_judging_trouble import complete, idle_world
from tests.simulation.workers import Process
from tests.simulation.workloads import App
from tests.simulation.world import LAUNCH_FIRST


def evict(world, pod):
    path = f"/api/v1/namespaces/shop/pods/{pod['metadata']['name']}/eviction"
    Process(world).request("POST", path, body={"deleteOptions": {}})


def is_charged(world, words):
    return any(words in breach for breach in world.promises.broken)


def crashing(*, on_any_image=False, can_roll_back=True, **image):
    """The first old node has given up one of its two pods of `api`. Returns the other."""
    world = idle_world()
    world.promises.stops_at_first = False
    world.cluster.add(api := App("api", 6))
    world.run(15)
    if on_any_image:
        api.fails = lambda pod: Failure.CRASH_LOOP
    else:
        world.images["2"] = {"failure": lambda app: app is api and Failure.CRASH_LOOP, **image}
    old = world.in_service()[0]
    apply_version(world, world.group, "2", LAUNCH_FIRST, can_roll_back=can_roll_back)
    world.autoscaling.end(world.hook(next_launch(world)), "CONTINUE")
    world.run_until(lambda: world.hook(old))
    first, second, *_ = (
        p for p in world.cluster.pods_on(world.node_name(old)) if p["app"] == "api"
    )
    evict(world, first)
    return world, second


@pytest.mark.parametrize(("fails_after", "is_short"), [(0, True), (30, True), (600, False)])
def test_a_workload_that_is_short_gives_up_no_pod_and_holds_the_next_launch(fails_after, is_short):
    world, second = crashing(fails_after=fails_after)
    world.run(120)
    evict(world, second)
    complete(world, next_launch(world), LAUNCH_HOOK)

    assert is_charged(world, "api gave up another pod") == is_short
    assert is_charged(world, "before api came back") == is_short


@pytest.mark.parametrize(("seconds", "is_overdue"), [(15, False), (120, True)])
def test_a_stuck_pod_may_be_moved_off_a_new_node_only_once_it_is_overdue(seconds, is_overdue):
    world, _ = crashing()
    world.run(seconds)
    (stuck,) = (pod for pod in world.cluster.pods_of("api") if not ready(pod))
    metadata = world.cluster.nodes[stuck["spec"]["nodeName"]]["metadata"]
    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}}
    cordon = patch | {"spec": {"unschedulable": True}}
    Process(world).request("PATCH", f"/api/v1/nodes/{metadata['name']}", body=cordon)
    evict(world, stuck)

    assert is_charged(world, "6: patch") == is_charged(world, "6: an eviction") == (not is_overdue)


@pytest.mark.parametrize("is_own_fault", [False, True])
def test_a_workloads_own_fault_is_no_ground_for_a_rollback(is_own_fault):
    world, _ = crashing(on_any_image=is_own_fault)
    world.run(120)
    Process(world).call("autoscaling", "RollbackInstanceRefresh", AutoScalingGroupName="workers")

    assert is_charged(world, "a rollback is for a workload's own fault") == is_own_fault
    assert not is_charged(world, "was stopped")


def test_a_workloads_own_fault_has_to_stop_the_refresh_in_the_end():
    world, _ = crashing(on_any_image=True)
    world.run(1200)
    assert not is_charged(world, "went on though api")
    world.run(600)

    assert is_charged(world, "went on though api")


@pytest.mark.parametrize("result", ["CONTINUE", "ABANDON"])
@pytest.mark.parametrize("version", ["2", "3"])
def test_after_a_cancel_only_a_launch_of_the_blamed_image_is_withdrawn(version, result):
    world, _ = crashing(can_roll_back=False)
    world.run(120)
    cancel(world)
    world.tick()
    world.autoscaling.end(world.hook(next_launch(world)), "ABANDON")
    world.group.latest_version = world.group.template_version = version
    added = world.launch()
    world.run(60)
    complete(world, added, LAUNCH_HOOK, result)

    assert is_charged(world, "had been stopped") == ((version, result) == ("2", "CONTINUE"))
    assert is_charged(world, "was abandoned") == ((version, result) == ("3", "ABANDON"))


def test_a_pod_that_another_departure_has_in_motion_is_still_expected():
    world = idle_world()
    world.promises.stops_at_first = False
    world.cluster.add(api := App("api", 6))
    world.run(15)
    api.start_seconds, old = 100, world.in_service()
    world.images["2"] = {"failure": lambda app: app is api and Failure.CRASH_LOOP}
    on_nodes = (world.cluster.pods_on(world.node_name(each)) for each in (old[0], old[-1]))
    ours, theirs = ([pod for pod in pods if pod["app"] == "api"] for pods in on_nodes)
    world.terminate(old[-1])
    world.run_until(lambda: world.hook(old[-1]))
    evict(world, theirs[0])
    apply_version(world, world.group, "2", LAUNCH_FIRST, can_roll_back=True)
    complete(world, old[-1], TERMINATE_HOOK)
    world.autoscaling.end(world.hook(next_launch(world)), "CONTINUE")
    world.run_until(lambda: world.hook(old[0]))
    assert world.cluster.count_serving("api") < 6
    evict(world, ours[0])
    world.run(240)
    evict(world, ours[1])

    assert is_charged(world, "api gave up another pod")
