"""A refresh is judged against its start, so trouble that is late or partial stops it too."""

import pytest
from greenlet import getcurrent

from handover.decide import shortfall
from handover.model.action import Phase
from handover.model.notice import Task
from handover.model.refreshes import Ground
from handover.names import LAUNCH_HOOK
from handover_lab.aws.basics import Unknowns
from tests.simulation.batches import CALMING_SECONDS, GOOD_IMAGES, OWN_FAULTS, BatchCase, Run
from tests.simulation.pods import deleting
from tests.simulation.refreshes import draw
from tests.simulation.workers import Mishap

WAITS = Unknowns(refresh_waits_for_hooks=True)
ROLLING_BACK = {"RollbackInProgress"}


def cancelled(**case):
    run = Run(BatchCase("every pod", can_roll_back=False, **{"nodes": 4} | case)).until_decided()
    assert run.statuses() == {"Cancelled"}
    run.world.run(CALMING_SECONDS / 3)
    return run


def test_groups_that_get_a_bad_image_together_do_not_vouch_for_each_other():
    run = Run(BatchCase("every pod", nodes=6, is_zonal=True, unknowns=WAITS)).until_decided()

    assert all(refresh.rollback for refresh in run.refreshes)
    assert len(run.old - run.good()) <= 2 * run.batch
    assert run.fewest_serving() >= run.case.nodes


@pytest.mark.parametrize(
    "kind", ["some pods", "one zone", pytest.param("one instance type", marks=pytest.mark.soak)]
)
def test_an_image_that_fails_in_part_costs_at_most_two_batches(kind):
    run = Run(BatchCase(kind, nodes=8, pace="a quarter more", unknowns=WAITS)).until_decided()

    assert run.statuses() == ROLLING_BACK
    assert len(run.old - run.good()) <= 2 * run.batch


@pytest.mark.parametrize(
    "kind", [pytest.param("late crash", marks=pytest.mark.soak), "late unreadiness"]
)
def test_an_image_that_fails_later_is_held_from_its_first_failure(kind):
    run = Run(BatchCase(kind, nodes=8, unknowns=WAITS)).until_decided()

    assert run.statuses() == ROLLING_BACK
    assert run.lost_since_the_first_failure() <= 1
    assert run.fewest_serving() > 0


def test_a_failure_during_the_bake_rolls_the_refresh_back():
    run = Run(BatchCase("late crash", nodes=2, bake_seconds=1800))
    run.world.run_until(lambda: run.statuses() == {"Baking"})
    assert not run.stuck()

    assert run.until_decided().statuses() == ROLLING_BACK


@pytest.mark.parametrize("kind", OWN_FAULTS)
def test_a_workloads_own_fault_cancels_the_refresh_and_people_are_told(kind):
    run = Run(BatchCase(kind, nodes=4, unknowns=WAITS)).until_decided()
    name = "ledger" if kind == "bad revision" else "subject"

    assert run.statuses() == {"Cancelled"}
    assert run.serving(name) >= run.world.cluster.apps[name].replicas / 2
    assert run.world.count("RecoveryOverdue")
    assert any(f"shop/{name}" in line["message"] for line in run.world.logs)


def test_after_a_cancel_stuck_pods_move_to_good_nodes():
    run = cancelled()

    assert max(stuck for _, _, stuck in run.history) > 1
    assert (run.stuck(), run.serving()) == ([], 8)


def test_after_a_cancel_scaling_trades_no_good_node_for_a_bad_one():
    run = cancelled()
    good = run.good()
    run.scale_out_and_in()

    assert (run.good(), run.serving()) == (good, 8)


def test_after_a_cancel_no_node_is_let_in_whose_image_cannot_be_read():
    world = cancelled().world
    ec2, added = world.account.apis["ec2"], world.launch()
    describe = ec2.describe_instances
    ec2.describe_instances = lambda asked: {} if added in asked["InstanceIds"] else describe(asked)
    world.run(300)
    del ec2.describe_instances
    world.run(300)

    assert added not in world.in_service()


def test_a_failed_image_is_kept_out_although_ec2_was_down_as_its_launches_passed():
    run = Run(BatchCase("every pod", can_roll_back=False, nodes=4))
    world = run.world

    def fail_once_a_node_has_joined(what):
        has_joined = (action.phase is Phase.HEALTH for action in world.actions())
        return "DescribeInstances" in what and any(has_joined) and Mishap.FAIL

    world.mishap_for = fail_once_a_node_has_joined
    run.until_decided()
    world.mishap_for = lambda what: None
    world.run(CALMING_SECONDS)
    good = run.good()
    run.scale_out_and_in()

    assert run.good() == good


@pytest.mark.soak
@pytest.mark.parametrize("pace", ["one by one", "a quarter fewer"])
def test_no_workload_reaches_zero_in_the_day_after_a_cancel(pace):
    run = cancelled(pace=pace)
    for _ in range(4):
        run.scale_out_and_in()
        run.world.run(6 * 3600)

    assert run.fewest_serving() > 0
    assert run.serving() == 8


def test_nothing_stays_blocked_once_the_template_is_mended():
    run = cancelled(nodes=3)
    world = run.world
    world.group.latest_version = world.group.template_version = "3"
    added = world.launch()
    world.run_until(lambda: world.hook(added) and world.hook(added).result)
    assert (world.hook(added).hook.name, world.hook(added).result) == (LAUNCH_HOOK, "CONTINUE")
    (refresh,) = run.apply("3")
    world.settle(3600)

    assert (refresh.status, run.serving()) == ("Successful", 6)
    assert not any(node["spec"].get("unschedulable") for node in world.cluster.nodes.values())


@pytest.mark.parametrize("kind", GOOD_IMAGES)
def test_a_good_image_is_not_stopped(kind):
    run = Run(BatchCase(kind, nodes=3)).until_decided()

    assert run.statuses() == {"Successful"}
    assert run.world.count("RecoveryOverdue") == run.world.count("AbandonedLaunch") == 0


def test_a_living_cluster_holds_no_launch_for_long():
    run = Run(BatchCase("living cluster", seed=1, unknowns=WAITS)).until_decided()
    launches = [hook for hook in run.world.autoscaling.actions if hook.hook.name == LAUNCH_HOOK]

    assert run.statuses() == {"Successful"}
    assert max((hook.ended_at or run.world.now) - hook.started_at for hook in launches) < 600


@pytest.mark.soak
def test_a_group_closes_its_new_nodes_for_the_trial_of_another_and_opens_them_again():
    run = Run(draw(5365))
    world, group, refresh = run.world, run.world.groups[-1], run.refreshes[-1]

    def is_closed():
        new = (world.node_of(m.id) for m in group.having("InService") if m.id not in run.old)
        return any(node["spec"].get("unschedulable") for node in new)

    world.run_until(is_closed)
    world.run_until(lambda: not is_closed())

    assert refresh.status == "InProgress"
    assert run.until_decided().statuses() == {"Cancelled"}


def test_stuck_pods_move_off_a_node_that_was_let_in_after_the_cancel():
    run = Run(BatchCase("every pod", nodes=4, pace="a quarter fewer", can_roll_back=False))
    world = run.world
    world.group.launch_proceed_seconds = 150
    run.until_decided().world.run(CALMING_SECONDS / 3)
    world.cluster.delete(world.cluster.serving("subject")[0], 0)
    world.run_until(run.stuck)
    world.run(CALMING_SECONDS)

    assert not run.stuck()


def test_stuck_pods_stay_on_a_node_that_goes_out_of_service_during_a_slow_check():
    run = Run(BatchCase("every pod", nodes=4, can_roll_back=False))
    world, kept = run.world, []

    def enter_standby_at_the_first_cordon(what):
        if what.startswith("PATCH /api/v1/nodes/") and run.stuck() and not kept:
            host = run.stuck()[0]["spec"]["nodeName"]
            if what.endswith(host) and world.instance_of(host) in world.in_service():
                kept.extend(pod for pod in run.stuck() if pod["spec"]["nodeName"] == host)
                world.autoscaling.enter_standby(world.group, world.instance_of(host))
                next(each for each in world._workers if each.task is getcurrent())._sleep(10)

    world.mishap_for = enter_standby_at_the_first_cordon
    world.run_until(lambda: kept)
    world.run(60)

    assert not any(map(deleting, kept))


def test_a_rollback_moves_no_stuck_pod_to_a_bad_node_that_is_still_launching():
    case = BatchCase("late unreadiness", pace="a quarter fewer", bake_seconds=2400)
    run = Run(case)
    world = run.world
    world.group.launch_proceed_seconds = 120
    run.until_decided()
    stuck = run.stuck()
    world.run_until(lambda: any(map(deleting, stuck)))
    bad = (m for m in world.group.members.values() if m.version == "2" and m.counts)

    assert all(world.node_of(member.id)["spec"].get("unschedulable") for member in bad)


def test_no_launch_is_let_in_while_the_checks_on_the_new_nodes_are_lost():
    run = Run(BatchCase("late crash", nodes=9))
    world, deliveries = run.world, run.world.queues.deliveries
    recoveries = world._sweeper.services.state.recoveries
    world.run_until(lambda: any(r.watches and not r.awaited for r in recoveries.all().values()))
    (watcher,) = (key for key, recovery in recoveries.all().items() if recovery.watches)
    world.queues.deliveries = lambda body: (
        [] if Task.RECOVERY_CHECK in body and watcher in body else deliveries(body)
    )
    world.run(60)
    good = run.good()
    world.run(240)

    assert len(good - run.good()) <= run.batch


def test_a_refresh_that_was_stopped_for_other_nodes_still_finds_that_pods_fail_on_its_own():
    run, blame = Run(BatchCase("every pod", nodes=4, can_roll_back=False)), shortfall._blame
    with pytest.MonkeyPatch.context() as patch:
        elsewhere = {"ground": Ground.FAILS_ELSEWHERE}
        patch.setattr(shortfall, "_blame", lambda *facts: blame(*facts).but(**elsewhere))
        run.until_decided().world.run(CALMING_SECONDS)
    assert run.stuck()
    run.world.run(CALMING_SECONDS)

    assert not run.stuck()


def with_checks_lost():
    """A good refresh, after its first pods have come back."""
    run = Run(BatchCase("full quota", nodes=6))
    world, deliveries = run.world, run.world.queues.deliveries
    recoveries = world._sweeper.services.state.recoveries
    world.run_until(lambda: any(r.watches and not r.awaited for r in recoveries.all().values()))
    world.queues.deliveries = lambda body: [] if Task.RECOVERY_CHECK in body else deliveries(body)
    world.promises.stops_at_first = False
    world.run(120)
    return run


def break_the_youngest_pod(world):
    victim, app = world.cluster.serving("subject")[-1], world.cluster.apps["subject"]
    app.fails, app.fails_once_ready = lambda pod: pod is victim, True


def test_a_drain_counts_the_pods_that_have_failed_while_the_checks_are_lost():
    world = (run := with_checks_lost()).world
    break_the_youngest_pod(world)
    world.run(180)
    serving = world.cluster.serving("subject")
    world.terminate(min(run.good()))
    world.run(300)

    assert not any(map(deleting, serving))


def test_a_drain_whose_check_is_late_looks_for_failed_pods_itself():
    world = (run := with_checks_lost()).world
    serving, leaving = world.cluster.serving("subject"), min(run.good())
    world.mishap_for = lambda what: "/eviction" in what and Mishap.FAIL
    world.terminate(leaving)
    world.run_until(lambda: world.action(leaving).drain.is_counted if world.action(leaving) else 0)
    world.run(30)
    break_the_youngest_pod(world)
    world.run(20)
    world.mishap_for = lambda what: None
    world.run(90)

    assert not any(map(deleting, serving))
