"""What `report` and `status` say of versions, when the records are few or one version is bad."""

import json

import pytest

from tests.cli.simulated import handover
from tests.cli.test_report import apply, bad_image
from tests.simulation.images import CHANGES, SUBJECT, apply_version
from tests.simulation.layouts import Layout
from tests.simulation.workloads import App
from tests.simulation.world import LAUNCH_FIRST, World

CRASHING = CHANGES["crash loop"].image


def with_subject(nodes):
    world = Layout(nodes, apps=[App(SUBJECT, 3)], tick=10)
    world.run(60)
    return world


def test_a_refresh_that_was_cancelled_before_it_began_does_not_hide_later_ones():
    world = World(nodes=2, tick=5)
    never = world.refresh()
    world.account.call("autoscaling", "CancelInstanceRefresh", {"AutoScalingGroupName": "workers"})
    world.run(60)
    later = apply(world, "2")
    report = handover(world, f"report --refresh {never.id} --json").json

    assert handover(world, "report --json").json["id"] == later
    assert (report["started_at"], report["seconds"]) == (report["ended_at"], 0)


@pytest.mark.parametrize("fault", ["crash loop", "failing launches"])
def test_the_way_back_never_leads_to_a_version_that_has_failed(fault):
    world = bad_image("crash loop") if fault == "crash loop" else World(nodes=2, tick=10)
    if fault == "failing launches":  # Version 2 served well, until its launches began to fail.
        apply(world, "2")
        world.images["2"] = {"joins": False}
        apply(world, "2")
    apply_version(
        world, world.group, "1", LAUNCH_FIRST | {"SkipMatching": True}, can_roll_back=True
    )
    world.run(20)
    running = handover(world, "report --json").json
    world.settle(3000)
    report = handover(world, "report --json").json

    assert (report["old_version"], report["new_version"]) == (2, 1)
    assert (running["way_back"], report["way_back"]) == (None, None)
    assert "Version 2 failed in an earlier refresh" in handover(world, "report").out


def test_a_version_that_has_since_been_rolled_out_is_a_way_back_again():
    world = World(nodes=1, tick=10)
    world.images["2"] = {"joins": False}
    apply(world, "2")
    del world.images["2"]
    apply(world, "2")
    apply(world, "3")

    assert handover(world, "report --json").json["way_back"]["version"] == 2


def test_the_version_that_a_rollback_returned_to_is_still_a_way_back():
    world = with_subject(3)
    world.images["2"] = CRASHING
    apply_version(world, world.group, "2", LAUNCH_FIRST, can_roll_back=True)
    world.settle(3000)
    assert handover(world, "status --json").json["groups"][0]["failed_version"] is None
    apply(world, "3")

    assert handover(world, "report --json").json["way_back"]["version"] == 1


@pytest.mark.parametrize(("version", "failed"), [("2", 2), ("1", None)])
def test_status_names_a_version_that_failed_after_it_had_replaced_every_node(version, failed):
    """If the version has not changed, the fault lies elsewhere, as in an SSM parameter."""
    world = with_subject(1)
    world.images[version] = CRASHING
    world.group.template_version = version
    world.refresh({"MinHealthyPercentage": 0})
    world.run(2400)
    (group,) = handover(world, "status --json").json["groups"]

    assert "CrashLoopBackOff" in group["refresh"]["reason"]
    assert (group["outdated"], group["failed_version"]) == (0, failed)


def test_an_old_version_that_was_not_recorded_is_unknown():
    world = World(nodes=2, tick=10)
    apply(world, "2")
    for key, item in world.table.items.items():
        if key[0].startswith("i-"):
            item["body"]["S"] = json.dumps(json.loads(item["body"]["S"]) | {"template": ""})
    report, shown = handover(world, "report --json").json, handover(world, "report").out

    assert (report["old_version"], report["new_version"]) == (None, 2)
    assert "version: unknown to 2" in shown
    assert shown.index("set the group back") < shown.index("handover refresh workers")
