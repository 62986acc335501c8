"""Handover at size. Each case is written once, for the benchmark and, scaled down, for the tests.

`size` scales the nodes, and the workers with them, down to two. Below that, calls are slower
instead, so that a worker is as busy as at full size. The numbers of groups and AWS's rate limits
stay whole, since Handover budgets its calls against the whole limit however few nodes there are.
"""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

from tests.simulation.fleet import Fleet, Shape
from tests.simulation.lambdas import MOST_WORKERS
from tests.simulation.populations import randomly_named_apps, uneven_apps
from tests.simulation.workloads import App, DaemonSet

GIVE_UP_SECONDS = 4500
FEWEST_WORKERS = 2


def departure(size=1, *, leaving, nodes, pods, **more):
    """Nodes chosen at random leave at once. The others have a tenth more room than is needed."""
    leaving, nodes = _scaled(leaving, size), _scaled(nodes, size)
    capacity = math.ceil(1.1 * pods * nodes / (nodes - leaving)) + 1
    world = Fleet(_shape(size, nodes, pods, capacity, **more))
    # A deployment has been sweeping for a while. The worst moment to leave is just after a look.
    while world.shape.attached and not world.count("SweepSucceeded"):
        world.tick()
        world.started_at = world.now
    world.terminate(*world.rng.sample(world.in_service(), leaving))
    return _play(world, floor=world.shape.delay)


def last_node(size=1, replicas=2000):
    """The last node leaves, while nearly all of five large Deployments are Pending."""
    apps = [App(f"large-{n}", 6) for n in range(5)]
    world = Fleet(Shape(nodes=1, pods=0, capacity=30, slowness=1 / size), apps=apps)
    for app in apps:
        app.replicas = _scaled(replicas, size)
    world.terminate(*world.in_service())
    return _play(world, floor=world.shape.delay, seconds=max(900, GIVE_UP_SECONDS * size))


def launches(size=1):
    def play(shape, floor=None):
        world = Fleet(shape, apps=[DaemonSet("logs")])
        world.group.desired += _scaled(500, size)
        return _play(world, floor)

    shape = _shape(size, _scaled(500, size), 30, 40, attached=True)
    return play(shape, floor=_ideally(play, shape)["slowest_seconds"])


def refresh(size=1):
    shape = _shape(size, _scaled(1000, size), 30, 40, attached=True, local=True, requests=True)
    return _against_ideal(_refresh, shape)


def uneven(size=1):
    """200 nodes run 4,000 pods, mostly in small Deployments with budgets and slow starts."""
    nodes = _scaled(200, size)
    shape = _shape(size, nodes, 0, 30, attached=True, local=True, requests=True)
    return _against_ideal(lambda shape: _refresh(shape, uneven_apps(20 * nodes)), shape)


def many_deployments(size=1):
    """One refresh moves 5,000 Deployments, and Handover has to remember them all."""
    shape = _shape(size, _scaled(100, size), 0, 110, random_ids=True)
    return _refresh(shape, randomly_named_apps(50 * shape.nodes))


CASES = {
    "30-pods": partial(departure, leaving=100, nodes=1000, pods=30),
    "110-pods": partial(departure, leaving=100, nodes=1000, pods=110),
    "500-of-600": partial(departure, leaving=500, nodes=600, pods=30),
    "50-groups": partial(departure, leaving=100, nodes=1000, pods=2, auto_scaling_groups=50),
    "last-node": last_node,
    # Listing 2,000 of each, eight at a time, just fits in one invocation. This many does not.
    "last-node-4000": partial(last_node, replicas=4000),
    "500-of-1000": partial(departure, leaving=500, nodes=1000, pods=30),
    "1-group": partial(departure, leaving=100, nodes=1000, pods=2),
    "500-launches": launches,
    "sweep": partial(departure, leaving=500, nodes=1000, pods=2, attached=True, custom_names=True),
    "60-target-groups": partial(departure, leaving=100, nodes=200, pods=2, target_groups=60),
    "300-target-groups": partial(departure, leaving=100, nodes=200, pods=2, target_groups=300),
    "attached-too": partial(
        departure, leaving=100, nodes=1000, pods=30, attached=True, local=True, requests=True
    ),
    "unprepared": partial(
        departure, leaving=100, nodes=1000, pods=30, unprepared=True, requests=True
    ),
    "refresh": refresh,
    "uneven": uneven,
    "5000-deployments": many_deployments,
    "as-in-the-lab": partial(departure, leaving=50, nodes=100, pods=30, delay=30),
}


def _scaled(number, size):
    return max(1, round(number * size))


def _shape(size, nodes, pods, capacity, **more):
    workers = max(FEWEST_WORKERS, round(MOST_WORKERS * size))
    slowness = workers / (MOST_WORKERS * size)
    return Shape(nodes, pods, capacity, workers=workers, slowness=slowness, **more)


def _refresh(shape, apps=()):
    """Launch first, a tenth of the group at a time."""
    world = Fleet(shape, apps=[DaemonSet("logs"), *apps])
    world.refresh({"MinHealthyPercentage": 100, "MaxHealthyPercentage": 110})
    return _play(world, floor=shape.delay, seconds=4 * 3600)


def _against_ideal(play, shape):
    ideal, figures = _ideally(play, shape)["seconds"], play(shape)
    return figures | {"ideal_seconds": ideal, "against_ideal": round(figures["seconds"] / ideal, 3)}


def _ideally(play, shape):
    figures = play(replace(shape, ideal=True))
    assert not figures["promises_broken"], f"the yardstick is unsafe: {figures['breaches']}"
    assert not figures["failed_requests"], "the yardstick fails requests"
    return figures


def _play(world, floor, seconds=GIVE_UP_SECONDS):
    while not world.is_settled() and world.now < world.started_at + seconds:
        world.tick()
    world.promises.at_the_end()
    return _outcome(world, floor) | _calls(world)


def _outcome(world, floor):
    """A departure is timed from `Terminating`, and a launch from its hook."""
    hooks, history = world.autoscaling.actions, world.autoscaling.history
    left_at = {instance_id: at for at, instance_id, state in history if state == "Terminating"}

    def duration(hook):
        began_at = min(hook.started_at, left_at.get(hook.instance_id, math.inf))
        return (hook.ended_at or world.now) - began_at

    slowest, broken = max(map(duration, hooks)), list(world.promises.broken)
    return {
        "seconds": round(world.now - world.started_at),
        "hooks": len(hooks),
        "hooks_timed_out": sum(hook.timed_out for hook in hooks),
        "hooks_left_open": sum(hook.result is None for hook in hooks),
        "lambdas_timed_out": world.lambdas.timeouts.total(),
        "promises_broken": len(broken),
        "breaches": broken[:3],
        "outcomes": dict(Counter(str(action.outcome) for action in world.actions())),
        "forced": sum(action.is_forced for action in world.actions()),
        "slowest_seconds": round(slowest, 1),
        "against_floor": floor and round(slowest / floor, 3),
        "longest_invocation_seconds": {k: round(v, 1) for k, v in world.lambdas.longest.items()},
        "longest_queue_seconds": round(world.queues.longest_wait, 1),
        "requests": world.traffic.sent,
        "failed_requests": world.traffic.failed.total(),
    }


def _calls(world):
    """Rates count attempts, throttled or not."""
    limits, evicted = world.limits, world.cluster.removals
    elb, auto_scaling = limits.meters["elbv2"], limits.meters["autoscaling"]
    seconds = world.now - world.started_at
    is_read = ("kubernetes GET", "kubernetes LIST")
    reads = sum(count for name, count in limits.operations.items() if name.startswith(is_read))

    def hottest(kind):
        peaks = [
            (m.peak(), key) for (metered, key), m in limits.key_meters.items() if metered == kind
        ]
        units, key = max(peaks, default=(0, None))
        return {f"peak_{kind}_units": units, f"peak_{kind}_key": key}

    return {
        "pods_evicted": evicted,
        "reads_per_evicted_pod": round(reads / evicted, 2) if evicted else None,
        "auto_scaling_per_second": round(auto_scaling.attempts / seconds, 2),
        "elb_peak_per_second": elb.peak(),
        "elb_account_busiest_minute_per_second": round(limits.elb_account.peak(60), 2),
        "elb_share_throttled": round(elb.throttles / max(1, elb.attempts), 4),
        **hottest("write"),
        **hottest("read"),
        "largest_item_kb": round(world.table.largest[0] / 1024, 1),
        "largest_item_key": world.table.largest[1],
        "throttled": {name: m.throttles for name, m in limits.meters.items() if m.throttles},
        "invocations": dict(world.lambdas.invocations),
        "lambda_seconds": round(world.lambdas.seconds.total()),
        "calls": dict(limits.operations.most_common()),
    }
