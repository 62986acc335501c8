"""A drain beside Cluster Autoscaler, and beside a load balancer controller that changes leader."""

import pytest

from handover.names import LET_FINISH_ANNOTATION, SCALE_DOWN_ANNOTATION, SCALE_DOWN_LABEL
from tests.simulation.cluster_autoscaler import ClusterAutoscaler
from tests.simulation.helpers import deregistrations, launch, warned, watch
from tests.simulation.pods import deleting
from tests.simulation.traffic import Traffic
from tests.simulation.workloads import App, Job
from tests.simulation.world import World


def scale_down_mark(world, instance_id):
    metadata = world.node_of(instance_id)["metadata"]
    annotation = metadata.get("annotations", {}).get(SCALE_DOWN_ANNOTATION)
    return annotation, SCALE_DOWN_LABEL in metadata["labels"]


def result_of_a_job_beside_the_autoscaler():
    asks = {"annotations": {LET_FINISH_ANNOTATION: "true"}}
    world = World(apps=[Job("export", run_seconds=300, metadata=asks)], tick=2)
    ClusterAutoscaler(world, unneeded_seconds=20)
    world.terminate(*world.hosts_of("export"))
    world.run_until(lambda: world.cluster.apps["export"].result)
    return world.cluster.apps["export"].result


def test_cluster_autoscaler_leaves_the_pods_that_a_drain_holds():
    assert result_of_a_job_beside_the_autoscaler() == "Complete"


def slow_launch(**annotations):
    """Its target takes five minutes to turn healthy."""
    world = World(tick=2)
    world.web.registration_seconds = 300
    new = launch(world)
    world.run_until(lambda: world.node_of(new))
    world.cluster.change(world.node_of(new), {"metadata": {"annotations": annotations}})
    return world, new


def test_cluster_autoscaler_leaves_an_empty_node_whose_launch_waits():
    world, new = slow_launch()
    autoscaler = ClusterAutoscaler(world, unneeded_seconds=120, most_pods=0)

    world.run_until(lambda: world.hook(new).result)

    assert (world.action(new).outcome, autoscaler.drained) == ("Launched", [])


@pytest.mark.parametrize("before", [None, "false", "true"])
def test_the_annotation_is_undone_only_if_it_was_handovers(before):
    world, new = slow_launch(**{SCALE_DOWN_ANNOTATION: before})
    world.run(200)
    assert scale_down_mark(world, new) == ("true", before != "true")

    world.settle()

    assert scale_down_mark(world, new) == (before, False)


def test_the_sweep_undoes_it_on_a_node_that_someone_else_let_in():
    world, new = slow_launch()
    world.run(200)

    world.account.call(
        "autoscaling",
        "CompleteLifecycleAction",
        {
            "AutoScalingGroupName": "workers",
            "LifecycleHookName": "node-handover-launch",
            "InstanceId": new,
            "LifecycleActionResult": "CONTINUE",
        },
    )
    world.run(150)

    assert scale_down_mark(world, new) == (None, False)


def test_a_launch_goes_on_if_a_webhook_refuses_the_annotation():
    world, new = slow_launch()
    world.cluster.node_webhook = lambda patch: 403

    world.settle()

    assert world.action(new).outcome == "Launched"
    assert "cannot disable scale-down of node" in warned(world, new)


def test_a_quick_launch_is_never_marked():
    world = World()
    new = launch(world)
    marks = watch(world, lambda: world.node_of(new) and scale_down_mark(world, new))

    world.settle()

    assert set(marks) == {(None, False)}


@pytest.mark.parametrize("pre_stop_seconds", [0, 15])
def test_an_address_leaves_in_time_while_the_controller_changes_leader(pre_stop_seconds):
    api = App("api", 3, stop_seconds=0, pre_stop_seconds=pre_stop_seconds)
    world = World(apps=[App("lbc", 3), api], by_address=["api"])
    [group] = world.groups_of("api")
    group.unhealthy_threshold = 30  # An ALB takes half a minute to notice a dead pod.
    world.controller.run_as("lbc")
    leader = world.instance_of(world.controller.leader["spec"]["nodeName"])
    traffic = Traffic(world, {group.id: "api"})
    world.meddlers.append(traffic.tick)
    world.terminate(leader)
    world.settle()

    assert (traffic.failed.total(), len(deregistrations(world, group))) == (0, 1)


def test_a_pod_that_a_webhook_keeps_running_keeps_its_address():
    world = World(apps=[App("api", 3, eviction_delay=60)], by_address=["api"])
    [group], pod = world.groups_of("api"), world.cluster.pods_of("api")[0]

    world.terminate(world.instance_of(pod["spec"]["nodeName"]))
    world.run(50)

    assert pod["metadata"]["name"] in world.cluster.evictions
    assert not deleting(pod)
    assert pod["status"]["podIP"] in world.healthy_in(group)
