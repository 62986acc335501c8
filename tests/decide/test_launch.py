"""A launch: the node joins, is admitted, and turns healthy."""

from handover.decide.launch.admission import Admitting, await_targets, enter_balancers, join
from handover.decide.launch.fitness import Joining, LaggingDaemon
from handover.decide.launch.health import Gating
from handover.decide.timing import Timing
from handover.model.balancers import Owner
from handover.model.selectors import Selector
from tests.decide.builders import (
    EXCLUDED,
    LOCAL,
    WEB,
    balancer,
    daemon_set,
    group,
    launch,
    node,
    pod,
    reading,
    remembered,
    settings,
    table,
    told,
)

NOT_READY = "waiting for node n1 to be Ready"
REGISTER = "register with target group web"
UNMARK = "remove Handover's marks from node n1"
UNHEALTHY = "waiting to be healthy in target group web: "
HEALTHY = "Launched: node n1 is Ready and healthy in target group web"
UNGATED = "Launched: node n1 is Ready and no load balancer gates it"
EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
NEWBORN = node(labels={EXCLUSION: "node-handover"})
THEIRS = balancer(Owner.CONTROLLER)


def lagging(**sibling):
    return (LaggingDaemon(daemon_set(), (pod("agent-2", **sibling),), has_pod_here=True),)


def admit(given, target_group, action):
    return enter_balancers(Admitting(given, (target_group,)), Timing(action, settings(), 1010))


@table(
    "facts, expected",
    {
        "a Ready node goes on": (Joining(node()), ["next"]),
        "an absent node is awaited": (
            Joining(None),
            ["waiting for instance i-1 to join the cluster"],
        ),
        "an unready node is awaited": (Joining(node("False")), [NOT_READY]),
        "readiness from an earlier life is not believed": (
            Joining(node(), kubelet_seen_at=999),
            ["waiting for the kubelet of node n1 to report again"],
        ),
        "a kubelet that has reported since is": (Joining(node(), kubelet_seen_at=1000), ["next"]),
        "a DaemonSet that works elsewhere is awaited": (
            Joining(node(), lagging()),
            ["waiting for DaemonSet shop/agent to be Ready on node n1"],
        ),
        "one that is broken everywhere only warns": (
            Joining(node(), lagging(ready=False)),
            [
                "warn that DaemonSet shop/agent is broken on other nodes too, so it is not awaited",
                "next",
            ],
        ),
    },
)
def test_join(facts, expected):
    assert told(join(facts, Timing(launch(), settings(), 1010))) == expected


@table(
    "given, target_group, expected",
    {
        "a named group gets the node": (node(), balancer(), [REGISTER, "next"]),
        "so does an attached one": (node(), balancer(Owner.ATTACHED), [REGISTER, "next"]),
        "a controller's is left to it": (node(), THEIRS, ["next"]),
        "one behind no balancer is skipped": (node(), balancer(in_use=False), ["next"]),
        "the exclusion label goes first": (NEWBORN, balancer(), [UNMARK, REGISTER, "next"]),
        "an unready node is not admitted": (node("False"), balancer(), [NOT_READY]),
    },
)
def test_admit(given, target_group, expected):
    assert told(admit(given, target_group, launch())) == expected


def test_every_registration_is_remembered_so_that_it_can_be_undone():
    decision = admit(node(), balancer(), launch(registered=("old",)))
    assert remembered(decision) == {"registered": ("old", WEB)}


def gate(target_group, healths, given=None, pods=()):
    workers = group("Pending:Wait", "InService")
    readings = {WEB: reading(healths)}
    facts = Gating(given or node(), pods, workers, (target_group,), readings)
    return told(await_targets(facts, Timing(launch(), settings(), 1010)))


@table(
    "healths, expected",
    {
        "a healthy target ends the launch": ({"i-1": "healthy"}, [HEALTHY]),
        "a starting one is awaited": ({"i-1": "initial"}, [UNHEALTHY + "initial"]),
        "so is an unhealthy one": ({"i-1": "unhealthy"}, [UNHEALTHY + "unhealthy"]),
        "a missing one is registered again": ({}, [REGISTER, UNHEALTHY + "not registered"]),
        "so is a draining one": ({"i-1": "draining"}, [REGISTER, UNHEALTHY + "draining"]),
    },
)
def test_a_group_of_ours_gates_the_launch(healths, expected):
    assert gate(balancer(), healths) == expected


@table(
    "healths, expected",
    {
        "it is awaited where a peer is healthy": ({"i-2": "healthy"}, UNHEALTHY + "not registered"),
        "even when it fails there": (
            {"i-1": "unhealthy", "i-2": "healthy"},
            UNHEALTHY + "unhealthy",
        ),
        "and while it starts there alone": ({"i-1": "initial"}, UNHEALTHY + "initial"),
        "but not where only other groups' nodes are": ({"i-9": "healthy"}, UNGATED),
    },
)
def test_a_controllers_group_gates_the_launch(healths, expected):
    assert gate(THEIRS, healths) == [expected]


GPU_ONLY = balancer(Owner.CONTROLLER, node_selector=Selector(match_labels={"gpu": "yes"}))


@table(
    "target_group, given, pods, gates",
    {
        "IP targets do not": (balancer(by_address=True), node(), (), False),
        "a group behind no balancer does not": (balancer(in_use=False), node(), (), False),
        "a Local Service with a pod here does": (balancer(service=LOCAL), node(), (pod(),), True),
        "one without does not": (balancer(service=LOCAL), node(), (pod("other-1"),), False),
        "nor one whose pod is stopping": (
            balancer(service=LOCAL),
            node(),
            (pod(deletion_due=1030),),
            False,
        ),
        "nor one whose pod has finished": (
            balancer(service=LOCAL),
            node(),
            (pod(phase="Failed"),),
            False,
        ),
        "a binding that selects the node does": (GPU_ONLY, node(labels={"gpu": "yes"}), (), True),
        "one for other nodes does not": (GPU_ONLY, node(), (), False),
        "a controller's does not gate an excluded node": (THEIRS, node(labels=EXCLUDED), (), False),
        "unless the label says false": (THEIRS, node(labels={EXCLUSION: "false"}), (), True),
        "ours gates an excluded node": (balancer(), node(labels=EXCLUDED), (), True),
    },
)
def test_which_groups_gate(target_group, given, pods, gates):
    expected = UNHEALTHY + "initial" if gates else UNGATED
    assert gate(target_group, {"i-1": "initial"}, given, pods) == [expected]


@table(
    "circumstances, expected",
    {
        "a flap delays it and deregisters nothing": ({"given": node("False")}, [NOT_READY]),
        "a mark that came back is removed first": ({"given": NEWBORN}, [UNMARK, "again"]),
    },
)
def test_a_healthy_target_is_not_always_enough(circumstances, expected):
    assert gate(balancer(), {"i-1": "healthy"}, **circumstances) == expected
