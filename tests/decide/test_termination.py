"""The short phases of a termination."""

from itertools import takewhile

from handover.decide.departure.termination import (
    await_replacement,
    conclusion,
    enqueue,
    mark_leaving,
)
from handover.decide.effects import Share
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, do
from handover.model.clock import StallKind
from tests.decide.builders import (
    clock,
    group,
    launch,
    node,
    remembered,
    settings,
    table,
    termination,
    told,
)


@table(
    "given, action, expected, memory",
    {
        "the node is cordoned, and the time kept": (
            node(),
            termination(),
            ["cordon node n1", "next"],
            {"cordoned_at": 1010},
        ),
        "a second cordon keeps the first time": (
            node(),
            termination(cordoned_at=1001),
            ["cordon node n1", "next"],
            {"cordoned_at": 1001},
        ),
        "without a node there is nothing to do": (None, termination(), ["next"], {}),
    },
)
def test_cordon(given, action, expected, memory):
    decision = mark_leaving(given, Timing(action, settings(), 1010))
    assert (told(decision), remembered(decision)) == (expected, memory)


WAITS = ["waiting for a replacement: group workers has 0 of 1 in service"]
SHORT, LAUNCHING = group("Terminating:Wait"), group("Terminating:Wait", "Pending:Wait")


@table(
    "workers, action, now, expected",
    {
        "a full group needs none": (
            group("Terminating:Wait", "InService", "Pending"),
            termination(),
            1010,
            ["next"],
        ),
        "a launching one is awaited": (LAUNCHING, termination(), 2199, WAITS),
        "for a third of the drain timeout": (
            LAUNCHING,
            termination(),
            2200,
            ["warn that group workers has no replacement in service yet", "next"],
        ),
        "Auto Scaling gets time to start one": (SHORT, termination(), 1029, WAITS),
        "six polls of it": (SHORT, termination(), 1030, ["next"]),
        "or none, with launches suspended": (
            group("Terminating:Wait", launches_suspended=True),
            termination(),
            1010,
            ["next"],
        ),
        "a Spot warning leaves no time": (LAUNCHING, termination(reclaim_at=1120), 1010, ["next"]),
        "a withdrawn launch needs none": (LAUNCHING, launch(), 1010, ["next"]),
        "nor does a new root volume": (
            LAUNCHING,
            termination(wait_state="ReplacingRootVolume:Wait"),
            1010,
            ["next"],
        ),
    },
)
def test_a_replacement(workers, action, now, expected):
    assert told(await_replacement(workers, Timing(action, settings(), now))) == expected


@table(
    "action, given, outcome, reason",
    {
        "drained": (
            termination(pods_left_behind=0),
            node(),
            "Drained",
            "targets, pods and volumes have left node n1",
        ),
        "without a node": (
            termination(),
            None,
            "Drained",
            "deregistered; there is no running node to drain",
        ),
        "forced": (
            termination(forced_at=4600, fault="waiting"),
            node(),
            "ForcedDrain",
            "forced out at the deadline while waiting",
        ),
        "interrupted, even if forced": (
            termination(reclaim_at=1120, forced_at=1075, fault="waiting", pods_left_behind=0),
            node(),
            "SpotDrain",
            "drained ahead of a Spot interruption, by force after waiting",
        ),
        "a launch is abandoned": (
            launch(fault="waiting"),
            node(),
            "AbandonedLaunch",
            "gave up waiting",
        ),
        "unless Spot took it": (
            launch(fault="waiting", reclaim_at=1120),
            node(),
            "ReclaimedLaunch",
            "gave up waiting",
        ),
    },
)
def test_conclusion(action, given, outcome, reason):
    finish = conclusion(action, given)
    assert (finish.outcome, finish.reason) == (outcome, reason)


def test_a_node_whose_worker_dies_as_it_goes_to_the_back_of_the_queue_draws_its_rank_again():
    blocked = clock().stalled(StallKind.BLOCKED, 1000)
    action = termination(queued_as_hurried=False, queued_at=1000, clock=blocked)
    effects = enqueue("n1", Timing(action, settings(), 1700)).effects
    stored = remembered(do(*takewhile(lambda e: not isinstance(e, Share), effects), then=Again()))
    unblocked = action.but(**stored, clock=clock())

    assert enqueue("n1", Timing(unblocked, settings(), 1760))
