"""Each scenario is clean with Handover, and is not once its mechanism is removed."""

import pytest

from handover_lab import runs
from handover_lab.scenarios import SCENARIOS

# The refresh is run by the demo's own test.
NAMES = [name for name in SCENARIOS if name != "refresh"]
# Without its mechanism, a scenario loses requests at these balancers, or else has this violation.
FAILING_BALANCERS = {
    "slow-health-checks": {"ingress"},
    "no-grace": {"web"},
    "slow-requests": {"web"},
    "early-health-check": {"web", "eager"},
    "both-leave": {"ingress"},
    "surge": {"ingress"},
    "ip-targets": {"web"},
    "zones": {"ingress"},
    "unprepared": {"ingress"},
    "spot": {"web"},
}
VIOLATIONS = {
    "crowded-node": "a system-critical pod left before the application pods",
    "local-budget": "fewer ingress pods took traffic than their budget needs",
    "incident-scale-out": "a new node was abandoned for a fault that every node has",
    "bad-image": "the refresh to a bad image was not rolled back",
}
# An ALB answers for a target that is not there. An NLB can only drop the connection.
ALB_CAUSES = {"HTTP 502", "HTTP 503"}
DROPPED = {"ServerDisconnectedError", "ClientOSError", "ClientConnectionResetError", "TimeoutError"}
CAUSES = {"web": ALB_CAUSES, "ingress": DROPPED, "eager": DROPPED}
# The simulation removes every mechanism too. This shows that the lab can see an NLB fail, as the
# demo's test does for an ALB.
ALWAYS_SABOTAGED = {"slow-health-checks"}
REPEATS = {
    "no-grace",  # The demo's refresh has the same workload and ALB.
    "surge",  # Pods surge under traffic in "zones" and "unprepared" too.
    "incident-scale-out",  # The simulation's incident runs on the same models of AWS.
    # `make test-nodes` plays these on real nodes, and the simulation removes their mechanisms.
    *("slow-requests", "early-health-check", "both-leave", "local-budget", "zones", "spot"),
    "bad-image",
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.soak if name in REPEATS else ()) for name in NAMES],
)
async def test_no_request_fails(plane, name):
    run = await runs.run(plane, SCENARIOS[name])

    assert run.traffic.sent > 500
    assert run.traffic.failures == []
    assert run.violations == []


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ALWAYS_SABOTAGED else pytest.mark.soak)
        for name in NAMES
    ],
)
async def test_it_fails_without_its_mechanism(plane, name):
    run = await runs.run(plane, SCENARIOS[name], removed=(SCENARIOS[name].mechanism,))

    if name in VIOLATIONS:
        assert VIOLATIONS[name] in run.violations
    else:
        seen = {(failure.balancer, failure.cause) for failure in run.traffic.failures}
        expected = {
            (balancer, cause) for balancer in FAILING_BALANCERS[name] for cause in CAUSES[balancer]
        }
        assert seen & expected, seen
