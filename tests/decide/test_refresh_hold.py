"""Which departures hold a refresh's launch."""

from handover.decide.refresh_hold import Stopped, obstacles, withdraw
from handover.decide.timing import Timing
from handover.model.groups import Group, Member, Refresh
from handover.model.recovery import Awaited, Recovery
from handover.model.refreshes import Ground, Objection, RefreshRecord
from tests.decide.builders import launch, settings, table

UNCHECKED = Awaited(before=3, workload=("Deployment", "shop", "web"))
MISSING = UNCHECKED.but(missing_since=1100, reason="missing")
IN_TURN, LATE_IN_TURN = MISSING.but(in_doubt_since=2199), MISSING.but(in_doubt_since=2200)
SHORT = MISSING.but(is_short=True, reason="short")


def reasons_for(awaited, in_service_at=0, began_at=1040, batches=(), lost_by=0):
    old = Member("i-old", "workers", "Terminating", in_service_at=in_service_at)
    known = {"instance_id": "i-old", "sequence": 1, "group": "workers", "is_counted": True}
    counted = (
        [Recovery(**known, began_at=began_at, expires_at=0, awaited=(awaited,))] if awaited else []
    )
    record = RefreshRecord(group="workers", id="1", batches=batches)
    return obstacles(Group("workers", 1, (old,)), counted, launch(), record, 0, lost_by)


@table(
    "in_service_at, awaited, expected",
    {
        "an earlier batch, before its count": (1030, None, ["instance i-old has yet to begin"]),
        "an earlier batch, before its check": (1030, UNCHECKED, ["Deployment shop/web has yet to"]),
        "one that was never seen in service": (0, UNCHECKED, ["Deployment shop/web has yet to"]),
        "not its own batch, before the count": (1031, None, []),
        "nor before the check": (1031, UNCHECKED, []),
        "but once a pod is missing": (1031, MISSING, ["missing"]),
    },
)
def test_a_launch_is_held_by(in_service_at, awaited, expected):
    reasons = reasons_for(awaited, in_service_at)

    assert len(reasons) == len(expected)
    assert all(map(str.startswith, reasons, expected))


@table(
    "batches, began_at, awaited, expected",
    {
        "the first batch": ((900,), 950, MISSING, ["missing"]),
        "which its own batch does not excuse": ((900, 1050), 950, MISSING, ["missing"]),
        "with a member that moved in turn": ((900,), 950, IN_TURN, ["missing"]),
        "but not one so late that AWS may give up": ((900,), 950, LATE_IN_TURN, []),
        "the batch before last": ((700, 900), 750, MISSING, ["missing"]),
        "not a pod of it that left later": ((700, 900), 750, MISSING.but(in_doubt_since=950), []),
        "not the last": ((700, 900), 950, MISSING, []),
        "unless a workload is short": ((700, 900), 950, SHORT, ["short"]),
    },
)
def test_a_launch_waits_for_the_starting_pods_of(batches, began_at, awaited, expected):
    assert reasons_for(awaited, began_at=began_at, batches=batches) == expected


def test_a_launch_waits_even_for_the_last_batch_if_its_check_has_been_lost():
    assert reasons_for(MISSING, began_at=950, batches=(700, 900), lost_by=1) == ["missing"]


@table(
    "state, template, is_withdrawn",
    {
        "an old node stays": ("InService", "lt/1", True),
        "an old node is leaving": ("Terminating:Wait", "lt/1", True),
        "a good node is coming": ("Pending:Wait", "lt/1", False),
        "a bad node has made room": ("Terminating:Wait", "lt/2", False),
    },
)
def test_a_rollback_takes_the_place_of_one_launch_only(state, template, is_withdrawn):
    members = (
        Member("i-0", "workers", state, template=template),
        Member("i-1", "workers", "Pending:Wait", template="lt/2"),
        Member("i-2", "workers", "InService", template="lt/2"),
    )
    known = {"instance_id": "i-old", "sequence": 1, "group": "workers", "expires_at": 0}
    facts = Stopped(
        Refresh("1", "RollbackInProgress", 900, configuration=("lt/2",)),
        Group("workers", 3, members, configuration=("lt/1",)),
        RefreshRecord(group="workers", id="1"),
        [Recovery(**known, began_at=950, awaited=(SHORT.but(is_overdue=True),))],
    )

    assert bool(withdraw(facts, Timing(launch(), settings(), 1700))) is is_withdrawn


@table(
    "failed, is_kept_out",
    {
        "its own": (("ami-2",), True),
        "another, so its template's parameter has been mended": (("ami-1",), False),
        "one that EC2 did not name": ((), True),
    },
)
def test_a_launch_from_a_stopped_refreshs_template_when_the_failed_image_is(failed, is_kept_out):
    members = (
        Member("i-0", "workers", "InService", template="lt/1"),
        Member("i-1", "workers", "Pending:Wait", template="lt/2"),
    )
    blame = Objection(ground=Ground.FAILS_ON_NEW_NODES, instance_id="i-old", why="crash", at=950)
    let_in = {"passed": ("lt/2",), "images": failed}
    record = RefreshRecord(group="workers", id="1", objections=(blame,), **let_in)
    refresh, group = Refresh("1", "Cancelled", 900), Group("workers", 2, members)
    facts = Stopped(refresh, group, record, image="ami-2", is_its_own=False)

    assert bool(withdraw(facts, Timing(launch(), settings(), 1700))) is is_kept_out
