"""When a wait has gone on too long. A launch has 900 s and a drain 3600 s, from 1000."""

import math

from handover.decide import escalation
from handover.decide.escalation import Surroundings
from handover.decide.timing import Timing
from handover.decide.verdicts import Wait, WaitKind, wait_out
from handover.errors import ClusterUnavailable, Unavailable
from handover.model.action import Phase
from handover.model.drain_queue import ForcedNode
from tests.decide.builders import (
    clock,
    departure,
    group,
    launch,
    remembered,
    settings,
    table,
    termination,
    told,
)

TERMINATE = settings(on_drain_timeout="terminate")
NO_LOSS = Surroundings(losses=())


@table(
    "action, due",
    {
        "a launch has its timeout": (launch(), 1900),
        "an early admission adds nothing": (
            launch(phase=Phase.HEALTH, phase_started_at=1100),
            1900,
        ),
        "a late one still gets its health checks": (
            launch(phase=Phase.HEALTH, phase_started_at=1890),
            2070,
        ),
        "a withdrawal has five minutes": (
            launch(phase=Phase.DRAIN, gave_up_at=1900, clock=clock(1900)),
            2200,
        ),
        "or the drain timeout, if it is only surplus": (
            launch(phase=Phase.DRAIN, gave_up_at=1900, clock=clock(1900), is_surplus=True),
            5500,
        ),
        "from when its targets have drained": (
            launch(
                phase=Phase.DRAIN,
                gave_up_at=1900,
                clock=clock(1900),
                departures=(departure(asked_at=1910, delay=300),),
            ),
            2510,
        ),
        "a drain has its timeout": (termination(), 4600),
        "and what an outage took": (termination(clock=clock(runs_until=400)), 5200),
        "but no more than AWS gives a hook with a short heartbeat": (
            termination(heartbeat_seconds=30),
            3500,
        ),
        "or what Spot leaves, less time to stop": (termination(reclaim_at=1120), 1075),
    },
)
def test_deadline(action, due):
    assert Timing(action, settings(), 1000).deadline == due


@table(
    "action, now, limit",
    {
        "half-time comes first": (termination(), 1000, 2800),
        "then the deadline": (termination(), 2800, 4600),
        "then the last seconds for pods to stop": (termination(), 4600, 30360),
        "then ten minutes before the hook's limit": (termination(), 30360, 30400),
        "or an hour after the drain was forced": (
            termination(forced_at=4600, clock=clock(4600)),
            8160,
            8200,
        ),
        "or just before Spot takes the instance": (termination(reclaim_at=1120), 1075, 1115),
        "and then none": (termination(), 30400, math.inf),
    },
)
def test_next_limit(action, now, limit):
    assert Timing(action, settings(), now).next_limit == limit


@table(
    "action, goes_on",
    {
        "a forced drain does after six polls": (
            termination(forced_at=4600, clock=clock(cluster_down=4670)),
            True,
        ),
        "but not after a blip": (
            termination(forced_at=4600, clock=clock(cluster_down=4671)),
            False,
        ),
        "nor with the cluster up": (termination(forced_at=4600, clock=clock(4600)), False),
        "an ordinary one never does": (termination(clock=clock(cluster_down=1000)), False),
    },
)
def test_going_on_without_the_cluster(action, goes_on):
    assert Timing(action, settings(), 4700).goes_on_without_cluster is goes_on


WAITING, BLOCKED = Wait("waiting"), Wait("waiting", blocked=True)
RETAINING = Surroundings(group(retains_abandoned=True))
UNVERIFIED = "let in unverified at the deadline while waiting"


@table(
    "policy, now, expected",
    {
        "it waits until its deadline": ("abandon", 1899, None),
        "then leaves like any other node": ("abandon", 1900, ["go to cordon"]),
        "or is let in, if so set": (
            "continue",
            1900,
            [f"warn that {UNVERIFIED}", f"UnverifiedLaunch: {UNVERIFIED}"],
        ),
    },
)
def test_a_slow_launch(policy, now, expected):
    chosen = settings(on_launch_timeout=policy)
    assert (
        told(escalation.escalate(WAITING, Surroundings(), Timing(launch(), chosen, now)))
        == expected
    )


WHY = "blocked with half the drain timeout gone, waiting"
STOP = "object to the instance refresh: the drain of i-1 ran out of time while waiting"
FORCED = ["warn that budgets no longer hold, since the deadline has passed while waiting", "again"]


@table(
    "wait, action, now, expected",
    {
        "a block stands until half-time": (
            BLOCKED,
            termination(clock=clock(blocked=1000)),
            2799,
            None,
        ),
        "one error is no block": (BLOCKED, termination(), 2800, None),
        "nor is one of some minutes": (BLOCKED, termination(clock=clock(blocked=2201)), 2800, None),
        "nor a queue that moves": (
            Wait("waiting", blocked=True, moved_at=2500),
            termination(clock=clock(blocked=1000)),
            2800,
            None,
        ),
        "with no node left, a budget holds for a third of the launch timeout": (
            Wait("waiting", kind=WaitKind.STRANDED),
            termination(clock=clock(stranded=1000)),
            1299,
            None,
        ),
        "and no longer": (
            Wait("waiting", kind=WaitKind.STRANDED),
            termination(clock=clock(stranded=1000)),
            1300,
            [
                text.replace("waiting", "waiting, with no node left to move to")
                for text in (STOP, *FORCED)
            ],
        ),
        "then stops the refresh": (
            BLOCKED,
            termination(clock=clock(blocked=2200)),
            2800,
            [f"warn that {WHY}", f"object to the instance refresh: {WHY}", "again"],
        ),
        "but only once": (
            BLOCKED,
            termination(alarmed=True, clock=clock(blocked=1000)),
            2800,
            None,
        ),
        "a wait that time will end stops nothing": (WAITING, termination(), 2800, None),
        "nor does a Spot drain": (
            BLOCKED,
            termination(reclaim_at=2900, clock=clock(blocked=1000)),
            2800,
            None,
        ),
        "nor a withdrawn launch": (
            BLOCKED,
            launch(phase=Phase.DRAIN, gave_up_at=2700, clock=clock(2700, blocked=1000)),
            2800,
            None,
        ),
        "the deadline forces it, and stops its refresh": (
            WAITING,
            termination(),
            4600,
            [STOP, *FORCED],
        ),
        "it then has an hour": (
            BLOCKED,
            termination(forced_at=4600, clock=clock(4600)),
            8199,
            None,
        ),
        "and ends with its first fault": (
            WAITING,
            termination(forced_at=4600, clock=clock(4600), fault="stuck"),
            8200,
            [
                "warn that out of time while waiting",
                "ForcedDrain: forced out at the deadline while stuck",
            ],
        ),
    },
)
def test_a_slow_drain_under_the_policy_terminate(wait, action, now, expected):
    assert told(escalation.escalate(wait, NO_LOSS, Timing(action, TERMINATE, now))) == expected


@table(
    "action, expected",
    {
        "a termination is retained": (
            termination(),
            ["Retained: given up at the deadline while waiting"],
        ),
        "an instance that Spot takes cannot be": (termination(reclaim_at=4640), FORCED),
        "a withdrawn launch is left to the termination hook": (
            launch(phase=Phase.DRAIN, gave_up_at=1900, clock=clock(1900)),
            ["AbandonedLaunch: gave up waiting"],
        ),
    },
)
def test_retain(action, expected):
    chosen = settings(on_drain_timeout="retain")
    assert told(escalation.escalate(WAITING, RETAINING, Timing(action, chosen, 4600))) == expected


@table(
    "others, expected",
    {
        "it waits while another has the turn": (
            ForcedNode(instance_id="i-2", expires_at=4601),
            [STOP, "past the deadline, behind i-2; waiting"],
        ),
        "not for one whose turn is over": (
            ForcedNode(instance_id="i-2", expires_at=4600),
            [STOP, *FORCED],
        ),
        "nor for itself": (ForcedNode(instance_id="i-1", expires_at=9000), [STOP, *FORCED]),
    },
)
def test_one_node_is_forced_at_a_time(others, expected):
    assert (
        told(
            escalation.escalate(
                WAITING,
                Surroundings(forced=others, losses=()),
                Timing(termination(), TERMINATE, 4600),
            )
        )
        == expected
    )


@table(
    "wait, action, now, memory",
    {
        "a withdrawal": (
            WAITING,
            launch(),
            1900,
            {"gave_up_at": 1900, "held_since": None, "fault": "waiting", "clock": clock(1900)},
        ),
        "an alarm": (BLOCKED, termination(clock=clock(blocked=1000)), 2800, {"alarmed": True}),
        "a forced drain": (
            WAITING,
            termination(),
            4600,
            {"forced_at": 4600, "fault": "waiting", "clock": clock(4600)},
        ),
    },
)
def test_an_escalation_is_remembered(wait, action, now, memory):
    assert remembered(escalation.escalate(wait, NO_LOSS, Timing(action, TERMINATE, now))) == memory


NO_AWS, NO_CLUSTER = wait_out(Unavailable("down"), 0), wait_out(ClusterUnavailable("down"), 0)
GONE = wait_out(ClusterUnavailable("down", "ResourceNotFoundException"), 0)


def in_outage(kind, **changes):
    """It began at 1100, and people have been told."""
    stopped = clock(runs_until=1100, **{kind: 1100})
    return termination(clock=stopped, alarmed=True, heartbeat_seconds=1800, **changes)


@table(
    "wait, surroundings, action, forced_at",
    {
        "an outage brings no deadline, only AWS's limit": (
            NO_CLUSTER,
            Surroundings(),
            in_outage("cluster_down"),
            1000 + 48 * 3600 - 1800,
        ),
        "which is near if heartbeats fail": (
            NO_AWS,
            Surroundings(),
            in_outage("aws_down", beat_at=1000),
            2500,
        ),
        "a group that is being deleted does not wait for it to end": (
            NO_CLUSTER,
            Surroundings(group(is_being_deleted=True)),
            in_outage("cluster_down"),
            4600,
        ),
        "nor does a cluster that is gone": (GONE, Surroundings(), in_outage("cluster_down"), 4600),
        "a group that cannot be switched to retain is held until just before AWS's limit": (
            WAITING,
            Surroundings(group()),
            termination(overrides={"on_drain_timeout": "retain"}, heartbeat_seconds=300),
            1000 + 30_000 - 1200,
        ),
    },
)
def test_when_a_drain_is_forced(wait, surroundings, action, forced_at):
    def is_forced(now):
        chosen = settings(**action.overrides)
        decision = escalation.escalate(wait, surroundings, Timing(action, chosen, now))
        return bool(decision) and "forced_at" in remembered(decision)

    assert (is_forced(forced_at - 1), is_forced(forced_at)) == (False, True)


@table(
    "desired, is_let_in",
    {"a group that is short needs the node": (2, True), "a full one does not": (1, False)},
)
def test_an_unchecked_launch_outside_a_refresh(desired, is_let_in):
    wait = Wait("waiting", kind=WaitKind.OUTAGE)
    facts = Surroundings(group("Pending:Wait", "InService", desired=desired), is_refreshing=False)
    timing = Timing(launch(clock=clock(aws_down=1000)), settings(), 3000)
    assert (escalation.escalate(wait, facts, timing) is not None) is is_let_in
