"""A drain protects nothing that is lost already."""

from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import finish
from tests.simulation.pods import deleting, set_ready
from tests.simulation.workloads import App, StatefulSet
from tests.simulation.world import World


def with_slow_replacements(app):
    world = World(apps=[app])
    world.group.boot_seconds = 180
    [instance_id], [pod] = world.hosts_of(app.name), world.cluster.pods_of(app.name)
    return world, instance_id, pod


def hang(world, instance_id):
    # A dead kubelet stops no pod, and detaches no volume.
    world.promises.exemptions.grant(Waiver.PODS_GONE | Waiver.VOLUMES_GONE, instance=instance_id)
    for name in ("web", "api"):  # The hang itself breaks their budgets.
        world.promises.exemptions.grant(Waiver.BUDGET, app=name)
    set_ready(world.node_of(instance_id), "Unknown")
    for pod in world.cluster.pods_on(world.node_name(instance_id)):
        set_ready(pod, False)


def test_the_pods_of_a_hung_node_do_not_wait_for_its_replacement():
    world, instance_id, pod = with_slow_replacements(StatefulSet("api", 1, has_volume=True))
    hang(world, instance_id)

    world.terminate(instance_id, shrink=False)
    world.run_until(lambda: deleting(pod), 30)

    assert len(world.in_service()) < world.group.desired
    world.settle()


def test_a_budget_does_not_keep_a_hung_node_for_a_pod_that_is_down():
    world, instance_id, pod = with_slow_replacements(StatefulSet("api", 1, min_available=1))
    world.cluster.apps["api"].evicts_unready = False
    hang(world, instance_id)
    world.promises.exemptions.grant(Waiver.STOPPING, app="api")

    world.terminate(instance_id, shrink=False)
    finish(world, instance_id, seconds=180)
    world.settle()

    assert not deleting(pod)
    assert "is left behind: it is down already" in " ".join(world.action(instance_id).warnings)


def test_a_node_that_is_not_ready_still_waits_while_its_pods_serve():
    world, instance_id, pod = with_slow_replacements(App("api", 1))
    set_ready(world.node_of(instance_id), False)

    world.terminate(instance_id, shrink=False)
    world.run(120)

    assert not deleting(pod)
