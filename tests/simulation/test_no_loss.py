"""What only looks like a loss, or has been given up, stops nothing."""

import itertools

import pytest

from tests.simulation.helpers import watch
from tests.simulation.manual import (
    IGNORE_CHECKS,
    KEEP_LAST,
    LET_FINISH,
    LOCAL_VOLUME,
    SAFE_TO_EVICT,
)
from tests.simulation.stakes import HARMLESS, NAME, annotate
from tests.simulation.storage import LOCAL_CLASS
from tests.simulation.unanswered import CAUSES, HOUR, READINGS, Shop
from tests.simulation.workloads import Job, Operated, StatefulSet

GIVEN_UP = {IGNORE_CHECKS: LOCAL_VOLUME}
ALARMS = ("RefreshStopped", "ForcedDrain", "RecoveryOverdue", "Retained")


def assert_refreshed_to_the_end(world, cause="launch first"):
    refresh = CAUSES[cause](world)
    world.settle(3 * HOUR)

    assert refresh.status == "Successful"
    assert not set(world.old) & world.group.members.keys()
    assert not list(filter(world.count, ALARMS))


@pytest.mark.parametrize(
    ("stake", "cause"), list(zip(HARMLESS, itertools.cycle(["launch first", "terminate first"])))
)
def test_a_look_alike_is_refreshed_to_the_end(stake, cause):
    # AWS may fail a refresh in which one drain takes the whole hour that a Job is given.
    assert_refreshed_to_the_end(Shop(stake, nodes=2, unknowns=READINGS["opposite"], tick=20), cause)


def test_a_job_with_twenty_minutes_left_finishes():
    world = Shop("none", nodes=2, tick=30)
    world.cluster.add(job := Job(NAME, run_seconds=1200))
    assert_refreshed_to_the_end(world)

    assert job.result == "Complete"


@pytest.mark.parametrize("kind", [StatefulSet, Operated])
def test_members_with_no_budget_move_one_at_a_time(kind):
    world = Shop("none")
    world.cluster.add(kind(NAME, 3, has_volume=True, start_seconds=60))
    world.run_until(lambda: world.cluster.count_serving(NAME) == 3)
    serving = watch(world, lambda: world.cluster.count_serving(NAME))
    refresh = world.refresh({"MinHealthyPercentage": 100, "MaxHealthyPercentage": 200})
    world.settle()

    assert (refresh.status, min(serving)) == ("Successful", 2)


def on_its_pods(key, value):
    return lambda world: annotate(world, key, value)


def on_the_workload(world):
    world.cluster.apps[NAME].annotations = GIVEN_UP


def on_the_claims(world):
    for claim in world.cluster.storage.claims.values():
        claim["metadata"]["annotations"] = GIVEN_UP


def on_the_storage_class(world):
    world.cluster.storage.classes[LOCAL_CLASS]["metadata"]["annotations"] = GIVEN_UP


def on_the_group(world):
    world.group.tags |= GIVEN_UP


def change_the_budget(world):
    world.cluster.apps[NAME].min_available = 0


WAIVERS = {
    "data, on the workload": ("local volume", on_the_workload),
    "data, on the claims": ("local volume", on_the_claims),
    "data, on the StorageClass": ("unused local volume", on_the_storage_class),
    "data, on the group": ("local volume", on_the_group),
    "hostPath, on the workload": ("hostPath data", on_the_workload),
    "hostPath, on the group": ("hostPath data", on_the_group),
    "zone": ("volume's zone", on_its_pods(KEEP_LAST, "false")),
    "budget": ("degraded quorum", change_the_budget),
    "last pod": ("image left the registry", on_its_pods(KEEP_LAST, "false")),
    "work": ("Job with no retry", on_its_pods(LET_FINISH, "false")),
    "mark": ("do-not-disrupt", on_its_pods(LET_FINISH, "false")),
    "bare pod": ("bare pod", on_its_pods(LET_FINISH, "false")),
    "bare pod, for the autoscaler": ("bare pod", on_its_pods(SAFE_TO_EVICT, "true")),
}


@pytest.mark.parametrize(("loss", "waive"), WAIVERS.values(), ids=WAIVERS)
def test_a_waiver_lets_the_node_go(loss, waive):
    world = Shop(loss, tick=30)
    waive(world)
    CAUSES["replace"](world)
    world.settle(2 * HOUR)

    assert world.gone
    assert not world.count("ForcedDrain")


@pytest.mark.parametrize("waiver", ["data, on the StorageClass", "mark", "bare pod"])
def test_a_waiver_lets_a_refresh_pass_its_first_check(waiver):
    loss, waive = WAIVERS[waiver]
    waive(world := Shop(loss, nodes=2))

    assert_refreshed_to_the_end(world)


@pytest.mark.parametrize("loss", ["degraded quorum", "image left the registry", "volume's zone"])
def test_scaling_to_zero_ends(loss):
    world = Shop(loss, tick=30)
    world.group.desired = 0
    world.settle(HOUR)

    assert not world.group.members


def test_scaling_to_zero_destroys_no_data():
    world = Shop("local volume")
    world.group.desired = 0
    world.leave_alone(3 * HOUR)

    assert (world.gone, list(world.group.members)) == ([], world.homes)


@pytest.mark.parametrize("loss", ["local volume", "degraded quorum", "Job with no retry"])
def test_deleting_a_group_ends(loss):
    world = Shop(loss, tick=30)
    world.autoscaling.delete(world.group)
    world.run_until(lambda: not world.autoscaling.groups, 1.5 * HOUR)

    assert not any(hook.timed_out for hook in world.autoscaling.actions)
