"""`doctor` on manifests as charts, injectors and operators really write them."""

from unittest.mock import patch

from handover.model.objects import Service
from handover_cli.doctor.views import Budget
from tests.cli.simulated import handover
from tests.doctor.cluster import DoctorCluster
from tests.doctor.test_verdicts import UNSURGED, WHOLE_GROUP, web
from tests.simulation.workloads import App, Job


def said(world):
    findings = handover(world, "doctor --json").json
    return {(f["severity"], f["check"]) for f in findings if f["severity"] != "note"}


def test_a_route_that_matches_on_a_grpc_service_is_read():
    world = DoctorCluster([web(1, metadata=UNSURGED)], {"web": "route"})
    route = world.cluster.lists["httproutes"].pop()
    route["spec"]["rules"][0]["matches"] = [{"method": {"service": "shop.Cart", "method": "Get"}}]
    world.cluster.lists["grpcroutes"].append(route)

    assert said(world) == {("loses traffic", "single-replica")}


def test_a_job_that_shares_its_charts_labels_is_not_taken_for_a_server():
    world = DoctorCluster([web(), Job("migrate", labels={"app": "web"})], {"web": "cluster"})

    assert said(world) == {("cannot tell", "job-too-long")}  # Nothing would retry it.


def test_pods_that_once_flapped_are_not_taken_for_slow_starters():
    world = DoctorCluster([web(6, min_available=5)], {})
    WHOLE_GROUP(world)
    for pod in world.cluster.pods_of("web"):
        pod["metadata"]["creationTimestamp"] -= 7 * 24 * 3600

    assert said(world) == set()


def test_a_selector_is_tried_only_on_the_pods_that_have_its_labels():
    apps = [App(f"app-{n}", 2, min_available=1) for n in range(40)]
    world = DoctorCluster(apps, {app.name: "ingress" for app in apps})
    with (
        patch.object(Service, "selects", autospec=True, side_effect=Service.selects) as selects,
        patch.object(Budget, "selects", autospec=True, side_effect=Budget.selects) as covers,
    ):
        said(world)

    assert selects.call_count + covers.call_count < 10 * len(world.cluster.pods)
