"""Workloads with one replica, or with a budget that allows nothing."""

import pytest

from handover.model.action import Outcome
from handover.names import BYPASS_TAG
from handover_lab.aws.groups import TERMINATING, Hook
from tests.simulation.helpers import leave, warned, watch
from tests.simulation.manual import SURGE
from tests.simulation.pods import deleting, is_orphan
from tests.simulation.workers import Mishap
from tests.simulation.workloads import NO_SURGE, RECREATE, App, marked
from tests.simulation.world import World

# A replacement is then late after 200 s.
HASTY = {"tick": 2, "drain_timeout_seconds": 600}


def count_copies(world, app):
    return watch(world, lambda: sum(not deleting(pod) for pod in world.cluster.pods_of(app)))


@pytest.mark.parametrize(
    "fields",
    [
        {"replicas": 1},
        {"replicas": 1, "min_available": 1},
        {"replicas": 1, "min_available": 1, "evicts_unready": False},
        {"replicas": 2, "min_available": 2, "evicts_unready": False},
    ],
    ids=str,
)
def test_a_deployment_that_cannot_spare_a_pod_gets_another_first(fields):
    app = App("solo", has_service=True, start_seconds=20, **fields)
    world = World(apps=[app], tick=2)
    serving = watch(world, lambda: world.cluster.count_serving("solo"))
    leaving = leave(world, "solo")
    world.settle(300)

    assert min(serving) == serving[-1] == app.replicas
    assert world.action(leaving).outcome is Outcome.DRAINED


@pytest.mark.parametrize(
    ("start_seconds", "registration_seconds"),
    [(6, 12), (300, 30), (6, 300)],
    ids=["soon", "slow to start", "slow to turn healthy"],
)
def test_a_single_ip_target_stays_until_its_replacement_is_healthy(
    start_seconds, registration_seconds
):
    world = World(apps=[app := App("solo", 1)], by_address=["solo"], **HASTY)
    (group,) = world.groups_of("solo")
    world.run_until(lambda: world.healthy_in(group))
    app.start_seconds, group.registration_seconds = start_seconds, registration_seconds
    healthy = watch(world, lambda: len(world.healthy_in(group)))
    leave(world, "solo")
    world.settle()

    assert min(healthy) == 1


def test_a_local_services_only_target_stays_until_a_slow_replacements_node_is_healthy():
    world = World(apps=[app := App("ingress", 1)], **HASTY)
    world.run_until(lambda: world.healthy_in(world.ingress) == {*world.hosts_of("ingress")})
    app.start_seconds, world.ingress.healthy_threshold = 300, 40
    healthy = watch(world, lambda: len(world.healthy_in(world.ingress)))
    leave(world, "ingress")
    world.settle()

    assert min(healthy) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"strategy": RECREATE},
        {"strategy": NO_SURGE},
        {"has_volume": True},
        {"metadata": marked(SURGE, "false")},
    ],
    ids=["Recreate", "maxSurge 0", "ReadWriteOnce", "annotated"],
)
def test_a_deployment_that_allows_no_extra_pod_never_has_two(fields):
    world = World(apps=[App("solo", 1, has_service=True, **fields)], tick=3)
    copies = count_copies(world, "solo")
    leaving = leave(world, "solo")
    world.settle()

    assert max(copies) == 1
    assert "cannot surge" in warned(world, leaving)


def test_the_only_pod_of_a_local_service_is_evicted_first_with_a_warning():
    world = World(apps=[App("ingress", 1)], surge=False)
    leaving = leave(world, "ingress")
    world.settle()

    done = [entry["message"] for entry in world.logs if entry["message"].startswith("done: ")]
    assert "evict pod shop/ingress" in done[1]
    assert "exclusion label" in done[2]
    assert "is the only one behind target group ingress" in warned(world, leaving)


def test_the_only_pod_keeps_its_traffic_while_a_budget_forbids_its_eviction():
    world = World(apps=[App("ingress", 1, min_available=1, strategy=RECREATE)], tick=5)
    leaving = leave(world, "ingress")
    world.run(300)

    assert world.elb.states(world.ingress, leaving) == {"healthy"}
    assert "PodDisruptionBudget shop/ingress" in world.action(leaving).reason


def surge_in_vain(name, *other_hooks, **settings):
    """Returns the world, the leaving instance, and the pod whose replacement never serves."""
    world = World(apps=[app := App(name, 1)], tick=10, drain_timeout_seconds=300, **settings)
    world.run_until(lambda: world.cluster.serving(name))
    (pod,), app.start_seconds = world.cluster.serving(name), 10**6
    world.group.hooks |= {hook.name: hook for hook in other_hooks}
    leaving = leave(world, name)
    world.run_until(lambda: is_orphan(pod))
    return world, leaving, pod


@pytest.mark.parametrize("name", ["solo", "ingress"])
def test_a_surged_pod_stays_while_its_replacement_does_not_serve(name):
    world, leaving, pod = surge_in_vain(name)
    world.run(900)

    assert world.cluster.serving(name) == [pod]
    assert world.hook(leaving).result is None
    assert name == "solo" or world.healthy_in(world.ingress) == {leaving}


def test_a_surged_pod_is_given_up_where_losses_are_accepted():
    world, _, pod = surge_in_vain("solo", on_drain_timeout="terminate")
    world.settle(400)

    assert deleting(pod)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_surged_pod_goes_once_its_deployment_wants_no_pod(is_deleted):
    world, _, pod = surge_in_vain("solo")
    world.cluster.scale("solo", 0)
    world.cluster.apps["solo"].is_deleted = is_deleted
    world.settle(200)

    assert deleting(pod)


@pytest.mark.parametrize("worker_dies", [False, True])
def test_a_surged_pod_is_handed_back_when_its_node_is_retained(worker_dies):
    world, leaving, pod = surge_in_vain("solo", on_drain_timeout="retain")
    world.group.retains = True
    world.mishap_for = lambda what: (
        worker_dies and "CompleteLifecycleAction" in what and not world.crashes and Mishap.KILL
    )
    world.settle()
    world.run(20)

    assert (world.action(leaving).outcome, world.crashes) == (Outcome.RETAINED, worker_dies)
    assert world.cluster.pods_of("solo") == [pod]
    assert (is_orphan(pod), pod["metadata"]["annotations"]) == (False, {})


@pytest.mark.parametrize("outcome", [Outcome.RETAINED, Outcome.BYPASSED])
def test_a_surged_pod_is_handed_back_although_the_first_try_fails(outcome):
    # The node outlives Handover's hook.
    backup = Hook("backup", TERMINATING, 600, "CONTINUE")
    world, leaving, pod = surge_in_vain("solo", backup, on_drain_timeout="retain")
    world.group.retains, mishaps = True, [Mishap.FAIL]
    world.group.tags[BYPASS_TAG] = str(outcome is Outcome.BYPASSED)
    world.mishap_for = lambda what: (
        mishaps and "PATCH" in what and "/pods/" in what and mishaps.pop()
    )
    world.run_until(lambda: not world.action(leaving).is_open)

    assert (world.action(leaving).outcome, mishaps) == (outcome, [])
    assert not is_orphan(pod)


@pytest.mark.parametrize("policy", ["hold", "terminate"])
def test_a_single_replica_outlasts_a_moment_in_which_the_other_nodes_are_cordoned(policy):
    world = World(apps=[App("solo", 1)], tick=5, on_drain_timeout=policy)
    others = [world.node_of(each) for each in set(world.in_service()) - {*world.hosts_of("solo")}]
    serving = watch(world, lambda: world.cluster.count_serving("solo"))
    leave(world, "solo")
    for is_cordoned in (True, False):
        for node in others:
            world.cluster.change(node, {"spec": {"unschedulable": is_cordoned}})
        world.run(90)
    world.settle()

    assert min(serving) == 1
