"""With one mechanism removed, a refresh breaks the promise that rests on it, and says how."""

import re
from dataclasses import replace
from functools import cache, partial

import pytest

from handover_lab.sabotage import MECHANISMS, removing
from tests.simulation.helpers import finish, leave, vault, watch
from tests.simulation.promises import Broken
from tests.simulation.refreshes import ImageCase, RefreshCase, play, play_image
from tests.simulation.test_neighbours import result_of_a_job_beside_the_autoscaler
from tests.simulation.test_order import together_on_one_node
from tests.simulation.workers import Chaos
from tests.simulation.workloads import CRITICAL, App, DaemonSet
from tests.simulation.world import World

PLAIN = RefreshCase(nodes=2)
BORN_EXCLUDED = RefreshCase(nodes=2, twist="born excluded")
TERMINATE_FIRST = RefreshCase(nodes=2, style="terminate and launch, one by one")
ALL_AT_ONCE = RefreshCase(nodes=2, style="launch first, all at once")
CROWDED = RefreshCase(nodes=2, api_hosts=(0, 0))
# Neither node runs the ingress, so both drain at once, and each sees the other's pod still serving.
RACE = RefreshCase(
    nodes=4, style="launch first, all at once", api_hosts=(2, 3), chaos=Chaos(slow=1)
)
LOSSY = RefreshCase(nodes=2, chaos=Chaos(lost=0.3))
MARKED = RefreshCase(nodes=2, twist="root volume, cordoned")
INCIDENT = RefreshCase(nodes=2, quirk="incident")
LEADER = RefreshCase(nodes=2, quirk="leader")
ZONED = RefreshCase(nodes=2, style=ALL_AT_ONCE.style, quirk="zones")
LOCAL_BUDGET = RefreshCase(nodes=2, style=ALL_AT_ONCE.style, quirk="Local budget")

EXPECTED = {
    "health-gate": (PLAIN, "1: .* let in before it was healthy in web"),
    "controller-gate": (BORN_EXCLUDED, "1: .* let in before it was healthy in mesh"),
    "daemon-gate": (PLAIN, "1: .* let in before DaemonSet logs was Ready on it"),
    "startup-taints": (PLAIN, "1: .* let in before it lost the startup taint"),
    "eviction": (PLAIN, "3: pods were left"),
    "cut-off": (PLAIN, "3: a pod of .* stopped while kube-proxy still sent it traffic"),
    "address-deregistration": (PLAIN, "3: a pod of api stopped while api still sent it traffic"),
    "drain-wait": (PLAIN, "3: a Local pod left .* before its target drained"),
    "local-order": (PLAIN, "3: a Local pod left .* before its target drained"),
    "replacement-wait": (TERMINATE_FIRST, "4: .* began to drain before its replacement"),
    "reservation": (ALL_AT_ONCE, "4: the last healthy target of ingress was taken"),
    "last-target": (ALL_AT_ONCE, "4: the last healthy target of ingress was taken"),
    "last-pod": (CROWDED, "4: the last pod of api was cut off"),
    "pod-claims": (RACE, "4: the last pod of (api|store) was (evicted|cut off)"),
    "address-health": (CROWDED, "4: the last healthy address of api left"),
    "zone-floor": (ZONED, "4: the last healthy target of ingress in eu-west-1. was taken"),
    "local-budget": (LOCAL_BUDGET, "5: ingress is down to 1 pods that get traffic"),
    "budgets": (PLAIN, "5: .* was deleted before the deadline"),
    "state-check": (PLAIN, "6: .* which is in service"),
    "sweep": (LOSSY, "(7: the hook of .* timed out|9: .* waits for what cannot come)"),
    "own-marks": (MARKED, "8: cordon removed"),
    "shared-fault": (INCIDENT, "9: .* was abandoned for a fault that is not its own"),
    "standby": (LEADER, "9: .* waits for what cannot come"),
}
play_intact = cache(play)


@pytest.mark.parametrize("mechanism", EXPECTED)
def test_a_promise_holds_with_its_mechanism_and_breaks_without(mechanism):
    case, failure = EXPECTED[mechanism]
    play_intact(case)

    # Some are races, which not every interleaving of the workers loses.
    with removing(mechanism), pytest.raises(Broken, match=f"^promise {failure}"):
        list(map(play, (replace(case, seed=seed) for seed in range(8))))


BAD_IMAGES = {
    "recovery": ("crash loop", "10: (subject gave up another pod|.* before subject came back)"),
    "placement": ("lost label", "1: .* let in before its labels and taints suited subject"),
}


@pytest.mark.parametrize("mechanism", BAD_IMAGES)
def test_without_its_mechanism_a_bad_image_gets_through(mechanism):
    change, failure = BAD_IMAGES[mechanism]

    with removing(mechanism), pytest.raises(Broken, match=f"^promise {failure}"):
        play_image(ImageCase(change, nodes=4))


def a_launch():
    world = World()  # It has no DaemonSet, whose pod would hold the launch for as long.
    world.launch()
    return world


def a_refresh_with_a_slow_pod():
    slow = App("slow", 1, stop_seconds=150, spec={"terminationGracePeriodSeconds": 150})
    world = World(2, apps=[slow], tick=2, drain_timeout_seconds=200)
    world.refresh()
    return world


def nodes_that_share_a_budget():
    world = World(4, apps=[App("api", 4, min_available=3)], by_address=["api"], tick=2)
    world.terminate(*world.hosts_of("api")[:2])
    return world


def a_node_with_an_ingress_daemon():
    world = World(apps=[DaemonSet("edge")], by_address=["edge"], tick=2)
    leave(world, "edge")
    return world


def a_node_with_dns_and_its_client():
    apps = App("client", 1, stop_seconds=20), App("dns", 2, spec=CRITICAL)
    world, instance_id, _ = together_on_one_node(*apps, tick=2)
    world.terminate(instance_id)
    return world


SET_UPS = {
    "critical-last": (a_node_with_dns_and_its_client, "3: a critical pod left .* before the"),
    "budget-claims": (nodes_that_share_a_budget, "5: api is down to 2 pods"),
    "daemon-address": (a_node_with_an_ingress_daemon, "3: a pod of edge stopped while edge"),
    "readiness": (a_launch, "2: .* registered before Ready"),
    "lasting-trouble": (a_refresh_with_a_slow_pod, "9: the refresh .* was stopped"),
}


@pytest.mark.parametrize("mechanism", SET_UPS)
def test_without_its_mechanism_a_node_breaks_a_promise_as_it_comes_or_goes(mechanism):
    set_up, failure = SET_UPS[mechanism]
    set_up().settle()
    world = set_up()

    with removing(mechanism), pytest.raises(Broken, match=f"^promise {failure}"):
        world.settle()


def a_forced_drain():
    """Its target is still draining at the deadline."""
    world = World(tick=2, drain_timeout_seconds=100, on_drain_timeout="terminate")
    world.ingress.delay = 300
    return world, leave(world, "ingress")


def a_spot_warning():
    world = World(apps=[vault()], spot_interruptions=True)
    instance = world.ec2.instances[world.hosts_of("vault")[0]]
    instance.is_spot = True
    world.publish(world.ec2.warn_of_interruption(instance.id))
    world.terminate(instance.id)
    return world, instance.id


def a_tagged_timeout(*, of_stack, of_group):
    world = World(
        apps=[vault()], tick=5, drain_timeout_seconds=of_stack, on_drain_timeout="terminate"
    )
    world.group.tags["node-handover/drain_timeout_seconds"] = str(of_group)
    return world, leave(world, "vault")


DEADLINES = [
    ("overtime", a_forced_drain, "3: .* was let go while it drained from ingress"),
    ("overtime", a_forced_drain, "3: pods were left"),
    ("overtime", a_forced_drain, "3: a Local pod left .* before its target drained"),
    ("spot-budgets", a_spot_warning, "5: vault.* was deleted before the deadline"),
    (
        "group-tags",
        partial(a_tagged_timeout, of_stack=100, of_group=300),
        "5: vault.* was deleted before the deadline",
    ),
    (
        "group-tags",
        partial(a_tagged_timeout, of_stack=1000, of_group=100),
        "9: .* waits for what cannot come",
    ),
]


def breaches_of(set_up):
    world, instance_id = set_up()
    world.promises.stops_at_first = False
    finish(world, instance_id)
    return list(world.promises.broken)


@pytest.mark.parametrize(("mechanism", "set_up", "failure"), DEADLINES)
def test_a_deadline_excuses_only_what_it_must_and_only_when_it_is_due(mechanism, set_up, failure):
    assert breaches_of(set_up) == []

    with removing(mechanism):
        breaches = breaches_of(set_up)

    assert any(re.match(f"promise {failure}", breach) for breach in breaches), breaches


def a_single_replica_is_down():
    world = World(apps=[App("solo", 1)], tick=2)
    world.promises.stops_at_first = False
    serving = watch(world, lambda: world.cluster.count_serving("solo"))
    finish(world, leave(world, "solo"))
    return min(serving) == 0


HARMS = {
    "surge": a_single_replica_is_down,
    "scale-down-disabled": lambda: result_of_a_job_beside_the_autoscaler() == "Failed",
}


@pytest.mark.parametrize("mechanism", HARMS)
def test_a_workload_comes_to_harm_only_without_its_mechanism(mechanism):
    assert not HARMS[mechanism]()

    with removing(mechanism):
        assert HARMS[mechanism]()


def test_every_mechanism_is_removed_by_a_test_in_this_file():
    of_deadlines = (mechanism for mechanism, *_ in DEADLINES)
    assert {*EXPECTED, *BAD_IMAGES, *SET_UPS, *of_deadlines, *HARMS} == set(MECHANISMS)
