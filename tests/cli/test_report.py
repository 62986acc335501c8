"""The morning after: `report` and `status` for refreshes that no command was watching."""

import json

import pytest
from markdown_it import MarkdownIt

from handover.errors import Unavailable
from handover.names import BYPASS_TAG
from handover_cli.report import markdown
from tests.cli.simulated import Simulated, handover
from tests.cli.test_reports import GO, bypass, with_stuck_node
from tests.cli.test_rollback import go_back, versions
from tests.simulation.images import CHANGES, OLD_IMAGE, SUBJECT
from tests.simulation.layouts import Layout
from tests.simulation.workloads import App
from tests.simulation.world import World

DAY = 86_400


def apply(world, version, seconds=9000):
    """As Terraform does it: the group changes first, and nobody watches the refresh."""
    world.group.template_version = version
    world.refresh()
    world.run_until(lambda: not world.group.refresh, seconds)
    world.run(120)
    return world.group.refreshes[0].id


def outcomes(report, transition):
    return {
        n["instance_id"]: n["outcome"] for n in report["nodes"] if n["transition"] == transition
    }


@pytest.fixture(scope="module")
def overridden():
    world, stuck = with_stuck_node(on_drain_timeout="terminate", drain_timeout_seconds=1500)
    apply(world, "2")
    world.settle(3000)
    return world, stuck


def bad_image(fault, version="2"):
    change = CHANGES[fault]
    world = Layout(
        apps=[App(SUBJECT, 3, **change.subject), *change.apps()], image=OLD_IMAGE, tick=10
    )
    world.run_until(lambda: world.cluster.count_serving(SUBJECT) == 3)
    world.images["2"], world.group.latest_version = change.image, "2"
    apply(world, version)
    return world


def test_a_cancelled_refresh_reports_its_cause_and_the_drain_that_was_forced_later(overridden):
    world, stuck = overridden
    report = handover(world, "report --json").json

    assert (report["status"], report["old_version"], report["new_version"]) == ("Cancelled", 1, 2)
    assert "PodDisruptionBudget shop/vault" in report["reason"]
    assert outcomes(report, "terminate") == {stuck: "ForcedDrain"}
    assert list(outcomes(report, "launch").values()) == ["Launched", "AbandonedLaunch"]
    assert [node["instance_id"] for node in report["unconfirmed"]] == [stuck]
    assert any("budgets no longer hold" in warning["text"] for warning in report["warnings"])
    assert len(report["on_new_version"]) == report["replaced"] == 1
    assert report["way_on"] == "handover refresh workers --outdated"


def test_the_time_adds_up_and_most_of_it_goes_to_the_hold(overridden):
    world, stuck = overridden
    report = handover(world, "report --json").json
    held = {hold["node"]: hold["seconds"] for hold in report["holds"]}

    assert sum(report["seconds_spent"].values()) == report["seconds"]
    assert report["seconds_spent"]["held"] > 0.8 * report["seconds"]
    assert len(held) == len(report["holds"]) == 2, "the drain, and the launch behind it"
    assert held[world.action(stuck).node] > 1400


def test_status_names_the_cluster_and_gives_the_cause_once(overridden):
    world, _ = overridden
    shown = handover(world, "status --cluster shop").out
    facts = handover(world, "status --json").json

    assert shown.startswith("Cluster shop (account 123456789012, eu-west-1)")
    assert shown.count("PodDisruptionBudget shop/vault") == 1
    assert "handover report workers --cluster shop" in shown
    assert (
        facts["groups"][0]["refresh"]["reason"] == handover(world, "report --json").json["reason"]
    )


def test_status_gives_the_cause_once_while_the_drain_is_still_held():
    world, _ = with_stuck_node(on_drain_timeout="terminate", drain_timeout_seconds=1500)
    apply(world, "2")

    assert handover(world, "status").out.count("PodDisruptionBudget shop/vault") == 1


@pytest.mark.parametrize(("fault", "version"), [("crash loop", "2"), ("lost label", "$Latest")])
def test_after_a_bad_image_nothing_points_at_the_good_nodes(fault, version):
    world = bad_image(fault, version)
    (group,) = handover(world, "status --json").json["groups"]
    report = handover(world, "report --json").json

    assert (group["outdated"], group["failed_version"], report["way_on"]) == (0, 2, None)
    assert "handover refresh" not in handover(world, "status").out
    short = [each["name"] for each in report["workloads"] if each["shortfall"]]
    assert short == [f"Deployment shop/{SUBJECT}"] * (fault == "crash loop")
    good = {m.id for m in world.group.having("InService") if m.version == "1"}
    go_back(world, report)
    assert (versions(world.group), good <= set(world.in_service())) == (["1"] * 3, True)


def test_nodes_are_outdated_again_once_the_template_is_mended():
    world = bad_image("lost label")
    world.group.template_version = "3"
    (group,) = handover(world, "status --json").json["groups"]

    assert (group["outdated"], group["failed_version"]) == (3, None)


def test_a_report_stays_the_same_after_later_refreshes_and_scaling():
    world = World(tick=5)
    old, first = world.in_service(), apply(world, "2")
    before = handover(world, "report --json").json
    second = apply(world, "3")
    world.launch()
    world.settle()
    after = handover(world, f"report workers --refresh {first} --json").json

    assert outcomes(before, "terminate") == dict.fromkeys(old, "Drained")
    assert (before["replaced"], before["way_back"]["version"], before["reason"]) == (3, 1, None)
    assert after == before | {"followed_by": second, "way_back": None, "on_new_version": []}
    latest = handover(world, "report")
    assert (second in latest.out, first in latest.err) == (True, True)


def test_the_summary_of_refresh_is_the_report():
    world = World(tick=2)
    done = handover(world, "refresh workers --template-version 2 --bake 0 --force --yes")
    report = handover(world, "report")

    assert (done.code, done.out.strip()) == (0, report.out.strip())
    assert "- Launch template version: 1 to 2" in report.out


def test_nodes_that_left_under_a_bypass_are_listed():
    bypass(world := World(tick=5))
    old = world.in_service()
    apply(world, "2")
    del world.group.tags[BYPASS_TAG]
    report = handover(world, "report --json").json

    assert outcomes(report, "terminate") == dict.fromkeys(old, "Unrecorded")
    assert (report["replaced"], "6 node(s) were not seen" in report["reason"]) == (3, True)


def test_a_second_run_sees_a_forced_drain_that_ended_while_nobody_watched():
    world, stuck = with_stuck_node(
        on_drain_timeout="terminate", drain_timeout_seconds=120, stop_refresh_on_failure=False
    )
    command = f"refresh workers --canary 50 --bake 3000 {GO}"
    handover(world, f"{command} --timeout 1")
    world.run(2500)
    ended = handover(world, command)

    assert ended.code == 1
    assert [node["instance_id"] for node in ended.json["refreshes"][0]["unconfirmed"]] == [stuck]


@pytest.mark.parametrize("operation", ["DescribeScalingActivities", "Query"])
def test_a_report_that_could_not_be_read_says_so_and_fails(overridden, operation):
    class Denying(Simulated):
        def call(self, service, asked, /, **parameters):
            if asked == operation:
                raise Unavailable(f"{asked}: AccessDenied", "AccessDenied")
            return super().call(service, asked, **parameters)

    world, _ = overridden
    report = handover(world, "report", connection=Denying(world))

    assert report.code == 1
    assert "This report is incomplete" in report.out
    assert operation in report.out


def test_a_refresh_that_is_unknown_or_too_old_is_an_error_that_says_which():
    world = World(nodes=2, tick=5)
    assert "had no refresh in the last 14 days" in handover(world, "report").err
    refresh_id = apply(world, "2")
    assert "no refresh 'abc'" in handover(world, "report --refresh abc").err
    assert "not under Handover" in handover(world, "report other").err
    world.now += 13 * DAY
    assert handover(world, f"report --refresh {refresh_id.upper()}").code == 0
    world.now += DAY
    assert handover(world, "report").code == 2


def test_outside_text_stays_text_in_the_markdown(overridden):
    text = "a | b ``c` <img src=x> [d](http://e) @team\n# f \\| *g*"
    report = handover(overridden[0], "report --json").json
    for each in (report, *report["nodes"], *report["holds"], *report["slowest_waits"]):
        each["reason"] = text
    rendered = MarkdownIt("commonmark").enable("table").render(markdown.render(report))

    assert not any(tag in rendered for tag in ("<img", "<a ", "<em>", "<h1>f"))
    assert rendered.count("*g*</code>") == markdown.render(report).count("*g*") > 3


def test_the_event_of_a_node_that_has_left_is_printed_as_aws_sent_it(overridden):
    world, stuck = overridden
    printed = handover(world, f"replay --instance {world.action(stuck).node} --print").json
    sent = world.hook(stuck).event

    assert printed["detail"].items() <= sent["detail"].items()
    assert all(printed[key] == sent[key] for key in ("source", "detail-type", "account", "region"))
    replayed = handover(world, "replay -", stdin=json.dumps(printed))
    assert (replayed.code, "would ignore it" in replayed.out) == (0, True)


def test_the_event_of_a_waiting_hook_is_printed_although_it_was_lost():
    world = World(tick=2)
    assert "no record" in handover(world, f"replay --instance {world.in_service()[0]} --print").err
    world.group.boot_seconds, world.autoscaling.on_event = 0, lambda event: None
    world.group.desired += 1
    world.run_until(lambda: world.autoscaling.actions)
    (hook,) = world.autoscaling.actions
    printed = handover(world, f"replay --instance {hook.instance_id} --print").json

    assert printed["detail-type"] == hook.event["detail-type"]
