"""A pod's way out of its traffic, step by step."""

import pytest

from handover.decide.departure import cut_off
from handover.decide.departure.cut_off import Progress, Traffic
from handover.decide.effects import BeginCutOff, EndCutOff, Evict
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Next, do
from handover.model.action_parts import Address, CutOff
from handover.model.balancers import Kind
from handover.model.controllers import DisruptionBudget
from tests.decide.builders import (
    JUST_MARKED,
    WEB,
    balancer,
    pod,
    reading,
    remembered,
    settings,
    table,
    termination,
    told,
)

ADDRESS = pod().address
OURS = Address(WEB, ADDRESS, 80)
BY_SERVICE = CutOff(pod="web-1", name="shop/web-1", turns_unready=True)
BY_ADDRESS = BY_SERVICE.but(addresses=(OURS,), seconds=20)
DEREGISTERED = BY_ADDRESS.but(asked_at={WEB: 1000}, due_at=1020)
MARKED = BY_SERVICE.but(marks=1, new_marks=1, due_at=1003)
BOTH = DEREGISTERED.but(marks=1, new_marks=1, due_at=1023)
DEREGISTER = f"deregister {ADDRESS} from target group web"
MARK, EVICT = "mark pod shop/web-1 unready", "evict pod shop/web-1"


def sleeping(*seconds):
    containers = [{"pre_stop_sleep": each} for each in seconds]
    return pod(spec={"containers": containers, "termination_grace_period_seconds": 60})


def behind(address=ADDRESS, **fields):
    return [(balancer(by_address=True, **fields), reading({address: "healthy"}))]


@table(
    "traffic, expected",
    {
        "no Service": (Traffic(pod()), None),
        "a Service": (Traffic(pod(), True), (0, True)),
        "a short sleep": (Traffic(sleeping(1), True), (0, True)),
        "a long one": (Traffic(sleeping(5), True), None),
        "a long one in a sidecar alone": (Traffic(sleeping(0, 5), True), (0, True)),
        "an ALB": (Traffic(pod(), True, behind()), (20, True)),
        "an ALB and a sleep": (Traffic(sleeping(5), True, behind()), (15, False)),
        "an NLB, and a sleep beyond its grace period": (
            Traffic(sleeping(500), True, behind(kind=Kind.NETWORK)),
            (60, False),
        ),
        "a second address": (Traffic(pod(ips=[{"ip": "::1"}]), True, behind("::1")), (20, True)),
        "a budget that could not evict it unready": (
            Traffic(pod(), True, budget=DisruptionBudget(name="web", expected_pods=1)),
            None,
        ),
    },
)
def test_the_waits_of_a_pod_with(traffic, expected):
    evicting = do(Evict(traffic.pod), then=Again())
    (effect,) = cut_off.before_evictions(evicting, [traffic], settings()).effects

    plan = isinstance(effect, BeginCutOff) and effect.cut_off
    assert ((plan.seconds, plan.turns_unready) if plan else None) == expected


def carry_on(begun, now, given=None, healths=None, action=None):
    readings = {WEB: reading(healths, at=now)} if healths else {}
    facts = Progress({"web-1": given or pod()}, readings)
    return cut_off.carry_on(
        facts, Timing((action or termination()).but(cut_offs=(begun,)), settings(), now)
    )


@table(
    "begun, now, case, expected",
    {
        "its address goes first": (BY_ADDRESS, 1000, {}, DEREGISTER),
        "then the propagation time passes": (DEREGISTERED, 1019, {}, None),
        "an answer that lags changes nothing": (
            DEREGISTERED,
            1005,
            {"healths": {ADDRESS: "healthy"}},
            None,
        ),
        "an address that is back goes again": (
            DEREGISTERED,
            1020,
            {"healths": {ADDRESS: "initial"}},
            DEREGISTER,
        ),
        "then it turns unready": (DEREGISTERED, 1020, {"healths": {ADDRESS: "draining"}}, MARK),
        "kube-proxy gets its time": (MARKED, 1002, {"given": pod(ready=False)}, None),
        "and it is evicted": (MARKED, 1003, {"given": pod(ready=False)}, EVICT),
        "a mark whose answer was lost gets its time too": (
            BY_SERVICE,
            1002,
            {"given": JUST_MARKED},
            None,
        ),
        "unless the kubelet has restored it": (MARKED, 1003, {}, MARK),
        "which is only repeated if that was a moment ago": (BOTH, 1023, {}, MARK),
        "but later its address may be back, whatever ELB shows": (
            BOTH,
            1030,
            {"healths": {ADDRESS: "draining"}},
            DEREGISTER,
        ),
        "a refused deregistration is not repeated at once": (
            BOTH.but(asked_at={WEB: 1030}),
            1030,
            {},
            MARK,
        ),
        "Spot cuts a second wait short too": (
            BOTH.but(due_at=1050),
            1031,
            {"action": termination(reclaim_at=1060)},
            MARK,
        ),
        "Spot cuts the wait short": (
            DEREGISTERED,
            1005,
            {"action": termination(reclaim_at=1060)},
            MARK,
        ),
    },
)
def test_a_cut_off(begun, now, case, expected):
    assert told(carry_on(begun, now, **case)) == (expected and [expected, "again"])


def test_the_eviction_fails_if_the_kubelet_gets_in_first():
    assert carry_on(MARKED, 1003, pod(ready=False)).effects[0].if_unchanged


def test_an_address_that_may_have_had_traffic_again_starts_its_wait_anew():
    def due_at(begun, health, now, given=None):
        _, effect = carry_on(begun, now, given, {ADDRESS: health}).effects
        noted = cut_off.noted(termination(cut_offs=(begun,)), effect, True, now)
        return noted.drain.cut_offs[0].due_at

    assert due_at(DEREGISTERED, "initial", 1015) == 1035
    assert due_at(BOTH, "initial", 1023) == 1023
    assert due_at(BOTH, "healthy", 1023) == 1043
    assert due_at(BOTH, "initial", 1030) == 1050
    assert due_at(BOTH.but(new_marks=0), "initial", 1023) == 1043
    assert due_at(BOTH, "initial", 1023, JUST_MARKED) == 1043
    assert due_at(BOTH.but(marks=2, new_marks=2), "initial", 1023, JUST_MARKED) == 1023


@pytest.mark.parametrize("is_answered", [True, False])
def test_one_mark_that_is_undone_costs_one_more_wait_however_late_the_steps_are(is_answered):
    action, steps = termination(cut_offs=(DEREGISTERED,)), []
    for now in (1020, 1100, 1200):
        decision = carry_on(action.drain.cut_offs[0], now)
        action = action.but(**remembered(decision))
        steps.append(told(decision)[0])
        if is_answered or steps[-1] != MARK:
            action = cut_off.noted(action, decision.effects[-1], True, now)

    assert steps == [MARK, DEREGISTER, MARK]


def test_waits_that_the_controller_has_restarted_cost_the_pod_no_mark():
    action = termination(cut_offs=(BOTH.but(restarts=cut_off.MOST_RESTARTS - 1),))
    _, again = carry_on(action.drain.cut_offs[0], 1100).effects
    (restarted,) = cut_off.noted(action, again, True, 1100).drain.cut_offs

    assert told(carry_on(restarted, 1120)) == [MARK, "again"]


def test_no_mark_follows_the_last_wait_since_the_address_could_be_registered_again():
    action = termination(cut_offs=(BOTH.but(marks=cut_off.MOST_MARKS),))
    _, again = carry_on(action.drain.cut_offs[0], 1100).effects
    (last,) = cut_off.noted(action, again, True, 1100).drain.cut_offs
    warning, *rest = told(carry_on(last, 1120))

    assert "keeps turning Ready again" in warning
    assert rest == [EVICT, "again"]


def test_an_address_that_the_last_mark_brings_back_still_gets_its_wait():
    begun = BOTH.but(restarts=cut_off.MOST_MARKS, marks=cut_off.MOST_MARKS)
    _, again = carry_on(begun, 1100).effects
    noted = cut_off.noted(termination(cut_offs=(begun,)), again, True, 1100)

    assert noted.drain.cut_offs[0].due_at == 1120


def test_a_refused_eviction_calls_it_off():
    facts = Progress({"web-1": pod()}, turned_down=frozenset({"web-1"}))
    decision = cut_off.carry_on(
        facts, Timing(termination(cut_offs=(DEREGISTERED,)), settings(), 1023)
    )

    assert decision.effects[1:] == (EndCutOff(DEREGISTERED, is_called_off=True),)
    assert remembered(decision) == {"cut_offs": (DEREGISTERED.but(is_called_off=True),)}


def test_it_stays_called_off_if_a_worker_dies_after_it_has_released_the_budget():
    stored = DEREGISTERED.but(is_called_off=True)

    assert carry_on(stored, 1100).effects[-1] == EndCutOff(stored, is_called_off=True)


def test_the_drain_ends_only_once_a_daemon_sets_pod_has_left_its_traffic():
    action = termination(cut_offs=(DEREGISTERED.but(stays=True),))
    ends = [
        cut_off.before_the_end(do(then=Next()), [], Timing(action, settings(), at))
        for at in (1019, 1020)
    ]

    assert list(map(told, ends)) == [["waiting for pod shop/web-1 to leave its traffic"], ["next"]]
