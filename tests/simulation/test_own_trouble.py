"""Promise 11: an outage or a rate limit that Handover meets harms no node and no pod."""

import pytest

from handover.fleet import balancers
from handover.model.action import Outcome
from handover.names import CLUSTER_TAG
from handover.settings import DiscoveryMode
from handover.sweep import hooks
from handover_lab.aws.basics import AwsError
from handover_lab.aws.elb import Group
from tests.simulation.exemptions import Waiver
from tests.simulation.fleet import Fleet, Shape
from tests.simulation.helpers import finish, leave, shorten_hooks, watch
from tests.simulation.pods import deleting
from tests.simulation.workers import Process
from tests.simulation.workloads import App
from tests.simulation.world import World


def calls_to(world, operation):
    return [parameters for _, _, called, parameters in world.calls if called == operation]


def running_pods(world, node_name):
    return [
        pod["metadata"]["name"] for pod in world.cluster.pods_on(node_name) if not deleting(pod)
    ]


def pods_at_the_end(world, instance_id):
    """The node's running pods, at the last tick for which its hook was open."""
    name = world.node_name(instance_id)
    world.run_until(lambda: world.hook(instance_id))
    hook = world.hook(instance_id)
    seen = watch(world, lambda: None if hook.result else running_pods(world, name))
    finish(world, instance_id, seconds=5 * 3600)
    return next(pods for pods in reversed(seen) if pods is not None)


def take_table_down(world):
    world.promises.expected_errors.append("dynamodb")
    world.down = {"dynamodb"}


def test_launches_share_their_registrations_and_outlast_the_rate_limit(monkeypatch):
    monkeypatch.setattr(balancers, "WRITE_LIMIT", (1, 0.1))
    shape = Shape(2, 1, 20, attached=True, target_groups=1)
    world = Fleet(shape, launch_timeout_seconds=120, poll_seconds=10)
    for number in range(3):
        world.gates.append(group := world.elb.add(Group(f"more-{number}", registration_seconds=4)))
        world.group.attached.append(group.id)
        for instance_id in world.in_service():
            world.elb.register(group, instance_id)
    new = [world.launch() for _ in range(12)]
    finish(world, *new)

    assert {world.action(instance_id).outcome for instance_id in new} == {Outcome.LAUNCHED}
    assert len(calls_to(world, "RegisterTargets")) <= len(new) * len(world.gates) / 3
    assert not world.promises.broken


def test_a_ready_node_is_let_in_at_its_timeout_while_the_table_is_down():
    world = World(launch_timeout_seconds=180, tick=3)
    take_table_down(world)
    finish(world, new := world.launch(), seconds=300)
    world.run(30)

    assert (world.hook(new).result, world.hook(new).timed_out) == ("CONTINUE", False)
    assert world.count("UnverifiedLaunch") == 1
    assert new in world.healthy_in(world.web)


def test_cold_workers_serve_a_tagged_group_while_the_table_is_down():
    world = World(discover_groups=True, auto_scaling_groups=(), launch_timeout_seconds=180, tick=3)
    world.group.tags[CLUSTER_TAG] = "shop"
    hooks.set_mode(Process(world).services, DiscoveryMode.DISCOVERING)
    world.run_until(lambda: len(world.group.hooks) == 2)
    take_table_down(world)
    world.restart_workers()
    finish(world, new := world.launch(), seconds=300)

    assert (world.hook(new).result, world.hook(new).timed_out) == ("CONTINUE", False)
    assert calls_to(world, "RecordLifecycleActionHeartbeat")


def test_messages_and_calls_do_not_multiply_while_the_table_is_down():
    world = World(tick=5)
    take_table_down(world)
    new = [world.launch() for _ in range(10)]
    messages = watch(world, lambda: len(world.queues.messages))
    world.run(540)
    world.calls.clear()
    world.run(60)

    # Each sweep also queues the looks of the coming minute.
    assert max(messages) <= len(new) + 6
    assert 0 < sum(call[1] == "autoscaling" for call in world.calls) <= 4 * len(new)


def test_time_without_the_table_is_added_to_a_drain():
    app = App("slow", 9, min_available=8, start_seconds=20)
    world = World(apps=[app], drain_timeout_seconds=180, tick=3)
    leaving = leave(world, "slow")
    take_table_down(world)
    world.run(240)
    assert len(running_pods(world, world.node_name(leaving))) > 1
    world.down = set()
    serving = watch(world, lambda: world.cluster.count_serving("slow"))
    world.settle()

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert min(serving) == app.min_available


def test_a_node_let_in_during_a_cluster_outage_joins_the_named_target_groups():
    named = Group("named", delay=8, registration_seconds=4)
    world = World(launch_timeout_seconds=120, tick=2, target_group_arns=[named.arn])
    world.elb.add(named)
    world.down = {"cluster"}
    finish(world, new := world.launch())
    world.run(30)
    assert world.action(new).outcome is Outcome.UNVERIFIED
    assert not world.elb.states(named, new)
    world.down = set()
    world.run(120)

    assert new in world.healthy_in(named)


@pytest.mark.parametrize("service", ["elbv2", "resourcegroupstaggingapi"])
def test_a_spot_drain_stops_its_pods_without(service):
    world = World(spot_interruptions=True)
    doomed = world.hosts_of("web")[0]
    world.ec2.instances[doomed].is_spot = True
    world.down = {service}
    world.run(70)
    assert running_pods(world, name := world.node_name(doomed))
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(117)

    assert running_pods(world, name) == []
    assert "drained" not in world.action(doomed).reason


def test_a_drain_stops_its_pods_although_elb_never_comes_back():
    world = World(drain_timeout_seconds=120, tick=10, on_drain_timeout="terminate")
    shorten_hooks(world)
    world.run(30)
    world.down = {"elbv2"}
    leaving = leave(world, "web")

    assert pods_at_the_end(world, leaving) == []
    world.settle()
    assert world.action(leaving).outcome is Outcome.FORCED
    assert "elbv2" in world.action(leaving).reason


@pytest.mark.parametrize("denied", [pytest.param("mesh", marks=pytest.mark.soak), "ingress"])
def test_one_denied_deregistration_stops_neither_the_others_nor_the_evictions(denied):
    world = World(drain_timeout_seconds=120, tick=10, on_drain_timeout="terminate")
    shorten_hooks(world)
    world.run(30)
    world.controller_paused = True
    api, denied_group = world.account.apis["elbv2"], getattr(world, denied)
    (other,) = (group for group in world.controlled if group is not denied_group)
    deregister = api.deregister_targets

    def deny_one(request):
        if request["TargetGroupArn"] == denied_group.arn:
            raise AwsError("AccessDenied", "not allowed", 403)
        return deregister(request)

    api.deregister_targets = deny_one
    leaving = leave(world, "ingress")
    world.promises.exemptions.grant(Waiver.DEREGISTRATION | Waiver.PROGRESS, instance=leaving)
    world.run(100)
    assert world.elb.states(denied_group, leaving)
    assert not world.elb.states(other, leaving)
    assert pods_at_the_end(world, leaving) == []
    assert "AccessDenied" in world.action(leaving).reason
