"""The lab's scenarios, on real nodes."""

import asyncio

import pytest

from handover_lab import runs
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.scenarios import SCENARIOS, WEB_PORT


@pytest.mark.parametrize("name", SCENARIOS)
async def test_no_request_fails(plane, name):
    run = await runs.run(plane, SCENARIOS[name])

    assert run.traffic.sent > 500
    assert [(f.at - run.traffic.started_at, f.cause) for f in run.traffic.failures] == []
    assert run.violations == []


async def test_the_first_request_is_served_as_soon_as_the_lab_is_balanced(lab):
    await lab.start_nodes(1)
    await lab.run(manifests.deployment("web", 1), manifests.service("web", WEB_PORT))
    for number in range(5):  # HAProxy follows the model by polling, so one try could be lucky.
        group = await lab.add_balancer(Group(f"web{number}"), "attached")
        await lab.balanced(group)
        async with lab.traffic(group) as traffic:
            await asyncio.sleep(0.1)
        assert (traffic.sent > 0, traffic.failures) == (True, [])
