"""One number orders a node's pods."""

from itertools import pairwise

import pytest

from handover.names import DRAIN_ORDER_ANNOTATION, LET_FINISH_ANNOTATION
from tests.simulation.helpers import finish, vault, warned
from tests.simulation.pods import deleting
from tests.simulation.workloads import CRITICAL, App, BarePod, DaemonSet, Job
from tests.simulation.world import World

ASKS_THE_AUTOSCALER = {
    "annotations": {"cluster-autoscaler.kubernetes.io/enable-ds-eviction": "true"}
}


def ordered(number):
    return {"annotations": {DRAIN_ORDER_ANNOTATION: str(number)}}


def together_on_one_node(*apps, **settings):
    """The world, the instance, and each app's pod on it."""
    world = World(apps=apps, **settings)
    instance_id = world.in_service()[0]
    node = world.node_name(instance_id)
    for app in (app for app in apps if not isinstance(app, DaemonSet)):
        first, *others = world.cluster.pods_of(app.name)
        world.cluster.move(first, node)
        for pod in others:
            world.cluster.move(pod, world.node_name(world.in_service()[1]))
    here = world.cluster.pods_on(node)
    return world, instance_id, [next(p for p in here if p["app"] == app.name) for app in apps]


def evicted_at(pod):
    return pod["metadata"]["deletionTimestamp"] - pod["metadata"]["deletionGracePeriodSeconds"]


def test_each_pod_waits_until_those_below_it_have_stopped():
    world, instance_id, pods = together_on_one_node(
        App("gateway", 2, metadata=ordered(-1)),
        App("client", 2),
        App("injector", 2, metadata=ordered(" +10 ")),
        App("dns", 2, spec=CRITICAL),
        App("tracing", 2, metadata=ordered(2000)),
        DaemonSet("logs", metadata=ASKS_THE_AUTOSCALER),
    )

    world.terminate(instance_id)
    world.settle()

    for lower, higher in pairwise(pods):
        assert evicted_at(higher) >= lower["stops_at"]


@pytest.mark.parametrize("metadata", [ASKS_THE_AUTOSCALER, ordered(5), ordered(-5)])
def test_a_daemon_sets_pod_that_asks_is_stopped_once(metadata):
    world, instance_id, [logs, agent] = together_on_one_node(
        DaemonSet("logs", metadata=metadata), DaemonSet("agent")
    )

    world.terminate(instance_id)
    world.settle()

    evicted = [name for name in world.cluster.evictions if name.startswith("logs")]
    assert evicted == [logs["metadata"]["name"]]
    assert logs["stops_at"] <= world.hook(instance_id).ended_at
    assert not deleting(agent)
    assert not warned(world, instance_id)


def test_an_order_that_is_no_integer_is_named_and_the_default_holds():
    world, instance_id, [client, injector] = together_on_one_node(
        App("client", 2), App("injector", 2, metadata=ordered("last"))
    )

    world.terminate(instance_id)
    world.settle()

    assert evicted_at(injector) < client["stops_at"]
    assert f"{DRAIN_ORDER_ANNOTATION} is 'last', not an integer" in warned(world, instance_id)


def test_a_critical_helper_stays_for_the_job_that_is_left_to_finish():
    asks, may_go = ({"annotations": {LET_FINISH_ANNOTATION: text}} for text in ("true", "false"))
    world, instance_id, [_, helper] = together_on_one_node(
        Job("export", run_seconds=300, metadata=asks),
        BarePod("mounter", spec=CRITICAL, metadata=may_go),
    )

    world.terminate(instance_id)
    world.run_until(lambda: deleting(helper))

    assert world.cluster.apps["export"].result == "Complete"
    world.settle()


@pytest.mark.parametrize(
    ("dns", "leaves"),
    [
        (App("dns", 2, spec=CRITICAL), True),
        (App("dns", 1, spec=CRITICAL), False),
        (App("dns", 2, spec=CRITICAL, metadata=ordered(1000)), False),
    ],
    ids=["a replica elsewhere", "the only replica", "an order of its own"],
)
def test_whether_a_critical_pod_overtakes_a_blocked_one(dns, leaves):
    world, instance_id, [blocked, critical] = together_on_one_node(vault(), dns, tick=2)

    world.terminate(instance_id)
    world.run(120)

    assert (deleting(blocked), deleting(critical)) == (False, leaves)


def test_dns_behind_a_blocked_pod_does_not_hold_a_second_node():
    world, blocked, _ = together_on_one_node(vault(), App("dns", 2, spec=CRITICAL), nodes=4, tick=2)
    second = world.in_service()[1]
    world.terminate(blocked)
    world.run(30)

    world.terminate(second)
    finish(world, second, seconds=180)

    assert not world.hook(blocked).result
