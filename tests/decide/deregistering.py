"""What the tests of deregistration share."""

from handover.decide.departure import deregister
from handover.decide.departure.leaving import Leaving
from handover.decide.timing import Timing
from tests.decide.builders import (
    WEB,
    balancer,
    group,
    node,
    pod,
    reading,
    settings,
    termination,
)

LABEL = "set the exclusion label on node n1"
DEREGISTER = "deregister from target group web"
LEAVES = [LABEL, DEREGISTER, "next"]
LAST = "warn that target group web loses its last healthy target"
HELD = ["blocked: waiting for another healthy target in target group web"]
AWAITS = ["waiting for another healthy target in target group web"]  # This wait ends by itself.
ALONE, BOTH = {"i-1": "healthy"}, {"i-1": "healthy", "i-2": "healthy"}
REPLACING = (group("Terminating:Wait", "Pending:Wait"),)
ONE, TWO = pod("web-1"), pod("web-2")


def decide(healths, target_group=None, action=None, now=1010, **facts):
    usual = {
        "node": node(),
        "groups": (),
        "balancers": (target_group or balancer(),),
        "readings": {WEB: reading(healths)},
        "delays": {WEB: 30},
    }
    return deregister.decide(
        Leaving(**usual | facts), Timing(action or termination(), settings(), now)
    )
