"""What one termination reads from Kubernetes, and its memory, in a small and a large cluster."""

import asyncio

from handover_lab import scenarios
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import BALLAST_LABEL
from handover_lab.install import Runtime, install
from handover_lab.lab import Lab
from tests.bench.meter import metered

PODS_PER_NODE = 10
# Most of a real Node's size is its list of images.
IMAGES = [
    {"names": [f"registry.example/app-{n}@sha256:{'0' * 64}"], "sizeBytes": 1} for n in range(30)
]


async def measure(plane):
    async with Lab(plane) as lab, metered(lab) as meter:
        small, large, _ = await lab.start_nodes(3)
        lab.image.name_prefix = "custom-"
        (custom,) = await lab.start_nodes(1)
        await scenarios.attached_web(lab, 4)
        for machine in (small, large, custom):
            pods = (
                manifests.pod(f"{machine.instance_id}-{n}", nodeName=machine.name) for n in range(9)
            )
            await lab.run(*pods)
        await lab.admin.delete("poddisruptionbudgets", "web")
        await install(lab, runtime=Runtime(timeout=60, workers=1, sweep_seconds=3600))

        async def terminate(machine):
            meter.bytes = meter.requests = 0
            lab.terminate(machine, shrink=True)
            await lab.settled(seconds=300)
            peak = lab.serverless.functions["terminate"].peak_kb
            return {"bytes": meter.bytes, "requests": meter.requests, "peak_mb": round(peak / 1024)}

        await add_ballast(lab, range(100))
        figures = {"small": await terminate(small)}
        await add_ballast(lab, range(100, 1000))
        return figures | {
            "large": await terminate(large),
            "large_custom_name": await terminate(custom),
        }


async def add_ballast(lab, numbers):
    """Nodes and pods with no kubelet. One pod on each is a Ready sibling of the web pods."""
    pending = iter(numbers)

    async def work():
        for number in pending:
            name = f"ballast-{number}"
            taints = [{"key": BALLAST_LABEL, "effect": "NoSchedule"}]
            node = manifests.node(
                name, f"aws:///eu-west-1a/i-f{number:016x}", {BALLAST_LABEL: ""}, taints=taints
            )
            node["status"] |= manifests.readiness("True") | {"images": IMAGES}
            pods = [manifests.pod(f"{name}-{n}", nodeName=name) for n in range(PODS_PER_NODE)]
            for pod in pods:
                pod["metadata"]["labels"] = {
                    BALLAST_LABEL: "",
                    "app": "web" if pod is pods[0] else "other",
                }
            await lab.admin.create(node, *pods)
            await lab.admin.patch(
                "pods", f"{name}-0/status", {"status": manifests.readiness("True")}
            )

    await asyncio.gather(*(work() for _ in range(8)))
