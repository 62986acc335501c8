"""Terminations that go wrong, in virtual time and at the real default timings."""

import re
from itertools import pairwise

import pytest

from handover.model.action import Outcome, Phase
from handover.names import EXCLUSION_LABEL, TERMINATE_HOOK
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import duration, leave, put_on_first_node, vault
from tests.simulation.pods import app_of, set_ready
from tests.simulation.workloads import RECREATE, App
from tests.simulation.world import World


@pytest.mark.parametrize("timeout", [60, pytest.param(300, marks=pytest.mark.soak), 1800])
def test_a_budget_can_block_for_forty_minutes_under_any_heartbeat_timeout(timeout):
    world = World(apps=[app := vault()], tick=5)
    world.group.hooks[TERMINATE_HOOK].heartbeat = timeout
    stuck = leave(world, "vault")
    world.run(40 * 60)

    assert world.hook(stuck).result is None
    assert (
        world.action(stuck).reason
        == "waiting for PodDisruptionBudget shop/vault: needs 1 healthy, has 1"
    )
    beats = [at for at, _, operation, _ in world.calls if operation.endswith("Heartbeat")]
    assert max(later - earlier for earlier, later in pairwise(beats)) <= timeout * 2 / 3
    assert len(beats) <= 40 * 60 / (timeout / 3)
    assert world.action(stuck).chain.ticket < 150, "a long wait backs off"

    app.min_available = 0
    world.settle()
    assert world.action(stuck).outcome is Outcome.DRAINED
    assert world.count("BlockedSeconds") == pytest.approx(40 * 60, rel=0.05)


def test_one_blocked_pod_holds_up_neither_other_pods_nor_other_nodes():
    world = World(nodes=4, apps=[vault()])
    stuck = leave(world, "vault")
    world.terminate(other := world.in_service()[0])
    world.run(200)

    assert [app_of(pod) for pod in world.cluster.pods_on(world.action(stuck).node)] == ["vault"]
    assert world.action(other).outcome is Outcome.DRAINED


@pytest.mark.parametrize(("stops", "status"), [(True, "Cancelled"), (False, "InProgress")])
def test_at_half_time_a_blocked_drain_raises_the_alarm_and_stops_the_refresh(stops, status):
    world = World(
        apps=[vault()],
        drain_timeout_seconds=600,
        tick=2,
        stop_refresh_on_failure=stops,
        on_drain_timeout="terminate",
    )
    stuck = put_on_first_node(world, "vault")
    refresh = world.refresh()
    world.run_until(lambda: world.action(stuck))

    world.run(294)
    assert (world.count("BlockedDrain"), refresh.status) == (0, "InProgress")
    world.run(10)
    assert (world.count("BlockedDrain"), refresh.status) == (1, status)
    world.run(200)
    assert world.count("BlockedDrain") == 1


@pytest.mark.parametrize("policy", ["terminate", "retain"])
def test_the_deadline_policy_applies_and_forces_one_node_at_a_time(policy):
    world = World(
        nodes=4,
        apps=[vault(2)],
        drain_timeout_seconds=300,
        on_drain_timeout=policy,
    )
    world.group.retains = True
    stuck = world.hosts_of("vault")
    world.terminate(*stuck)
    world.settle()

    first, second = sorted(map(world.action, stuck), key=lambda action: action.ended_at)
    assert first.ended_at >= first.started_at + 300
    if policy == "terminate":
        assert second.drain.forced_at >= first.ended_at + 60
        assert any(f"behind {first.node}" in entry.text for entry in second.timeline)
    for action in (first, second):
        assert "shop/vault" in action.reason
        assert action.outcome is (Outcome.FORCED if policy == "terminate" else Outcome.RETAINED)
    retained = [member.id for member in world.group.having("Terminating:Retained")]
    assert retained == (stuck if policy == "retain" else [])


def test_a_forced_pod_gets_its_whole_grace_period():
    slow = vault(stop_seconds=100, spec={"terminationGracePeriodSeconds": 120})
    world = World(apps=[slow], drain_timeout_seconds=200, on_drain_timeout="terminate")
    stuck = leave(world, "vault")
    world.settle()

    assert 300 <= duration(world, stuck) <= 315


def test_a_finalizer_delays_a_drain_by_a_minute_and_is_named():
    world = World(apps=[App("job", 1, metadata={"finalizers": ["example.com/keep"]})])
    world.promises.exemptions.grant(Waiver.PODS_GONE, app="job")
    leaving = leave(world, "job")
    world.settle()

    assert 90 <= duration(world, leaving) <= 110
    assert any(
        "job-" in text and "finalizer example.com/keep" in text
        for text in world.action(leaving).warnings
    )


def test_a_dead_kubelet_is_not_given_its_pods_grace_periods():
    world = World(apps=[App("slow", 1, spec={"terminationGracePeriodSeconds": 3000})])
    set_ready(world.node_of(dead := world.hosts_of("slow")[0]), "Unknown")
    world.promises.exemptions.grant(Waiver.PODS_GONE | Waiver.VOLUMES_GONE, instance=dead)
    leaving = leave(world, "slow")
    world.settle()

    assert duration(world, leaving) < 240
    assert world.action(leaving).outcome is Outcome.DRAINED
    assert any("slow-" in text and "its kubelet" in text for text in world.action(leaving).warnings)


def test_pods_that_keep_getting_past_the_cordon_do_not_make_the_drain_loop():
    world = World(apps=[sticky := App("sticky", 1, spec={"tolerations": [{"operator": "Exists"}]})])
    world.promises.exemptions.grant(Waiver.STOPPING, app="sticky")
    sticky.pinned_to = world.cluster.serving("sticky")[0]["spec"]["nodeName"]
    leaving = leave(world, "sticky")
    world.settle()

    assert duration(world, leaving) < 120
    assert world.action(leaving).outcome is Outcome.DRAINED
    assert any("keep arriving" in text for text in world.action(leaving).warnings)


@pytest.mark.parametrize(("detach_seconds", "least", "most"), [(100, 100, 140), (10**6, 300, 350)])
def test_volumes_detach_before_the_hook_completes_but_not_at_any_price(detach_seconds, least, most):
    world = World()
    world.cluster.detach_seconds = detach_seconds
    leaving = leave(world, "store")
    if detach_seconds > 300:
        world.promises.exemptions.grant(Waiver.VOLUMES_GONE, instance=leaving)
    world.run(80)
    assert re.match("waiting for volume .*store-", world.action(leaving).reason)
    world.settle()

    assert least <= duration(world, leaving) <= most


@pytest.mark.parametrize("shrink", [False, True])
def test_the_old_node_waits_for_its_replacement_unless_the_group_is_scaling_in(shrink):
    world = World()
    world.image["ready_seconds"] = 200
    world.terminate(leaving := world.in_service()[0], shrink=shrink)
    world.run(150)

    assert world.action(leaving).phase is (Phase.DONE if shrink else Phase.REPLACEMENT)
    assert shrink or world.action(leaving).reason.endswith("group workers has 2 of 3 in service")
    world.settle()
    assert world.action(leaving).outcome is Outcome.DRAINED


def test_the_wait_for_a_replacement_ends_at_a_third_of_the_timeout():
    world = World(drain_timeout_seconds=600)
    world.image["joins"] = False
    world.terminate(leaving := world.in_service()[0], shrink=False)
    world.run(300)

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert duration(world, leaving) >= 200


def test_where_no_replacement_is_in_sight_only_an_autoscaler_is_awaited():
    world = World(nodes=2, launch_timeout_seconds=180)
    world.cluster.apps["web"].min_available = 0
    world.terminate(*(everyone := world.in_service()))
    world.settle(seconds=180 / 3 + 150)

    warnings = [text for leaving in everyone for text in world.action(leaving).warnings]
    assert {world.action(leaving).outcome for leaving in everyone} == {Outcome.DRAINED}
    assert "target group ingress loses its last healthy target" in warnings


def test_both_pods_of_a_local_service_on_one_node_move_one_by_one():
    world = World(nodes=1)
    (crowded,) = world.in_service()
    world.terminate(crowded, shrink=False)

    def serves():
        routed = world.elb.routable(world.ingress)
        assert any(world.passes_check(world.ingress, target.id) for target in routed)
        return crowded not in world.group.members

    world.run_until(serves, 400)
    assert world.action(crowded).outcome is Outcome.DRAINED


def test_slow_refusals_neither_starve_other_pods_nor_outrun_the_deadline():
    world = World(
        apps=[App("aardvark", 18, min_available=18, strategy=RECREATE)],
        drain_timeout_seconds=900,
        on_drain_timeout="terminate",
    )
    evict = world.cluster._evict

    def slowly(pod, options):
        world.now += 10 * (app_of(pod) == "aardvark")
        return evict(pod, options)

    world.cluster._evict = slowly
    stuck = leave(world, "aardvark")
    world.run(700)
    assert {app_of(pod) for pod in world.cluster.pods_on(world.action(stuck).node)} == {"aardvark"}
    assert world.count("BlockedDrain") == 1
    world.settle(seconds=400)

    assert world.action(stuck).outcome is Outcome.FORCED


def test_a_node_that_joins_while_its_instance_is_leaving_is_drained_too():
    world = World(propagation_seconds=120)
    world.image["joins"] = False
    late = world.launch()
    world.run(10)
    world.terminate(late)
    world.run_until(lambda: world.action(late).phase is Phase.DRAIN)
    world.image["joins"] = True
    world.ec2.on_power(world.ec2.instances[late])
    node = world.node_of(late)
    world.settle()

    assert node["spec"]["unschedulable"]
    assert EXCLUSION_LABEL in node["metadata"]["labels"]
