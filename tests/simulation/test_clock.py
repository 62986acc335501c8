"""Heartbeats, AWS's limit, and what is counted while a drain stands still."""

import pytest

from handover.inbox.parse import parse
from handover.model.action import Outcome
from handover.model.notice import MOST_ADMISSION_ATTEMPTS, Errand, Task
from handover.names import TERMINATE_HOOK
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import finish, leave, vault
from tests.simulation.workers import Mishap
from tests.simulation.world import World

HOUR = 3600


@pytest.mark.parametrize(
    "read", ["autoscaling DescribeAutoScalingGroups", "ec2 DescribeInstances", "GET /api/v1/pods"]
)
def test_a_throttled_read_does_not_silence_the_heartbeats(read):
    world = World(apps=[vault()], tick=10, poll_seconds=10)
    world.run(20)
    stuck = leave(world, "vault")
    world.run(60)
    world.sweeps = False
    world.promises.exemptions.grant(Waiver.PROGRESS, instance=stuck)
    world.mishap_for = lambda what: Mishap.THROTTLE if what == read else None
    world.run(2400)

    assert world.hook(stuck).result is None
    assert world.cluster.count_serving("vault") == 1


def test_a_drain_ends_in_order_before_aws_ends_a_hook_with_a_short_heartbeat():
    settings = {"drain_timeout_seconds": 12 * HOUR, "on_drain_timeout": "terminate"}
    world = World(apps=[vault()], poll_seconds=15, **settings)
    world.sweeps = False
    world.group.hooks[TERMINATE_HOOK].heartbeat = 300
    world.tick_seconds = 30
    finish(world, stuck := leave(world, "vault"), seconds=9 * HOUR)

    assert not world.hook(stuck).timed_out
    assert world.action(stuck).outcome is Outcome.FORCED


def test_blocked_seconds_count_a_whole_outage():
    world = World(tick=5)
    world.down = {"cluster"}
    world.terminate(world.in_service()[0])
    world.run(600)
    world.down = set()
    world.settle()

    assert world.count("BlockedSeconds") == pytest.approx(600, abs=45)


def test_the_last_try_of_a_late_admission_can_be_read():
    last = Errand(Task.LATE_ADMISSION, "i-0123456789abcdef0", "workers", MOST_ADMISSION_ATTEMPTS)

    assert parse(last.to_json()) == last


def retaining():
    world = World(
        nodes=4, apps=[vault()], tick=2, drain_timeout_seconds=300, on_drain_timeout="retain"
    )
    world.group.retains = True
    return world, leave(world, "vault")


def test_a_node_that_aws_terminated_is_not_reported_as_retained():
    world, stuck = retaining()

    def switch_just_before(what):
        world.group.retains &= what != "autoscaling CompleteLifecycleAction"

    # Someone else's switch has AWS take the node with its pod.
    world.promises.exemptions.grant(Waiver.BUDGET | Waiver.STOPPING | Waiver.PODS_GONE, app="vault")
    world.promises.deadlines.cannot_be_kept = lambda instance_id: not world.group.retains
    world.mishap_for = switch_just_before
    world.run(600)

    assert not world.ec2.is_running(stuck)
    assert (world.action(stuck).outcome, world.count("Retained")) == (Outcome.FORCED, 0)
    assert "did not retain" in world.action(stuck).reason


def test_terminating_a_retained_instance_drains_it_and_does_not_retain_it_again():
    world, stuck = retaining()
    world.run_until(lambda: world.count("Retained"))
    world.terminate(stuck, shrink=False)
    world.run_until(lambda: not world.member(stuck), 200)

    assert [action.outcome for action in world.actions(stuck)] == [Outcome.RETAINED, Outcome.FORCED]
