"""`handover refresh` and `handover replace`, in virtual time."""

import pytest

from handover.errors import Unavailable
from handover.model.action import Outcome
from handover_lab.aws.groups import AutoScalingGroup
from tests.cli.simulated import Simulated, handover
from tests.simulation.helpers import vault, watch
from tests.simulation.layouts import Layout
from tests.simulation.world import World

GO = "--force --yes --json"
MIXED = [{"InstanceType": "m7g.large"}, {"InstanceType": "m6g.large"}]


def versions(group):
    return sorted(member.version for member in group.having("InService"))


def break_version(world, version):
    def choose_image():
        world.image["joins"] = world.group.launch_version != version

    world.meddlers.append(choose_image)


def outdated(world):
    return handover(world, "status --json").json["groups"][0]["outdated"]


def test_groups_are_refreshed_in_order_with_each_change_printed_and_a_summary():
    world = Layout(gpus=1)
    old = world.node_name(world.in_service()[0])
    both = watch(world, lambda: all(group.refresh for group in world.groups))
    done = handover(world, "refresh gpu workers --force --yes")

    assert (done.code, any(both)) == (0, False)
    assert world.groups[1].refreshes[0].started_at < world.group.refreshes[0].started_at
    assert f"{old} terminate done: Drained: targets, pods and volumes have left" in done.err
    assert "warms each batch up for 10 s, up to 30 s in all" in done.err
    for words in (
        "# Refresh of `gpu`: Successful",
        "Nodes: 1 replaced",
        "Nodes: 3 replaced",
        "The slowest waits:",
    ):
        assert words in done.out


def test_a_bad_image_is_rolled_back_with_handovers_reason_and_no_later_group_begins():
    world = Layout(gpus=1, launch_timeout_seconds=60)
    world.group.overrides = MIXED
    break_version(world, "2")
    failed = handover(world, f"refresh --all --template-version 2 {GO}")
    (refresh,) = failed.json["refreshes"]

    assert (failed.code, failed.json["status"]) == (1, "RollbackSuccessful")
    assert "Handover stopped it: the launch of" in failed.json["reason"]
    assert "launch join: waiting for instance" in failed.err
    assert (refresh["replaced"], failed.json["not_started"]) == (0, ["gpu"])
    assert refresh["warnings"][0]["text"].startswith("AbandonedLaunch: gave up waiting")
    assert versions(world.group) == ["1"] * 3
    desired = world.group.refreshes[0].desired_configuration["MixedInstancesPolicy"]
    assert desired["LaunchTemplate"]["Overrides"] == MIXED


def test_a_canary_pauses_and_the_users_alarm_rolls_it_back():
    world = World(nodes=4, tick=2)

    def go_off():
        refresh = world.group.refresh
        if refresh and refresh.paused_at and world.now > refresh.paused_at + 200:
            world.autoscaling.raised_alarms.add("errors")

    world.meddlers.append(go_off)
    most = watch(world, lambda: versions(world.group).count("2"))
    options = "--template-version 2 --canary 25 --bake 300 --alarm errors --warmup 0"
    failed = handover(world, f"refresh workers {options} {GO}")

    assert (failed.json["status"], failed.json["reason"]) == (
        "RollbackSuccessful",
        "Alarm errors went off.",
    )
    assert (max(most), versions(world.group)) == (1, ["1"] * 4)


def test_a_retry_follows_what_is_under_way_and_then_replaces_only_what_is_outdated():
    world = World(nodes=4, tick=2)
    command = f"refresh workers --template-version 2 --outdated --canary 50 --bake 900 {GO}"
    late = handover(world, f"{command} --timeout 500")
    assert (late.code, late.json["status"], outdated(world)) == (1, "InProgress", 2)
    assert handover(world, f"{command} --timeout 20").json["id"] == late.json["id"]
    assert "is not to version 3" in handover(world, f"{command} --template-version 3").err

    cancelled = handover(world, "refresh --all --cancel --yes --json")
    assert (cancelled.code, cancelled.json["status"]) == (0, "Cancelled")
    done = handover(world, f"refresh workers --template-version 2 --outdated {GO}")
    assert (done.code, done.json["refreshes"][0]["replaced"], outdated(world)) == (0, 2, 0)
    assert handover(world, "refresh workers --cancel").out == "No refresh is under way.\n"


def test_status_knows_what_latest_stands_for():
    world = World()
    world.group.template_version = "$Latest"
    assert outdated(world) == 0
    world.group.latest_version = "2"
    assert outdated(world) == 3
    world.down = {"ec2"}
    assert outdated(world) is None


@pytest.mark.parametrize(("choice", "replaced"), [("replace", 3), ("skip", 2)])
def test_protected_instances(choice, replaced):
    world = World(tick=2)
    world.member(world.in_service()[0]).protected = True
    done = handover(world, f"refresh workers --protected {choice} {GO}")

    assert (done.code, done.json["refreshes"][0]["replaced"]) == (0, replaced)
    assert "scale-in-protection" not in done.err


def test_an_alarm_that_is_already_raised_keeps_the_refresh_from_starting():
    world = World(tick=2)
    world.autoscaling.raised_alarms.add("rollback")
    refused = handover(world, f"refresh workers --template-version 2 {GO}")

    assert (refused.code, world.group.refreshes) == (2, [])
    assert "Alarm rollback is in the ALARM state" in refused.err


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ("", "either some groups or --all"),
        ("workers gone", "no Auto Scaling group named gone"),
        ("workers other --template-version 2", "different launch templates"),
        ("workers other --outdated", "chooses instance types by their attributes"),
        ("workers --max-failures 0", "give a URL to --probe"),
        ("workers --probe shop.example", "Give --probe a URL such as"),
        ("workers --probe http://127.0.0.1:9/?key=x --force", "http://127.0.0.1:9/ fails already"),
        ("workers --fail-on note --ignore no-prestop", "waive a check with --ignore"),
    ],
)
def test_what_cannot_work_is_refused_before_any_group_begins(options, sentence):
    world = World()
    by_attributes = [{"InstanceRequirements": {}}]
    world.autoscaling.add(AutoScalingGroup("other", template_id="lt-9", overrides=by_attributes))
    (connection := Simulated(world)).also_lists("other", "gone")
    refused = handover(world, f"refresh {options} --yes", connection=connection)

    assert (refused.code, world.group.refreshes) == (2, [])
    assert sentence in refused.err


class CustomNames(World):
    node_prefix = "worker-"


@pytest.mark.parametrize("kind", [World, CustomNames])
def test_a_node_is_replaced_by_its_name_and_is_then_already_drained(kind):
    world = kind(tick=2)
    name = world.node_name(instance_id := world.in_service()[0])
    done = handover(world, f"replace node/{name} --yes --json")

    assert (done.code, done.json["status"], done.json["replaced"]) == (0, "Replaced", 1)
    assert (world.action(instance_id).outcome, len(world.in_service())) == (Outcome.DRAINED, 3)
    for command in ("replace", "status", "plan", "release", "replay --instance"):
        again = handover(world, f"{command} {name}")
        assert "already drained" in again.out + again.err


def test_a_replacement_that_is_forced_or_cannot_be_spared_says_so():
    world = World(
        nodes=4, apps=[vault()], drain_timeout_seconds=120, on_drain_timeout="terminate", tick=2
    )
    stuck = world.hosts_of("vault")[0]
    world.group.launches_suspended = True
    assert "Launch process suspended" in handover(world, f"replace {stuck} --yes").err

    world.group.launches_suspended = False
    assert (
        handover(world, f"replace {stuck} --yes --timeout 30 --json").json["status"] == "InProgress"
    )
    forced = handover(world, f"replace {stuck}")
    assert (forced.code, f"{stuck}: ForcedDrain" in forced.out) == (1, True)


def test_a_stuck_node_is_released_by_its_name_with_the_cluster_and_the_table_down():
    world = World(nodes=4, apps=[vault()], tick=2)
    world.terminate(stuck := world.hosts_of("vault")[0])
    world.run(30)
    world.down = {"cluster", "dynamodb"}

    assert handover(world, f"release {world.node_name(stuck)} --yes").out == f"{stuck} released\n"


class WithoutTheTable(Simulated):
    """As a role that was made for 0.1.0, whose `refresh` did not read it."""

    def call(self, service, operation, /, **parameters):
        if service == "dynamodb":
            raise Unavailable("no dynamodb:Query", "AccessDeniedException")
        return super().call(service, operation, **parameters)


@pytest.mark.parametrize("joins", [True, False])
def test_a_forced_refresh_is_followed_to_its_end_without_the_table(joins):
    world = World(tick=2, launch_timeout_seconds=120)
    world.image["joins"] = joins
    ended = handover(world, f"refresh workers {GO}", connection=WithoutTheTable(world))

    assert (ended.code, ended.err.count("Cannot read what happens")) == (1, 1)
    assert (ended.json["status"] == "Successful") is joins
    assert ended.json["refreshes"][0]["recovery_checked"] is False


def test_without_the_table_the_summary_says_that_it_is_incomplete():
    world = World(tick=2)
    ended = handover(world, "refresh workers --force --yes", connection=WithoutTheTable(world))

    assert (ended.code, "This report is incomplete" in ended.out) == (1, True)


def test_a_retained_node_is_never_called_replaced():
    settings = {"drain_timeout_seconds": 120, "on_drain_timeout": "retain"}
    world = World(nodes=4, apps=[vault()], tick=2, **settings)
    world.group.retains = True
    world.terminate(stuck := world.hosts_of("vault")[0], shrink=False)
    command = f"replace {stuck} --yes --json"

    for ended in (handover(world, command), handover(world, command)):
        assert (ended.code, ended.json["status"]) == (1, Outcome.RETAINED)


def test_a_later_group_that_cannot_begin_does_not_lose_the_summary_of_those_before():
    world = Layout(gpus=1, tick=2)

    def go_off():
        if world.group.refreshes and world.group.refreshes[0].status == "Successful":
            world.autoscaling.raised_alarms.add("errors")

    world.meddlers.append(go_off)
    stopped = handover(world, f"refresh workers gpu --alarm errors {GO}")

    assert (stopped.code, "Cannot start the refresh of gpu" in stopped.err) == (1, True)
    assert (stopped.json["refreshes"][0]["replaced"], stopped.json["not_started"]) == (3, ["gpu"])


def test_a_retry_does_not_pause_for_a_group_that_is_done():
    world = World(tick=2)
    done = handover(world, f"refresh workers --template-version 1 --outdated --bake 900 {GO}")

    assert (done.code, done.json["refreshes"][0]["seconds"] < 60) == (0, True)
    assert "No instance of workers is outdated." in done.err


def test_a_forced_replacement_does_not_wait_for_a_launch_that_cannot_come():
    world = World(nodes=4, tick=2)
    world.group.launches_suspended = True
    done = handover(world, f"replace {world.in_service()[0]} --timeout 900 {GO}")

    assert (done.code, done.json["status"]) == (1, "NotReplaced")
