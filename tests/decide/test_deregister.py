"""Targets are taken out, but never the last healthy one while another can come."""

from handover.decide.departure import deregister
from handover.model.balancers import Kind, Owner
from handover.model.drain_queue import Ahead
from tests.decide.builders import (
    EXCLUDED,
    WEB,
    balancer,
    fields_of,
    group,
    launch,
    node,
    reading,
    remembered,
    table,
    termination,
    told,
)
from tests.decide.deregistering import (
    ALONE,
    AWAITS,
    BOTH,
    DEREGISTER,
    HELD,
    LABEL,
    LAST,
    LEAVES,
    REPLACING,
    decide,
)


@table(
    "target_group, healths, given, action, must",
    {
        "a group that lists it": (balancer(), ALONE, node(), termination(), True),
        "not one that does not": (balancer(), {}, node(), termination(), False),
        "even without a node": (balancer(), {}, None, termination(), False),
        "one that it has just joined": (balancer(), {}, node(), launch(registered=(WEB,)), True),
        "an attached one, which it may just have left": (
            balancer(Owner.ATTACHED),
            {},
            None,
            termination(),
            True,
        ),
        "any, if someone has excluded it": (
            balancer(),
            {},
            node(labels=EXCLUDED),
            termination(),
            True,
        ),
        "unless it never entered service": (balancer(Owner.ATTACHED), {}, node(), launch(), False),
        "or no balancer uses the group": (
            balancer(Owner.ATTACHED, in_use=False),
            {},
            node(),
            termination(),
            False,
        ),
        "a controller may just have registered a new node that is Ready": (
            balancer(Owner.CONTROLLER),
            {},
            node(),
            launch(),
            True,
        ),
    },
)
def test_a_node_must_leave(target_group, healths, given, action, must):
    assert deregister.must_leave(target_group, reading(healths), given, action) is must


@table(
    "healths, facts, expected",
    {
        "it leaves while another is healthy": (BOTH, {"groups": REPLACING}, LEAVES),
        "or if it is not healthy itself": ({"i-1": "unhealthy"}, {"groups": REPLACING}, LEAVES),
        "the last waits for a launch": (ALONE, {"groups": REPLACING}, AWAITS),
        "or for a starting target": (ALONE | {"i-2": "initial"}, {}, HELD),
        "but not for one that is leaving too": (
            ALONE | {"i-2": "initial"},
            {"ahead": Ahead(frozenset({"i-2"}))},
            [LAST, *LEAVES],
        ),
        "nor when nothing can come": (ALONE, {}, [LAST, *LEAVES]),
        "nor past the deadline": (
            ALONE,
            {"groups": REPLACING, "action": termination(forced_at=1005)},
            [LAST, *LEAVES],
        ),
        "nor under a Spot warning": (
            ALONE,
            {"groups": REPLACING, "action": termination(reclaim_at=1120)},
            [LAST, *LEAVES],
        ),
        "nor without a node": (
            ALONE,
            {"groups": REPLACING, "node": None},
            [LAST, DEREGISTER, "next"],
        ),
        "another leaving node is not counted on": (
            BOTH,
            {"groups": REPLACING, "ahead": Ahead(frozenset({"i-2"}))},
            AWAITS,
        ),
        "nor one that Auto Scaling is taking out": (
            BOTH,
            {
                "target_group": balancer(Owner.ATTACHED),
                "groups": (group("Terminating:Wait", "Terminating"),),
            },
            AWAITS,
        ),
        "but one that it keeps is": (
            BOTH,
            {
                "target_group": balancer(Owner.ATTACHED),
                "groups": (group("Terminating:Wait", "InService"),),
            },
            LEAVES,
        ),
        "and one that it launches": (
            BOTH,
            {"target_group": balancer(Owner.ATTACHED), "groups": REPLACING},
            LEAVES,
        ),
        "a rehearsal looks past the wait": (
            ALONE,
            {"groups": REPLACING, "skips_target_waits": True},
            LEAVES,
        ),
    },
)
def test_the_last_healthy_target(healths, facts, expected):
    assert told(decide(healths, **facts)) == expected


THEIRS = balancer(Owner.CONTROLLER)


@table(
    "healths, facts, expected, planned",
    {
        "we deregister from our own": (
            BOTH,
            {},
            LEAVES,
            {"ports": (80,), "delay": 30, "propagation": 20},
        ),
        "an NLB takes longer to hear of it": (
            BOTH,
            {"target_group": balancer(kind=Kind.NETWORK)},
            LEAVES,
            {"propagation": 120},
        ),
        "a controller gets the first go": (
            BOTH,
            {"target_group": THEIRS},
            [LABEL, "next"],
            {"step_in_at": 1012},
        ),
        "unless there is no node to label": (
            BOTH,
            {"target_group": THEIRS, "node": None},
            [DEREGISTER, "next"],
            {"step_in_at": 0},
        ),
        "a draining target is only watched": (
            {"i-1": "draining"},
            {},
            [LABEL, "next"],
            {"ports": (), "since": 1000, "drained": False},
        ),
        "even if Handover registered it": (
            {"i-1": "draining"},
            {"action": launch(registered=(WEB,))},
            [LABEL, "next"],
            {"ports": ()},
        ),
        "one that has gone still has to propagate": (
            {},
            {"target_group": balancer(kind=Kind.NETWORK)},
            [LABEL, "next"],
            {"look_at": 1090, "drained": False},
        ),
        "one too new to be listed is deregistered": (
            {},
            {"action": launch(registered=(WEB,))},
            LEAVES,
            {"ports": (80,)},
        ),
    },
)
def test_who_deregisters(healths, facts, expected, planned):
    decision = decide(healths, **facts)
    (stored,) = remembered(decision)["deregistrations"]
    assert told(decision) == expected
    assert fields_of(stored, planned) == planned
