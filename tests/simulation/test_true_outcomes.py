"""Promise 12: an outcome, a reason or a warning rests on something that was seen."""

from collections import Counter

import pytest

from handover.kube.api import Answer
from handover.model.action import Outcome
from tests.simulation.exemptions import Waiver
from tests.simulation.fleet import Fleet, Shape
from tests.simulation.helpers import finish, leave, vault
from tests.simulation.pods import set_ready
from tests.simulation.workers import Crash
from tests.simulation.world import World


def test_a_forced_drain_is_reported_even_if_the_worker_dies_after_deleting():
    world = World(apps=[vault()], drain_timeout_seconds=120, tick=2, on_drain_timeout="terminate")
    stuck = leave(world, "vault")
    write = world.promises.around_cluster_write

    def write_and_die(method, path, body):
        answer = write(method, path, body)
        if method == "DELETE" and not world.crashes:
            raise Crash
        return answer

    world.promises.around_cluster_write = write_and_die
    world.settle()

    assert world.crashes == 1
    assert world.action(stuck).outcome is Outcome.FORCED
    assert world.count("ForcedDrain") == 1


@pytest.mark.parametrize("seconds", range(50, 100, 10))
def test_a_node_that_someone_else_lets_go_under_a_budget_is_not_drained(seconds):
    world = World(apps=[vault()], seed=seconds)
    stuck = leave(world, "vault")
    world.run(seconds)
    world.promises.exemptions.grant(Waiver.BUDGET, app="vault")
    world.autoscaling.end(world.hook(stuck), "CONTINUE")
    world.run_until(lambda: not world.action(stuck).is_open)

    assert world.action(stuck).outcome is Outcome.TAKEN


def test_each_of_very_many_warnings_is_posted_once():
    world = Fleet(Shape(2, 60, 250, target_groups=1, delay=90))
    dead = world.in_service()[0]
    set_ready(world.node_of(dead), "Unknown")
    world.terminate(dead)
    finish(world, dead)

    posted = Counter(e["message"] for e in world.cluster.events if e["type"] == "Warning")
    assert len(posted) > len(world.action(dead).warnings)
    assert set(posted.values()) == {1}


def test_a_very_long_refusal_is_stored_short_and_still_named():
    world = World(drain_timeout_seconds=120, tick=3, on_drain_timeout="terminate")
    refusal = Answer(400, {"message": "admission webhook denied the request: " + "x" * 500_000})
    world.cluster._evict = lambda pod, options: refusal
    leaving = leave(world, "web")
    world.settle()

    action = world.action(leaving)
    assert action.outcome is Outcome.FORCED
    assert "admission webhook denied the request" in action.reason
    assert len(action.model_dump_json()) < 40_000
