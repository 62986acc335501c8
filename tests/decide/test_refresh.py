"""What the owner of a refresh decides. The group is on version 1, and the refresh brings 2."""

from handover.decide import refresh as rules
from handover.model.groups import Refresh
from handover.model.refreshes import Course, Ground, Objection, RefreshRecord
from tests.decide.builders import group, settings, table

PASSED = "passed"
ABANDONED, UNVERIFIED = Ground.ABANDONED_LAUNCH, Ground.UNVERIFIED_LAUNCH
STUCK, FAILS, MISSING = Ground.STUCK_DRAIN, Ground.FAILS_ON_NEW_NODES, Ground.NOT_RECOVERED
GO_ON, HOLD, CANCEL, ROLL_BACK = Course


def course(*events, left_behind=(), desired=("lt/2",), asks=False, missing=(), **chosen):
    """The first event is about i-1, which is leaving, and so on."""
    record = RefreshRecord(group="workers", id="r", left_behind=left_behind)
    for number, event in enumerate(events, 1):
        if event == PASSED:
            record = rules.with_passed_launch(record, "lt/2", "ami", 0, 0)
        else:
            objection = Objection(ground=event, instance_id=f"i-{number}", why="why", at=0)
            record = rules.with_objection(rules.with_objection(record, objection), objection)
    refresh = Refresh("r", "InProgress", 0, configuration=desired, names_rollback_alarm=asks)
    nodes = group("Terminating:Wait", configuration=("lt/1", "m7g.large"))
    return rules.rule(record, refresh, nodes, settings(**chosen), missing).course


@table(
    "events, given, expected",
    {
        "nothing is against it": ([], {}, GO_ON),
        "a pod is missing": ([], {"missing": ["api"]}, HOLD),
        "its first launch is abandoned": ([ABANDONED], {}, ROLL_BACK),
        "a later one": ([PASSED, ABANDONED], {}, GO_ON),
        "a later one, if it names the alarm": ([PASSED, ABANDONED], {"asks": True}, ROLL_BACK),
        "two in a row": ([PASSED, ABANDONED, ABANDONED], {}, GO_ON),
        "three in a row": ([PASSED, *[ABANDONED] * 3], {}, ROLL_BACK),
        "three, but not in a row": ([PASSED, ABANDONED, ABANDONED, PASSED, ABANDONED], {}, GO_ON),
        "a node is let in unverified": ([UNVERIFIED], {}, GO_ON),
        "the same, if it names the alarm": ([UNVERIFIED], {"asks": True}, ROLL_BACK),
        "a drain is stuck": ([STUCK], {}, CANCEL),
        "an outage hides a launch": ([Ground.UNCHECKED_LAUNCH], {}, CANCEL),
        "pods do not come back": ([MISSING], {}, ROLL_BACK),
        "there is no earlier version": ([FAILS], {"desired": ()}, CANCEL),
        "the group has the new version already": ([FAILS], {"desired": ("lt/1",)}, CANCEL),
        "the same, with the template given by name": ([FAILS], {"desired": ("/1",)}, CANCEL),
        "only the instance type is new": ([FAILS], {"desired": ("lt/1", "m7i.large")}, ROLL_BACK),
        "Handover may not stop it": ([STUCK, FAILS], {"stop_refresh_on_failure": False}, GO_ON),
    },
)
def test_a_refresh(events, given, expected):
    assert course(*events, **given) is expected


@table(
    "events, left_behind, expected",
    {
        "is held by a stuck drain": ([STUCK], ("lt/3",), HOLD),
        "until that node has gone": ([PASSED, STUCK], ("lt/3",), GO_ON),
        "is not stopped for pods that fail elsewhere": ([MISSING], ("lt/3",), GO_ON),
        "is stopped for its own nodes": ([FAILS], ("lt/3",), ROLL_BACK),
        "but never rolled back to the version that it replaces": ([FAILS], ("lt/1",), CANCEL),
    },
)
def test_the_way_back(events, left_behind, expected):
    assert course(*events, left_behind=left_behind) is expected


@table(
    "status, last, expected",
    {
        "a cancelled refresh's nodes": ("Cancelled", {"passed": ("lt/2",)}, ("lt/2",)),
        "or those that it inherited": ("Failed", {"left_behind": ("lt/2",)}, ("lt/2",)),
        "nothing, if it let no node in": ("Cancelled", {}, ()),
        "or succeeded": ("Successful", {"passed": ("lt/2",)}, ()),
        "unless its pods failed after that": (
            "Successful",
            {
                "passed": ("lt/2",),
                "objections": [Objection(ground=FAILS, instance_id="i-1", why="", at=0)],
            },
            ("lt/2",),
        ),
        "nothing after a rollback": ("RollbackSuccessful", {"passed": ("lt/2",)}, ()),
    },
)
def test_a_refresh_inherits(status, last, expected):
    refresh = Refresh("r", "InProgress", 100, previous=Refresh("q", status, 0))
    record = rules.begun(refresh, "workers", RefreshRecord(group="workers", id="q", **last))

    assert record.left_behind == expected
