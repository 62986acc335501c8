"""Traffic that is cut where no PodDisruptionBudget sees it."""

from handover.model.action import Outcome
from handover.names import SURGE_ANNOTATION
from tests.simulation.helpers import duration, finish, leave, warned, watch
from tests.simulation.layouts import ZONES, Layout
from tests.simulation.workloads import RECREATE, App

SURGING = {"annotations": {SURGE_ANNOTATION: "true"}}


def targets(world):
    """The instances whose ingress pod serves and gets traffic."""
    return world.healthy_in(world.ingress) & world.passing(world.ingress)


def zones_served(world):
    return len({world.zone_of(instance_id) for instance_id in targets(world)})


def one_pod_a_zone(metadata=None, **settings):
    ingress = App("ingress", 3, spreads_over_zones=True, metadata=metadata or {})
    return Layout(6, zones=3, apps=[ingress], **settings)


def test_a_budget_covers_the_pods_that_are_cut_off_from_their_traffic():
    world = Layout(6, apps=[App("ingress", 6, min_available=5)], tick=3)
    leaving = world.hosts_of("ingress")[:5]

    def with_traffic():
        hosts = (world.instance_of(p["spec"]["nodeName"]) for p in world.cluster.serving("ingress"))
        return sum(map(targets(world).__contains__, hosts))

    counts = watch(world, with_traffic)
    world.terminate(*leaving)
    finish(world, *leaving)

    assert min(counts) == 5
    assert {world.action(instance_id).outcome for instance_id in leaving} == {Outcome.DRAINED}


def test_a_pod_keeps_its_traffic_while_its_budget_allows_no_disruption():
    world = Layout(apps=[ingress := App("ingress", 2, min_available=2, strategy=RECREATE)])
    leaving = leave(world, "ingress")
    world.run(120)

    assert leaving in targets(world)
    assert "shop/ingress" in world.action(leaving).reason
    ingress.min_available = 1
    finish(world, leaving, seconds=150)


def test_a_deployment_surges_past_a_budget_that_would_hold_it():
    world = Layout(apps=[App("ingress", 2, min_available=2)])
    counts = watch(world, lambda: len(targets(world)))
    finish(world, leaving := leave(world, "ingress"), seconds=200)

    assert min(counts) == 2
    assert world.action(leaving).outcome is Outcome.DRAINED


def test_the_last_target_of_a_zone_waits_for_a_pod_that_is_starting_there():
    world = one_pod_a_zone()
    ingress = world.cluster.apps["ingress"]
    ingress.replicas, ingress.start_seconds = 6, 90
    served = watch(world, lambda: zones_served(world))
    finish(world, leaving := leave(world, "ingress"), seconds=250)

    assert min(served) == 3
    assert world.action(leaving).outcome is Outcome.DRAINED


def test_the_two_targets_of_a_zone_do_not_leave_together():
    world = Layout(9, zones=3, apps=[App("ingress", 6, spreads_over_zones=True)], tick=3)
    leaving = [
        instance_id
        for instance_id in world.hosts_of("ingress")
        if world.zone_of(instance_id) == ZONES[0]
    ]
    served = watch(world, lambda: zones_served(world))
    world.terminate(*leaving)
    finish(world, *leaving, seconds=300)

    assert (len(leaving), min(served)) == (2, 3)


def test_an_annotated_deployment_surges_to_keep_a_zone_served():
    world = one_pod_a_zone(SURGING)
    world.cluster.apps["ingress"].spec = {"nodeSelector": {"topology.kubernetes.io/zone": ZONES[0]}}
    served = watch(world, lambda: zones_served(world))
    finish(world, leaving := leave(world, "ingress"), seconds=200)

    assert (world.zone_of(leaving), min(served)) == (ZONES[0], 3)
    assert world.action(leaving).outcome is Outcome.DRAINED


def test_a_zone_that_nothing_can_serve_is_given_up_with_a_warning():
    world = one_pod_a_zone()
    finish(world, leaving := leave(world, "ingress"), seconds=200)

    assert world.zone_of(leaving) in warned(world, leaving)
    assert "ingress" in warned(world, leaving)


def test_zones_mean_nothing_to_a_balancer_that_crosses_them():
    world = one_pod_a_zone()
    world.ingress.cross_zone = True
    ingress = world.cluster.apps["ingress"]
    ingress.replicas, ingress.start_seconds = 6, 200
    finish(world, leaving := leave(world, "ingress"))

    assert duration(world, leaving) < 80
    assert not warned(world, leaving)
