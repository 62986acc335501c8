"""What `doctor` prints, and what makes it fail."""

import re
from pathlib import Path

import pytest

from handover.model.losses import LossKind
from handover.names import IGNORE_CHECKS
from handover_cli import doctor
from handover_cli.doctor import shutdown
from handover_cli.doctor.apps import App as Workload
from handover_cli.doctor.findings import CHECK_IDS
from handover_cli.doctor.views import Spec, WholePod
from tests.cli.simulated import handover
from tests.doctor.cluster import DoctorCluster, StatefulSet
from tests.doctor.test_verdicts import container, web
from tests.simulation.workloads import App, DaemonSet

ROOT = Path(__file__).parents[2]
ACCEPTING = "transport.lifeCycle.requestAcceptGraceTimeout"


def checks(world, options=""):
    return {finding["check"] for finding in handover(world, f"doctor --json {options}").json}


def test_seventy_workloads_fit_on_a_screen_under_the_verdict():
    apps = [App(f"app-{n}", 1 + n % 2, spec={"containers": [container()]}) for n in range(70)]
    world = DoctorCluster(apps, {app.name: "ingress" for app in apps})
    lines = handover(world, "doctor").out.splitlines()

    assert lines[0] == "A refresh would lose traffic."
    assert lines[1].startswith("A refresh would take 35 Service(s) down")
    assert lines[3] == "Unless it stalls, expect it to take 10 min."
    assert "loses traffic: no-prestop (70)" in lines
    assert lines[-1] == "Notes, which --verbose shows: no-requests (70)."
    assert len(lines) < 24
    assert handover(world, "doctor --verbose").out.count("shop/app-68:") == 3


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
            DoctorCluster([web(1, min_available=1)], {"web": "cluster"}), f"doctor {options}"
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
    waived = web(1, metadata={"annotations": {IGNORE_CHECKS: "no-requests, single-replica"}})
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

    world.group.rebalances, world.account.apis["lambda"].concurrency = True, 100
    assert checks(world) & expected == {"daemon-set-priority"}


@pytest.mark.parametrize(("kind", "can"), [(App, True), (StatefulSet, False)])
def test_only_what_can_surge_is_told_to(kind, can):
    (finding, *_) = handover(
        DoctorCluster([web(1, kind=kind)], {"web": "cluster"}), "doctor --json"
    ).json

    assert ("surge" in finding["fix"]) is can


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (container("/bin/sh", "-c", "sleep 20 && nginx -s quit"), 20),
        (container("sleep", "0.25m"), 15),
        (container("sh", "-c", "sleep 10; /wait-shutdown"), 10),
        (container("sh", "-c", "sleep $DELAY"), None),
        (container("sh", "-c", "while pgrep app; do sleep 1; done"), None),
        (container("kong", "quit", "--wait=15"), 15),
        (
            container(
                env=[{"name": "PROXY_CONFIG", "value": '{"terminationDrainDuration":"25s"}'}]
            ),
            25,
        ),
        (container(image="envoyproxy/envoy"), None),
        (container(args=["--drain-time=60"]), None),
        (container(args=["--shutdown-timeout=60"]), 0),
        (container(sleep=300), 200),
        (container(args=[f"--entryPoints.{name}.{ACCEPTING}=60s" for name in ("web", "tls")]), 60),
        (container(args=[f"--entryPoints.web.{ACCEPTING}=2m30s"]), 150),
        (container(args=[f"--entryPoints.web.{ACCEPTING}=500ms"]), 0.5),
        (container("sh", "-c", "nginx -s quit; sleep 130"), 0),
        (container("sh", "-c", "sleep 5; /usr/sbin/nginx -s quit; sleep 130"), 5),
        (container("sh", "-c", "kill -USR1 1; sleep 130"), None),
        (container("sh", "-c", "touch /tmp/unready; sleep 20"), 20),
    ],
)
def test_how_long_a_container_serves_after_its_eviction(given, seconds):
    spec = {"containers": [given], "terminationGracePeriodSeconds": 200}
    pod = WholePod.model_validate({"metadata": {"name": "web"}, "spec": spec})
    app = Workload("Pod", Spec.model_construct(name="web"), (pod,), True)

    assert shutdown.serves_for(app, None) == seconds


def test_every_check_can_be_ignored_and_is_in_the_manual():
    source = "".join(path.read_text() for path in Path(doctor.__file__).parent.glob("*.py"))
    made = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source)) | {"launch-first", "uncovered-group"}
    manual = (ROOT / "docs" / "doctor.md").read_text()

    assert made | set(LossKind) == set(CHECK_IDS)
    assert [check for check in CHECK_IDS if f"`{check}`" not in manual] == []
