"""What one departure has to know of the others, in its own group or in another."""

import pytest

from handover.model.notice import Task
from tests.simulation.batches import CALMING_SECONDS, BatchCase, Run
from tests.simulation.helpers import finish, watch
from tests.simulation.images import SUBJECT
from tests.simulation.kubelet import Failure
from tests.simulation.operators import LiftsItsMark
from tests.simulation.pods import deleting, set_ready
from tests.simulation.promises import excluded
from tests.simulation.refreshes import ImageCase, begin_image
from tests.simulation.stakes import STAYS
from tests.simulation.workloads import App, Operated
from tests.simulation.world import World


def spread(world, app):
    """Puts one of its pods on each of the first nodes. Returns their instances."""
    world.run_until(lambda: world.cluster.count_serving(app.name) == app.replicas)
    hosts = world.in_service()[: app.replicas]
    for pod, host in zip(world.cluster.serving(app.name), hosts, strict=True):
        world.cluster.move(pod, world.node_name(host))
    return hosts


def test_a_count_includes_the_pods_that_another_departure_has_taken():
    world = World(5, apps=[api := App("api", 3)], tick=5)
    first, second, _ = spread(world, api)
    api.start_seconds = 200
    world.terminate(first, shrink=False)
    world.run_until(lambda: world.cluster.count_serving("api") == 2)
    world.terminate(second, shrink=False)
    world.run_until(lambda: world.action(second) and world.action(second).drain.is_counted)

    counted = world._sweeper.services.state.recoveries.get(second).awaited
    assert [each.before for each in counted if each.workload[2] == "api"] == [3]


def test_a_count_includes_the_pods_that_are_stuck_after_another_groups_stop():
    run = Run(BatchCase("one zone", nodes=9, is_zonal=True, can_roll_back=False))
    world = run.world

    def cancel(group):
        request = {"AutoScalingGroupName": group.name, "WaitForTransitioningInstances": False}
        world.account.call("autoscaling", "CancelInstanceRefresh", request)

    for group in world.groups[1:]:
        cancel(group)
    world.run_until(run.stuck)
    world.run(30)
    cancel(world.groups[0])
    world.run(30)
    leaving = world.groups[1].having("InService")[0].id
    world.terminate(leaving, shrink=False)
    world.run_until(lambda: world.action(leaving) and world.action(leaving).drain.is_counted)

    counted = world._sweeper.services.state.recoveries.get(leaving).awaited
    assert run.stuck()
    assert [each.before for each in counted if each.workload[2] == SUBJECT] == [18]


@pytest.mark.parametrize("eviction_delay", [0, 30])
def test_a_blocked_drain_gives_way_to_the_one_behind_it(eviction_delay):
    members, broker = Operated("db", 2, **STAYS), App("broker", 4, eviction_delay=eviction_delay)
    world = World(4, apps=[members, broker], tick=10)
    spread(world, broker)
    first, second = spread(world, members)
    world.terminate(second, shrink=False)
    world.run_until(lambda: world.action(second) and world.action(second).drain.is_counted)
    world.terminate(first, shrink=False)
    world.run_until(lambda: world.action(first) and world.action(first).drain.is_counted)
    LiftsItsMark(world, "db")  # It begins with the pod on the node that is behind.
    serving = watch(world, lambda: world.cluster.count_serving("db"))
    finish(world, first, second)

    assert min(serving) == 1
    assert not any(action.alarmed for action in world.actions())


def test_a_drain_sees_a_crashing_sibling_although_no_check_has():
    run = Run(BatchCase("every pod", nodes=4))
    world, deliveries = run.world, run.world.queues.deliveries
    world.queues.deliveries = lambda body: [] if Task.RECOVERY_CHECK in body else deliveries(body)
    world.run_until(run.stuck)
    world.run(20)
    serving, leaving = run.serving(), max(run.good())
    world.terminate(leaving)
    world.run(80)

    assert run.serving() == serving
    assert "shop/subject is missing pods" in world.action(leaving).reason


def test_stuck_pods_do_not_go_back_and_forth_between_the_bad_nodes_of_two_groups():
    run = Run(BatchCase("every pod", nodes=9, is_zonal=True, can_roll_back=False)).until_decided()
    run.world.run(CALMING_SECONDS / 3)
    cluster = run.world.cluster
    bad = min(set(run.world.in_service()) - run.old)
    cluster.move(pod := cluster.serving(SUBJECT)[0], run.world.node_name(bad))
    cluster.delete(pod, 0)
    removals = cluster.removals
    run.world.run(CALMING_SECONDS)

    assert not run.stuck()
    assert cluster.removals <= removals + 1


@pytest.mark.parametrize("until_its_turn", [1, 700])
def test_a_last_pod_stays_for_the_replacement_of_a_sibling_that_had_been_ready(until_its_turn):
    world = World(2, apps=[api := App("api", 2)], tick=10)
    spread(world, api)
    down, last = world.cluster.serving("api")
    api.fails, api.fails_once_ready = lambda pod: pod is not last, True
    world.run(30)
    world.refresh()
    world.run_until(lambda: deleting(down))
    world.group.launch_proceed_seconds = until_its_turn
    world.run(1700)

    assert not deleting(last)


def test_members_that_take_turns_for_longer_than_the_drain_timeout_raise_no_alarm():
    style = "terminate and launch, all at once"
    world, refresh = begin_image(ImageCase("startup probe", nodes=4, owner="operator", style=style))
    world.tick_seconds = 30
    world.settle(6 * 3600)

    assert refresh.status == "Successful"
    assert not any(action.alarmed for action in world.actions())


def test_a_drain_soon_sees_that_another_node_has_left_its_load_balancers():
    world = World()
    nodes, name = world._sweeper.services.nodes, min(world.cluster.nodes)
    assert not nodes.named(name).is_excluded
    world.terminate(world.instance_of(name))
    world.run_until(lambda: excluded(world.cluster.nodes[name]))
    world.run(world.mesh.delay)

    assert nodes.named(name).is_excluded


def test_members_do_not_wait_for_one_that_had_turned_unready_before_the_refresh():
    world = World(3, apps=[members := Operated("db", 3)], tick=10)
    first, *_ = spread(world, members)
    world.cluster.move(world.cluster.pods["db-1"], world.node_name(first))
    members.fails = lambda pod: pod["metadata"]["name"] == "db-2" and Failure.CRASH_LOOP
    members.fails_once_ready = True
    world.run(400)
    second, down = world.cluster.pods["db-1"], world.cluster.pods["db-2"]
    world.refresh()
    world.run_until(lambda: deleting(second))

    assert not deleting(down)


def test_a_pod_stays_if_its_only_sibling_fails_while_the_step_evicts_others():
    world = World(apps=[api := App("api", 2), crowd := App("a-crowd", 9)], tick=2)
    first, _ = spread(world, api)
    last, sibling = world.cluster.serving("api")
    for pod in world.cluster.serving(crowd.name)[:6]:
        world.cluster.move(pod, world.node_name(first))

    def fail_the_sibling(what):
        if what.endswith("/eviction") and "api-" not in what:
            api.fails = lambda pod: pod is sibling
            set_ready(sibling, False)

    world.mishap_for = fail_the_sibling
    world.terminate(first)
    world.run(60)

    assert world.cluster.evictions
    assert not deleting(last)


def test_a_held_drain_keeps_its_last_pod_after_the_count_of_a_scale_in_has_expired():
    world = World(4, apps=[api := App("api", 2)], tick=10, drain_timeout_seconds=600)
    first, second = spread(world, api)
    last = world.cluster.serving("api")[1]
    api.fails = lambda pod: pod is not last and Failure.READINESS
    world.terminate(first)
    world.run_until(lambda: world.hosts_of("api") == [second])
    world.terminate(second)
    world.tick_seconds = 30
    world.run(2 * 3600)

    assert not deleting(last)
