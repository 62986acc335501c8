"""An early or indirect signal is not the fact, and a mark that was set may not be there still."""

from collections import Counter

import pytest

from handover.model.action import Outcome
from handover.names import EXCLUSION_LABEL
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import duration, finish, leave, warned, watch
from tests.simulation.layouts import Layout
from tests.simulation.pods import app_of, deleting
from tests.simulation.workloads import CRITICAL, App
from tests.simulation.world import World


def gather(world, app):
    """Puts all of the app's pods on one node."""
    first, *others = world.cluster.serving(app)
    for pod in others:
        world.cluster.move(pod, first["spec"]["nodeName"])


def test_a_volume_that_the_node_no_longer_lists_is_still_detaching():
    world = Layout()
    world.cluster.detach_seconds = 100
    finish(world, leaving := leave(world, "store"))

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert 100 <= duration(world, leaving) <= 150


def test_a_volume_that_is_attached_to_another_node_is_not_awaited():
    world = Layout()
    world.cluster.detach_seconds = 10**6
    world.cluster.delete(world.cluster.serving("store")[0], 0)
    world.run(20)
    leaving = next(
        i for i in world.in_service() if not world.cluster.storage.attached_to(world.node_name(i))
    )
    world.terminate(leaving)
    finish(world, leaving)

    assert duration(world, leaving) < 80


@pytest.mark.parametrize("strangers", [2, 12])
def test_pods_of_another_deployment_are_no_siblings_whatever_their_labels(strangers):
    worker = App("a-worker", strangers, labels={"app": "api", "component": "worker"})
    world = Layout(apps=[App("api", 2), worker])
    gather(world, "api")
    serving = watch(world, lambda: world.cluster.count_serving("api"))
    finish(world, leaving := leave(world, "api"))

    assert min(serving) == 1
    assert duration(world, leaving) < 100


def test_an_eviction_that_a_webhook_defers_is_repeated_once_a_poll():
    world = Layout(apps=[App("broker", 1, eviction_delay=90)])
    (name,) = (pod["metadata"]["name"] for pod in world.cluster.serving("broker"))
    finish(world, leaving := leave(world, "broker"))

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert Counter(world.cluster.evictions)[name] <= 1.5 * 90 / world.settings.poll_seconds


def test_a_pod_whose_eviction_is_deferred_is_not_counted_on_by_its_twin():
    world = Layout(apps=[App("broker", 2, eviction_delay=30)])
    gather(world, "broker")
    serving = watch(world, lambda: world.cluster.count_serving("broker"))
    finish(world, leave(world, "broker"))

    assert min(serving) == 1


@pytest.mark.parametrize(
    "undo",
    [{"spec": {"unschedulable": None}}, {"metadata": {"labels": {EXCLUSION_LABEL: None}}}],
    ids=["cordon", "exclusion label"],
)
def test_a_mark_that_another_tool_removes_is_set_again(undo):
    world = Layout(apps=[App("slow", 3, stop_seconds=30), App("many", 12)])
    node = world.node_of(leaving := leave(world, "slow"))
    world.run_until(
        lambda: world.cluster.removals and EXCLUSION_LABEL in node["metadata"]["labels"]
    )
    world.cluster.change(node, undo)
    world.cluster.apps["many"].replicas += 6
    finish(world, leaving)

    assert node["spec"].get("unschedulable")
    assert EXCLUSION_LABEL in node["metadata"]["labels"]
    assert world.action(leaving).outcome is Outcome.DRAINED
    assert len(world.cluster.evictions) <= 20


def test_a_tool_that_keeps_uncordoning_causes_no_storm_and_is_reported():
    world = Layout(apps=[App("many", 12)], drain_timeout_seconds=600)
    pods = world.cluster.load(world.node_name(world.hosts_of("many")[0]))
    node = world.node_of(leaving := leave(world, "many"))
    world.promises.exemptions.grant(Waiver.STOPPING, instance=leaving)

    def uncordon():
        if node["spec"].get("unschedulable"):
            world.cluster.change(node, {"spec": {"unschedulable": None}})

    world.meddlers.append(uncordon)
    finish(world, leaving)

    # The scheduler sends each round back to the emptied node, until Handover stops chasing them.
    assert len(world.cluster.evictions) <= 8 * pods
    assert "cordon" in warned(world, leaving)


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_node_that_cannot_be_changed_is_still_drained(status):
    world = Layout(drain_timeout_seconds=600)
    world.cluster.node_webhook = lambda patch: status
    leaving = world.hosts_of("store")[0]
    # The controller puts its targets back, and the scheduler its pods.
    unmarked = Waiver.DEREGISTRATION | Waiver.TARGET_DRAIN | Waiver.STOPPING
    world.promises.exemptions.grant(unmarked, instance=leaving)
    pods = world.cluster.movable_pods_on(name := world.node_name(leaving))
    world.terminate(leaving)
    finish(world, leaving, seconds=900)

    assert {pod["metadata"]["name"] for pod in pods} <= set(world.cluster.evictions)
    assert name in warned(world, leaving)


def test_a_node_without_a_provider_id_is_known_by_its_name():
    world = Layout(image={"has_provider_id": False})
    finish(world, leaving := leave(world, "store"))

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert world.cluster.movable_pods_on(world.node_name(leaving)) == []


def test_a_namesake_that_belongs_to_another_instance_is_left_alone():
    world = Layout()
    node = world.node_of(leaving := world.hosts_of("store")[0])
    node["spec"]["providerID"] = "aws:///eu-west-1a/i-0fffffffffffffff0"
    # The judge takes the Node for this instance's own.
    world.promises.exemptions.grant(Waiver.STOPPING | Waiver.VOLUMES_GONE, instance=leaving)
    world.terminate(leaving)
    finish(world, leaving)

    assert world.cluster.removals == 0
    assert not node["spec"].get("unschedulable")


@pytest.mark.parametrize("is_stopping", [False, True], ids=["running", "already stopping"])
def test_in_a_spot_reclaim_a_long_grace_period_holds_up_no_critical_pod(is_stopping):
    slow = App("slow", 3, stop_seconds=3000, spec={"terminationGracePeriodSeconds": 3000})
    world = Layout(apps=[slow, App("dns", 3, spec=CRITICAL)], spot_interruptions=True)
    name = world.node_name(doomed := world.hosts_of("slow")[0])
    if is_stopping:
        (pod,) = (pod for pod in world.cluster.pods_on(name) if app_of(pod) == "slow")
        world.cluster.delete(pod, 3000)
        assert deleting(pod)
    world.ec2.instances[doomed].is_spot = True
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(118)

    assert [app_of(pod) for pod in world.cluster.pods_on(name)] == []


def test_a_node_without_a_provider_id_is_not_taken_for_absent_while_ec2_is_down():
    world = Layout(image={"has_provider_id": False})
    world.down = {"ec2"}
    leaving = leave(world, "store")
    world.run(60)
    world.down = set()
    finish(world, leaving)

    assert world.action(leaving).node == world.node_name(leaving)


def test_a_sibling_on_a_node_without_a_provider_id_counts_only_once_its_own_target_is_healthy():
    world = World(nodes=4)
    leaving, other = world.hosts_of("ingress")
    (pod,) = [p for p in world.cluster.pods_on(world.node_name(other)) if app_of(p) == "ingress"]
    spare = next(node for node in world.in_service() if node not in (leaving, other))
    del world.node_of(spare)["spec"]["providerID"]
    # The old node still reads healthy, and the new one does not yet.
    world.ingress.healthy_threshold = world.ingress.unhealthy_threshold = 60
    world.cluster.move(pod, world.node_name(spare))
    world.terminate(leaving)
    world.run(40)

    assert "another healthy target in target group ingress" in world.action(leaving).reason
    world.settle()
    assert world.action(leaving).outcome is Outcome.DRAINED
