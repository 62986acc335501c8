"""The simulated controllers, kubelets and images behave as the real ones do."""

import pytest

from tests.simulation.autoscaler import Autoscaler
from tests.simulation.helpers import watch
from tests.simulation.kubelet import Failure
from tests.simulation.living import Canary, RollingUpdate, flap
from tests.simulation.workloads import App, Rollout, StatefulSet
from tests.simulation.world import World


def test_a_crash_looping_sidecar_is_seen_both_running_and_backing_off():
    app = App("api", 1, has_sidecar=True, fails=lambda pod: Failure.SIDECAR_CRASH_LOOP)
    world = World(1, apps=[app], tick=5)
    status = world.cluster.pods_of("api")[0]["status"]
    seen = watch(world, lambda: status["initContainerStatuses"][0])
    world.run(120)

    assert {state for sidecar in seen for state in sidecar["state"]} == {"running", "waiting"}
    assert seen[-1]["restartCount"] == 3
    assert status["containerStatuses"][0]["ready"]
    assert status["conditions"][0]["message"] == "containers with unready status: [proxy]"


def mark_unready(world, pod):
    patch = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    path = f"/api/v1/namespaces/shop/pods/{pod['metadata']['name']}/status"
    assert world.cluster.request("PATCH", path, {}, patch).ok


def try_eviction(world, pod, **preconditions):
    path = f"/api/v1/namespaces/shop/pods/{pod['metadata']['name']}/eviction"
    options = {"dryRun": ["All"], "preconditions": preconditions}
    return world.cluster.request("POST", path, {}, {"deleteOptions": options}).status


def test_a_kubelet_restores_its_ready_condition_which_changes_the_pods_version():
    world = World(1, apps=[App("api", 1)])
    (pod,) = world.cluster.serving("api")
    mark_unready(world, pod)
    version = pod["metadata"]["resourceVersion"]
    assert not world.cluster.serving("api")
    assert try_eviction(world, pod, resourceVersion=version) == 201
    world.run(10)

    assert world.cluster.serving("api") == [pod]
    assert try_eviction(world, pod, resourceVersion=version) == 409


@pytest.mark.parametrize(("always_allows", "status"), [(True, 201), (False, 429)])
def test_a_budget_notices_an_unready_pod_late_and_then_goes_by_its_policy(always_allows, status):
    world = World(1, apps=[App("api", 3, min_available=2, evicts_unready=always_allows)], tick=2)
    world.promises.stops_at_first = False
    first, second, third = world.cluster.serving("api")
    mark_unready(world, first)
    assert try_eviction(world, second) == 201
    mark_unready(world, second)
    world.tick()

    assert [try_eviction(world, pod) for pod in (first, third)] == [status, 429]


def test_a_stateful_set_reuses_a_name_once_the_old_pod_has_gone():
    world = World(1, apps=[StatefulSet("db", 2, stop_seconds=20)], tick=2)
    old = world.cluster.pods["db-0"]
    world.cluster.delete(old, 30)
    world.run(16)
    assert world.cluster.pods["db-0"] is old
    world.run(16)

    assert world.cluster.pods["db-0"]["metadata"]["uid"] != old["metadata"]["uid"]
    assert world.cluster.count_serving("db") == 2


def test_a_deleted_workload_loses_its_pods_and_is_not_found():
    world = World(1, apps=[App("api", 3)], tick=5)
    world.cluster.delete_workload("api")
    world.run(15)
    answer = world.cluster.request("GET", "/apis/apps/v1/namespaces/shop/deployments/api", {}, None)

    assert (world.cluster.pods_of("api"), answer.status) == ([], 404)


def test_an_autoscaler_brings_one_node_for_a_pending_pod():
    world = World(1, apps=[App("large", 1, millicores=12_000)], tick=5)
    autoscaler = Autoscaler(world, resources={"cpu": "16"})
    world.run(300)

    assert world.hosts_of("large") == autoscaler.instance_ids != []


def test_a_node_boots_from_the_image_of_its_launch_template_version():
    world = World(1, tick=5)
    world.images["2"] = {"labels": {"new": "yes"}}
    world.group.template_version = "2"
    new = world.launch()
    world.group.template_version = "1"
    old = world.launch()
    world.run(10)

    assert ["new" in world.node_of(i)["metadata"]["labels"] for i in (new, old)] == [True, False]


def test_a_pod_that_crashes_late_shows_when_it_ran_and_when_it_turned_unready():
    world = World(1, apps=[app := App("api", 0)], tick=5)
    late = {"failure": lambda of: of is app and Failure.CRASH_LOOP, "fails_after": 300}
    world.cluster.bad_images = dict.fromkeys(world.cluster.nodes, world.image | late)
    app.replicas = 1
    world.run_until(lambda: world.cluster.serving("api"))
    status, ready_at = world.cluster.serving("api")[0]["status"], world.now
    world.run_until(lambda: not world.cluster.serving("api"))
    (container,) = status["containerStatuses"]
    run = container["lastState"]["terminated"]

    assert status["conditions"][0]["lastTransitionTime"] == world.now == ready_at + 300
    assert (run["startedAt"], run["finishedAt"]) == (status["startTime"], world.now)
    assert container["restartCount"] == 0
    world.run(10)
    (container,) = status["containerStatuses"]
    assert (container["restartCount"], container["state"]["running"]["startedAt"]) == (1, world.now)

    world.cluster.bad_images = {}
    world.run(5)
    assert world.cluster.serving("api")[0]["status"]["containerStatuses"][0]["restartCount"] == 1


def test_a_flapping_pod_is_never_restarted():
    world = World(1, apps=[App("api", 2)], tick=10)
    world.run(10)
    flap(world, "api", up=20, down=20)
    serving = watch(world, lambda: world.cluster.count_serving("api"))
    world.run(70)
    status = world.cluster.pods_of("api")[-1]["status"]

    assert serving == [2, 2, 1, 1, 2, 2, 1]
    assert status["containerStatuses"][0]["state"] == {
        "running": {"startedAt": status["startTime"]}
    }


def test_a_full_quota_admits_a_replacement_only_once_the_old_pod_has_gone():
    world = World(1, apps=[App("api", 2, quota=2, stop_seconds=20)], tick=5)
    world.cluster.delete(world.cluster.serving("api")[0], 30)
    pods = watch(world, lambda: len(world.cluster.pods_of("api")))
    world.run(40)

    assert (max(pods), world.cluster.count_serving("api")) == (2, 2)


def test_a_rolling_update_keeps_within_its_bounds_and_its_deployment_keeps_its_size():
    world = World(1, apps=[App("api", 8)], tick=5)
    (update := RollingUpdate(world, "api")).release()
    path = "/apis/apps/v1/namespaces/shop/deployments/api"
    wanted = watch(world, lambda: world.cluster.request("GET", path, {}, None).body["spec"])
    serving = watch(world, update.count_serving)
    pods = watch(world, lambda: sum(app.replicas for app in update.sets))
    world.run(90)

    assert [world.cluster.count_serving(app.name) for app in update.sets] == [0, 8]
    assert (min(serving), {spec["replicas"] for spec in wanted}) == (6, {8})
    assert max(pods) <= 10


def test_a_canary_takes_over_step_by_step():
    world = World(1, apps=[Rollout("api", 4)], tick=5)
    canary, sizes = Canary(world, "api"), []
    for _ in range(5):
        canary.step()
        world.run(20)
        sizes.append([world.cluster.count_serving(app.name) for app in canary.sets])

    assert sizes == [[3, 1], [2, 2], [1, 3], [0, 4], [0, 3, 1]]
