"""One drain beside both controllers, with Kubernetes' own DaemonSet controller."""

import asyncio

import pytest

from handover.model.action import Outcome
from handover.names import LET_FINISH_ANNOTATION
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting
from handover_lab.cluster.kube_proxy import POD_PORT
from handover_lab.install import install
from handover_lab.processes import until

ASKS_TO_STOP = {"cluster-autoscaler.kubernetes.io/enable-ds-eviction": "true"}


@pytest.mark.soak
async def test_a_drain_that_evicts_the_controllers_leader_beside_cluster_autoscaler(lab):
    await lab.start_nodes(2)
    await lab.run(
        manifests.deployment("lbc", 2),
        manifests.deployment("web", 4, pre_stop=8),
        manifests.service("web", 30080),
        manifests.daemon_set("logs", annotations=ASKS_TO_STOP),
    )
    group = Group("web", port=POD_PORT, target_type="ip", unhealthy_threshold=60)
    await lab.add_balancer(group, "controller", "web")
    lab.controllers.run_as("lbc")
    node = lab.controllers.leader["spec"]["nodeName"]
    [leaving] = (machine for machine in lab.machines.values() if machine.name == node)
    asks = {LET_FINISH_ANNOTATION: "true"}
    await lab.run(manifests.job("report", annotations=asks, nodeName=node))
    handover, *_ = await asyncio.gather(install(lab), lab.serving("report", 1), lab.balanced())
    autoscaler = lab.add_cluster_autoscaler(unneeded_seconds=1)
    stopped_shippers = set()

    def here(app):
        pods = (pod for pod in lab.pods.all() if pod["spec"].get("nodeName") == node)
        return [pod for pod in pods if pod["metadata"]["labels"]["app"] == app]

    lab.pods.listeners.append(
        lambda: stopped_shippers.update(
            p["metadata"]["uid"] for p in here("logs") if is_deleting(p)
        )
    )
    async with lab.traffic(group, rate=20) as traffic:
        lab.terminate(leaving, shrink=True)
        await until(lambda: not here("web"), "the web pods to stop")
        await asyncio.sleep(3)  # This gives the autoscaler time to find the node unneeded.
    [job] = here("report")
    assert (traffic.failures, is_deleting(job), autoscaler.drained) == ([], False, [])
    assert not stopped_shippers

    succeeded = {"status": {"phase": "Succeeded"}}
    await lab.admin.patch("pods", f"{job['metadata']['name']}/status", succeeded)
    await until(lambda: lab.autoscaling.actions[-1].result, "the drain to end")

    [action] = handover.actions(leaving.instance_id)
    assert (action.outcome, action.warnings, len(stopped_shippers)) == (Outcome.DRAINED, (), 1)
