"""What earlier releases left in the table, in the queues and on Nodes opens, and carries on."""

import json

import pytest

from handover.model.action import Outcome
from tests.simulation import world as worlds
from tests.simulation.moments import MOMENTS, STORED

SAMPLES = sorted(path.stem for path in STORED.glob("0.*.json"))
OUTCOMES = {
    "mid-launch": {Outcome.LAUNCHED},
    "mid-drain": {Outcome.DRAINED},
    "held-drain": {Outcome.DRAINED},
    "forced-drain": {Outcome.FORCED},
    "held-launch": {Outcome.LAUNCHED, Outcome.DRAINED},
    "mid-recovery": {Outcome.ABANDONED},
}
REFRESH_ENDS = {"held-launch": ["Successful"], "mid-recovery": ["RollbackSuccessful"]}


@pytest.fixture
def upgraded(request, monkeypatch):
    """A world at a sample's moment and time, with that release's data in place of today's."""
    moment = request.param.partition("-")[2]
    stored = json.loads((STORED / f"{request.param}.json").read_text())
    monkeypatch.setattr(worlds, "START", worlds.START + stored["now"] - MOMENTS[moment]().now)
    world = MOMENTS[moment]()
    world.table.items = {(item["pk"]["S"], item["sk"]["S"]): item for item in stored["items"]}
    world.queues.messages.clear()
    for message in stored["messages"]:
        world.send(message["body"], message["queue"])
        world.queues.messages[-1].visible_at = message["visible_at"]
    for name in stored["marks"].keys() & world.cluster.nodes.keys():
        world.cluster.nodes[name]["metadata"] |= stored["marks"][name]
    world.restart_workers()
    return moment, world


@pytest.mark.parametrize("upgraded", SAMPLES, indirect=True)
def test_work_that_an_earlier_release_began_carries_on(upgraded):
    moment, world = upgraded
    begun = [action for action in world.actions() if action.is_open]
    world.sweeps = False  # Its own messages have to be enough.
    world.run(60)
    if vault := world.cluster.apps.get("vault"):
        vault.min_available = 0
    world.settle(2 * 3600)

    ended = [world.actions(action.instance_id)[action.sequence - 1] for action in begun]
    assert {action.outcome for action in ended} == OUTCOMES[moment]
    for before, after in zip(begun, ended, strict=True):
        assert (after.started_at, after.timeline[0]) == (before.started_at, before.timeline[0])
        assert set(before.warnings) <= set(after.warnings)
    assert [refresh.status for refresh in world.group.refreshes] == REFRESH_ENDS.get(moment, [])
    assert world.count("BlockedDrain") == (moment in ("held-drain", "forced-drain"))


def test_each_moment_has_a_sample():
    assert {sample.partition("-")[2] for sample in SAMPLES} == set(MOMENTS)
