"""Targets are taken out, but never the last healthy one while another can come."""

from handover.decide.departure import deregister
from handover.decide.departure.leaving import Leaving, LocalEndpoints
from handover.decide.departure.replacement import Room, Workload
from handover.decide.timing import Timing
from handover.model.balancers import Kind, Owner
from handover.model.controllers import DisruptionBudget
from handover.model.drain_queue import Ahead
from handover.model.objects import Condition, PodSpec
from handover.model.selectors import Selector
from tests.decide.builders import (
    EXCLUDED,
    LOCAL,
    WEB,
    balancer,
    fields_of,
    group,
    launch,
    node,
    pod,
    reading,
    remembered,
    settings,
    surged_pod,
    table,
    termination,
    told,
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


def backed_by(*here, idle_here=(), elsewhere=(), replicas=0, room=Room.THERE, **fields):
    here, idle_here = (
        tuple(each.model_copy(update={"spec": PodSpec(node_name="n1")}) for each in some)
        for some in (here, idle_here)
    )
    workload = Workload("Service shop/web", replicas, (*here, *idle_here, *elsewhere), room)
    return {"endpoints": {WEB: LocalEndpoints(here, workload, **fields)}}


ONLY = (
    "warn that pod shop/web-1 is the only one behind target group web, "
    "so requests will fail as it moves"
)


@table(
    "facts, expected",
    {
        "it leaves if it has no pod": (backed_by(), LEAVES),
        "or if a healthy node has one": (
            backed_by(ONE, elsewhere=(TWO,), serving_instances=frozenset({"i-2"})),
            LEAVES,
        ),
        "a healthy node without a serving pod is not counted on": (
            backed_by(ONE, elsewhere=(pod("web-2", spec={"node_name": "n2"}),)),
            AWAITS,
        ),
        "a replica that is yet to be made is awaited": (backed_by(ONE, replicas=2), HELD),
        "unless no autoscaler has brought it a node": (
            backed_by(
                ONE,
                replicas=2,
                room=Room.NONE,
                elsewhere=(pod("web-2", ready=False, created_at=700),),
            ),
            [LAST, *LEAVES],
        ),
        "or pods keep coming back here": (
            backed_by(ONE, TWO) | {"action": termination(late_rounds=3)},
            [LAST, *LEAVES],
        ),
        "it is awaited if a node that suits it is coming": (
            backed_by(ONE, replicas=2, room=Room.COMING),
            AWAITS,
        ),
        "no pod moves while one starts elsewhere": (
            backed_by(ONE, TWO, elsewhere=(pod("web-3", ready=False, created_at=1000),)),
            AWAITS,
        ),
        "with all pods here, one moves first": (
            backed_by(ONE, TWO),
            ["evict pod shop/web-2", "again"],
        ),
        "an unready one for choice": (
            backed_by(ONE, TWO, idle_here=(pod("web-3", ready=False),)),
            ["evict pod shop/web-3", "again"],
        ),
        "and only one": (
            backed_by(ONE, TWO, idle_here=(pod("web-3", deletion_due=1030),), replicas=3),
            HELD,
        ),
        "a budget can hold that one": (
            backed_by(ONE, TWO) | {"refusals": {"web-2": "refused"}},
            ["blocked: refused"],
        ),
        "a pod can waive being kept": (
            backed_by(pod(annotations={"node-handover/keep-last": "false"}), replicas=2),
            [LAST, *LEAVES],
        ),
        "the only pod goes before its target": (
            backed_by(ONE),
            [ONLY, "evict pod shop/web-1", "again"],
        ),
        "a budget can hold that too": (
            backed_by(ONE) | {"refusals": {"web-1": "refused"}},
            ["blocked: refused"],
        ),
        "a surged pod awaits its replacement": (
            backed_by(surged_pod(), replicas=1) | {"action": termination(surged_at=1000)},
            AWAITS,
        ),
        "for a third of the drain timeout": (
            backed_by(surged_pod(), replicas=1)
            | {"action": termination(surged_at=1000), "now": 2200},
            [LAST, *LEAVES],
        ),
        "a DaemonSet's pod waits for a launch": (
            backed_by(pod(owner="DaemonSet")) | {"groups": REPLACING},
            AWAITS,
        ),
        "and is never evicted": (backed_by(pod(owner="DaemonSet")), [LAST, *LEAVES]),
    },
)
def test_a_node_behind_a_local_service(facts, expected):
    assert told(decide(BOTH, balancer(service=LOCAL), **facts)) == expected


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


def on(node_name, name, **fields):
    return pod(name, spec={"node_name": node_name}, **fields)


HERE = node(labels={"topology.kubernetes.io/zone": "a"})
HOSTS = {"n2": node(provider_id="aws:///b/i-2"), "n3": node(provider_id="aws:///a/i-3")}
IN_B = on("n2", "web-2")
ZONE = "waiting for another healthy target in zone a of target group web"
GAP = "warn that zone a of target group web loses its last healthy target"


@table(
    "elsewhere, facts, expected",
    {
        "with cross-zone on, another zone will do": ([IN_B], {"zonal": set()}, LEAVES),
        "with nothing to help the zone, it warns": ([IN_B], {}, [GAP, *LEAVES]),
        "a pod that starts in the zone is awaited": (
            [IN_B, on("n3", "web-3", ready=False, created_at=1000)],
            {},
            [ZONE],
        ),
        "however long this node has waited for its turn": (
            [IN_B, on("n3", "web-3", ready=False, created_at=3000)],
            {"now": 3010},
            [ZONE],
        ),
        "not one that starts in another": (
            [IN_B, on("n2", "web-3", ready=False)],
            {},
            [GAP, *LEAVES],
        ),
        "an unscheduled one may land there": (
            [IN_B, pod("web-3", ready=False, created_at=1000)],
            {},
            [ZONE],
        ),
        "but not for ever": ([IN_B, pod("web-3", ready=False)], {"now": 2200}, [GAP, *LEAVES]),
        "a pod that can surge does": (
            [IN_B],
            {"can_surge": {"web-1"}},
            ["start a replacement for pod shop/web-1", "again"],
        ),
    },
)
def test_the_last_target_of_a_zone(elsewhere, facts, expected):
    backing = backed_by(
        ONE, elsewhere=elsewhere, hosts=HOSTS, serving_instances={"i-2"}, replicas=2
    )
    given = backing | {"node": HERE, "zonal": {WEB}} | facts
    assert told(decide(BOTH, balancer(service=LOCAL), **given)) == expected


SHORT = "waiting for PodDisruptionBudget shop/web: needs 2 serving, would have 1"
IN_A = on("n3", "web-3")


@table(
    "here, elsewhere, ahead, expected",
    {
        "it leaves within the budget": ([ONE], [IN_B, IN_A], set(), LEAVES),
        "a pod that is cut off on a node ahead is disrupted": (
            [ONE],
            [IN_B, IN_A],
            {"n3"},
            [f"{SHORT}: behind node n3"],
        ),
        "with nobody ahead, a budget that is used up blocks": (
            [ONE],
            [IN_B],
            set(),
            [f"blocked: {SHORT}"],
        ),
        "more pods than it could ever spare move one by one": (
            [ONE, pod("web-4")],
            [IN_B],
            set(),
            ["evict pod shop/web-4", "again"],
        ),
    },
)
def test_a_budget_behind_a_local_service(here, elsewhere, ahead, expected):
    budget = DisruptionBudget(
        name="web", namespace="shop", selector=Selector(), desired_healthy=2, expected_pods=3
    )
    backing = backed_by(
        *here,
        elsewhere=elsewhere,
        serving_instances={"i-2"},
        budget=budget,
        budgeted=here + elsewhere,
    )
    facts = backing | {"ahead": Ahead(nodes=ahead)}
    assert told(decide(BOTH, balancer(service=LOCAL), **facts)) == expected


def test_a_pod_that_another_departure_has_marked_unready_is_not_taken_for_a_standby():
    mark = Condition(type="Ready", status="False", reason="NodeHandover", last_transition_time=2499)
    marked = pod("web-2", spec={"node_name": "n2"}).model_copy(update={"conditions": (mark,)})
    facts = backed_by(ONE, elsewhere=(marked,), replicas=2)
    decision = decide(ALONE, now=2500, ahead=Ahead(nodes=frozenset({"n2"})), **facts)

    assert told(decision) == [f"{AWAITS[0]}: behind node n2"]
