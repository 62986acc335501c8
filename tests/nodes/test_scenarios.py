"""The lab's scenarios, on real nodes."""

import pytest

from handover_lab import runs
from handover_lab.scenarios import SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
async def test_no_request_fails(plane, name):
    run = await runs.run(plane, SCENARIOS[name])

    assert run.traffic.sent > 500
    assert run.traffic.failures == []
    assert run.violations == []
