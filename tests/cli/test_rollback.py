"""Rolling back, by hand or for a failed probe, and the way back from a roll that ends part-way."""

import pytest

from handover.errors import Unavailable
from handover_cli import probe
from tests.cli.simulated import Simulated, handover
from tests.cli.test_refresh import GO, versions
from tests.simulation.images import CHANGES, OLD_IMAGE, SUBJECT
from tests.simulation.layouts import Layout
from tests.simulation.workloads import App
from tests.simulation.world import LAUNCH_FIRST, World

CANARY = "--canary 25 --bake 3000 --warmup 0"
PROBE = "--probe http://127.0.0.1:9/"


@pytest.fixture
def world():
    return World(nodes=4, tick=2)


@pytest.fixture
def bad_canary(world, monkeypatch):
    """The probe keeps the world's time, and fails while a node of version 2 is in service."""

    def in_virtual_time(self):
        world.meddlers.append(lambda: self._send(self.urls[0]) if self.urls else None)

    monkeypatch.setattr(probe.Probe, "_pace", in_virtual_time)
    monkeypatch.setattr(probe, "_fetch", lambda _: 502 if "2" in versions(world.group) else 200)


def refusing_rollback(world, code):
    class Refusing(Simulated):
        def call(self, service, operation, /, **parameters):
            if operation == "RollbackInstanceRefresh":
                raise Unavailable(f"{code}: no", code)
            return super().call(service, operation, **parameters)

    return Refusing(world)


def pause_at_the_canary(world, options="--template-version 2"):
    return handover(world, f"refresh workers {options} {CANARY} --timeout 400 {GO}")


def named(world, version, group=None):
    members = (group or world.group).having("InService")
    return [
        {"instance_id": member.id, "node": world.node_name(member.id)}
        for member in members
        if member.version == version
    ]


def go_back(world, refresh):
    for command in refresh["way_back"]["commands"]:
        done = handover(world, f"{command.removeprefix('handover ')} --yes")
        assert done.code == 0, done.err


@pytest.mark.usefixtures("bad_canary")
def test_a_canary_that_fails_the_probe_is_rolled_back(world):
    options = f"--template-version 2 {CANARY} {PROBE} --rollback-on-probe-failure"
    failed = handover(world, f"refresh workers {options} {GO}")
    (refresh,) = failed.json["refreshes"]

    assert (failed.code, refresh["status"]) == (1, "RollbackSuccessful")
    assert "probe request(s) failed, and a rollback was started" in refresh["reason"]
    assert versions(world.group) == ["1"] * 4
    assert (refresh["on_new_version"], refresh["way_back"]) == ([], None)


@pytest.mark.usefixtures("bad_canary")
@pytest.mark.parametrize("code", [None, "AccessDenied", "IrreversibleInstanceRefresh"])
def test_a_canary_that_stays_is_named_with_a_way_back_that_works(world, code):
    how = "--rollback-on-probe-failure" if code else "--max-failures 0"
    command = f"refresh workers --template-version 2 {CANARY} {PROBE} {how} {GO}"
    failed = handover(world, command, connection=refusing_rollback(world, code))
    (refresh,) = failed.json["refreshes"]

    assert (failed.code, refresh["status"]) == (1, "Cancelled")
    assert (f"so it was cancelled instead ({code}" in refresh["reason"]) is bool(code)
    assert refresh["on_new_version"] == named(world, "2") != []
    go_back(world, refresh)
    assert versions(world.group) == ["1"] * 4


@pytest.mark.parametrize(
    ("version", "options", "sentence"),
    [
        ("1", PROBE, "only a refresh with --template-version"),
        ("$Latest", f"--template-version 2 {PROBE}", "is $Latest, and has to be a number"),
        ("2", f"--template-version 2 --outdated {PROBE}", "already set to version 2"),
        ("1", "--template-version 2", "give a URL to --probe"),
    ],
)
def test_the_option_is_refused_where_aws_could_not_roll_back(world, version, options, sentence):
    world.group.template_version = version
    refused = handover(world, f"refresh workers {options} --rollback-on-probe-failure {GO}")

    assert (refused.code, world.group.refreshes, sentence in refused.err) == (2, [], True)


@pytest.mark.usefixtures("bad_canary")
def test_but_not_for_a_group_that_a_retried_job_has_already_done(world):
    options = f"--template-version 1 --outdated {PROBE} --rollback-on-probe-failure"
    done = handover(world, f"refresh workers {options} {GO}")

    assert (done.code, done.json["refreshes"][0]["way_back"]) == (0, None)


def test_after_a_timeout_the_way_back_is_a_rollback(world):
    (refresh,) = pause_at_the_canary(world).json["refreshes"]

    assert refresh["on_new_version"] == named(world, "2") != []
    assert refresh["way_back"]["commands"] == ["handover refresh workers --rollback"]
    assert handover(world, "refresh workers --rollback", stdin="n\n").code == 2
    assert world.group.refresh.status == "InProgress"
    go_back(world, refresh)
    assert versions(world.group) == ["1"] * 4
    late = handover(world, "refresh workers --rollback --yes")
    assert (late.code, "cannot roll back one that has ended" in late.err) == (2, True)


def test_a_rollback_that_is_denied_cancels_and_prints_the_nodes_and_the_way_back(world):
    pause_at_the_canary(world)
    command = "refresh workers --rollback --yes --stack Other --region eu-west-1 --cluster shop"
    ended = handover(world, command, connection=refusing_rollback(world, "AccessDenied"))
    (node,) = named(world, "2")

    assert (ended.code, "Cause: `AWS would not roll it back" in ended.out) == (1, True)
    assert ended.out.endswith(
        f"1 node(s) are on version 2: `{node['node']}`.\n\nTo go back to version 1:\n\n"
        "    handover refresh workers --template-version 1 --outdated --cluster shop --stack Other"
        " --region eu-west-1\n\n"
    )


def test_a_rollback_that_fails_names_what_it_left(world):
    pause_at_the_canary(world)

    def fail():
        if (refresh := world.group.refreshes[0]).status == "RollbackInProgress":
            refresh.status, refresh.reason = "RollbackFailed", "No capacity."

    world.group.launches_suspended = True
    world.meddlers.append(fail)
    ended = handover(world, "refresh workers --rollback --yes --json")

    assert (ended.code, "The rollback failed: No capacity." in ended.json["reason"]) == (1, True)
    assert ended.json["refreshes"][0]["on_new_version"] == named(world, "2") != []


@pytest.mark.parametrize("version", ["2", "$Latest"])
def test_a_group_that_was_changed_first_goes_back_to_the_version_of_its_nodes(world, version):
    world.group.template_version, world.group.latest_version = version, "2"
    (refresh,) = pause_at_the_canary(world, "--outdated").json["refreshes"]
    for option in ("--rollback", f"{PROBE} --rollback-on-probe-failure"):
        refused = handover(world, f"refresh workers {option} --yes")
        assert (refused.code, world.group.refresh.status) == (2, "InProgress")

    assert refresh["on_new_version"] == named(world, "2") != []
    go_back(world, refresh)
    assert (versions(world.group), world.group.template_version) == (["1"] * 4, "1")


def test_with_an_ami_from_ssm_the_way_back_has_no_option_that_aws_refuses(world):
    world.group.has_image_parameter, old = True, set(world.in_service())
    pause_at_the_canary(world, "")
    (refresh,) = handover(world, f"refresh workers --cancel {GO}").json["refreshes"]

    listed = {node["instance_id"] for node in refresh["on_new_version"]}
    assert listed == set(world.in_service()) - old != set()
    assert "the AMI that it had" in refresh["way_back"]["note"]
    go_back(world, refresh)


def test_a_roll_that_stops_between_groups_names_the_nodes_of_those_that_finished():
    world = Layout(gpus=1, tick=2)

    def go_off():
        if world.group.template_version == "2":
            world.autoscaling.raised_alarms.add("errors")

    world.meddlers.append(go_off)
    options = "--template-version 2 --bake 0 --alarm errors"
    stopped = handover(world, f"refresh workers gpu {options} {GO}")
    (refresh,) = stopped.json["refreshes"]

    assert (refresh["status"], stopped.json["not_started"]) == ("Successful", ["gpu"])
    assert (refresh["on_new_version"], refresh["new_version"]) == (named(world, "2"), 2)
    go_back(world, refresh)
    assert versions(world.group) == ["1"] * 3


@pytest.mark.parametrize(("fault", "stays"), [("crash loop", True), ("lost label", False)])
def test_the_way_back_works_after_handover_has_stopped_a_bad_image(fault, stays):
    change = CHANGES[fault]
    subject = App(SUBJECT, 3, **change.subject)
    world = Layout(apps=[subject, *change.apps()], image=OLD_IMAGE, tick=10)
    world.run_until(lambda: world.cluster.count_serving(SUBJECT) == 3)
    world.images["2"], world.group.template_version = change.image, "2"
    failed = handover(world, f"refresh workers --outdated {GO}")
    (refresh,) = failed.json["refreshes"]

    assert (failed.code, refresh["status"]) == (1, "Cancelled")
    assert (refresh["on_new_version"], bool(named(world, "2"))) == (named(world, "2"), stays)
    go_back(world, refresh)
    assert world.group.template_version == "1"
    assert (versions(world.group), world.cluster.count_serving(SUBJECT)) == (["1"] * 3, 3)


@pytest.mark.parametrize(
    ("option", "code", "status"),
    [("", 0, "Successful"), ("--cancel", 0, "Cancelled"), ("--rollback", 1, "Cancelled")],
)
def test_a_refresh_that_has_yet_to_start_is_followed_or_cancelled(world, option, code, status):
    world.group.refresh_pending_seconds = 60
    refresh = world.autoscaling.start_refresh(world.group, LAUNCH_FIRST, "2")
    refresh.desired_configuration = {
        "LaunchTemplate": {"LaunchTemplateId": world.group.template_id, "Version": "2"}
    }

    ended = handover(world, f"refresh workers {option} --yes --json")

    assert (ended.code, ended.json["refreshes"][0]["status"]) == (code, status)
    assert refresh.has_started == (status == "Successful")
