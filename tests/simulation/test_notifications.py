"""What people are told, and how often."""

import json
import subprocess

import pytest
from pydantic import TypeAdapter

from handover.decide import digest
from handover.model.action import Outcome
from handover.model.notifications import Kind, Notification
from tests.simulation.helpers import duration, finish, launch, leave, vault
from tests.simulation.workers import Process
from tests.simulation.world import World

TELLING = {"notification_topic_arn": "arn:aws:sns:eu-west-1:123456789012:chat", "tick": 4}
PLACE = digest.Place("shop", "123456789012", "eu-west-1")


def told(world):
    return [
        json.loads(request["Message"])["content"]
        | {name: json.loads(v["StringValue"]) for name, v in request["MessageAttributes"].items()}
        for request in world.account.sns.published
    ]


def test_nodes_that_block_on_one_budget_minutes_apart_are_one_message_and_one_when_forced():
    apps = [vault(4)]
    world = World(
        nodes=6, apps=apps, drain_timeout_seconds=1200, **TELLING, on_drain_timeout="terminate"
    )
    leaving = world.hosts_of("vault")[:3]
    for instance_id in leaving:
        world.terminate(instance_id, shrink=False)
        world.run(200)
    finish(world, *leaving)
    world.run(700)
    blocked, forced = told(world)

    assert (blocked["event"], forced["event"]) == (["drain-blocked"], ["drain-forced"])
    assert (blocked["cluster"], blocked["group"]) == (["shop"], ["workers"])
    assert f"node `{world.node_name(leaving[0])}` of group `workers`" in blocked["description"]
    assert "PodDisruptionBudget shop/vault" in blocked["description"]
    assert "PodDisruptionBudget shop/vault" in forced["description"]


def test_a_bad_image_tells_of_the_launches_once_and_of_the_stopped_refresh():
    world = World(launch_timeout_seconds=120, **TELLING)
    world.image["joins"] = False
    world.refresh()
    world.run(1200)

    assert [message["event"] for message in told(world)] == [
        ["launch-abandoned", "refresh-stopped"]
    ]
    assert "to join the cluster" in told(world)[0]["description"]


def test_a_loss_ahead_names_the_old_node_and_not_the_launch_that_found_it():
    world = World(apps=[vault()], **TELLING)
    (stuck,) = world.hosts_of("vault")
    world.refresh()
    world.run_until(lambda: told(world))

    assert f"lose something: node `{world.node_name(stuck)}`" in told(world)[0]["description"]


def test_a_topic_that_is_down_delays_no_hook_and_gets_the_news_later():
    def unverified(down):
        world = World(launch_timeout_seconds=120, on_launch_timeout="continue", **TELLING)
        world.down = down
        finish(world, instance_id := launch(world, works=False))
        world.run(130)
        return world, duration(world, instance_id)

    (_, usual), (world, seconds) = unverified(set()), unverified({"sns"})
    assert (seconds, told(world)) == (usual, [])
    world.down = set()
    world.run(64)
    assert [message["event"] for message in told(world)] == [["launch-unverified"]]


def test_nothing_is_stored_or_sent_without_a_topic():
    world = World(
        nodes=4, apps=[vault()], drain_timeout_seconds=120, tick=4, on_drain_timeout="terminate"
    )
    finish(world, stuck := leave(world, "vault"))
    world.run(64)

    assert world.action(stuck).outcome is Outcome.FORCED
    assert (told(world), [key for key in world.table.items if key[0] == "news"]) == ([], [])


def test_a_hundred_nodes_behind_one_budget_are_one_sentence():
    why = "waiting for PodDisruptionBudget a/b: needs 9 healthy, has {}"
    news = [
        Notification(Kind.DRAIN_BLOCKED, f"g{n % 2}", f"i-{n}", f"n{n:02}", why.format(n), n)
        for n in range(100)
    ]
    content = digest.message(list(digest.by_matter(news).values()), PLACE)["content"]

    assert content["description"] == (
        "A drain is blocked: 100 nodes (`n00`, `n01`, `n02` and others) of groups `g0`, `g1`, "
        f"`{why.format(0)}`."
    )


def test_text_from_the_cluster_stays_text_and_within_the_formats_limit():
    why = "blocked by pod a/{}: `<!channel> @here\n" + "&" * 9000
    news = [
        Notification(Kind.DRAIN_BLOCKED, "g" * 255, f"i-{n}", "n", why.format(n), n)
        for n in range(50)
    ]
    text = digest.message(list(digest.by_matter(news).values()), PLACE)["content"]["description"]

    assert "'&lt;!channel&gt; @\u200bhere\\n" in text
    assert len(text) <= 8000


def content(kind, group="workers", place=PLACE):
    notification = Notification(kind, group, "i-0abc", "node", "why", 0, "refresh-1")
    return digest.message([[notification]], place)["content"]


@pytest.mark.parametrize(
    "group", ["a b", "it's", "$(echo x);*", "`<!here>` & @all \\ 'é'", "-blue", "a\nb"]
)
def test_a_shell_reads_a_command_back_to_the_groups_name_and_chat_sees_only_code(group):
    (step,) = content(Kind.REFRESH_FAILED, group)["nextSteps"]
    _, command, after = step.split("`")
    script = f"handover() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1]
    options = ["--refresh", "refresh-1", "--cluster", "shop", "--region", "eu-west-1"]

    assert words[1:] == ([*options, "--", group] if group == "-blue" else [group, *options])
    assert (after, set(command) & set("<>&@\n")) == ("", set())


@pytest.mark.parametrize("kind", Kind)
def test_each_kind_has_a_whole_command_that_fits_the_format(kind):
    longest = content(kind, "g" * 255, PLACE._replace(cluster="c" * 100))
    (usual,), (long,) = content(kind)["nextSteps"], longest["nextSteps"]

    assert usual.endswith(" --cluster shop --region eu-west-1`")
    assert kind is Kind.LOSS_AHEAD or " i-0abc " in usual or " workers " in usual
    assert long.endswith(f" --cluster {'c' * 100} --region eu-west-1`")
    assert len(long) <= 350
    assert len(longest["title"]) <= 250


def test_a_stop_that_release_0_3_queued_is_sent_though_its_refresh_is_not_found():
    stored = (
        '{"kind": "refresh-stopped", "group": "workers", "instance_id": "i-1", "node": "n", '
        '"why": "a bad image", "at": 1800000000}'
    )
    world = World(**TELLING)
    Process(world).services.state.post(TypeAdapter(Notification).validate_json(stored))
    world.run(130)
    (message,) = told(world)

    assert (
        message["description"] == "A refresh was stopped: that of group `workers`, `a bad image`."
    )
    assert message["nextSteps"][0].endswith("report workers --cluster shop --region eu-west-1`")
