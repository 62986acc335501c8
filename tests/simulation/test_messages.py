"""Whatever arrives in a queue, and whatever is in the table from an earlier release."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest

from handover.aws.table import FORMAT
from handover.model.action import Outcome, Phase, Transition
from handover.model.notice import Notice
from handover.names import TERMINATE_HOOK
from tests.simulation.helpers import put_on_first_node, vault
from tests.simulation.workers import Mishap
from tests.simulation.world import World

STORED = Path(__file__).parent / "stored"


def stuck_world():
    world = World(apps=[vault()])
    put_on_first_node(world, "vault")
    world.terminate(stuck := world.hosts_of("vault")[0])
    world.run(14)
    return world, stuck


def test_any_number_of_duplicates_merges_into_one_chain():
    world, stuck = stuck_world()
    world.sweeps = False
    for _ in range(5):
        for body in [world.hook(stuck).event, *(m.body for m in world.queues.messages[:1])] * 40:
            world.send(body)
        world.run(3)
    world.run(40)

    assert len(world.queues.messages) == 1
    assert len(world.actions(stuck)) == 1


def test_the_original_event_gets_a_step_at_once_and_moves_no_deadline():
    world, stuck = stuck_world()
    world.run(600)
    world.run_until(lambda: 6 < world.now - world.action(stuck).chain.stepped_at < 10)
    before = world.action(stuck)
    world.send(world.hook(stuck).event | {"time": "2001-01-01T00:00:00Z"})
    world.run(1)

    assert world.action(stuck).chain.stepped_at == world.now
    assert world.action(stuck).started_at == before.started_at


def test_the_sweep_starts_a_lost_action_and_revives_a_lost_chain():
    world = World()
    world.autoscaling.on_event = lambda event: None
    world.terminate(leaving := world.hosts_of("ingress")[0])
    world.run_until(lambda: world.action(leaving), 130)
    world.queues.messages.clear()
    world.settle(seconds=200)

    assert world.count("RevivedAction") == 1
    assert world.action(leaving).outcome is Outcome.DRAINED


@pytest.mark.parametrize(
    "kind",
    [
        "test notification",
        "other hook",
        "other group",
        "finished",
        "in service",
        "unknown instance",
    ],
)
def test_a_message_that_asks_for_nothing_is_acknowledged_with_one_log_line(kind):
    world = World()
    world.terminate(gone := world.in_service()[0])
    world.settle()
    world.sweeps = False
    world.run_until(lambda: not world.queues.messages)
    world.logs[:], staying = [], world.in_service()[0]

    def about(instance_id, group="workers", hook=TERMINATE_HOOK):
        return Notice(Transition.TERMINATE, instance_id, group, hook).to_json()

    messages = {
        "test notification": {"Event": "autoscaling:TEST_NOTIFICATION"},
        "other hook": about(staying, hook="Terminate-LC-Hook"),
        "other group": about(staying, group="theirs"),
        "finished": world.hook(gone).event,
        "in service": about(staying),
        "unknown instance": about("i-0123456789abcdef0"),
    }
    world.send(messages[kind])
    world.run(30)

    (line,) = [entry["message"] for entry in world.logs if entry["level"] >= logging.INFO]
    assert line.startswith("ignored: ")
    assert world.queues.messages == world.queues.dead_letters == []
    assert len(world.actions()) == 1


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_drain_that_an_earlier_release_began_carries_on(version):
    """Each file holds the table, the queue and the node's marks 14 s into this same drain."""
    stored = json.loads((STORED / f"format-{version}.json").read_text())
    world, stuck = stuck_world()
    world.table.items = {(item["pk"]["S"], item["sk"]["S"]): item for item in stored["items"]}
    world.node_of(stuck)["metadata"] |= stored["marks"]
    world.queues.messages.clear()
    world.send(stored["message"])
    world.restart_workers()
    world.sweeps, before = False, world.action(stuck)
    assert (before.phase, before.drain.targets_drained) == (Phase.DRAIN, False)

    world.cluster.apps["vault"].min_available = 0
    world.settle()
    (after,) = world.actions(stuck)
    assert (after.outcome, after.started_at) == (Outcome.DRAINED, before.started_at)
    assert after.timeline[: len(before.timeline)] == before.timeline


def test_a_sweep_whose_message_is_lost_does_not_cost_a_whole_minute():
    world, stuck = stuck_world()
    world.queues.messages.clear()
    copies = iter([[]])
    world.queues.deliveries = lambda body: next(copies, [0])
    world.run_until(lambda: world.count("RevivedAction"))
    revived_at = world.now
    world.run(31)

    assert world.action(stuck).chain.stepped_at > revived_at


def from_a_newer_release(world, *keys):
    for key in keys:
        newer = {"format": {"N": str(FORMAT + 1)}, "body": {"S": "unreadable"}}
        world.table.items[key] = world.table.items[key] | newer
    return {key: world.table.items[key] for key in keys}


def test_after_a_rollback_a_drain_carries_on_beside_the_newer_releases_items():
    world, stuck = stuck_world()
    newer = from_a_newer_release(world, *world.table.items)
    world.cluster.apps["vault"].min_available = 0
    world.restart_workers()
    world.launch()
    world.run(130)

    assert [hook.result for hook in world.autoscaling.actions] == ["CONTINUE"] * 2
    assert world.action(stuck).outcome is Outcome.DRAINED
    assert world.count("SweepSucceeded") >= 2
    kept = [key for key in newer if not key[0].startswith(("cache/", "leaving"))]
    assert [key for key in kept if world.table.items[key] is not newer[key]] == []


def test_an_action_of_a_group_that_is_no_longer_ours_is_not_revived():
    world, _ = stuck_world()
    world.settings = world.settings.model_copy(update={"auto_scaling_groups": ("another",)})
    world.restart_workers()
    world.run(200)

    assert (world.count("RevivedAction"), world.queues.messages) == (0, [])


def test_a_late_copy_of_an_earlier_hooks_event_lends_the_next_hook_no_token():
    world = World(tick=2)
    world.autoscaling.replace_root_volume(world.group, leaving := world.in_service()[0])
    world.run_until(lambda: world.hook(leaving))
    earlier = world.hook(leaving)
    world.settle()
    world.sweeps, deliveries = False, world.queues.deliveries
    world.queues.messages.clear()
    world.queues.deliveries = lambda body: []
    world.terminate(leaving)
    world.run_until(lambda: world.member(leaving).state == "Terminating:Wait")
    world.queues.deliveries = deliveries
    world.send(earlier.event)
    world.run(10)
    world.send(world.hook(leaving).event)
    world.settle()

    assert world.action(leaving).outcome is Outcome.DRAINED


@pytest.mark.parametrize("failures", [3, 4, 5])
def test_a_step_that_fails_with_the_lease_goes_on_as_soon_as_the_table_is_back(failures):
    world, stuck = stuck_world()
    world.sweeps, writes = False, []

    def fail_after_the_lease(what):
        writes.extend([what] * ("eviction" in what or bool(writes and "PutItem" in what)))
        return Mishap.FAIL if "PutItem" in what and 0 < len(writes) <= failures else None

    world.mishap_for = fail_after_the_lease
    world.run_until(lambda: any("waiting out an error" in line["message"] for line in world.logs))
    failed_at = world.now
    world.run(30)

    assert world.action(stuck).chain.stepped_at > failed_at


def test_a_retry_leaves_the_lease_of_another_step_alone():
    world, stuck = stuck_world()
    state = world._sweeper.services.state
    state.save(state.latest(stuck).but(leased_until=world.now + 60))
    world.sweeps = False
    world.queues.messages.clear()
    before = world.action(stuck)
    world.send(replace(Notice.of(before), own_lease=world.now + 55).to_json())
    world.run(50)

    assert (world.action(stuck), world.queues.messages) == (before, [])
