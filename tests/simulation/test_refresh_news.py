"""Each refresh is announced once when it ends, whoever started it and whoever ended it."""

from collections import Counter

import pytest

from handover.names import BYPASS_TAG
from handover_lab.aws.groups import AutoScalingGroup
from tests.simulation.helpers import vault
from tests.simulation.images import apply_version
from tests.simulation.kubelet import Failure
from tests.simulation.test_notifications import TELLING, told
from tests.simulation.workers import Mishap
from tests.simulation.workloads import App
from tests.simulation.world import GROUP_TIMING, LAUNCH_FIRST, World

NOTHING_TO_DO = LAUNCH_FIRST | {"SkipMatching": True}


class ManyGroups(World):
    def _group_names(self):
        return ["workers", *(f"idle-{number}" for number in range(59))]

    def _make_groups(self, nodes):
        idle = (AutoScalingGroup(name, 0, **GROUP_TIMING) for name in self._group_names()[1:])
        return [*super()._make_groups(nodes), *idle]


def quiet_world(kind=World, **settings):
    return kind(**TELLING | {"tick": 10} | settings)


def news_of(world, refresh):
    return [message for message in told(world) if refresh.id in message["description"]]


def events_of(world, refresh):
    return [e for m in news_of(world, refresh) for e in m["event"] if e.startswith(("ref", "roll"))]


def run_to_the_end(world, refresh, then=600):
    world.run_until(lambda: refresh.ended_at, 3600)
    world.run(then)


def test_a_good_refresh_reads_as_good_news_and_says_where_it_was():
    world = quiet_world()
    run_to_the_end(world, refresh := world.refresh())
    (message,) = told(world)

    assert (message["event"], message["severity"]) == (["refresh-succeeded"], ["info"])
    assert (message["account"], message["region"]) == (["123456789012"], ["eu-west-1"])
    assert (
        message["title"] == "A refresh succeeded in cluster shop (account 123456789012, eu-west-1)"
    )
    assert message["nextSteps"] == [
        "Nothing needs doing. To see what it did: "
        f"`handover report workers --refresh {refresh.id} --cluster shop --region eu-west-1`"
    ]


@pytest.mark.parametrize(
    ("status", "event"),
    [
        ("Failed", "refresh-failed"),
        ("Cancelled", "refresh-cancelled"),
        ("RollbackSuccessful", "refresh-rolled-back"),
        ("RollbackFailed", "rollback-failed"),
    ],
)
def test_a_refresh_that_aws_or_a_person_ends_is_announced_with_the_reason(status, event):
    world = quiet_world()
    refresh = world.refresh(NOTHING_TO_DO | {"BakeTime": 3600})
    world.run(200)
    assert told(world) == []
    refresh.status, refresh.reason, refresh.ended_at = status, "AWS's own words.", world.now
    world.run(800)
    (message,) = told(world)

    assert (message["event"], message["severity"]) == ([event], ["warning"])
    assert "AWS's own words" in message["description"]


@pytest.mark.parametrize("is_lost", [False, True], ids=["posted", "lost"])
def test_handovers_own_cancellation_is_announced_once(is_lost):
    world = quiet_world(launch_timeout_seconds=120)
    world.image["joins"], world.sweeps = False, False
    run_to_the_end(world, refresh := world.refresh(), then=0)
    if is_lost:
        world.table.items = {k: v for k, v in world.table.items.items() if k[0] != "news"}
    world.sweeps = True
    world.run(800)

    assert events_of(world, refresh) == ["refresh-stopped"]
    assert "to join the cluster" in news_of(world, refresh)[0]["description"]
    assert sum("refresh-stopped" in message["event"] for message in told(world)) == 1


def test_handovers_rollback_is_told_when_it_begins_and_when_it_ends():
    world = quiet_world(launch_timeout_seconds=120)
    world.images["2"] = {"joins": False}
    refresh = apply_version(world, world.group, "2", LAUNCH_FIRST, can_roll_back=True)
    run_to_the_end(world, refresh)

    assert sorted(events_of(world, refresh)) == ["refresh-rolled-back", "refresh-stopped"]
    assert "to join the cluster" in news_of(world, refresh)[-1]["description"].splitlines()[-1]


def ended_early(world, app):
    """AWS calls it a success while a node is leaving, whose event is lost."""
    refresh = world.refresh(NOTHING_TO_DO | {"BakeTime": 3600})
    world.run(130)
    world.autoscaling.on_event = lambda event: None
    world.terminate(world.hosts_of(app)[0], shrink=False)
    refresh.status, refresh.ended_at = "Successful", world.now
    return refresh


def test_good_news_waits_for_the_last_pods():
    world = quiet_world(apps=[slow := App("slow", 2)])
    refresh = ended_early(world, "slow")
    slow.start_seconds = 400
    world.run_until(lambda: news_of(world, refresh))

    assert world.cluster.count_serving("slow") == 2
    assert world.now > refresh.ended_at + 400
    assert events_of(world, refresh) == ["refresh-succeeded"]


def test_a_success_whose_pods_do_not_come_back_is_not_good_news():
    world = quiet_world(apps=[app := App("api", 2)], recovery_timeout_seconds=200)
    refresh = ended_early(world, "api")
    old = {pod["metadata"]["name"] for pod in world.cluster.serving("api")}
    app.fails = lambda pod: pod["metadata"]["name"] not in old and Failure.CRASH_LOOP
    world.run(1200)

    assert events_of(world, refresh) == ["refresh-troubled"]
    assert "shop/api" in news_of(world, refresh)[0]["description"]


def test_a_success_whose_last_drain_is_blocked_is_not_good_news():
    world = quiet_world(apps=[vault()], drain_timeout_seconds=400)
    refresh = ended_early(world, "vault")
    world.run(1000)

    assert events_of(world, refresh) == ["refresh-troubled"]
    assert "PodDisruptionBudget shop/vault" in news_of(world, refresh)[0]["description"]


def test_a_success_under_bypass_says_that_nothing_was_checked():
    world = quiet_world()
    world.group.tags[BYPASS_TAG] = "true"
    run_to_the_end(world, refresh := world.refresh(NOTHING_TO_DO), then=300)

    assert "bypass is on" in news_of(world, refresh)[0]["description"]


def test_refreshes_that_end_between_two_sweeps_are_all_announced_and_earlier_ones_are_not():
    world = quiet_world()
    world.sweeps = False
    run_to_the_end(world, before := world.refresh(NOTHING_TO_DO), then=700)
    world.sweeps = True
    world.run(10)
    world.sweeps = False
    for _ in range(8):
        run_to_the_end(world, world.refresh(NOTHING_TO_DO), then=0)
    world.sweeps = True
    world.run(600)
    world.now += 7 * 3600  # What was sent is no longer muted.
    world.run(120)

    assert {r.id: len(news_of(world, r)) for r in world.group.refreshes} == {
        r.id: int(r is not before) for r in world.group.refreshes
    }


@pytest.mark.parametrize("mishap", [Mishap.KILL, Mishap.FAIL])
@pytest.mark.parametrize("nth", range(5))
def test_a_sweep_that_fails_at_any_write_loses_no_news(mishap, nth):
    world = quiet_world()
    world.run(120)
    refresh, writes = world.refresh(NOTHING_TO_DO), []
    world.run_until(lambda: refresh.ended_at)

    def strike(what):
        is_posted = any(key[0] == "news" for key in world.table.items)
        if what.endswith(("PutItem", "DeleteItem", "Publish")) and (is_posted or writes):
            writes.append(what)
            return mishap if len(writes) == nth + 1 else None
        return None

    world.mishap_for = strike
    world.run(900)

    # SNS and the table cannot be written together, so a fault between the two repeats a message.
    is_between = writes[nth if mishap is Mishap.KILL else nth - 1] == "sns Publish"
    assert events_of(world, refresh) == ["refresh-succeeded"] * (2 if is_between else 1)


def test_idle_groups_cost_five_calls_a_minute_and_each_gets_its_turn():
    world = quiet_world(ManyGroups)
    world.run(120)
    world.calls.clear()
    world.run(120)
    assert Counter(call[2] for call in world.calls)["DescribeInstanceRefreshes"] == 10

    refreshes = [world.autoscaling.start_refresh(g, NOTHING_TO_DO) for g in world.groups[1:]]
    world.run(1300)
    assert {len(news_of(world, refresh)) for refresh in refreshes} == {1}


def test_good_news_neither_shares_a_message_with_bad_news_nor_delays_it():
    world = quiet_world()
    good = world.refresh(NOTHING_TO_DO)
    world.run_until(lambda: news_of(world, good))
    bad = world.refresh()
    bad.status, bad.ended_at = "Failed", world.now
    world.run(70)

    assert [message["event"] for message in told(world)] == [
        ["refresh-succeeded"],
        ["refresh-failed"],
    ]
