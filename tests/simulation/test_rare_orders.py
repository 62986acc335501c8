"""Orders of events that one refresh in hundreds has, and that once broke a promise."""

import pytest

from handover_lab.aws.basics import Unknowns
from tests.simulation.refreshes import ImageCase, draw, play_any
from tests.simulation.workers import Chaos

ALL_AT_ONCE = "terminate and launch, all at once"
CASES = {
    "a stuck pod is checked between its eviction and its replacement": ImageCase(
        "crash loop", 29770669, 2, "StatefulSet", style=ALL_AT_ONCE,
        chaos=Chaos(crash=0.004), unknowns=Unknowns(False, False, True, False, False),
    ),
    "a surplus node has the last pod that stays": ImageCase(
        "controller stalled", 49, 4, "operator", style="launch first, all at once",
        can_roll_back=False,
        chaos=Chaos(crash=0.004), unknowns=Unknowns(False, True, False, True, False),
    ),
    "a StatefulSet makes its slow pods in order": draw(553),
    "a last pod's sibling has turned unready, and never crashed": draw(319),
    "a StatefulSet needs an autoscaler's node for each pod": draw(1591),
    "a stuck pod could move only to a bad node that is still launching": draw(63),
    "a launch sees the rollback before it sees why": draw(1347),
    "a launch is checked long after the old node has left": draw(743),
    "the other target's node has just turned unready": draw(1006),
    "a zone's other pod is on a node that is not registered yet": draw(1786),
    "a worker has yet to read that a last pod's sibling was counted": draw(2102),
    "an earlier hook's event comes again just before the next hook": draw(6470),
    "an abandoned node keeps a pod that its balancer has dropped": draw(2122),
    "a Job that can be retried runs up to a deadline that forces": draw(2127),
    "an operator scales down while all of its members wait to leave": draw(73153),
    "a late step evicts without AWS, and then waits for its marks": draw(84),
    "one call fails just after a worker has died": draw(5174),
    "a pod turns Ready between its reading and its eviction": draw(5390),
    "the hook comes before any step has ended, and then a call fails": draw(5124),
    "a single pod suits none of the new nodes": draw(61),
    "two departures ask for the rollback at once": draw(8243),
    "pods fail late, when every old node has gone": draw(59),
    "pods fail late just before the last old node is drained under `terminate`": draw(259),
    "a pod of a shared workload fails on another group's new node": draw(215),
    "a workload is short before this group counts it": draw(305),
    "lost checks put off the verdict on pods that keep crashing": draw(349),
    "the check that would show a refusal is late": draw(5235),
    "members wait for one that its startup probe still allows time": draw(5343),
    "a sound group waits for pods that crash in another": draw(5265),
    "a Spot node is lost between a drain's start and its hook": draw(5359),
    "the call that stops a refresh at its first check fails": draw(81370),
    "a controller registers a launch just as it is withdrawn": draw(80728),
    "a critical pod could overtake a pod that is surging": draw(80106),
    "a pod is on trial when its refresh has already succeeded": draw(80579),
    "the list of DaemonSets is throttled, and asked for again": draw(80024),
    "a last pod's sibling is evicted before it has turned Ready": draw(90255),
    "slow members that move in turn could hold a launch for an hour": draw(112778833),
}  # fmt: skip

COSTLY = (
    "slow members that move in turn could hold a launch for an hour",
    "a sound group waits for pods that crash in another",
    "members wait for one that its startup probe still allows time",
    "a StatefulSet makes its slow pods in order",
    "pods fail late, when every old node has gone",
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.soak] * (name in COSTLY)) for name in CASES]
)
def test_every_promise_holds(name):
    assert play_any(CASES[name]).autoscaling.actions
