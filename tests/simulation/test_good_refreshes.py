"""No good refresh is stopped, and the count before says whether a last pod is kept."""

import pytest

from handover.model.action import Outcome
from tests.simulation.autoscaler import Autoscaler
from tests.simulation.helpers import duration, finish, leave, watch
from tests.simulation.images import LOOK_ALIKES
from tests.simulation.kubelet import Failure
from tests.simulation.layouts import Layout
from tests.simulation.pods import set_ready
from tests.simulation.refreshes import ImageCase, play_image
from tests.simulation.workloads import App, spread_over_hosts, together


@pytest.mark.parametrize("change", LOOK_ALIKES)
def test_what_only_looks_like_a_bad_image_stops_no_refresh(change):
    world = play_image(ImageCase(change, nodes=2))

    assert world.group.refreshes[0].status == "Successful"
    assert world.count("RecoveryOverdue") == world.count("AbandonedLaunch") == 0


def test_a_pod_that_can_start_only_once_the_old_node_has_gone_stops_no_refresh():
    world = Layout(2, apps=[App("api", 4, spec=spread_over_hosts("api"))], tick=5)
    refresh = world.refresh()
    world.settle()
    world.run(20)

    assert (refresh.status, world.cluster.count_serving("api")) == ("Successful", 4)


def test_the_second_of_two_pods_that_must_be_together_goes_once_it_is_the_obstacle():
    world = Layout(2, apps=[App("pair", 2, spec=together("pair"))], tick=5)
    (host,), refresh = world.hosts_of("pair"), world.refresh()
    world.settle()

    assert (refresh.status, world.action(host).outcome) == ("Successful", Outcome.DRAINED)
    assert duration(world, host) < 180
    assert world.cluster.count_serving("pair") == 2


@pytest.mark.parametrize("failure", [Failure.SIDECAR_CRASH_LOOP, Failure.CRASH_LOOP])
def test_a_sibling_that_crash_loops_does_not_pass_for_a_standby(failure):
    api = App("api", 2, has_sidecar=True)
    world = Layout(apps=[api], drain_timeout_seconds=900, tick=10, on_drain_timeout="terminate")
    world.run(20)
    sibling = world.cluster.serving("api")[1]
    api.fails = lambda pod: pod is sibling and failure
    set_ready(sibling, False)
    world.run(320)
    leaving = leave(world, "api")
    world.run(270)

    assert world.hosts_of("api") == [leaving]
    finish(world, leaving, seconds=150)
    assert (world.action(leaving).outcome, world.count("BlockedDrain")) == (Outcome.DRAINED, 0)


def fitting_only_one_node():
    """A group of one node scales to zero. The other group's node is tainted."""
    apps = [App("web", 0), App("ingress", 0), App("api", 2)]
    return Layout(1, gpus=1, apps=apps, tick=5)


def test_the_last_replica_waits_for_a_node_that_an_autoscaler_brings():
    world = fitting_only_one_node()
    Autoscaler(world)
    serving = watch(world, lambda: world.cluster.count_serving("api"))
    finish(world, leave(world, "api"), seconds=300)

    assert min(serving) == 1


def test_the_wait_for_unseen_capacity_is_bounded():
    world = fitting_only_one_node()
    finish(world, leaving := leave(world, "api"))

    assert 0 <= duration(world, leaving) - world.settings.launch_timeout_seconds / 3 <= 90
    assert world.action(leaving).outcome is Outcome.DRAINED
