"""The command's own requests, through the lab's load balancers."""

import pytest

from handover_lab import scenarios
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.cluster.machine import Image
from handover_lab.install import install
from tests.commands import handover


def probing(lab):
    return "--probe", lab.urls[lab.balancers[0].group.name], "--probe-rate", 20


@pytest.mark.soak
async def test_a_bad_image_is_rolled_back_and_a_node_is_replaced_with_no_failed_request(lab):
    old = await lab.start_nodes(2)
    await scenarios.attached_web(lab, 4)
    await lab.balanced()
    await install(lab, launch_timeout_seconds=20)
    lab.images["2"] = Image(forwards=False)

    async with lab.traffic(rate=40) as traffic:
        failed = await handover(
            lab, "refresh", "workers", "--template-version", 2, *probing(lab), "-y", "--json"
        )
        assert (failed.code, failed.json["status"]) == (1, "RollbackSuccessful")
        assert "waiting to be healthy in target group web" in failed.json["reason"]
        assert set(lab.group.members) == {machine.instance_id for machine in old}
        replaced = await handover(lab, "replace", old[0].name, *probing(lab), "-y", "--json")

    assert (replaced.code, replaced.json["status"], traffic.failures) == (0, "Replaced", [])
    for probe in (failed.json["probe"], replaced.json["probe"]):
        assert (probe["sent"] > 20, probe["failed"]) == (True, 0)


@pytest.mark.soak
async def test_a_node_is_replaced_with_no_failed_request(lab):
    old, _ = await lab.start_nodes(2)
    await scenarios.attached_web(lab, 4)
    await lab.balanced()
    await install(lab)

    replaced = await handover(lab, "replace", old.name, *probing(lab), "-y", "--json")

    assert (replaced.code, replaced.json["status"]) == (0, "Replaced")
    assert (replaced.json["probe"]["sent"] > 20, replaced.json["probe"]["failed"]) == (True, 0)


async def test_failed_requests_are_put_down_to_a_nodes_phase_and_cancel_the_refresh(lab):
    await lab.start_nodes(2)
    slow = manifests.deployment("web", 1, pre_stop=0, annotations={manifests.START_SECONDS: "3"})
    await lab.run(slow, manifests.service("web", scenarios.WEB_PORT))
    await lab.add_balancer(Group("web"), "controller", "web")
    await lab.balanced()
    await install(lab, surge=False)
    lab.group.warmup_seconds = 3
    (host,) = lab.hosts_of("web")

    waived = "--ignore", "single-replica", "--bake", 60
    failed = await handover(
        lab, "refresh", "workers", *waived, *probing(lab), "--max-failures", 0, "-y"
    )

    assert (failed.code, lab.group.refreshes[0].status) == (1, "Cancelled")
    assert "probe request(s) failed" in failed.out
    assert f"departure of {host.name}, phase" in failed.out
