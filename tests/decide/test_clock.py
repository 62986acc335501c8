"""The clock runs only while Handover can act."""

from handover.decide.timing import Timing
from handover.decide.verdicts import Wait, wait_out
from handover.engine import lifecycle
from handover.errors import ClusterUnavailable, RateLimited
from handover.model.action import Action
from handover.model.clock import StallKind
from tests.decide.builders import clock, settings, table, termination

BLOCKED, MOVING = Wait("budget", blocked=True), Wait("draining")
DOWN, THROTTLED = wait_out(ClusterUnavailable("down"), 0), wait_out(RateLimited("busy"), 0)


def after(steps):
    """Each step is a time and its wait. The next is due 100 s later, and late 10 s after that."""
    action = termination(clock=clock(runs_until=1000))
    for now, wait in steps:
        leased = lifecycle.leased(Timing(action, settings(), now), now + 60)
        action = lifecycle.waiting(leased, wait, now)
        action = lifecycle.paused(action, wait, 100, settings(), now)
    return action.clock


@table(
    "steps, ran, blocked",
    {
        "steps on time": ([(1000, BLOCKED), (1100, BLOCKED), (1200, BLOCKED)], 200, 200),
        "a late step": ([(1000, BLOCKED), (1600, BLOCKED)], 110, 110),
        "progress ends a stall": ([(1000, BLOCKED), (1100, MOVING), (1200, BLOCKED)], 200, 0),
        "one error": ([(1000, BLOCKED), (1100, DOWN), (1200, BLOCKED)], 100, 100),
        "a long rate limit": (
            [(1000, BLOCKED), (1100, THROTTLED), (1200, THROTTLED), (1300, BLOCKED)],
            100,
            100,
        ),
        "an outage": ([(1000, BLOCKED), (1100, DOWN), (1200, DOWN), (1300, BLOCKED)], 100, 0),
    },
)
def test_what_counts(steps, ran, blocked):
    now, final = steps[-1][0], after(steps)

    assert now - final.timed_from(now) == ran
    assert final.stalled_for(StallKind.BLOCKED, now) == blocked


def test_an_outage_is_timed_although_the_clock_stands_still():
    stopped = after([(1000, MOVING), (1100, DOWN), (1200, DOWN)])

    assert stopped.stalled_for(StallKind.CLUSTER_DOWN, 1700) == 600
    assert 1700 - stopped.timed_from(1700) == 100


@table(
    "times, lasted",
    {
        "steps on time": ((1100, 1200, 1300), 200),
        "a step that was lost": ((1100, 1700), 100),
        "a backlog, which makes every step late": ((1100, 1400, 1700, 2000), 300),
    },
)
def test_an_outage_is_timed_only_while_it_is_watched(times, lasted):
    final = after([(1000, MOVING), *((at, DOWN) for at in times)])

    assert final.stalled_for(StallKind.CLUSTER_DOWN, times[-1]) == lasted


@table(
    "fields, expected",
    {
        "time that was lost": ({"lost_seconds": 70, "due_at": 1300}, clock(1070, 1300)),
        "a late hook": ({"hooked_at": 1200, "blocked_since": 1250}, clock(1200, blocked=1250)),
        "an outage": (
            {"failing_since": 1100, "blocked_since": 1050, "stepped_at": 1200, "due_at": 1230},
            clock(1000, 1200, aws_down=1100),
        ),
        "a forced drain": ({"forced_at": 4700, "lost_seconds": 100}, clock(4700)),
        "one that was forced unseen": ({"forced_at": 4600, "is_forced_unseen": True}, clock()),
    },
)
def test_the_trouble_that_0_3_0_stored_is_kept(fields, expected):
    stored = termination().flattened() | fields
    del stored["clock"]

    assert Action.model_validate(stored).clock == expected
