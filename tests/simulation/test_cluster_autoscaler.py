"""The stand-in for Cluster Autoscaler behaves as the real one does."""

import pytest

from handover_lab.cluster.cluster_autoscaler import SAFE_TO_EVICT, SCALE_DOWN_DISABLED
from handover_lab.cluster.controller_rules import has_autoscaler_taint
from tests.simulation.cluster_autoscaler import ClusterAutoscaler
from tests.simulation.helpers import launch, leave
from tests.simulation.pods import app_of
from tests.simulation.workloads import App, BarePod
from tests.simulation.world import World


def annotate(world, instance_id, value):
    patch = {"metadata": {"annotations": {SCALE_DOWN_DISABLED: value}}}
    world.cluster.change(world.node_of(instance_id), patch)


def alone_on_a_node(app):
    world = World(apps=[app])
    host = world.launch()
    world.settle()
    world.cluster.move(*world.cluster.serving(app.name), world.node_name(host))
    return world, host


@pytest.mark.parametrize("annotation", [None, "true"])
def test_it_takes_a_held_last_pod_unless_the_node_is_annotated(annotation):
    world = World(apps=[api := App("api", 2)])
    api.start_seconds = 600
    world.cluster.delete(world.cluster.serving("api")[0], 0)
    name = world.node_name(leaving := leave(world, "api"))
    world.run_until(lambda: list(map(app_of, world.cluster.pods_on(name))) == ["api"])
    # With no worker to undo it, the annotation is the test's alone.
    world.queues.messages.clear()
    world.sweeps = False
    annotate(world, leaving, annotation)
    ClusterAutoscaler(world, unneeded_seconds=10)
    desired = world.group.desired
    world.run(9)
    assert world.hosts_of("api") == [leaving]
    world.run(15)

    assert world.hosts_of("api") == ([leaving] if annotation else [])
    assert (world.member(leaving).state, world.group.desired) == ("Terminating:Wait", desired)


def test_it_drains_a_node_in_service_and_terminates_it_with_a_decrement():
    world, host = alone_on_a_node(App("api", 1))
    autoscaler = ClusterAutoscaler(world, unneeded_seconds=20)
    world.run_until(lambda: host not in world.in_service(), 60)
    assert world.cluster.pods_on(world.node_name(host)) == []
    world.settle()

    assert autoscaler.drained == [world.node_name(host)]
    assert world.group.desired == 3


def test_it_removes_an_empty_node_whose_launch_is_held():
    world = World()
    new = launch(world, works=False)
    world.run_until(lambda: new in world.booted)
    world.queues.messages.clear()
    world.sweeps = False
    annotate(world, new, None)
    ClusterAutoscaler(world, unneeded_seconds=10)
    world.run(9)
    assert world.member(new).state == "Pending:Wait"
    world.run(5)

    assert world.member(new).state.startswith("Terminating")
    assert world.group.desired == 3


@pytest.mark.parametrize(
    "app",
    [
        App("api", 1, metadata={"annotations": {SAFE_TO_EVICT: "false"}}),
        App("api", 1, min_available=1),
        BarePod("api"),
    ],
    ids=["not safe to evict", "budget", "bare pod"],
)
def test_a_pod_that_it_may_not_evict_keeps_its_node(app):
    world, host = alone_on_a_node(app)
    autoscaler = ClusterAutoscaler(world, unneeded_seconds=20)
    world.run(60)

    assert (autoscaler.drained, world.hosts_of("api")) == ([], [host])


def test_it_gives_the_node_back_if_a_budget_goes_on_refusing_the_eviction():
    world, host = alone_on_a_node(api := App("api", 1))
    ClusterAutoscaler(world, unneeded_seconds=20)
    node = world.node_of(host)
    world.run_until(lambda: has_autoscaler_taint(node))
    api.min_available = 1
    world.run(125)

    assert world.hosts_of("api") == [host]
    assert not has_autoscaler_taint(node)
    assert not node["spec"].get("unschedulable")
