"""Recovery, against the real scheduler's verdicts."""

import pytest

from handover.model.action import Outcome
from handover_lab.cluster import manifests
from handover_lab.cluster.machine import Image
from handover_lab.install import install
from handover_lab.processes import until


@pytest.mark.soak
async def test_the_second_of_two_replicas_that_must_share_a_node_may_go(lab):
    (old,) = await lab.start_nodes(1)
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "pair"}},
    }
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    await lab.run(manifests.deployment("pair", 2, affinity=together))
    handover = await install(lab, launch_timeout_seconds=30)

    assert await lab.refresh(seconds=80) == "Successful"
    await lab.settled()
    await lab.serving("pair", 2)
    (departure,) = await until(
        lambda: [action for action in handover.actions(old.instance_id) if action.outcome],
        "the drain's record",
    )
    assert (departure.outcome, departure.alarmed) == (Outcome.DRAINED, False)


async def test_a_lost_label_abandons_the_launch_and_costs_no_old_node(lab):
    lab.image.labels = {"pool": "web"}
    (old,) = await lab.start_nodes(1)
    await lab.run(manifests.deployment("web", 2, nodeSelector={"pool": "web"}))
    pods = {pod["metadata"]["uid"] for pod in lab.ready_pods("web")}
    handover = await install(lab, launch_timeout_seconds=12)
    lab.images["2"] = Image()
    status = await lab.refresh_to("2", alarms=[handover.record.wiring.rollback_alarm])
    launch = next(action for action in handover.actions() if action.outcome is Outcome.ABANDONED)

    assert (status, set(lab.group.members)) == ("RollbackSuccessful", {old.instance_id})
    assert "default/web" in launch.reason
    assert "pool" in launch.reason
    assert {pod["metadata"]["uid"] for pod in lab.ready_pods("web")} == pods
