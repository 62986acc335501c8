"""The same refresh of real nodes under traffic, with each order of deregistering and draining."""

import asyncio
import json
import subprocess
import sys
from statistics import mean

from handover_lab import scenarios
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import LAUNCHING, TERMINATING
from handover_lab.cluster import manifests
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.hook_script import HookScript
from handover_lab.install import Runtime, install
from handover_lab.lab import Lab
from tests.bench.meter import metered

RUNS = 3
FLOOR_SECONDS = 30  # This is both the deregistration delay and the web pods' shutdown time.
POLL_SECONDS = 5
PROPAGATION_SECONDS = 20
NODES, REPLACED = 5, 3
UNPREPARED = "api"
NO_HOOK, HANDOVER, SEQUENTIAL = "No hook", "Handover", "Deregister, wait, then kubectl drain"


ORDERINGS = {
    NO_HOOK: None,
    "kubectl drain": [HookScript.drain],
    "kubectl drain, then deregister": [HookScript.drain, HookScript.deregister],
    SEQUENTIAL: [HookScript.deregister, HookScript.drain],
    HANDOVER: None,
}


def measure(count=RUNS):
    return {name: summary([run_contained(name) for _ in range(count)]) for name in ORDERINGS}


def summary(runs):
    def combine(key):
        if key.startswith(("sent", "failed")):
            return sum
        return max if key.startswith("slowest") else mean

    return {key: round(combine(key)(run[key] for run in runs), 2) for key in runs[0]} | {
        "runs": runs
    }


def run_contained(name):
    """Real nodes need namespaces of their own, so each run is a process."""
    contained = [sys.executable, "-m", "handover_lab.nodes"]
    done = subprocess.run(
        [*contained, sys.executable, "-m", __name__, name], stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit(done.returncode)  # It has said why.
    print(f"  {name}: {done.stdout.decode().strip()}", flush=True)
    return json.loads(done.stdout)


async def run_once(plane, name):
    async with Lab(plane) as lab, metered(lab) as meter:
        await set_up(lab)
        script, cleared_at = HookScript(lab, meter.url, POLL_SECONDS), watch_taints(lab)
        if name == HANDOVER:
            await install(
                lab,
                runtime=Runtime(timeout=60, workers=3, sweep_seconds=60),
                poll_seconds=POLL_SECONDS,
                propagation_seconds=PROPAGATION_SECONDS,
                drain_timeout_seconds=3600,
            )
        elif ORDERINGS[name]:
            script.install(ORDERINGS[name])
        async with lab.traffic() as traffic:
            await lab.refresh({"MinHealthyPercentage": 100, "MaxHealthyPercentage": 200})
            await asyncio.sleep(5)

        assert not script.errors, script.errors
        hooks = [
            action for action in lab.autoscaling.actions if action.hook.transition == TERMINATING
        ]
        seconds = [hook.ended_at - hook.started_at for hook in hooks] or [0]
        calls = [call for call in lab.endpoint.calls if call.role != "sweep"]
        own = sum(call.service in ("sqs", "dynamodb") for call in calls)
        figures = {
            "sent": traffic.sent,
            "failed": traffic.failed,
            "failed_unprepared": sum(each.balancer == UNPREPARED for each in traffic.failures),
            "seconds": mean(seconds),
            "slowest_seconds": max(seconds),
            "aws_calls_per_node": (script.aws_calls + len(calls) - own) / REPLACED,
            "queue_and_table_calls_per_node": own / REPLACED,
            "kubernetes_calls_per_node": meter.requests / REPLACED,
        }
        figures |= lambda_figures(lab, cleared_at) if name == HANDOVER else {}
        return {key: round(value, 2) for key, value in figures.items()}


async def set_up(lab):
    await lab.start_nodes(NODES)
    lab.group.warmup_seconds = 5
    for member in list(lab.group.members.values())[REPLACED:]:
        member.generation = 1  # These already match, so the refresh skips them.
    timing = {"delay": FLOOR_SECONDS, "lag": 15, "check_interval": 2}
    await lab.run(
        manifests.deployment("web", 10, pre_stop=FLOOR_SECONDS),
        manifests.service("web", 30080),
        manifests.deployment(UNPREPARED, 10, pre_stop=0),
        manifests.service(UNPREPARED, 30081),
    )
    await lab.add_balancer(Group(UNPREPARED, port=30081, **timing), "controller", UNPREPARED)
    await lab.add_balancer(Group("web", **timing), "controller", "web")
    await scenarios.local_ingress(lab, NODES, pod={"pre_stop": 0}, **timing)
    await lab.balanced()


def watch_taints(lab):
    """When each node was last seen to lose Kubernetes' own not-ready taint."""
    cleared_at, tainted = {}, set()

    def look():
        now_tainted = {
            n["metadata"]["name"] for n in lab.nodes.all() if "not-ready" in str(n["spec"])
        }
        cleared_at.update(dict.fromkeys(tainted - now_tainted, lab.elb.clock()))
        tainted.clear()
        tainted.update(now_tainted)

    lab.nodes.listeners.append(look)
    return cleared_at


def lambda_figures(lab, cleared_at):
    lags = []
    for hook in (
        action for action in lab.autoscaling.actions if action.hook.transition == LAUNCHING
    ):
        web = next(group for group in lab.elb.groups.values() if group.name == "web")
        history = web.targets[hook.instance_id, web.port].history
        healthy_at = next(at for at, state in history if state == "healthy")
        lags.append(
            hook.ended_at - max(healthy_at, cleared_at[lab.machines[hook.instance_id].name])
        )
    workers = [lab.serverless.functions[name] for name in ("launch", "terminate")]
    steps = sum("reason" in entry for entry in lab.serverless.logs)
    return {
        "slowest_continue_seconds": max(lags),
        "lambda_seconds_per_node": sum(worker.seconds for worker in workers) / REPLACED,
        "lambda_seconds_per_step": sum(worker.seconds for worker in workers) / steps,
    }


if __name__ == "__main__":
    with ControlPlane(has_real_nodes=True) as started:
        print(json.dumps(asyncio.run(run_once(started, sys.argv[1]))))
