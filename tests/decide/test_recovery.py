"""A workload's clocks, check by check. The simulation's tests cover whole refreshes."""

from dataclasses import replace

import pytest

from handover.decide import recovery
from handover.decide.shortfall import Circumstances, is_failing, is_short_by, review_workload
from handover.decide.timing import Timing
from handover.model.clock import Clock
from handover.model.recovery import Awaited, Recovery, Replica
from handover.model.refreshes import Ground
from handover.names import KEEP_LAST_ANNOTATION
from handover.settings import Settings
from tests.decide import builders
from tests.decide.builders import JUST_MARKED, table

SETTINGS = Settings(cluster_name="shop", auto_scaling_groups=("workers",))
NODES = {"new_nodes": frozenset({"new"}), "old_nodes": frozenset({"old"})}
AROUND = Circumstances("gone", True, SETTINGS, 0, began_at=990, **NODES)
DB = Awaited(
    before=4,
    workload=("StatefulSet", "shop", "db"),
    revisions=("abc",),
    missing_since=1000,
    seen_off_at=1000,
)


def pod(made_at=1000, node="new", revision="abc", **fields):
    return Replica(f"db-{made_at}-{node}", node, "10.0.0.1", revision, made_at, made_at, **fields)


SERVING, CRASHING = pod(0, "old", is_serving=True), pod(is_crashing=True)


def review(others, now, awaited=DB, wanted=4, serving=3, **around):
    replicas = [*[SERVING] * serving, *others]
    return review_workload(awaited, replicas, wanted, replace(AROUND, now=now, **around))


def state(awaited):
    if awaited is None:
        return "back"
    return "overdue" if awaited.is_overdue else "short" if awaited.is_short else "missing"


@table(
    "replacement, now, expected",
    {
        "starting": (pod(), 1299, "missing"),
        "late": (pod(), 1300, "short"),
        "quiet for the timeout": (pod(), 2199, "short"),
        "quiet for twice that": (pod(), 2200, "overdue"),
        "within its startup probe": (pod(is_starting=True), 9000, "missing"),
        "crashing": (CRASHING, 1010, "short"),
        "crashing for the timeout": (CRASHING, 1600, "overdue"),
        "unready again": (pod(was_ready=True), 1010, "short"),
        "unschedulable": (pod(node=""), 1010, "short"),
        "unschedulable for the timeout": (pod(node=""), 1600, "overdue"),
        "made again and again": (pod(2790), 2800, "overdue"),
        "down on a node that nobody has touched": (pod(0, "old", was_ready=True), 1010, "back"),
    },
)
def test_a_workload_whose_fourth_pod_is(replacement, now, expected):
    assert state(review([replacement], now)) == expected


def test_a_pod_that_had_been_ready_is_counted_unless_its_workload_accepts_a_gap():
    lapsed = builders.pod(ready=False, started_at=900, created_at=1000)
    waived = lapsed.model_copy(update={"annotations": {KEEP_LAST_ANNOTATION: "false"}})

    assert [recovery.has_served(each) for each in (lapsed, waived)] == [True, False]


def test_a_pod_that_a_drain_has_marked_unready_is_stopping_and_not_failing():
    marked = JUST_MARKED.model_copy(update={"started_at": 900})
    replica = recovery.as_replica(marked, SETTINGS, 1002)

    assert replica.is_stopping
    assert not is_failing(replica, 0, SETTINGS, 1002)


@pytest.mark.parametrize(("is_on_record", "count"), [(False, 3), (True, 4)])
def test_an_outage_of_its_own_lowers_a_count_only_outside_a_refresh(is_on_record, count):
    own_outage, leaving = pod(0, "old", is_crashing=True), pod(0, "gone", is_serving=True)
    awaited = DB.but(is_on_record=is_on_record)

    assert review([own_outage, leaving], 1010, awaited, serving=2).before == count


def test_a_pod_has_twice_as_long_as_its_siblings_took():
    states = [state(review([pod()], now, DB.but(took=900))) for now in (2799, 2800)]

    assert states == ["missing", "overdue"]


def test_pods_that_are_made_in_order_are_judged_by_the_one_that_exists():
    assert state(review([CRASHING], 1600, serving=1)) == "overdue"


def test_a_pod_that_never_counted_makes_nothing_short_while_another_starts():
    assert state(review([CRASHING, pod()], 1010, wanted=5)) == "missing"


def test_a_later_batch_answers_for_its_own_starting_pods_but_not_for_failing_ones():
    own = pod(is_serving=True)

    assert state(review([own, pod(1100)], 1110, serving=2)) == "back"
    assert state(review([own, pod(1100, is_crashing=True)], 1110, serving=2)) == "short"


def test_refused_pods_are_short_after_a_minute_and_the_workloads_own_fault():
    first = review([], 1000)
    later = [review([], now, first) for now in (1059, 1060, 1600)]

    assert list(map(state, later)) == ["missing", "short", "overdue"]
    assert later[-1].ground is Ground.OWN_FAULT


def test_an_operator_that_makes_no_replacement_no_longer_wants_one():
    assert review([], 1060, review([], 1000, wanted=None), wanted=None) is None


def test_a_deployments_stuck_rollout_is_its_own_affair():
    deployment = DB.but(workload=("Deployment", "shop", "db"))

    assert review([CRASHING._replace(revision="def")], 1600, deployment) is None


@table(
    "unready, ground",
    {
        "on a new node": ([CRASHING], Ground.FAILS_ON_NEW_NODES),
        "on an old one too": ([CRASHING, CRASHING._replace(node="old")], Ground.OWN_FAULT),
        "on another refresh's too": (
            [CRASHING, CRASHING._replace(node="theirs")],
            Ground.FAILS_ON_NEW_NODES,
        ),
        "only there": ([CRASHING._replace(node="theirs")], Ground.FAILS_ELSEWHERE),
        "with a revision that never served": ([CRASHING._replace(revision="x")], Ground.OWN_FAULT),
        "for want of room": ([pod(node="")], Ground.NOT_RECOVERED),
    },
)
def test_blame_for_pods_that_fail(unready, ground):
    judged = review(unready, 1600, serving=2)

    assert (judged.is_overdue, judged.ground) == (True, ground)


def test_a_pod_that_is_merely_starting_on_a_new_node_does_not_blame_it():
    theirs = CRASHING._replace(node="theirs")
    overdue = review([theirs], 1600)
    moved = review([pod(1610)], 1620, overdue)

    assert (moved.is_overdue, moved.ground) == (True, Ground.FAILS_ELSEWHERE)
    assert review([theirs, pod(1610)], 1620, overdue, serving=2).ground is Ground.FAILS_ELSEWHERE


def test_before_a_bake_ends_two_failing_pods_are_enough_and_one_is_not():
    failing = [pod(at, was_ready=True) for at in (1000, 1001)]

    assert state(review(failing, 1060, serving=2, is_last_chance=True)) == "overdue"
    assert state(review(failing[:1], 1060, is_last_chance=True)) == "short"


@table(
    "outcome, now, ground",
    {
        "it is still starting": ([pod(1610, "old")], 1700, None),
        "it serves": ([pod(1610, "old", is_serving=True)], 1630, Ground.FAILS_ON_NEW_NODES),
        "it crashes": ([pod(1610, "old", is_crashing=True)], 1780, Ground.OWN_FAULT),
        "there is no room": ([pod(1610, "")], 1780, Ground.FAILS_ON_NEW_NODES),
    },
)
def test_the_verdict_on_a_pod_that_is_tried_on_an_old_node(outcome, now, ground):
    known = {"instance_id": "i-1", "sequence": 1, "group": "workers", "expires_at": 0}
    record = Recovery(**known, began_at=990, awaited=(DB,), is_counted=True)
    record = recovery.reviewed(record, [review([CRASHING], 1600)], True, 1600)
    record = recovery.reviewed(record, [review(outcome, now, record.awaited[0])], True, now)

    assert (recovery.verdict(record, SETTINGS, now) or [None])[0] is ground


def test_a_pod_that_comes_from_another_groups_node_is_tried_before_the_new_nodes_are_blamed():
    known = {"instance_id": "i-1", "sequence": 1, "group": "workers", "expires_at": 0}
    record = Recovery(**known, began_at=990, awaited=(DB,), is_counted=True)
    theirs = review([pod(1000, "of another group", is_crashing=True)], 1600)
    record = recovery.reviewed(record, [theirs], True, 1600)
    ours = review([pod(1610, is_crashing=True)], 1700, record.awaited[0])
    record = recovery.reviewed(record, [ours], True, 1700)

    assert (theirs.ground, ours.ground) == (Ground.FAILS_ELSEWHERE, Ground.FAILS_ON_NEW_NODES)
    assert recovery.verdict(record, SETTINGS, 1870) is None
    assert recovery.verdict(record, SETTINGS, 1880)[0] is Ground.FAILS_ON_NEW_NODES


@table(
    "is_short, gap, given_back",
    {
        "a lost message while pods fail": (True, 60, 0),
        "an outage while pods fail": (True, 600, 600),
        "a lost message while pods start": (False, 60, 0),
    },
)
def test_the_time_that_a_workload_gets_back_after(is_short, gap, given_back):
    record = Recovery(
        instance_id="i-1", sequence=1, group="workers", began_at=990, expires_at=9000,
        awaited=(DB.but(is_short=is_short),), clock=Clock(started_at=990, runs_until=1100),
    )  # fmt: skip
    (awaited,) = recovery.resumed(record, SETTINGS, 1100 + gap).awaited

    assert awaited.missing_since == DB.missing_since + given_back


@table(
    "replicas, checks, now, is_kept",
    {
        "its owner has only just been seen to make none": ([], (1000,), 1019, False),
        "no later check has seen it make one": ([], (1000,), 1020, True),
        "it waits for a pod to stop": ([pod(1000, is_stopping=True)], (1000, 1010), 1020, False),
    },
)
def test_whether_a_drain_spares_a_workload_that_lacks_a_pod(replicas, checks, now, is_kept):
    awaited = DB
    for at in checks:
        awaited = review(replicas, at, awaited)

    assert is_short_by(awaited, SETTINGS, now) is is_kept


def test_a_lost_check_makes_refused_pods_no_less_short():
    record = Recovery(
        instance_id="i-1", sequence=1, group="workers", began_at=990, expires_at=9000,
        awaited=(review([], 1000),), clock=Clock(started_at=990, runs_until=1020),
    )  # fmt: skip
    (awaited,) = recovery.resumed(record, SETTINGS, 1080).awaited
    later = [review([], now, awaited) for now in (1080, 1599, 1600)]

    assert list(map(state, later)) == ["short", "short", "overdue"]


@table(
    "replacement, told, expected",
    {
        "the pod that was late": (CRASHING, {}, "overdue"),
        "another departure's young pod": (pod(1690), {}, "missing"),
        "a young pod that is on trial": (pod(1690), {"on_trial": {str(DB): "why"}}, "overdue"),
        "a young pod once people know": (pod(1690), {"is_reported": True}, "overdue"),
    },
)
def test_what_was_overdue_before_a_lost_check_and_now_lacks(replacement, told, expected):
    record = Recovery(
        instance_id="i-1", sequence=1, group="workers", began_at=990, expires_at=9000,
        awaited=(review([CRASHING], 1600),), clock=Clock(started_at=990, runs_until=1620), **told,
    )  # fmt: skip
    (awaited,) = recovery.resumed(record, SETTINGS, 1700).awaited

    assert state(review([replacement], 1700, awaited)) == expected


def test_a_count_that_is_made_again_after_a_crash_does_not_put_off_its_check():
    record = Recovery(
        instance_id="i-1", sequence=1, group="workers", began_at=990, expires_at=9000, due_at=1010
    )
    share, _ = recovery.count(record, Timing(builders.termination(), SETTINGS, 1100)).effects

    assert share.value.due_at == 1010
