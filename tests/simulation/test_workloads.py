"""Which pods are replicas of one workload, and how they are found."""

from tests.simulation.helpers import finish, watch
from tests.simulation.workloads import NAMESPACE, Rollout
from tests.simulation.world import World


def drain_with(world, *apps):
    """Drains a node that has all the pods of these apps. Returns the fewest that served."""
    leaving = world.in_service()[0]
    for pod in (pod for app in apps for pod in world.cluster.serving(app)):
        world.cluster.move(pod, world.node_name(leaving))
    serving = watch(world, lambda: sum(map(world.cluster.count_serving, apps)))
    world.terminate(leaving)
    finish(world, leaving)
    return min(serving)


def test_a_stable_and_a_canary_pod_are_two_replicas_of_one_rollout():
    canary = Rollout("canary", 1, rollout_of="api", revision="def")
    assert drain_with(World(apps=[Rollout("api", 1), canary]), "api", "canary") == 1


def test_preview_pods_do_not_stand_in_for_those_that_the_active_service_selects():
    preview = Rollout("preview", 3, rollout_of="api", revision="def")
    world = World(apps=[Rollout("api", 2), preview])
    selector = {"app": "api", Rollout.revision_label: "abc"}
    active = {"metadata": {"name": "api", "namespace": NAMESPACE}, "spec": {"selector": selector}}
    world.cluster.lists["services"].append(active)

    assert drain_with(world, "api") == 1
