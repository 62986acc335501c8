"""Each test needs one small safeguard that an ordinary drain does without."""

import pytest

from handover.decide.timing import Timing
from handover.engine import lifecycle
from handover.kube.api import Answer
from handover.model.action import Outcome, Phase
from handover.model.drain_queue import QueuePosition, ahead_of
from handover.names import EXCLUSION_LABEL, SURGE_ANNOTATION
from tests.decide.builders import settings, termination
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import finish, leave, vault, warned, watch
from tests.simulation.pods import deleting, set_ready
from tests.simulation.workers import Crash, Process
from tests.simulation.workloads import App
from tests.simulation.world import World

HOUR = 3600


def counted_as_gone(world, rank=10**6):
    """What another leaving node, with this rank in the line, would not count on."""
    line = Process(world).services.state.drain_queue.all().values()
    return ahead_of(
        "i-other", [*line, QueuePosition(instance_id="i-other", rank=rank, expires_at=0)]
    )


def after_next_request(world, method, resource, act):
    usual = world.cluster.request

    def request(asked, path, query, body):
        answer = usual(asked, path, query, body)
        if (asked, world.cluster.target_of(path)[0]) == (method, resource):
            world.cluster.request = usual
            act()
        return answer

    world.cluster.request = request


def heartbeats(world):
    return sum(operation.endswith("Heartbeat") for _, _, operation, _ in world.calls)


def test_a_surge_is_awaited_even_if_the_worker_dies_as_it_begins():
    app = App("solo", 1, metadata={"annotations": {SURGE_ANNOTATION: "true"}})
    world = World(apps=[app], surge=True, tick=2)
    app.start_seconds = 300
    serving = watch(world, lambda: world.cluster.count_serving("solo"))

    def die():
        raise Crash

    after_next_request(world, "PATCH", "pods", die)
    finish(world, leave(world, "solo"))

    assert (world.crashes, min(serving)) == (1, 1)


def test_nodes_ahead_stop_counting_on_a_node_once_it_is_forced():
    world = World(apps=[vault()], drain_timeout_seconds=100, on_drain_timeout="terminate")
    stuck = leave(world, "vault")
    world.run(90)
    assert stuck not in counted_as_gone(world, rank=0).instances

    world.run_until(lambda: not world.cluster.serving("vault"))
    assert stuck in counted_as_gone(world, rank=0).instances


def test_a_node_that_has_left_counts_as_gone_for_five_minutes():
    world = World(tick=2)
    finish(world, left := leave(world, "web"))
    world.run(290)
    assert left in counted_as_gone(world).instances
    world.run(20)
    assert left not in counted_as_gone(world).instances


def test_a_node_that_joins_while_its_instance_is_leaving_counts_as_gone():
    world = World(propagation_seconds=120)
    world.image["joins"] = False
    late = world.launch()
    world.run(10)
    world.terminate(late)
    world.run_until(lambda: world.action(late).phase is Phase.DRAIN)
    world.image["joins"] = True
    world.ec2.on_power(world.ec2.instances[late])
    world.run_until(lambda: world.node_of(late)["spec"].get("unschedulable"))
    world.run(2)

    assert world.node_name(late) in counted_as_gone(world).nodes


def test_a_drain_timeout_raised_by_a_tag_keeps_the_node_in_the_line():
    world = World(apps=[vault()])
    stuck = leave(world, "vault")
    world.run(100)
    world.group.tags["node-handover/drain_timeout_seconds"] = str(12 * HOUR)
    world.tick_seconds = 300
    is_in_line = []
    for _ in range(22):
        world.run(HOUR / 2)
        is_in_line.append(stuck in counted_as_gone(world).instances)

    assert world.hook(stuck).result is None
    assert all(is_in_line)


def detaching():
    world = World()
    world.cluster.detach_seconds = 100
    leaving = leave(world, "store")
    world.run_until(lambda: world.action(leaving).phase is Phase.VOLUMES)
    return world, leaving


def test_a_pod_that_arrives_by_an_uncordon_while_volumes_detach_is_evicted():
    world, leaving = detaching()
    world.cluster.change(world.node_of(leaving), {"spec": {"unschedulable": None}})
    world.cluster.move(pod := world.cluster.serving("web")[0], world.node_name(leaving))
    finish(world, leaving)

    assert pod["metadata"]["name"] in world.cluster.evictions


def test_a_target_that_comes_back_while_volumes_detach_is_drained_again():
    world, leaving = detaching()
    world.mesh.delay = 200
    world.cluster.change(world.node_of(leaving), {"metadata": {"labels": {EXCLUSION_LABEL: None}}})
    world.run_until(lambda: world.elb.states(world.mesh, leaving) - {"draining"}, 30)
    finish(world, leaving)

    assert not world.elb.states(world.mesh, leaving)


def test_two_short_outages_of_the_cluster_are_not_one_long_one():
    world = World(apps=[vault()], drain_timeout_seconds=200, on_drain_timeout="terminate")
    (pod,) = world.cluster.serving("vault")
    stuck = leave(world, "vault")
    for seconds, down in ((20, set()), (15, {"cluster"}), (160, set()), (15, {"cluster"})):
        world.down = down
        world.run(seconds)
    world.down = set()
    finish(world, stuck)

    assert deleting(pod)
    assert "cannot be reached" not in warned(world, stuck)


def test_a_heartbeat_is_not_repeated_before_it_is_due():
    world = World(apps=[vault()], tick=5)
    leave(world, "vault")
    world.run(900)

    assert heartbeats(world) == 1


def test_the_heartbeat_that_confirms_a_late_event_counts():
    world = World(apps=[vault()], tick=5)
    world.sweeps, on_time = False, world.queues.deliveries
    world.queues.deliveries = lambda body: [700]
    world.terminate(stuck := world.hosts_of("vault")[0])
    world.run(100)
    world.queues.deliveries = on_time
    world.run(700)

    assert world.action(stuck).is_open
    assert heartbeats(world) == 1


def test_heartbeats_of_a_hook_that_comes_late_are_timed_from_the_step_before_it():
    early = termination(
        wait_state="Terminating", beat_at=1000, stepped_at=3000, heartbeat_seconds=300
    )
    hooked = lifecycle.terminating(early, "Terminating:Wait", now=3050)

    are_due = [Timing(hooked, settings(), now).needs_heartbeat for now in (3099, 3100)]
    assert are_due == [False, True]


def test_a_step_that_runs_out_of_time_does_not_put_off_the_alarm():
    world = World(apps=[vault()], drain_timeout_seconds=600, tick=2)
    world.sweeps = False
    stuck = leave(world, "vault")
    world.run(190)

    def take_the_whole_step():
        world.now += 45

    after_next_request(world, "GET", "nodes", take_the_whole_step)
    world.run_until(lambda: world.count("BlockedDrain"))

    assert world.now - world.hook(stuck).started_at == pytest.approx(300, abs=10)


def test_a_pod_whose_eviction_was_accepted_is_not_counted_on_by_its_sibling():
    world = World(apps=[App("pair", 2, eviction_delay=100)])
    first, second = world.cluster.serving("pair")
    world.cluster.move(second, first["spec"]["nodeName"])
    evict = world.cluster._evict

    def refuse_repeats(pod, options):
        if pod["metadata"]["name"] in world.cluster.evictions:
            return Answer(429, {"message": "admission webhook: the pod is being moved already"})
        return evict(pod, options)

    world.cluster._evict = refuse_repeats
    serving = watch(world, lambda: world.cluster.count_serving("pair"))
    finish(world, leave(world, "pair"))

    assert min(serving) == 1


def test_a_budget_with_no_node_left_to_move_to_raises_no_alarm():
    world = World(nodes=1, drain_timeout_seconds=400, tick=2)
    finish(world, last := leave(world, "web"))

    assert "PodDisruptionBudget shop/web" in world.action(last).reason
    assert world.count("BlockedDrain") == 0


def test_a_fargate_node_is_no_node_to_move_to():
    world = World(nodes=1, launch_timeout_seconds=180, tick=2)
    key = "eks.amazonaws.com/compute-type"
    world.cluster.join("fargate-1", "aws:///eu-west-1a/1/fargate-1", {key: "fargate"}, [key], {})
    set_ready(world.cluster.nodes["fargate-1"], True)
    # The judge takes any schedulable node for a place to move to.
    world.promises.exemptions.grant(Waiver.BUDGET, instance=world.hosts_of("web")[0])
    finish(world, last := leave(world, "web"), seconds=400)

    assert world.action(last).outcome is Outcome.FORCED
    assert "no node left to move to" in world.action(last).reason
