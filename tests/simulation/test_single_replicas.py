"""Workloads with one replica, with and without surge."""

from handover.model.action import Outcome
from handover.names import SURGE_ANNOTATION
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import duration, leave
from tests.simulation.workloads import App
from tests.simulation.world import World


def single_ingress(**settings):
    annotations = {"annotations": {SURGE_ANNOTATION: "true"}}
    return World(apps=[App("ingress", 1, metadata=annotations)], **settings)


def test_the_only_pod_of_a_local_service_is_evicted_first_with_a_warning():
    world = single_ingress()
    leaving = leave(world, "ingress")
    world.settle()

    done = [entry["message"] for entry in world.logs if entry["message"].startswith("done: ")]
    assert "evict pod shop/ingress" in done[1]
    assert "exclusion label" in done[2]
    warnings = " ".join(world.action(leaving).warnings)
    assert "is the only one behind target group ingress" in warnings
    assert "cannot surge: the surge setting is off" in warnings


def test_the_only_pod_keeps_its_traffic_while_a_budget_forbids_its_eviction():
    world = World(apps=[App("ingress", 1, min_available=1)])
    leaving = leave(world, "ingress")
    world.run(300)

    assert world.elb.states(world.ingress, leaving) == {"healthy"}
    assert "PodDisruptionBudget shop/ingress" in world.action(leaving).reason


def test_the_wait_for_a_surged_pod_is_bounded():
    world = single_ingress(surge=True, drain_timeout_seconds=600)
    world.cluster.apps["ingress"].start_seconds = 10**6
    leaving = leave(world, "ingress")
    world.settle()

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert 200 <= duration(world, leaving) <= 300


def test_a_surge_is_undone_when_the_node_is_retained():
    world = single_ingress(surge=True, drain_timeout_seconds=300, on_drain_timeout="retain")
    world.group.retains = True
    (pod,) = world.cluster.serving("ingress")
    world.cluster.apps["ingress"].min_available = 5
    world.promises.exemptions.grant(Waiver.BUDGET, app="ingress")
    leave(world, "ingress")
    assert "pod-template-hash" not in pod["metadata"]["labels"]
    world.settle()

    assert pod["metadata"]["labels"]["pod-template-hash"] == "abc"
    assert list(pod["metadata"]["annotations"]) == [SURGE_ANNOTATION]
