"""What `doctor` prints, and what makes it fail."""

import re
from pathlib import Path

import pytest

from handover.model.losses import LossKind
from handover.names import IGNORE_CHECKS
from handover_cli import doctor
from handover_cli.doctor.findings import CHECK_IDS
from tests.cli.simulated import Simulated, handover
from tests.doctor import charts
from tests.doctor.cluster import DoctorCluster, StatefulSet
from tests.doctor.test_verdicts import UNSURGED, web
from tests.simulation.workloads import App, DaemonSet

ROOT = Path(__file__).parents[2]


def checks(world, options=""):
    return {finding["check"] for finding in handover(world, f"doctor --json {options}").json}


def test_seventy_workloads_fit_on_a_screen_under_the_verdict():
    apps = [App(f"app-{n}", 1 + n % 2, metadata=UNSURGED) for n in range(70)]
    world = DoctorCluster(apps, {app.name: "ingress" for app in apps})
    lines = handover(world, "doctor").out.splitlines()

    assert lines[0] == "A refresh would lose traffic."
    assert lines[1].startswith("A refresh would take 35 Service(s) down")
    assert lines[3] == "Unless it stalls, expect it to take 10 min."
    assert "loses traffic: single-replica (35)" in lines
    assert lines[-1] == "Notes, which --verbose shows: no-requests (70)."
    assert len(lines) < 24
    assert handover(world, "doctor --verbose").out.count("shop/app-68:") == 2


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("", 1),
        ("--fail-on never", 0),
        ("--fail-on loses-data", 0),
        ("--ignore single-replica", 1),
        ("--ignore single-replica,impossible-budget", 0),
        ("--ignore single-replica --fail-on stalls", 1),
        ("--ignore Single-Replica,impossible-budget --fail-on cannot-tell", 0),
        ("--ignore single-replica --ignore impossible-budget --fail-on note", 1),
    ],
)
def test_one_finding_can_be_waived_and_the_rest_still_count(options, code):
    assert (
        handover(
            DoctorCluster([web(1, min_available=1, metadata=UNSURGED)], {"web": "cluster"}),
            f"doctor {options}",
        ).code
        == code
    )


def test_a_misspelt_check_is_refused():
    refused = handover(DoctorCluster([web()], {}), "doctor --ignore single-replicas")

    assert (refused.code, refused.err) == (
        2,
        "There is no check 'single-replicas': write single-replica.",
    )


def test_an_annotation_or_a_tag_waives_checks_for_its_own_object_alone():
    waived = web(
        1,
        kind=charts.Recreated,
        metadata={"annotations": {IGNORE_CHECKS: "no-requests, single-replica"}},
    )
    world = DoctorCluster([waived, App("other", 1)], {"web": "cluster"})
    world.group.launches_suspended = True
    world.group.tags[IGNORE_CHECKS] = "suspended-process"

    subjects = {finding["subject"] for finding in handover(world, "doctor --json").json}
    assert subjects == {"Deployment shop/other"}


def test_what_harms_no_refresh_by_itself_is_still_found():
    world = DoctorCluster([App("api", 2), DaemonSet("logs", has_priority=False)], {})
    world.group.overrides, world.group.spot = [{"InstanceType": "m7g.large"}], True
    world.account.apis["lambda"].concurrency = 10
    expected = {"daemon-set-priority", "no-rebalancing", "lambda-concurrency"}
    assert checks(world) == expected | {"no-requests"}

    world.group.rebalances, world.account.apis["lambda"].concurrency = True, 1000
    assert checks(world) & expected == {"daemon-set-priority"}


@pytest.mark.parametrize(
    ("app", "why", "is_told_to"),
    [
        (web(1, kind=charts.Recreated), "its Deployment's strategy allows no extra pod", True),
        (web(1, has_volume=True), "is ReadWriteOnce", False),
        (web(1, kind=StatefulSet), "it does not belong to a Deployment", False),
    ],
)
def test_a_single_replica_is_told_why_it_cannot_surge(app, why, is_told_to):
    (finding, *_) = handover(DoctorCluster([app], {"web": "cluster"}), "doctor --json").json

    assert why in finding["consequence"]
    assert ("surge" in finding["fix"]) is is_told_to


def test_an_ordinary_cluster_is_refreshed_without_force():
    apps = [App("api", 1), App("shop", 3), App("cart", 1, min_available=1), DaemonSet("edge")]
    world = DoctorCluster(apps, {"api": "ip", "shop": "attached", "cart": "ingress", "edge": "ip"})
    examined = handover(world, "doctor --fail-on cannot-tell")

    assert examined.code == 0
    assert handover(world, "refresh workers --yes").code == 0


def test_the_length_counts_the_wait_for_each_ip_target():
    def length(front):
        apps = [App("web", 12, min_available=11)]
        world = DoctorCluster(apps, {"web": front}, propagation_seconds=120)
        return doctor.diagnose(Simulated(world), None, None).seconds[0]

    # Four pods share a node, and their budget makes the last wait for the other three.
    assert length("ip") - length("ingress") == 3 * 120


def test_every_check_can_be_ignored_and_is_in_the_manual():
    source = "".join(path.read_text() for path in Path(doctor.__file__).parent.glob("*.py"))
    made = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source)) | {"launch-first", "uncovered-group"}
    manual = (ROOT / "docs" / "doctor.md").read_text()

    assert made | set(LossKind) == set(CHECK_IDS)
    assert [check for check in CHECK_IDS if f"`{check}`" not in manual] == []
