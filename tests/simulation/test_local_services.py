"""Local Services whose pods are not simply one on each of several nodes."""

from handover.model.action import Outcome
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import finish
from tests.simulation.pods import set_ready
from tests.simulation.workers import Mishap
from tests.simulation.world import World


def both_on_one_node():
    world = World(drain_timeout_seconds=600)
    first, second = world.cluster.serving("ingress")
    world.cluster.move(second, first["spec"]["nodeName"])
    world.run(30)
    return world, world.instance_of(first["spec"]["nodeName"]), first, second


def drains(world, instance_id, watch=lambda: None):
    world.terminate(instance_id)
    world.run_until(lambda: watch() or instance_id not in world.group.members, 250)
    return world.action(instance_id).outcome is Outcome.DRAINED


def test_an_unready_twin_on_the_same_node_moves_first():
    world, crowded, _, second = both_on_one_node()
    set_ready(second, False)
    second["starts_at"] = float("inf")

    assert drains(world, crowded)


def test_two_pods_of_an_unknown_controller_still_move_one_by_one():
    world, crowded, *pods = both_on_one_node()
    for pod in pods:
        pod["metadata"]["ownerReferences"][0]["kind"] = "CloneSet"
    world.cluster.apps["ingress"].kind = "CloneSet"
    serving = set()

    assert drains(world, crowded, lambda: serving.add(len(world.cluster.serving("ingress"))))
    assert min(serving) == 1


def test_replacements_that_land_on_the_same_node_are_not_chased_for_ever():
    world, crowded, first, _ = both_on_one_node()
    ingress = world.cluster.apps["ingress"]
    ingress.pinned_to, ingress.spec = (
        first["spec"]["nodeName"],
        {"tolerations": [{"operator": "Exists"}]},
    )
    world.promises.exemptions.grant(Waiver.STOPPING | Waiver.LAST_TARGET, app="ingress")

    assert drains(world, crowded)


def test_a_service_for_one_pod_of_many_does_not_wait_for_a_sibling():
    world = World(drain_timeout_seconds=600)
    primary, _ = world.cluster.serving("ingress")
    primary["metadata"]["labels"]["role"] = "primary"
    world.cluster.lists["services"][0]["spec"]["selector"] = {"role": "primary"}
    leaving = world.instance_of(primary["spec"]["nodeName"])
    # The judge assumes that the Service selects every pod of the app.
    world.promises.exemptions.grant(Waiver.TARGET_DRAIN, app="ingress")

    assert drains(world, leaving)
    assert "is the only one behind" in " ".join(world.action(leaving).warnings)


def test_a_drain_does_not_count_on_a_node_ahead_that_no_target_keeps_waiting():
    world = World(4, tick=2)
    world.controller_paused = True
    world.ingress.targets.clear()
    ahead, behind = world.hosts_of("ingress")

    def delay_its_exclusion(what):
        is_counted = world.action(ahead) and world.action(ahead).drain.is_counted
        is_its_patch = what == f"PATCH /api/v1/nodes/{world.node_name(ahead)}"
        return Mishap.FAIL if is_counted and is_its_patch else None

    world.mishap_for = delay_its_exclusion
    world.terminate(ahead)
    world.run(40)
    world.terminate(behind)
    world.run(60)
    assert behind in world.hosts_of("ingress")

    world.mishap_for = lambda what: None
    finish(world, ahead, behind)
