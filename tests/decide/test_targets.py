"""When a target has drained. Unless a row says so, the delay is 30 s and propagation 20 s."""

from handover.decide.departure import targets
from handover.decide.timing import Timing
from tests.decide.builders import WEB, departure, fields_of, reading, settings, table, termination


def review(given, health, now):
    seen = reading({"i-1": health} if health else {}, now)
    return targets.review(given, seen, Timing(termination(), settings(), now))


@table(
    "given, health, now, ports",
    {
        "not before it is worth a look": (departure(look_at=1030), "healthy", 1029, None),
        "not while it is the controller's turn": (
            departure(step_in_at=1020),
            "healthy",
            1019,
            None,
        ),
        "once that has passed": (departure(step_in_at=1020), "healthy", 1020, (80,)),
        "at once if it comes back": (
            departure(step_in_at=1020, since=1000),
            "healthy",
            1010,
            (80,),
        ),
        "on the port that it has now": (departure(ports=(443,)), "healthy", 1010, (80,)),
        "not while it drains": (departure(), "draining", 1010, None),
        "if unhealthy.draining may mean registered": (
            departure(),
            "unhealthy.draining",
            1010,
            (80,),
        ),
        "not if it is known to mean leaving": (
            departure(since=1000),
            "unhealthy.draining",
            1010,
            None,
        ),
    },
)
def test_handover_steps_in(given, health, now, ports):
    _, again = review(given, health, now)
    assert (again and again.ports) == ports


@table(
    "given, now, drained, look_at",
    {
        "gone and propagated is drained": (departure(since=1000), 1030, True, 1020),
        "gone is not enough": (departure(since=1000, propagation=120), 1119, False, 1120),
        "gone unseen, it left a delay ago at the latest": (
            departure(propagation=120),
            1010,
            False,
            1100,
        ),
        "gone late, it may have been registered in between": (
            departure(since=1000, propagation=120, overdue=True),
            1200,
            False,
            1290,
        ),
    },
)
def test_a_target_that_has_gone(given, now, drained, look_at):
    updated, _ = review(given, None, now)
    assert (updated.drained, updated.look_at) == (drained, look_at)


@table(
    "given, now, expected",
    {
        "a controller is taken to have acted at once": (
            departure(),
            1002,
            {"since": 1002, "look_at": 1030.5},
        ),
        "but propagation runs from the sighting": (
            departure(propagation=120),
            1002,
            {"look_at": 1122},
        ),
        "it is left alone for its delay": (departure(since=1000), 1010, {"look_at": 1030}),
        "then watched closely": (departure(since=1000), 1030, {"look_at": 1031, "overdue": False}),
        "then suspected": (departure(since=1000), 1042, {"look_at": 1048, "overdue": True}),
        "and read every sixth poll at least": (departure(since=1000), 2000, {"look_at": 2030}),
        "Classic is never overdue": (
            departure(since=1000, balancer="old"),
            1042,
            {"overdue": False},
        ),
    },
)
def test_a_target_that_still_drains(given, now, expected):
    updated, _ = review(given, "draining", now)
    assert not updated.drained
    assert fields_of(updated, expected) == expected


@table(
    "groups, look_at, step_in_at",
    {"one group gets two seconds": (1, 1002, 1002), "many get several passes": (20, 1010, 1036)},
)
def test_a_controllers_turn(groups, look_at, step_in_at):
    updated = targets.left_to_controller(departure(), groups, 1000)
    assert (updated.look_at, updated.step_in_at) == (look_at, step_in_at)


@table("propagation, look_at", {"the delay": (20, 1040), "or propagation, if longer": (120, 1130)})
def test_nothing_is_read_after_deregistering_for(propagation, look_at):
    action = termination(deregistrations=[departure(propagation=propagation, overdue=True)])
    (updated,) = targets.after_deregistering(action, WEB, 1010).drain.deregistrations
    assert (updated.since, updated.look_at, updated.overdue) == (1010, look_at, False)


def test_drained_and_unread_departures_are_not_reviewed():
    given = (departure(drained=True), departure(balancer="old"))
    readings = {WEB: reading({"i-1": "healthy"})}
    assert (
        targets.watch(readings, Timing(termination(deregistrations=given), settings(), 1010))
        is None
    )


def test_the_wait_names_what_still_drains_and_ends_at_the_first_look():
    wait = targets.waiting(
        (
            departure(balancer="done", drained=True),
            departure(look_at=1050),
            departure(balancer="old", look_at=1030),
        )
    )
    assert (
        wait.reason
        == "waiting for target group web to drain; waiting for Classic balancer old to drain"
    )
    assert wait.until == 1030
