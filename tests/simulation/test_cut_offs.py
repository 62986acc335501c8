"""Workloads that nobody prepared for a drain leave their traffic before they stop, without harm.

The judge fails any run in which a pod stops while kube-proxy or a load balancer still reaches it.
"""

import pytest

from handover.model.action import Outcome
from tests.simulation.helpers import deregistrations, duration, finish, leave, watch
from tests.simulation.ip_targets import (
    PREPARED,
    api,
    behind_ip_targets,
    first_pod,
    is_out,
    kill_once_at,
)
from tests.simulation.pods import address_of, deleting, ready
from tests.simulation.traffic import Traffic
from tests.simulation.workers import Mishap
from tests.simulation.workloads import App, DaemonSet
from tests.simulation.world import World


def behind_a_service(app, nodes=3, **options):
    app.has_service = True
    return World(nodes, apps=[PREPARED, app], **options)


def under_requests(world, group):
    traffic = Traffic(world, {group.id: world.backends[group.id]})
    world.meddlers.append(traffic.tick)
    return traffic


def count_in_traffic(world):
    return watch(world, lambda: len(world.promises.cutoffs.in_traffic("api")))


@pytest.mark.parametrize(("pre_stop", "is_marked"), [(0, True), (1, True), (5, False)])
def test_a_pod_behind_a_service_turns_unready_first_unless_it_sleeps(pre_stop, is_marked):
    world = behind_a_service(api(pre_stop_seconds=pre_stop))
    marked = watch(world, lambda: bool(world.cluster.readiness.cut_off("api")))
    leave(world, "api")
    world.settle()

    assert any(marked) is is_marked


def test_a_pod_that_no_service_selects_is_not_marked():
    world = World(apps=[PREPARED, api()], tick=2)
    marked = watch(world, lambda: world.cluster.readiness.cut_off("api"))
    finish(world, leave(world, "api"))

    assert not any(marked)


def test_a_pod_that_its_kubelet_makes_ready_again_is_marked_again():
    world = behind_a_service(api())
    pod = first_pod(world)
    leave(world, "api")
    world.run_until(lambda: not ready(pod))
    pod["overwritten"].until = world.now + 2
    states = watch(world, lambda: (ready(pod), deleting(pod)))
    world.settle()

    assert (True, False) in states


@pytest.mark.parametrize(
    ("kind", "lag", "fields"),
    [("alb", 17, {}), ("nlb", 120, {}), ("alb", 17, {"is_dual_stack": True})],
    ids=["ALB", "NLB", "IPv6"],
)
def test_an_ip_target_serves_until_its_load_balancer_has_forgotten_it(kind, lag, fields):
    world, group = behind_ip_targets(api(**fields), kind=kind, lag=lag)
    traffic = under_requests(world, group)
    leave(world, "api")
    world.settle()

    assert traffic.sent
    assert not traffic.failed


def test_a_pre_stop_sleep_is_taken_off_the_wait_for_the_load_balancer():
    world, group = behind_ip_targets(api(pre_stop_seconds=25), propagation_seconds=30, lag=30)
    pod = first_pod(world)
    leave(world, "api")
    world.run_until(lambda: deleting(pod))

    assert 5 <= world.now - deregistrations(world, group)[0] <= 10


def test_dual_stack_pods_on_one_node_keep_a_healthy_target():
    world, group = behind_ip_targets(api(2, is_dual_stack=True))
    group.registration_seconds = 60
    for pod in world.cluster.serving("api"):
        world.cluster.move(pod, world.node_name(world.in_service()[0]))
    healthy = watch(world, lambda: len(world.healthy_in(group)))
    finish(world, leave(world, "api"))

    assert min(healthy) == 1


@pytest.mark.parametrize("asks_to_stop", [False, True])
def test_a_daemon_sets_address_leaves_before_its_node_does(asks_to_stop):
    notes = {"cluster-autoscaler.kubernetes.io/enable-ds-eviction": str(asks_to_stop).lower()}
    edge = DaemonSet("edge", stop_seconds=0, metadata={"annotations": notes})
    world, group = behind_ip_targets(edge)
    traffic = under_requests(world, group)
    leave(world, "edge")
    world.settle()

    assert not traffic.failed
    assert any(name.startswith("edge") for name in world.cluster.evictions) is asks_to_stop


def test_a_daemon_set_keeps_its_last_address_until_another_is_healthy():
    world, group = behind_ip_targets(DaemonSet("edge"), nodes=1)
    group.registration_seconds = 120
    healthy = watch(world, lambda: len(world.healthy_in(group)))
    world.refresh()
    world.settle()

    assert min(healthy) == 1


def test_a_spot_warning_is_heeded_and_costs_no_request():
    world, group = behind_ip_targets(api())
    traffic, doomed = under_requests(world, group), world.hosts_of("api")[0]
    world.ec2.instances[doomed].is_spot = True
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(74)

    assert doomed not in world.hosts_of("api")
    assert not traffic.failed


@pytest.mark.parametrize("always_allows", [True, False], ids=["AlwaysAllow", "IfHealthyBudget"])
@pytest.mark.parametrize("by_address", [False, True], ids=["Service", "IP targets"])
def test_nodes_that_leave_together_cut_off_no_more_than_a_budget_allows(by_address, always_allows):
    app = api(4, min_available=3, evicts_unready=always_allows)
    world = behind_ip_targets(app, 4)[0] if by_address else behind_a_service(app, 4, tick=2)
    in_traffic = count_in_traffic(world)
    world.terminate(*world.hosts_of("api")[:3])
    world.settle()

    assert min(in_traffic) == 3


def test_a_pod_counts_as_disrupted_however_long_its_cut_off_is_held_up():
    world, group = behind_ip_targets(api(4, min_available=3), 4, tick=5)
    pod, (first, second, *_) = first_pod(world), world.hosts_of("api")
    in_traffic, world.promises.stops_at_first = count_in_traffic(world), False
    world.mishap_for = lambda what: f"{pod['metadata']['name']}/status" in what and Mishap.FAIL
    world.terminate(first)
    world.run_until(lambda: is_out(world, group, pod))
    world.terminate(second)
    world.run(1200)

    assert min(in_traffic) == 3


def test_a_pod_that_cannot_be_evicted_is_not_cut_off():
    world, group = behind_ip_targets(api(min_available=1), tick=5)
    world.cluster.apps["api"].min_available = 3
    world.cluster.apps["api"].strategy = {"type": "Recreate"}
    in_traffic = count_in_traffic(world)
    leave(world, "api")
    world.run(120)

    assert (set(in_traffic), deregistrations(world, group)) == ({3}, [])


def test_an_address_is_registered_again_when_its_pods_eviction_is_refused_after_all():
    world, group = behind_ip_targets(app := api(min_available=2, pre_stop_seconds=5))
    world.promises.stops_at_first, world.controller_paused = False, True
    pod = first_pod(world)
    leave(world, "api")
    world.run_until(lambda: is_out(world, group, pod))
    app.min_available, app.strategy = 3, {"type": "Recreate"}
    world.run(60)

    assert address_of(pod) in world.healthy_in(group)


def test_an_address_is_registered_again_when_its_node_is_retained():
    settings = {"drain_timeout_seconds": 60, "on_drain_timeout": "retain"}
    apps = [PREPARED, api(), App("vault", 3, min_available=3, strategy={"type": "Recreate"})]
    world = World(apps=apps, by_address=["api"], tick=2, propagation_seconds=120, **settings)
    world.group.retains = world.controller_paused = True
    (group,), pod = world.groups_of("api"), first_pod(world)
    leaving = leave(world, "api")
    world.run_until(lambda: is_out(world, group, pod))
    world.settle()

    assert world.action(leaving).outcome is Outcome.RETAINED
    assert not deleting(pod)
    assert not is_out(world, group, pod)


@pytest.mark.parametrize("call", ["DeregisterTargets", "/status", "/eviction"])
def test_a_worker_that_dies_midway_costs_no_request_and_leaves_nothing_behind(call):
    world, group = behind_ip_targets(api(min_available=2))
    traffic = under_requests(world, group)
    kill_once_at(world, call if call[0] != "/" else first_pod(world)["metadata"]["name"] + call)
    leaving = leave(world, "api")
    world.settle()

    assert (world.crashes, traffic.failed.total()) == (1, 0)
    assert duration(world, leaving) < 300
    assert len(world.healthy_in(group)) == 3


def test_a_pod_whose_target_elb_has_yet_to_show_is_deregistered_all_the_same():
    world, group = behind_ip_targets(app := api())
    group.registration_seconds, world.elb.read_lag, pod = 0, 8, first_pod(world)
    app.fails, app.fails_once_ready = lambda other: other is pod, True
    world.run(60)
    app.fails = lambda other: False
    world.terminate(world.instance_of(pod["spec"]["nodeName"]))
    world.settle()

    assert deregistrations(world, group)


@pytest.mark.parametrize("is_marked", [False, True], ids=["deregistered", "marked"])
def test_a_pod_returns_to_its_traffic_if_its_only_sibling_fails_meanwhile(is_marked):
    world, group = behind_ip_targets(app := api(2), kind="nlb", lag=120)
    pod = first_pod(world)
    leave(world, "api")
    world.run_until(lambda: not ready(pod) if is_marked else is_out(world, group, pod))
    app.fails, app.fails_once_ready = lambda other: other is not pod, True
    world.run(240)

    assert not deleting(pod)
    assert world.healthy_in(group) == {address_of(pod)}


def test_a_last_pod_with_nowhere_to_go_leaves_its_traffic_while_one_ahead_still_serves():
    world = behind_a_service(api(2), nodes=2, tick=2)
    ahead, behind = world.hosts_of("api")
    world.cluster.serving("api")[0]["metadata"]["annotations"] = {
        "karpenter.sh/do-not-disrupt": "true"
    }
    last = world.cluster.serving("api")[1]
    world.terminate(ahead)
    world.run_until(lambda: world.action(ahead) and world.action(ahead).drain.is_counted)
    world.terminate(behind)
    world.run_until(lambda: deleting(last))

    assert world.hosts_of("api") == [ahead]
    assert not ready(last)


def test_a_cut_off_that_is_called_off_registers_no_address_that_it_never_took_out():
    world, _ = behind_ip_targets(app := api(2))
    pod = first_pod(world)
    world.mishap_for = lambda what: Mishap.FAIL if "DeregisterTargets" in what else None
    leaving = leave(world, "api")
    world.run_until(lambda: world.action(leaving).drain.cut_offs)
    app.fails, app.fails_once_ready = lambda other: other is not pod, True
    world.run(30)

    assert not any(operation == "RegisterTargets" for _, _, operation, _ in world.calls)


def test_two_throttled_calls_with_lost_steps_between_them_are_no_outage_of_elb():
    app = api(min_available=3, strategy={"type": "Recreate"})
    world, group = behind_ip_targets(app, drain_timeout_seconds=400)
    pod, deliveries, throttles = first_pod(world), world.queues.deliveries, [Mishap.THROTTLE] * 2
    leaving = leave(world, "api")
    world.run(220)
    app.min_available, world.sweeps, world.queues.deliveries = 2, False, lambda body: []
    world.mishap_for = lambda what: "DescribeTargetHealth" in what and throttles and throttles.pop()
    world.run(120)
    assert "to stop throttling" in world.action(leaving).reason
    world.sweeps, world.queues.deliveries = True, deliveries
    world.run_until(lambda: deleting(pod))

    assert deregistrations(world, group)
