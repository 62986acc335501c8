"""Pods are evicted, but never a replicated workload's last serving one."""

from handover.decide.departure import drain, targets
from handover.decide.departure.evictions import PodsOnNode
from handover.decide.departure.replacement import Room, Shortfall, Workload
from handover.decide.departure.termination import conclusion
from handover.decide.timing import Timing
from handover.model.action import Phase
from handover.model.action_parts import CutOff
from handover.model.drain_queue import Ahead
from handover.model.objects import Condition, Service
from tests.decide.builders import (
    LOCAL,
    WEB,
    clock,
    departure,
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

EVICTED = ["evict pod shop/web-1", "again"]
HELD = ["blocked: waiting for another pod of Deployment shop/web to serve"]
AWAITS = ["waiting for another pod of Deployment shop/web to serve"]  # This wait ends by itself.
GAP = "warn that Deployment shop/web will have no Ready pod while shop/web-1 moves"
ONE, TWO = pod("web-1"), pod("web-2")
PENDING, SHORT = pod("web-2", ready=False, created_at=700), Shortfall(is_short=True)


def web(*pods, replicas=2, **fields):
    return Workload("Deployment shop/web", replicas, pods, **fields)


def evict(
    *due, workload=None, readings=(), others=None, refusals=None, stopping=(), now=1010, **action
):
    facts = PodsOnNode(
        node(),
        due + stopping,
        ahead=others or Ahead(),
        refusals=refusals or {},
        workloads={each.uid: workload for each in due if workload},
        address_readings=readings,
    )
    return drain.move_pods(facts, Timing(termination(**action), settings(), now))


@table(
    "workload, expected",
    {
        "it goes while a sibling serves": (web(ONE, TWO), EVICTED),
        "it stays while the sibling starts": (
            web(ONE, pod("web-2", ready=False), shortfall=SHORT),
            HELD,
        ),
        "or stops": (web(ONE, pod("web-2", deletion_due=1030)), HELD),
        "or is yet to be made": (web(ONE), HELD),
        "with no node in sight, an autoscaler gets its chance": (web(ONE, room=Room.NONE), AWAITS),
        "but only for a while": (
            web(ONE, PENDING, room=Room.NONE, shortfall=SHORT),
            [GAP, *EVICTED],
        ),
        "unless a refresh has taken the room away": (
            web(ONE, PENDING, room=Room.NONE, shortfall=Shortfall(True, in_refresh=True)),
            HELD,
        ),
        "it never goes before its siblings have been read again": (
            web(ONE, room=Room.NONE, unread_until=1009),
            AWAITS,
        ),
        "a single replica awaits the pod that a rollout is starting": (
            web(ONE, pod("web-2", ready=False, created_at=1000), replicas=1),
            AWAITS,
        ),
        "a single replica goes with a warning": (web(ONE, replicas=1), [GAP, *EVICTED]),
    },
)
def test_a_serving_pod(workload, expected):
    assert told(evict(ONE, workload=workload)) == expected


def test_a_pod_that_does_not_serve_is_never_the_last():
    unready = pod(ready=False)
    assert told(evict(unready, workload=web(unready))) == EVICTED


def test_a_sibling_that_another_node_is_about_to_evict_is_not_counted_on():
    there, others = pod("web-2", spec={"node_name": "n2"}), Ahead(nodes=frozenset({"n2"}))
    assert told(evict(ONE, workload=web(ONE, there), others=others)) == [
        "waiting for another pod of Deployment shop/web to serve: behind node n2"
    ]


@table(
    "ticket, evicted",
    {"one step takes the first": (0, "web-1"), "the next the second": (1, "web-2")},
)
def test_only_one_of_the_last_two_pods_goes(ticket, evicted):
    decision = evict(ONE, TWO, workload=web(ONE, TWO), ticket=ticket)
    assert told(decision) == [f"evict pod shop/{evicted}", "again"]


ITS_OWN = Service(name="web-1", namespace="shop", selector={"pod": "web-1"})


@table(
    "service, own, siblings, expected",
    {
        "it goes once the sibling's address is healthy": (LOCAL, "healthy", "healthy", EVICTED),
        "a Ready sibling is not enough": (LOCAL, "healthy", "initial", HELD),
        "nor where the Service is unknown": (None, "healthy", "initial", HELD),
        "it goes if its own address takes no traffic": (LOCAL, "unhealthy", "initial", EVICTED),
        "or if the Service selects no sibling": (ITS_OWN, "healthy", "initial", EVICTED),
    },
)
def test_a_pod_behind_ip_targets(service, own, siblings, expected):
    readings = ((service, reading({ONE.address: own, TWO.address: siblings})),)
    assert told(evict(ONE, workload=web(ONE, TWO), readings=readings)) == expected


@table(
    "now, expected",
    {
        "it awaits its replacement": (2199, AWAITS),
        "for a third of the drain timeout": (2200, [GAP, *EVICTED]),
    },
)
def test_a_surged_pod(now, expected):
    surged = surged_pod()
    assert (
        told(evict(surged, workload=web(surged, replicas=1), surged_at=1000, now=now)) == expected
    )


@table(
    "reclaim_at, grace",
    {
        "it gets its whole grace period": (None, 30),
        "or what Spot leaves of it": (1035, 15),
        "but never none": (1012, 1),
    },
)
def test_a_forced_drain_deletes_even_the_last_pod(reclaim_at, grace):
    decision = evict(ONE, workload=web(ONE), forced_at=1005, reclaim_at=reclaim_at)
    assert told(decision) == [GAP, f"delete pod shop/web-1 with {grace} s of grace", "again"]


STOPPING = pod(deletion_due=1040, deletion_grace=30, spec={"containers": [{"pre_stop_sleep": 2}]})
REFUSED = {"web-1": "a budget refuses"}


@table(
    "due, facts, expected",
    {
        "an empty node goes on": ([], {}, ["next"]),
        "a bare pod goes with a warning": (
            [pod(owner=None)],
            {},
            ["warn that pod shop/web-1 has no controller, so nothing will replace it", *EVICTED],
        ),
        "a refusal blocks": ([ONE], {"refusals": REFUSED}, ["blocked: a budget refuses"]),
        "but holds no other pod": (
            [ONE, TWO],
            {"refusals": REFUSED},
            ["evict pod shop/web-2", "again"],
        ),
        "a stopping pod is awaited": (
            [],
            {"stopping": (STOPPING,)},
            ["waiting for pod shop/web-1 to stop"],
        ),
        "so are the targets": (
            [],
            {"deregistrations": (departure(),)},
            ["waiting for target group web to drain"],
        ),
        "a pod left behind only warns": (
            [],
            {"stopping": (STOPPING,), "now": 1100},
            ["warn that pod shop/web-1 is left behind: its kubelet has not let it go", "next"],
        ),
    },
)
def test_what_the_drain_waits_for(due, facts, expected):
    assert told(evict(*due, **facts)) == expected


@table(
    "due, facts, until",
    {
        "when the targets should have drained": (
            [],
            {"deregistrations": (departure(look_at=1030),)},
            1030,
        ),
        "when a preStop sleep should be over": ([], {"stopping": (STOPPING,)}, 1013),
        "at the next poll once that has passed": ([], {"stopping": (STOPPING,), "now": 1020}, 1025),
        "at the next poll after a refusal": ([ONE], {"refusals": REFUSED}, 1015),
        "less often as it lasts": (
            [ONE],
            {"refusals": REFUSED, "clock": clock(blocked=1000), "now": 1200},
            1220,
        ),
        "but every sixth poll at least": (
            [ONE],
            {"refusals": REFUSED, "clock": clock(blocked=1000), "now": 2700},
            2730,
        ),
        "or every fifteenth, once people have been told": (
            [ONE],
            {"refusals": REFUSED, "clock": clock(blocked=1000), "now": 3000},
            3075,
        ),
    },
)
def test_when_the_drain_looks_again(due, facts, until):
    assert evict(*due, **facts).then.until == until


@table(
    "readings, expected",
    {
        "no reading changes nothing": ({}, None),
        "a target that is back is taken out again": (
            {WEB: reading({"i-1": "healthy"}, 1030)},
            ["deregister from target group web", "again"],
        ),
        "one that has gone is noted": ({WEB: reading({}, 1030)}, ["again"]),
    },
)
def test_watch_targets(readings, expected):
    action = termination(departures=(departure(since=1000),))
    assert told(targets.watch(readings, Timing(action, settings(), 1030))) == expected


@table(
    "drained, expected",
    {
        "it waits for its targets": (False, "waiting for target group web to drain"),
        "and for nothing else": (True, "next"),
    },
)
def test_an_instance_without_a_node(drained, expected):
    action = termination(departures=(departure(drained=drained),))
    assert told(drain.move_pods(PodsOnNode(), Timing(action, settings(), 1010))) == [expected]


@table(
    "now, reason",
    {
        "in time": (1100, "drained ahead of a Spot interruption"),
        "only after its shutdown": (1130, "node n1 was lost before its pods were seen to leave"),
    },
)
def test_the_report_of_a_spot_node_that_is_found_empty(now, reason):
    action = termination(phase=Phase.DRAIN, cordoned_at=1000, reclaim_at=1120)
    decision = drain.move_pods(PodsOnNode(node()), Timing(action, settings(), now))

    assert conclusion(action.but(**remembered(decision)), node()).reason == reason


def test_a_single_replica_does_not_wait_for_another_pods_surge():
    assert told(evict(ONE, workload=web(ONE, replicas=1), surged_at=1000)) == [GAP, *EVICTED]


def unready(since, **fields):
    return pod("web-2", ready=False, created_at=since, **{"spec": {"node_name": "n2"}} | fields)


DISK = {"node_name": "n2", "volumes": [{"name": "disk", "claim": "disk"}]}
CRASHING = {"name": "sidecar", "waiting_reason": "CrashLoopBackOff"}
RESTARTED = {"name": "app", "restart_count": 40, "running_since": 1290}
SLOW = {"name": "app", "startup_probe": {"period_seconds": 10, "failure_threshold": 120}}
STARTING = {"name": "app", "started": False, "running_since": 1000}
GOES = [GAP, *EVICTED]


def refused_for(rule, since):
    refusal = {"type": "PodScheduled", "status": "False", "message": f"didn't match {rule} rules"}
    drawn = [{"labelSelector": {"matchLabels": {"app": "web"}}}]
    sibling = unready(since, spec={}, affinities=drawn)
    return sibling.model_copy(update={"conditions": (Condition(**refusal),)})


@table(
    "sibling, shortfall, now, expected",
    {
        "one that was unready before is not awaited": (unready(1), Shortfall(), 1300, GOES),
        "a young one may yet serve": (unready(1000), Shortfall(), 1300, AWAITS),
        "one that took a Ready pod's place is expected": (unready(1), SHORT, 4000, HELD),
        "within its startup probe it is no block": (
            unready(1000, containers=[STARTING], spec={"node_name": "n2", "containers": [SLOW]}),
            SHORT,
            2100,
            AWAITS,
        ),
        "a sidecar's crash loop keeps the good pod": (
            unready(1, init_containers=[CRASHING]),
            Shortfall(),
            1300,
            AWAITS,
        ),
        "also between two crashes": (unready(1, containers=[RESTARTED]), Shortfall(), 1300, AWAITS),
        "but stops no refresh": (unready(1, init_containers=[CRASHING]), Shortfall(), 2200, GOES),
        "one that needs this pod's volume cannot come first": (
            unready(1000, spec=DISK),
            Shortfall(True, exclusive_claims={"disk"}),
            1060,
            GOES,
        ),
        "which a shared volume does not explain": (unready(1000, spec=DISK), SHORT, 1060, HELD),
        "nor can one that has to run beside it": (
            refused_for("pod affinity", 1000),
            SHORT,
            1060,
            GOES,
        ),
        "once the scheduler has had its time": (
            refused_for("pod affinity", 1000),
            SHORT,
            1059,
            AWAITS,
        ),
        "and only if that is its reason": (refused_for("node affinity", 1000), SHORT, 1060, HELD),
    },
)
def test_a_sibling_that_is_not_ready(sibling, shortfall, now, expected):
    last = pod(spec=DISK | {"node_name": "n1"})
    workload = web(last, sibling, shortfall=shortfall)
    assert told(evict(last, workload=workload, now=now)) == expected


def test_a_pod_can_waive_being_kept():
    waiving = pod(annotations={"node-handover/keep-last": "false"})
    assert told(evict(waiving, workload=web(waiving))) == EVICTED


def test_a_sibling_whose_eviction_was_accepted_is_not_counted_on():
    decision = evict(ONE, TWO, workload=web(ONE, TWO), asked=("web-2",))
    assert told(decision) == ["evict pod shop/web-2", "again"]


def test_a_pod_is_not_blocked_while_its_sibling_is_still_leaving_its_traffic():
    stopping = pod("web-2", deletion_due=1050, deletion_grace=30)
    facts = {"workload": web(ONE, stopping), "stopping": (stopping,)}

    assert evict(ONE, **facts).then.blocked
    assert not evict(ONE, **facts, cut_offs=(CutOff(pod="web-2", name="shop/web-2"),)).then.blocked
