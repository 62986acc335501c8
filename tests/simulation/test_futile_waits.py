"""Nothing waits for what cannot come, and only lasting trouble stops a refresh."""

import pytest

from handover.model.action import Outcome
from handover.names import KEEP_LAST_ANNOTATION
from tests.simulation.helpers import duration, finish, leave, vault, warned, watch
from tests.simulation.layouts import Layout
from tests.simulation.workloads import CRITICAL, RECREATE, App


def without_budgets(*apps, **options):
    return Layout(apps=[App("web", 4), *apps], **options)


@pytest.mark.parametrize("name", ["operator", "ingress"], ids=["plain", "behind a Local NLB"])
def test_a_leader_goes_though_its_standby_is_never_ready(name):
    world = Layout(2, apps=[App(name, 2, elects_leader=True)], drain_timeout_seconds=900, tick=3)
    (leader,) = world.hosts_of(name)
    refresh = world.refresh()
    world.run_until(lambda: world.action(leader))
    finish(world, leader)

    assert world.action(leader).outcome is Outcome.DRAINED
    assert duration(world, leader) <= 900 / 3 + 90
    assert name in warned(world, leader)
    assert refresh.status == "InProgress"


def test_a_pod_can_waive_being_kept_as_the_last():
    waiver = {"annotations": {KEEP_LAST_ANNOTATION: "false"}}
    world = Layout(apps=[App("operator", 2, elects_leader=True, metadata=waiver)])
    finish(world, leaving := leave(world, "operator"), seconds=80)

    assert world.action(leaving).outcome is Outcome.DRAINED


def test_a_waiver_leaves_the_budget_in_force():
    waiver = {"annotations": {KEEP_LAST_ANNOTATION: "false"}}
    world = Layout(apps=[vault(metadata=waiver)])
    leaving = leave(world, "vault")
    world.run(120)

    assert "shop/vault" in world.action(leaving).reason


def the_last_nodes_leave(**settings):
    dns = App("coredns", 2, min_available=1, spec=CRITICAL, stop_seconds=20)
    world = without_budgets(dns, launch_timeout_seconds=300, tick=3, **settings)
    world.terminate(*(everyone := world.in_service()))
    return world, everyone


def test_the_last_nodes_of_a_cluster_go_together_whatever_their_budgets():
    world, everyone = the_last_nodes_leave()
    pods = world.cluster.serving("coredns")
    # An autoscaler gets its chance, for the last target, the last replicas and the budget.
    finish(world, *everyone, seconds=3 * 300 / 3 + 120)

    assert max(duration(world, instance_id) for instance_id in everyone) >= 300 / 3
    assert "coredns" in warned(world, *everyone)
    assert [pod["metadata"]["deletionGracePeriodSeconds"] for pod in pods] == [30, 30]


def test_the_last_nodes_keep_to_their_budgets_if_they_are_to_be_retained():
    world, everyone = the_last_nodes_leave(on_drain_timeout="retain")
    world.group.retains = True
    world.run(300)

    assert world.cluster.count_serving("coredns") == 1
    assert any(world.hook(instance_id).result != "CONTINUE" for instance_id in everyone)


@pytest.mark.parametrize("gpus", [0, 1], ids=["it has no node", "it has a tainted node"])
def test_a_short_group_whose_nodes_would_not_fit_is_not_awaited(gpus):
    world = without_budgets(
        gpus=gpus,
        drain_timeout_seconds=900,
        launch_timeout_seconds=90,
        tick=3,
        on_drain_timeout="hold" if gpus else "terminate",
    )
    gpu = world.groups[1]
    gpu.desired, gpu.boot_seconds = gpus + 1, 10**6
    world.terminate(*(workers := list(world.group.members)))
    # With no node of that group to look at, nobody can tell that the next one will not fit.
    finish(world, *workers, seconds=90 / 3 + 120 if gpus else 900 / 3 + 120)

    assert {world.action(instance_id).outcome for instance_id in workers} == {Outcome.DRAINED}


def test_a_sibling_that_waits_for_its_groups_capacity_is_no_futile_wait():
    world = without_budgets(nodes=2, drain_timeout_seconds=900, tick=3)
    # A node is awaited for only a third of the timeout, and this is longer.
    world.group.boot_seconds, world.tick_seconds = 600, 10
    world.terminate(*(old := world.in_service()), shrink=False)
    serving = watch(world, lambda: min(map(world.cluster.count_serving, ("web", "ingress"))))
    finish(world, *old)

    assert min(serving) == 1
    assert {world.action(instance_id).outcome for instance_id in old} == {Outcome.DRAINED}


def test_pods_outside_a_target_group_do_not_hide_its_healthy_targets():
    world = Layout(8, apps=[App("ingress", 8)], tick=3)
    pods = sorted(world.cluster.serving("ingress"), key=lambda pod: pod["metadata"]["name"])
    hosts = [world.instance_of(pod["spec"]["nodeName"]) for pod in pods]
    world.controller.pass_over(world.ingress, hosts[:4])
    world.run(30)
    world.terminate(leaving := hosts[-1])
    finish(world, leaving, seconds=100)

    assert world.healthy_in(world.ingress) == set(hosts[4:7])


def at_half_time(world, app):
    """A refresh, in which the node with the app's pod has been leaving for half of its time."""
    refresh, (leaving, *_) = world.refresh(), world.hosts_of(app)
    world.run_until(lambda: world.hook(leaving))
    world.run(world.settings.drain_timeout_seconds / 2 - 4)
    return refresh, leaving


@pytest.mark.parametrize("failing", ["cluster", "elbv2", "autoscaling"])
def test_a_blip_after_half_time_does_not_stop_a_refresh(failing):
    slow = App("slow", 1, stop_seconds=400, spec={"terminationGracePeriodSeconds": 400})
    world = Layout(2, apps=[slow], drain_timeout_seconds=600, tick=8, poll_seconds=8)
    refresh, leaving = at_half_time(world, "slow")
    world.down = {failing}
    world.run(16)
    world.down = set()
    finish(world, leaving)

    assert (refresh.status, world.count("BlockedDrain")) == ("InProgress", 0)


def test_a_queue_that_moves_does_not_stop_a_refresh():
    world = Layout(2, apps=[App("queue", 12, min_available=11)], drain_timeout_seconds=600, tick=3)
    world.cluster.apps["queue"].start_seconds = 50
    refresh, leaving = at_half_time(world, "queue")
    finish(world, leaving)

    assert duration(world, leaving) > 300
    assert (refresh.status, world.count("BlockedDrain")) == ("InProgress", 0)


def test_a_blocked_drain_stops_no_other_groups_refresh():
    anywhere = {"nodeSelector": {"pool": "gpu"}, "tolerations": [{"operator": "Exists"}]}
    trainer = App("trainer", 1, min_available=1, strategy=RECREATE, spec=anywhere)
    world = Layout(
        2, gpus=2, apps=[trainer], drain_timeout_seconds=400, tick=3, on_drain_timeout="terminate"
    )
    world.group.launches_suspended = True  # This makes its refresh last.
    refresh = world.refresh()
    finish(world, leave(world, "trainer"))

    assert (refresh.status, world.count("BlockedDrain")) == ("InProgress", 1)


def test_a_head_start_takes_nothing_from_the_wait_for_a_replacement():
    world = Layout(drain_timeout_seconds=600)
    world.web.delay, world.image["joins"] = 150, False
    world.run_until(lambda: world.count("SweepSucceeded"))
    world.terminate(leaving := world.in_service()[0], shrink=False)
    finish(world, leaving)

    assert world.action(leaving).started_at < world.hook(leaving).started_at - 100
    assert duration(world, leaving) >= 600 / 3
