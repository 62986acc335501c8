"""Outages, wrong answers from AWS, and the ways to switch Handover off."""

import pytest

from handover.model.action import Outcome
from handover.names import BYPASS_TAG, EXCLUSION_LABEL, TERMINATE_HOOK
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import (
    deregistrations,
    duration,
    leave,
    shorten_hooks,
    vault,
)
from tests.simulation.workers import CANNOT_SEND, Crash, Mishap
from tests.simulation.world import World


def test_a_dead_instance_is_deregistered_and_let_go_at_once_even_with_the_cluster_down():
    world = World(apps=[vault()])
    world.down, world.controller_paused = {"cluster"}, True
    world.ec2.power(dead := world.hosts_of("vault")[0], "stopped")
    world.run(20)

    assert duration(world, dead) <= 2
    assert world.elb.states(world.mesh, dead) <= {"draining"}


@pytest.mark.parametrize("can_retain", [True, False])
def test_with_the_cluster_down_a_node_is_retained_or_its_targets_drain_before_awss_limit(
    can_retain,
):
    world = World(drain_timeout_seconds=400, tick=5)
    if not can_retain:
        world.mishap_for = lambda what: Mishap.FAIL if "UpdateAutoScalingGroup" in what else None
        # With no cluster and no retention, nothing can stop its pods before AWS does.
        world.promises.deadlines.is_kept = lambda instance_id: False
    shorten_hooks(world)
    world.down, world.controller_paused = {"cluster"}, True
    leaving = leave(world, "web")
    world.run(390)
    assert world.action(leaving).reason.startswith("waiting for the cluster")
    assert (world.count("BlockedDrain"), deregistrations(world, world.mesh)) == (1, [])
    world.tick_seconds = 15
    world.settle(seconds=5 * 3600)
    assert duration(world, leaving) >= 4.5 * 3600

    assert world.action(leaving).outcome is (Outcome.RETAINED if can_retain else Outcome.FORCED)
    if not can_retain:
        assert world.hook(leaving).ended_at >= deregistrations(world, world.mesh)[0] + 12


@pytest.mark.parametrize("service", ["dynamodb", "elbv2", "resourcegroupstaggingapi", "cluster"])
def test_an_outage_longer_than_the_heartbeat_timeout_is_waited_out(service):
    world = World()
    world.down = {service}
    world.terminate(leaving := world.hosts_of("web")[0])
    world.run(700)
    assert world.hook(leaving).result is None
    world.down = set()
    world.settle()

    assert world.action(leaving).outcome is Outcome.DRAINED


def test_workers_that_die_holding_the_lease_do_not_let_the_hook_time_out(monkeypatch):
    world = World(apps=[vault()])
    stuck = leave(world, "vault")
    put_item = world.table.put_item

    def put_and_die(request):
        put_item(request)
        raise Crash

    monkeypatch.setattr(world.table, "put_item", put_and_die)
    world.run(400)
    monkeypatch.undo()
    world.run(150)

    assert world.crashes >= 3
    assert world.hook(stuck).result is None
    assert world.action(stuck).chain.stepped_at > world.now - 60


def test_a_drain_goes_on_through_redeliveries_when_nothing_can_be_sent_to_sqs():
    world = World()
    world.down = {"sqs"}
    world.promises.expected_errors.append(CANNOT_SEND)
    leaving = leave(world, "web")
    world.settle()

    assert world.errors
    assert world.action(leaving).outcome is Outcome.DRAINED


def test_an_action_is_closed_when_its_group_is_deleted():
    world = World(apps=[vault()])
    stuck = leave(world, "vault")
    del world.autoscaling.groups["workers"]
    world.run(200)

    assert world.action(stuck).outcome is Outcome.TAKEN
    assert world.queues.messages == []
    assert world.count("MissingGroupOrHook") >= 2


def test_a_hook_that_someone_else_completes_is_reported():
    world = World(apps=[vault()])
    stuck = leave(world, "vault")
    world.promises.exemptions.grant(Waiver.BUDGET, app="vault")
    world.run(60)
    world.autoscaling.end(world.hook(stuck), "CONTINUE")
    world.settle()

    assert world.action(stuck).outcome is Outcome.TAKEN
    assert world.count("CompletedElsewhere") == 1


@pytest.mark.parametrize(
    "operation", ["record_lifecycle_action_heartbeat", "complete_lifecycle_action"]
)
def test_no_active_lifecycle_action_is_not_believed_the_first_time(operation, monkeypatch):
    world = World()
    api, denials = world.account.apis["autoscaling"], iter([True, True])
    honest = getattr(api, operation)
    wrong = {"LifecycleHookName": "none"}
    monkeypatch.setattr(
        api, operation, lambda asked: honest(asked | (wrong if next(denials, False) else {}))
    )
    world.sweeps, world.group.hooks[TERMINATE_HOOK].heartbeat = False, 30
    leaving = leave(world, "web")
    world.settle()

    assert next(denials, None) is None
    assert [action.outcome for action in world.actions(leaving)] == [Outcome.DRAINED]


def test_the_bypass_tag_ends_open_and_new_hooks_without_table_or_cluster():
    world = World(apps=[vault()])
    stuck = leave(world, "vault")
    world.run(60)
    world.group.tags[BYPASS_TAG], world.down = "true", {"dynamodb", "cluster"}
    launching = world.launch()
    world.run(15)

    assert (world.hook(stuck).result, world.hook(launching).result) == ("CONTINUE", "CONTINUE")
    world.down = set()
    world.settle()
    assert world.action(stuck).outcome is Outcome.BYPASSED


def test_a_dry_run_logs_the_plan_changes_nothing_and_completes_at_once():
    world = World(dry_run=True)
    world.terminate(leaving := world.hosts_of("ingress")[0])
    node = world.node_of(leaving)
    world.settle()

    assert duration(world, leaving) <= 1
    assert not node["spec"].get("unschedulable")
    assert EXCLUSION_LABEL not in node["metadata"]["labels"]
    assert world.actions() == world.cluster.events == deregistrations(world, world.mesh) == []
    (plan,) = [entry["plan"] for entry in world.logs if "plan" in entry]
    assert plan[0].startswith("cordon node ")
    assert any(line.startswith("evict pod shop/web") for line in plan)


def test_no_budget_is_overridden_while_the_refresh_cannot_be_stopped():
    world = World(apps=[vault()], drain_timeout_seconds=300, on_drain_timeout="terminate")
    api = world.account.apis["autoscaling"]
    api.describe_instance_refreshes = lambda request: {}
    stuck = leave(world, "vault")
    world.run(400)
    assert world.cluster.count_serving("vault") == 1

    del api.describe_instance_refreshes
    world.settle(seconds=100)
    assert world.action(stuck).outcome is Outcome.FORCED


@pytest.mark.parametrize("policy", ["abandon", "continue"])
def test_two_failed_calls_with_lost_steps_between_them_let_no_node_in_unverified(policy):
    world, failures = World(launch_timeout_seconds=200, on_launch_timeout=policy, tick=2), []
    world.sweeps, deliveries = False, world.queues.deliveries
    launched = world.launch()
    world.run_until(lambda: world.action(launched))

    def fail_once(what):
        if what.startswith("GET /api/v1/nodes/") and failures:
            return failures.pop()
        return None

    world.mishap_for, world.queues.deliveries = fail_once, lambda body: []
    failures.append(Mishap.FAIL)
    world.run(300)
    assert world.action(launched).reason.startswith("waiting for the cluster")
    failures.append(Mishap.FAIL)
    world.sweeps, world.queues.deliveries = True, deliveries
    world.settle()

    assert world.action(launched).outcome is Outcome.LAUNCHED


def test_two_failed_calls_with_other_trouble_between_them_evict_no_pod_without_aws():
    world = World(tick=2, drain_timeout_seconds=200)

    def fail(words, mishap):
        world.mishap_for = lambda what: mishap if words in what else None

    fail("DescribeTargetHealth", Mishap.FAIL)
    leaving = leave(world, "web")
    world.run_until(lambda: world.action(leaving).reason.startswith("waiting for AWS"))
    fail("GET /api/v1/nodes/", Mishap.THROTTLE)
    world.run(150)
    fail("DescribeTargetHealth", Mishap.FAIL)
    world.run(10)

    assert not world.cluster.evictions


def test_failed_calls_to_the_cluster_with_lost_steps_between_them_raise_no_alarm():
    world = World(tick=2, drain_timeout_seconds=400)
    world.sweeps, deliveries = False, world.queues.deliveries
    world.mishap_for = lambda what: Mishap.FAIL if what.startswith("GET /api/v1/nodes/") else None
    leaving = leave(world, "web")
    world.queues.deliveries = lambda body: []
    world.run(250)
    world.mishap_for = lambda what: (
        Mishap.FAIL if what.startswith("GET /api") and world.cluster.evictions else None
    )
    world.sweeps, world.queues.deliveries = True, deliveries
    world.run_until(lambda: world.cluster.evictions)
    world.run(10)

    assert not world.action(leaving).alarmed
