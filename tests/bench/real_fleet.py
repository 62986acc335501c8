"""The simulation's case `as-in-the-lab`, on the real API server with real worker processes."""

import asyncio
import math
import os
import random
import time
from collections import Counter

from handover_cdk.deployment import MOST_WORKERS
from handover_lab.aws.elb import Group
from handover_lab.aws.faults import ElbRateLimits
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting, is_ready
from handover_lab.cluster.kube_proxy import HEALTHZ_PORT
from handover_lab.lab import Lab
from handover_lab.processes import until
from handover_lab.scenarios import WEB_PORT
from tests.bench import real_time
from tests.bench.meter import metered
from tests.simulation.cases import CASES
from tests.simulation.fleet import REPLICAS, Shape

CASE = "as-in-the-lab"
# The control plane shares the cores. With many more workers, their reads outlast their steps.
WORKERS = min(MOST_WORKERS, 2 * os.cpu_count())
COMPARED = (
    "slowest_seconds", "against_floor", "pods_evicted", "reads_per_evicted_pod", "invocations",
    "lambda_seconds", "calls",
)  # fmt: skip


async def measure(plane):
    figures = await depart(plane, **CASES[CASE].keywords)
    simulated = CASES[CASE]()
    return figures | {"simulation": {name: simulated[name] for name in COMPARED}}


async def depart(plane, *, leaving, nodes, pods, delay, workers=WORKERS):
    async with Lab(plane) as lab, metered(lab) as meter:
        machines = random.Random(0).sample(await lab.start_nodes(nodes), leaving)
        await _add_balancers(lab, delay)
        await _add_pods(lab, nodes * pods)
        evicted = sum(len(lab.pods.on_node(machine.name)) for machine in machines)
        undrained = real_time.watch_for_undrained(lab)
        handover = await real_time.install_unscaled(lab, workers)
        functions = lab.serverless.functions
        # Lambda starts each worker on a CPU of its own, which this machine cannot.
        while len(functions["terminate"].idle) < workers:
            await asyncio.gather(*(functions["terminate"].warm() for _ in range(2)))
        limits = ElbRateLimits()
        lab.endpoint.faults.append(limits)
        lab.controllers.may_write = lambda: limits.allows(write=True)

        lab.endpoint.calls.clear()
        meter.methods.clear()
        for function in functions.values():
            function.invocations = function.seconds = 0
        started_at, idle_before = time.time(), _idle_cpu_seconds()
        lab.terminate(*machines, shrink=True)
        await lab.settled(seconds=900)
        idle = (_idle_cpu_seconds() - idle_before) / (time.time() - started_at) / os.cpu_count()

        figures = await real_time.outcome(lab, handover, floor=delay)
        calls = Counter(f"{call.service} {call.operation}" for call in lab.endpoint.calls)
        calls.update({f"kubernetes {method}": count for method, count in meter.methods.items()})
        return figures | {
            "pods_undrained": len(undrained),
            "workers": workers,
            "cpu_share_busy": round(1 - idle, 2),
            "pods_evicted": evicted,
            "reads_per_evicted_pod": round(meter.methods["GET"] / evicted, 2),
            "invocations": {name: f.invocations for name, f in functions.items() if f.invocations},
            "lambda_seconds": round(sum(function.seconds for function in functions.values())),
            "calls": dict(calls.most_common()),
        }


async def _add_balancers(lab, delay):
    await lab.run(manifests.service("app-0", WEB_PORT))
    for number in range(Shape.target_groups):
        timing = {"delay": delay, "lag": real_time.LAG_SECONDS, "check_interval": 1}
        group = Group(f"mesh-{number}", check_port=HEALTHZ_PORT, **timing)
        await lab.add_balancer(group, "controller", "app-0")
    await lab.balanced()
    for group in lab.elb.groups.values():
        group.check_interval = real_time.CHECK_SECONDS


async def _add_pods(lab, count):
    apps = range(math.ceil(count / REPLICAS))
    await lab.admin.create(*(real_time.deployment(f"app-{n}", REPLICAS) for n in apps))

    async def all_serve():
        await asyncio.sleep(1)  # Counting thousands of pods more often would slow their start.
        return sum(is_ready(pod) and not is_deleting(pod) for pod in lab.pods.all()) >= count

    await until(all_serve, f"{count} pods", 600)


def _idle_cpu_seconds():
    """Of all cores together, since the machine started."""
    with open("/proc/uptime") as uptime:
        return float(uptime.read().split()[1])
