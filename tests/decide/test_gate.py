"""What holds a launch, for how long, and how it ends: in a refresh, and outside one."""

from dataclasses import replace

from handover.decide.effects import Warn
from handover.decide.escalation import Surroundings, escalate
from handover.decide.launch import fitness, health
from handover.decide.launch.admission import Admitting, await_targets, enter_balancers, join
from handover.decide.launch.fitness import LaggingDaemon
from handover.decide.timing import Timing
from handover.decide.verdicts import Next, Wait, wait_out
from handover.errors import RateLimited, Unavailable
from handover.model.action import Phase
from handover.model.balancers import Owner
from handover.model.objects import INSTANCE_TYPE_LABEL, Node, Service
from handover.names import EXCLUDED_AT_BIRTH, EXCLUSION_LABEL, LEAVING_LABEL
from tests.decide.builders import (
    LOCAL,
    WEB,
    balancer,
    clock,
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

# Each says how it ends and after how many seconds, first in a refresh and then outside one.
ABANDONED = ("abandoned", 900)
FIT = (("passed", 0),) * 2
UNFIT = (ABANDONED, ABANDONED)
IMPAIRED = (ABANDONED, ("warned", 900))
SHARED = (ABANDONED, ("warned", 60))
EXCUSED, UNLIKELY, UNPROVEN = ((("warned", seconds),) * 2 for seconds in (0, 60, 300))

READY, FAILING = pod("agent-2"), pod("agent-2", ready=False)
YOUNG = pod("agent-2", ready=False, created_at=1000)
GPU, G5 = {"nvidia.com/gpu": "1"}, {INSTANCE_TYPE_LABEL: "g5.xlarge"}
GPU_PEER = node(labels=G5, allocatable=GPU)
OURS, THEIRS = balancer(Owner.ATTACHED), balancer(Owner.CONTROLLER)
INGRESS = balancer(Owner.CONTROLLER, service=LOCAL)
PRESSED = node(taint="node.kubernetes.io/disk-pressure")


def ending(facts, refreshing, action=None, **chosen):
    rule = join if isinstance(facts, fitness.Joining) else await_targets
    facts, action = replace(facts, refreshing=refreshing), action or launch(node_ready_at=1000)
    for seconds in range(0, 1200, 10):
        decision = rule(facts, Timing(action, settings(**chosen), 1000 + seconds))
        if decision.then == Next(Phase.CORDON):
            return "abandoned", seconds
        if not isinstance(decision.then, Wait):
            is_warned = any(isinstance(effect, Warn) for effect in decision.effects)
            return "warned" if is_warned else "passed", seconds
    return None


def joining(given=None, **facts):
    return fitness.Joining(given or node(), **facts)


def lagging(on_peers=(), elsewhere=(), has_pod=True, is_unplaced=False):
    return joining(
        lagging=(LaggingDaemon(daemon_set(), elsewhere, has_pod, on_peers, is_unplaced),)
    )


def gating(target_group, own, peer=None, others=None, **facts):
    """i-2 is a peer, i-8 is of another group, and i-9 of another cluster."""
    healths = {"i-1": own, "i-2": peer} | (others or {})
    usual = {
        "node": node(),
        "pods": (pod(),),
        "group": group("Pending:Wait", "InService"),
        "balancers": (target_group,),
        "readings": {WEB: reading({key: state for key, state in healths.items() if state}, 9999)},
        "cluster": frozenset({"i-2", "i-8"}),
    }
    return health.Gating(**usual | facts)


@table(
    "facts, endings",
    {
        "nothing is wrong": (joining(), FIT),
        "it never joins": (fitness.Joining(None), UNFIT),
        "it is not Ready": (joining(node("False")), UNFIT),
        "it keeps a readiness taint": (joining(node(taint="readiness.k8s.io/cni")), UNFIT),
        "it is short of disk": (joining(PRESSED), IMPAIRED),
        "it is short of memory, and not yet tainted": (
            joining(
                Node(
                    name="n1",
                    conditions=[{"type": t, "status": "True"} for t in ("Ready", "MemoryPressure")],
                )
            ),
            IMPAIRED,
        ),
        "it is cordoned": (joining(node(unschedulable=True)), IMPAIRED),
        "it comes back cordoned": (
            joining(node(unschedulable=True, labels={LEAVING_LABEL: "any"})),
            FIT,
        ),
        "it lacks its peers' GPU": (joining(node(labels=G5), peers=(GPU_PEER,)), IMPAIRED),
        "it offers none of them": (
            joining(node(labels=G5, allocatable={"nvidia.com/gpu": "0"}), peers=(GPU_PEER,)),
            IMPAIRED,
        ),
        "it has one": (joining(GPU_PEER, peers=(GPU_PEER,)), FIT),
        "it is of another type": (joining(peers=(GPU_PEER,)), FIT),
        "not all peers have one": (
            joining(node(labels=G5), peers=(GPU_PEER, node(labels=G5))),
            FIT,
        ),
        "a DaemonSet works on its peers": (lagging((READY,), (READY,)), IMPAIRED),
        "or only in another group": (lagging((FAILING,), (FAILING, READY)), EXCUSED),
        "or is only starting on its peers": (lagging((YOUNG,), (YOUNG,)), UNPROVEN),
        "or its new revision is only here": (lagging((READY,)), UNPROVEN),
        "or it makes no pod": (lagging((READY,), (READY,), has_pod=False), UNPROVEN),
        "or its pod has no room": (
            lagging((READY,), (READY,), has_pod=False, is_unplaced=True),
            UNLIKELY,
        ),
    },
)
def test_before_the_load_balancers(facts, endings):
    assert (ending(facts, True), ending(facts, False)) == endings


@table(
    "facts, endings",
    {
        "it is healthy": (gating(OURS, "healthy", "unhealthy"), FIT),
        "it has run short of disk since": (gating(OURS, "healthy", node=PRESSED), IMPAIRED),
        "it alone fails in ours": (gating(OURS, "unhealthy", "healthy"), UNFIT),
        "it alone fails in a controller's": (gating(THEIRS, "unhealthy", "healthy"), UNFIT),
        "its peers fail in ours too": (gating(OURS, "unhealthy", "unhealthy"), SHARED),
        "though another group does not": (
            gating(OURS, "unhealthy", "unhealthy", {"i-8": "healthy"}),
            SHARED,
        ),
        "without peers, the cluster stands in": (
            gating(OURS, "unhealthy", None, {"i-8": "healthy"}, group=group("Pending:Wait")),
            UNFIT,
        ),
        "it is the only target": (gating(OURS, "unhealthy"), IMPAIRED),
        "ours does not serve its zone": (gating(OURS, "unused", "healthy"), EXCUSED),
        "nor does a controller's": (gating(THEIRS, "unused", "healthy"), EXCUSED),
        "a controller's fails everywhere": (gating(THEIRS, "unhealthy", "unhealthy"), EXCUSED),
        "but for another cluster": (
            gating(THEIRS, "unhealthy", "unhealthy", {"i-9": "healthy"}),
            EXCUSED,
        ),
        "the controller is at its cap": (gating(THEIRS, None, "healthy"), UNPROVEN),
        "a Local pod fails only here": (
            gating(INGRESS, "unhealthy", "unhealthy", {"i-8": "healthy"}),
            UNFIT,
        ),
        "its rollout is stuck": (
            gating(INGRESS, "unhealthy", "healthy", ready_nowhere=frozenset({"web-1"})),
            UNPROVEN,
        ),
    },
)
def test_in_the_load_balancers(facts, endings):
    assert (ending(facts, True), ending(facts, False)) == endings


def test_strict_launches_are_judged_as_in_a_refresh():
    assert ending(joining(PRESSED), False, strict_launches=True) == ABANDONED


def test_a_node_that_joins_late_is_tried_for_as_long():
    assert ending(lagging((READY,)), False, launch(node_ready_at=1400)) == ("warned", 700)


def test_what_was_waived_is_not_awaited_again():
    warning = "node n1 cannot take pods: it has node.kubernetes.io/disk-pressure"
    facts = gating(OURS, "healthy", node=PRESSED)
    assert ending(facts, False, launch(warnings=(warning,))) == ("warned", 0)


def test_the_continue_policy_unmarks_and_registers_the_node_that_it_lets_in():
    given = node(taint="readiness.k8s.io/cni", labels={EXCLUSION_LABEL: EXCLUDED_AT_BIRTH})
    chosen = settings(on_launch_timeout="continue")
    decision = join(joining(given), Timing(launch(), chosen, 1900))
    assert decision.then == Next(Phase.ADMIT)

    action = launch(phase=Phase.ADMIT, **remembered(decision))
    *effects, end = told(enter_balancers(Admitting(given, (OURS,)), Timing(action, chosen, 1900)))
    assert effects == ["remove Handover's marks from node n1", "register with target group web"]
    assert end.startswith("UnverifiedLaunch: let in unverified")


@table("node_port, registers", {"its own port": (80, True), "another": (30080, False)})
def test_a_bound_group_is_filled_only_on_the_port_of_its_service(node_port, registers):
    bound = balancer(Owner.ATTACHED, service=Service(name="web", ports=[{"node_port": node_port}]))
    decision = enter_balancers(Admitting(node(), (bound,)), Timing(launch(), settings(), 1010))
    assert ("register with target group web" in told(decision)) is registers


SCALE_OUT, SURPLUS, SHORT = (
    Surroundings(group(), False),
    Surroundings(group("InService")),
    Surroundings(group()),
)
LET_IN = "UnverifiedLaunch: let in unverified at the deadline while waiting for AWS: down"


@table(
    "down_since, demand, alarmed, now, expected",
    {
        "one error decides nothing": (None, SCALE_OUT, False, 1900, None),
        "nor does a short outage": (1800, SCALE_OUT, False, 1979, None),
        "a lasting one lets it in": (1800, SCALE_OUT, False, 1980, LET_IN),
        "a refresh sits it out": (1000, SURPLUS, False, 3699, None),
        "as does what may be one": (1000, Surroundings(), False, 3699, None),
        "a surplus node is held after the stop": (1000, SURPLUS, True, 3700, None),
        "one that its group lacks is let in": (1000, SHORT, True, 3700, LET_IN),
    },
)
def test_an_outage_of_ours_at_the_deadline(down_since, demand, alarmed, now, expected):
    wait = wait_out(Unavailable("down", "500"), now)
    action = launch(clock=clock(aws_down=down_since), alarmed=alarmed)
    decision = escalate(wait, demand, Timing(action, settings(), now))
    assert (decision and told(decision)[-1]) == expected


def test_an_outage_of_half_an_hour_stops_the_refresh_and_blames_no_node():
    wait, action = wait_out(Unavailable("down", "500"), 3700), launch(clock=clock(aws_down=1000))
    decision = escalate(wait, SURPLUS, Timing(action, settings(), 3700))
    assert any(line.startswith("object to the instance refresh") for line in told(decision))
    assert "gave_up_at" not in remembered(decision)


def test_a_wait_for_our_own_rate_limit_abandons_nothing():
    wait, action = wait_out(RateLimited("reads"), 1900), launch(phase=Phase.HEALTH)
    assert escalate(wait, SCALE_OUT, Timing(action, settings(), 1900)) is None


def test_a_resource_that_is_dropped_on_purpose_holds_no_launch():
    facts = joining(node(labels=G5), peers=(GPU_PEER,))

    assert ending(facts, True, ignore_resources="nvidia.com/gpu") == ("passed", 0)
    assert ending(facts, True, ignore_resources="vpc.amazonaws.com/pod-eni") == ABANDONED
