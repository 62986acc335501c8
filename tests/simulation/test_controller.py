"""The stand-in for the load balancer controllers behaves as the real ones do."""

import pytest

from handover_lab.aws.elb import Group
from handover_lab.cluster.controller_rules import AUTOSCALER_TAINT, EXCLUSION_LABEL
from tests.simulation.pods import set_ready
from tests.simulation.workloads import App
from tests.simulation.world import World


def registered(group):
    return {target.id for target in group.targets.values() if target.deregistered_at is None}


def labelled(key, value=""):
    return {"metadata": {"labels": {key: value}}}


@pytest.mark.parametrize(
    ("patch", "controller_keeps", "provider_keeps"),
    [
        (labelled(EXCLUSION_LABEL), False, False),
        (labelled(EXCLUSION_LABEL, "False"), False, True),
        (labelled("alpha.service-controller.kubernetes.io/exclude-balancer"), False, True),
        (labelled("node-role.kubernetes.io/master"), False, True),
        (labelled("eks.amazonaws.com/compute-type", "fargate"), False, True),
        (labelled("eks.amazonaws.com/compute-type", "ec2"), True, True),
        ({"spec": {"taints": [{"key": AUTOSCALER_TAINT, "effect": "NoSchedule"}]}}, False, False),
        ({"spec": {"unschedulable": True}}, True, True),
        ({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, False, True),
        ({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, False, True),
    ],
)
def test_which_nodes_each_controller_keeps(patch, controller_keeps, provider_keeps):
    world = World()
    world.controlled.append(classic := world.elb.add(Group("classic", "classic")))
    world.run(1)
    world.cluster.change(world.node_of(changed := world.in_service()[0]), patch)
    world.run(1)

    assert (changed in registered(world.mesh)) == world.is_wanted(changed) == controller_keeps
    assert (changed in registered(classic)) == provider_keeps


def test_it_keeps_every_node_when_all_are_unknown():
    world = World()
    for node in world.cluster.nodes.values():
        set_ready(node, "Unknown")
    world.run(1)

    assert registered(world.mesh) == set(filter(world.is_wanted, world.booted)) == world.booted


def test_a_node_without_a_provider_id_stalls_only_the_bindings_that_select_it():
    world = World(by_address=["web"])
    nameless, excluded, other = world.in_service()
    world.controller.pass_over(world.ingress, [nameless])
    del world.node_of(nameless)["spec"]["providerID"]
    world.cluster.change(world.node_of(excluded), labelled(EXCLUSION_LABEL))
    world.cluster.scale("web", 3)
    world.run(1)

    assert registered(world.mesh) == {nameless, excluded, other}
    assert registered(world.ingress) == {other}
    assert len(registered(*world.groups_of("web"))) == 3

    world.cluster.change(world.node_of(nameless), labelled(EXCLUSION_LABEL))
    world.run(1)
    assert registered(world.mesh) == {other}


@pytest.mark.parametrize("target_type", ["instance", "ip"])
def test_a_target_that_someone_else_deregisters_returns_when_the_cache_expires(target_type):
    world = World(by_address=["web"])
    group = world.mesh if target_type == "instance" else world.groups_of("web")[0]
    world.run(20)
    world.elb.deregister(group, removed := min(world.healthy_in(group)))
    world.launch()  # A launch makes the controller reconcile.
    world.run(200)
    assert removed not in registered(group)

    world.run(100)
    assert removed in registered(group)


@pytest.mark.parametrize("is_leader", [True, False], ids=["leader", "standby"])
def test_it_pauses_when_its_leader_is_evicted(is_leader):
    world = World(apps=[App("lbc", 2)])
    world.controller.run_as("lbc")
    (pod,) = (
        p for p in world.cluster.serving("lbc") if (p is world.controller.leader) == is_leader
    )
    world.cluster.delete(pod, 30)
    world.cluster.change(world.node_of(excluded := min(world.booted)), labelled(EXCLUSION_LABEL))
    noticed_at = world.now + world.tick_seconds
    world.run_until(lambda: excluded not in registered(world.mesh))

    assert world.now - noticed_at in (range(16, 21) if is_leader else [0])
