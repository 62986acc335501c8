"""Work that asks to finish."""

import pytest

from handover.model.action import Outcome
from handover.names import LET_FINISH_ANNOTATION
from tests.simulation.helpers import duration, finish, leave, warned
from tests.simulation.layouts import Layout
from tests.simulation.pods import app_of
from tests.simulation.workloads import App, Job

LET_FINISH = {LET_FINISH_ANNOTATION: "true"}
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def report(annotations, seconds=240, **options):
    return Job("report", run_seconds=seconds, metadata={"annotations": annotations}, **options)


@pytest.mark.parametrize(
    ("annotations", "setting", "result"),
    [
        (LET_FINISH, "annotated", "Complete"),
        ({SAFE_TO_EVICT: "false"}, "annotated", "Complete"),
        ({DO_NOT_DISRUPT: "true"}, "annotated", "Complete"),
        ({DO_NOT_DISRUPT: "1h"}, "annotated", "Complete"),
        ({}, "all", "Complete"),
        ({DO_NOT_DISRUPT: "10s"}, "annotated", "Failed"),
        ({SAFE_TO_EVICT: "true"}, "annotated", "Failed"),
        ({}, "annotated", "Failed"),
        (LET_FINISH, "none", "Failed"),
    ],
    ids=str,
)
def test_which_jobs_get_to_finish(annotations, setting, result):
    world = Layout(apps=[job := report(annotations, 150)], wait_for_jobs=setting)
    finish(world, leaving := leave(world, "report"), seconds=180)

    assert job.result == result
    assert world.action(leaving).outcome is Outcome.DRAINED


def test_the_other_pods_leave_meanwhile_and_the_job_is_named():
    world = Layout(apps=[report(LET_FINISH)])
    leaving = leave(world, "report")
    world.run(120)

    assert [app_of(pod) for pod in world.cluster.pods_on(world.node_name(leaving))] == ["report"]
    assert "shop/report" in world.action(leaving).reason


def test_a_pod_that_can_never_finish_is_not_awaited():
    server = App("server", 1, metadata={"annotations": LET_FINISH | {SAFE_TO_EVICT: "false"}})
    world = Layout(apps=[server], wait_for_jobs="all")
    finish(world, leaving := leave(world, "server"))

    assert duration(world, leaving) < 80


def test_a_job_that_runs_past_half_time_does_not_stop_the_refresh():
    world = Layout(2, apps=[job := report(LET_FINISH, 420)], drain_timeout_seconds=500, tick=3)
    refresh, (leaving,) = world.refresh(), world.hosts_of("report")
    finish(world, leaving)

    assert (job.result, refresh.status, world.count("BlockedDrain")) == (
        "Complete",
        "InProgress",
        0,
    )


def test_a_job_is_cut_short_at_the_deadline_and_named():
    world = Layout(
        apps=[job := report(LET_FINISH, 10**6)],
        drain_timeout_seconds=200,
        on_drain_timeout="terminate",
    )
    finish(world, leaving := leave(world, "report"))

    assert job.result == "Failed"
    assert 200 <= duration(world, leaving) <= 260
    assert "shop/report" in warned(world, leaving) + world.action(leaving).reason


@pytest.mark.parametrize("policy", ["hold", "retain", "terminate"])
def test_a_job_that_is_retried_has_the_whole_timeout_and_then_leaves_as_any_pod_does(policy):
    job = report({}, 10**6, backoff_limit=3)
    world = Layout(apps=[job], drain_timeout_seconds=200, on_drain_timeout=policy, tick=5)
    world.group.retains = policy == "retain"
    leaving = leave(world, "report")
    world.run(190)
    assert job.failures == 0
    finish(world, leaving)

    assert (job.failures, world.action(leaving).outcome) == (1, Outcome.DRAINED)


def test_a_spot_reclaim_leaves_a_job_time_to_stop():
    world = Layout(apps=[report(LET_FINISH, 10**6)], spot_interruptions=True)
    (doomed,) = world.hosts_of("report")
    world.ec2.instances[doomed].is_spot = True
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(118)

    assert world.cluster.pods_of("report") == []
