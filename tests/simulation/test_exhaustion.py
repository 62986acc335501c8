"""A fixed sample of the cases that `make soak` plays in full."""

import pytest

from tests.simulation.exhaustion import KINDS, call_cases, play

CALLS_OF_EACH_KIND = 3
OUTAGES = (
    "launch/dynamodb/40/early",
    "launch/cluster/5/early",
    "given-up-launch/elbv2/5/midway",
    "drain/dynamodb/40/midway",
    "drain/autoscaling/40/early",
    "drain/autoscaling/40/midway",
    "drain/tagging/40/early",
    "given-up-launch/dynamodb/40/midway",
    "forced-drain/sqs/120/early",
    "forced-drain/autoscaling/40/late",
    "forced-drain/dynamodb/5/midway",
    "spot/elbv2/5/early",
    "spot/cluster/5/early",
    "recovery/ec2/5/midway",
)


@pytest.mark.parametrize("kind", KINDS)
def test_one_spoilt_call_changes_no_outcome(kind):
    cases = call_cases(kind)
    # The stride is no multiple of three, so that each mishap gets its turn.
    for case in cases[:: len(cases) // CALLS_OF_EACH_KIND // 3 * 3 + 1]:
        print(case)
        play(case)


@pytest.mark.parametrize("case", OUTAGES)
def test_an_outage_breaks_no_promise(case):
    play(case)
