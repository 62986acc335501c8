"""Behind a Local Service, a node's pods decide whether its target can go."""

from handover.decide.departure.leaving import LocalEndpoints
from handover.decide.departure.replacement import Room, Workload
from handover.model.controllers import DisruptionBudget
from handover.model.drain_queue import Ahead
from handover.model.objects import Condition, PodSpec
from handover.model.selectors import Selector
from tests.decide.builders import (
    LOCAL,
    WEB,
    balancer,
    node,
    pod,
    surged_pod,
    table,
    termination,
    told,
)
from tests.decide.deregistering import (
    ALONE,
    AWAITS,
    BOTH,
    HELD,
    LAST,
    LEAVES,
    ONE,
    REPLACING,
    TWO,
    decide,
)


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
        "even if its turn to move came late": (
            [IN_B, pod("web-3", ready=False, created_at=3000)],
            {"now": 3010},
            [ZONE],
        ),
        "and so may one that is about to be made": (
            [IN_B, on("n3", "web-3", deletion_due=3030)],
            {"now": 3000},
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
        ONE,
        elsewhere=elsewhere,
        hosts=HOSTS,
        serving_instances={"i-2"},
        replicas=1 + len(elsewhere),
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
