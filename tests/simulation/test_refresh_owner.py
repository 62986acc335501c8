"""What counts against a refresh, and what follows a stop."""

import pytest

from handover.model.action import Outcome
from handover.names import BYPASS_TAG
from tests.cli.simulated import handover
from tests.simulation.helpers import put_on_first_node, vault, watch
from tests.simulation.images import SUBJECT
from tests.simulation.kubelet import Failure
from tests.simulation.refreshes import STYLES, ImageCase, begin_image
from tests.simulation.workers import WIRING, Mishap, Process
from tests.simulation.workloads import App
from tests.simulation.world import LAUNCH_FIRST, World

HOUR = 3600
WATCHED = LAUNCH_FIRST | {"AlarmSpecification": {"Alarms": [WIRING.rollback_alarm]}}
STOPS = ("CancelInstanceRefresh", "RollbackInstanceRefresh")


def refresh_to(world, version, preferences=LAUNCH_FIRST, **image):
    world.images[version], world.group.latest_version = image, version
    template = {"LaunchTemplateId": world.group.template_id, "Version": version}
    request = {"AutoScalingGroupName": world.group.name, "Preferences": preferences}
    request["DesiredConfiguration"] = {"LaunchTemplate": template}
    world.account.call("autoscaling", "StartInstanceRefresh", request)
    return world.group.refresh


def update_stack(world, version, **image):
    """As CloudFormation does it, in either direction."""
    world.images[version] = image
    world.group.template_version = world.group.latest_version = version
    return until_stopped(world, world.refresh(LAUNCH_FIRST | {"SkipMatching": True}))


def until_stopped(world, refresh):
    world.run_until(lambda: refresh.status not in ("Pending", "InProgress"), 3 * HOUR)
    return refresh


def crashes(name):
    return lambda app: app.name == name and Failure.CRASH_LOOP


@pytest.mark.parametrize("boot_seconds", [2, 700], ids=["hook before it", "hook during it"])
def test_an_earlier_bad_launch_does_not_stop_the_refresh_that_mends_it(boot_seconds):
    world = World(tick=5)
    world.group.warmup_seconds, world.images["1"] = 300, {"joins": False}
    world.group.boot_seconds = boot_seconds
    bad = world.launch()
    world.run(600)
    refresh = refresh_to(world, "2", WATCHED)
    world.run_until(lambda: world.hook(bad))
    world.group.boot_seconds = 2

    assert until_stopped(world, refresh).status == "Successful"
    assert world.actions(bad)[0].outcome is Outcome.ABANDONED


def test_an_image_that_never_joins_is_stopped_at_its_first_launch():
    world = World(tick=5)
    refresh = update_stack(world, "2", joins=False)

    assert (refresh.status, world.count("AbandonedLaunch")) == ("Cancelled", 1)
    assert refresh.ended_at - refresh.started_at < 960


def test_one_bad_instance_among_good_ones_stops_nothing():
    world = World(tick=5)
    refresh = world.refresh()
    world.run_until(lambda: world.count("Launched"))
    world.image["joins"] = False
    world.run_until(lambda: len(world.booted_from) == 5)
    world.image["joins"] = True

    assert until_stopped(world, refresh).status == "Successful"
    assert world.count("AbandonedLaunch") == 1


def test_under_bypass_nothing_is_decided():
    world, refresh = begin_image(ImageCase("crash loop", nodes=4))
    world.run_until(lambda: world.cluster.evictions)
    world.run(30)
    world.group.tags[BYPASS_TAG], world.group.warmup_seconds = "true", 300
    world.promises.stops_at_first = False  # Auto Scaling now takes nodes that nobody has drained.
    world.run(60)
    calls, removals = len(world.calls), world.cluster.removals
    cordons = watch(
        world, lambda: {n for n, v in world.cluster.nodes.items() if "unschedulable" in v["spec"]}
    )
    world.run(1200)

    assert [call[2] for call in world.calls[calls:] if call[2] in STOPS] == []
    assert world.cluster.removals == removals
    assert set().union(*cordons) <= cordons[0]
    assert refresh.status in ("InProgress", "Successful")


def test_a_frozen_control_plane_is_not_blamed_on_the_image():
    world = World(apps=[App("api", 3, start_seconds=60)], tick=5)
    world.run(80)
    refresh = refresh_to(world, "2")
    world.run_until(lambda: world.cluster.count_serving("api") < 3)
    world.run(30)
    starting = [pod for pod in world.cluster.pods.values() if pod.get("starts_at", 0) > world.now]
    for pod in starting:
        pod["starts_at"] += 660
    world.down = {"cluster"}
    world.run(660)
    world.down = set()

    assert starting
    assert until_stopped(world, refresh).status == "Successful"


def test_a_group_that_terraform_has_changed_first_is_not_rolled_back_to_the_same_version():
    world = World(apps=[App("api", 3)], tick=10)
    world.group.template_version = "2"
    refresh = refresh_to(world, "2", LAUNCH_FIRST | {"AutoRollback": True}, failure=crashes("api"))

    assert until_stopped(world, refresh).status == "Cancelled"


@pytest.mark.parametrize("style", list(STYLES)[:2])
def test_the_runbooks_way_back_starts_while_a_drain_keeps_a_last_pod(style):
    world, refresh = begin_image(ImageCase("failing readiness", style=style, can_roll_back=False))
    until_stopped(world, refresh)
    serving = watch(world, lambda: world.cluster.count_serving(SUBJECT))
    world.run(120)
    ended = handover(world, "refresh workers --template-version 1 --outdated --yes")

    assert (ended.code, world.group.refreshes[0].status) != (2, "Cancelled")
    assert world.group.refreshes[0] is not refresh
    assert min(serving) > 0


def test_after_a_blocked_drain_the_surplus_node_is_withdrawn_without_an_alarm():
    world = World(apps=[vault()], tick=5, drain_timeout_seconds=1800, on_drain_timeout="terminate")
    put_on_first_node(world, "vault")
    world.autoscaling.unknowns = type(world.autoscaling.unknowns)(refresh_waits_for_hooks=True)
    refresh = until_stopped(world, world.refresh())
    staying = set(world.in_service())
    world.run(600)

    assert (refresh.status, set(world.in_service())) == ("Cancelled", staying)
    assert not world.group.having("Pending:Wait")
    assert world.count("AbandonedLaunch") == 0
    assert "vault" in Process(world).services.state.refresh("workers", refresh.id).stop.why


@pytest.mark.parametrize("after", [5, 16], ids=["still booting", "nearly healthy"])
def test_a_launch_is_withdrawn_when_a_person_cancels_its_refresh(after):
    world = World()
    old, refresh = world.in_service(), world.refresh()
    world.run_until(lambda: world.group.having("Pending:Wait"))
    world.run(after - 4)
    world.account.call("autoscaling", "CancelInstanceRefresh", {"AutoScalingGroupName": "workers"})
    world.settle()

    assert (refresh.status, world.in_service()) == ("Cancelled", old)


def test_a_launch_that_is_first_seen_after_its_refresh_is_not_let_in_while_ec2_is_down():
    world = World(tick=2)
    world.sweeps, deliveries, world.queues.deliveries = False, world.queues.deliveries, lambda _: []
    old, _ = world.in_service(), world.refresh()
    world.run_until(lambda: world.group.having("Pending:Wait"))
    at_once = {"AutoScalingGroupName": "workers", "WaitForTransitioningInstances": False}
    world.account.call("autoscaling", "CancelInstanceRefresh", at_once)
    world.sweeps, world.queues.deliveries, world.down = True, deliveries, {"ec2"}
    world.run(200)
    world.down = set()
    world.settle()

    assert world.in_service() == old


def test_cloudformations_rollback_is_not_stopped_for_what_its_update_broke():
    world = World(apps=[App("api", 6, min_available=5, evicts_unready=False)], tick=10)

    assert update_stack(world, "2", failure=crashes("api")).status == "Cancelled"
    assert update_stack(world, "1").status == "Successful"
    world.run(300)
    assert world.cluster.count_serving("api") == 6


def test_a_stop_whose_call_failed_is_carried_out_although_its_cause_has_gone():
    app, policy = vault(), {"drain_timeout_seconds": 600, "on_drain_timeout": "terminate"}
    world = World(apps=[app], tick=5, **policy)
    put_on_first_node(world, "vault")
    failed = []

    def fail(what):
        if "CancelInstanceRefresh" in what and app.min_available:
            app.min_available = 0
            failed.append(what)
            return Mishap.FAIL
        return None

    world.mishap_for, refresh = fail, world.refresh()
    world.settle()

    assert failed
    assert refresh.status == "Cancelled"
