"""A lab that stays up, with a node stuck on a budget, for trying the `handover` command."""

import asyncio
import shlex
from typing import Any

from rich.console import Console

from handover.model.action import Transition
from handover_lab import scenarios
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.cluster import manifests
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.cluster.kube_proxy import POD_PORT
from handover_lab.cluster.machine import Image, Machine
from handover_lab.install import Installed, install
from handover_lab.lab import Lab
from handover_lab.processes import until

LONGEST_STAY_HOURS = 4
SECOND_GROUP = "search"
BAD_VERSION = "3"
FIX = """kubectl patch pdb api --type merge -p '{"spec":{"minAvailable":1}}'"""


async def stick_a_node(lab: Lab) -> tuple[Installed, Machine]:
    await lab.start_nodes(3)
    api = manifests.deployment("api", 2)
    # Otherwise its pod would surge past the budget.
    api["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0}}
    await asyncio.gather(
        scenarios.attached_web(lab, 6),
        scenarios.local_ingress(lab),
        lab.run(api, manifests.budget("api", minAvailable=2)),
    )
    await lab.balanced()
    installed = await install(
        lab,
        auto_scaling_groups=list(lab.autoscaling.groups),
        drain_timeout_seconds=LONGEST_STAY_HOURS * 3600,
    )
    lab.terminate(stuck := lab.hosts_of("api")[0])

    def is_stuck() -> bool:
        reason = installed.reason(stuck.instance_id)
        return "default/api" in reason and ";" not in reason

    await until(is_stuck, "the node to get stuck")
    installed.send('{"detail-type": "EC2 Instance-launch Lifecycle Action"}', Transition.LAUNCH)
    await until(installed.dead_letters, "a dead letter")
    return installed, stuck


async def _add_a_second_group(lab: Lab) -> None:
    """Its one node serves an application through IP targets, and can be refreshed at will."""
    taint = {"key": "pool", "value": SECOND_GROUP, "effect": "NoSchedule"}
    lab.images[SECOND_GROUP] = Image(labels={"pool": SECOND_GROUP}, taints=(taint,))
    lab.autoscaling.add(AutoScalingGroup(SECOND_GROUP, 1, tags=dict(lab.group.tags)))
    placing: dict[str, Any] = {"nodeSelector": {"pool": SECOND_GROUP}, "tolerations": [taint]}
    await lab.run(
        manifests.deployment("search", 2, pre_stop=3, **placing), manifests.service("search", 30200)
    )
    await lab.add_balancer(Group("search", port=POD_PORT, target_type="ip"), "controller", "search")


def keep(console: Console) -> None:
    console.print("# Starting a lab, and getting a node stuck in it.")
    with ControlPlane() as plane:
        asyncio.run(_stay(plane))


async def _stay(plane: ControlPlane) -> None:
    async with Lab(plane) as lab:
        await _add_a_second_group(lab)
        url = lab.urls[SECOND_GROUP]
        lab.images[BAD_VERSION] = Image(unready_apps=("web",))
        _, stuck = await stick_a_node(lab)
        variables = lab.environment() | {"KUBECONFIG": str(plane.kubeconfig)}
        lines = [
            "# Paste this into another terminal. Kubernetes is real here, and AWS is simulated.",
            "unset AWS_PROFILE AWS_SESSION_TOKEN",
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f'export PATH={shlex.quote(str(plane.programs))}:"$PATH"',
            f"# Instance {stuck.instance_id} is stuck on a budget. Try:",
            "#   handover status",
            f"#   handover plan {stuck.instance_id}",
            f"#   handover replay --instance {stuck.instance_id}",
            "#   handover doctor",
            f"#   {FIX}",
            f"#   handover refresh {SECOND_GROUP} --template-version 2 --probe {url}",
            f"# On template version {BAD_VERSION} the pods of web never turn Ready. Once the node "
            "has left, try:",
            f"#   handover refresh {lab.group.name} --template-version {BAD_VERSION}",
            f"# The lab ends with Ctrl-C, or after {LONGEST_STAY_HOURS} hours.",
        ]
        print("\n".join(lines), flush=True)
        await asyncio.sleep(LONGEST_STAY_HOURS * 3600)
