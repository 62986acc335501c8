"""Each scenario is clean with Handover, and is not once its mechanism is removed."""

import pytest

from handover_lab import runs
from handover_lab.scenarios import SCENARIOS

# The refresh is run by the demo's own test.
NAMES = [name for name in SCENARIOS if name != "refresh"]


@pytest.mark.parametrize("name", NAMES)
async def test_no_request_fails(plane, name):
    run = await runs.run(plane, SCENARIOS[name])

    assert run.traffic.sent > 500
    assert run.traffic.failures == []
    assert run.violations == []


@pytest.mark.parametrize("name", NAMES)
async def test_it_fails_without_its_mechanism(plane, name):
    run = await runs.run(plane, SCENARIOS[name], removed=(SCENARIOS[name].mechanism,))

    assert not run.is_clean
