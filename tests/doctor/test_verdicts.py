"""Each cluster is given to `doctor`, and then refreshed under requests. The two must agree."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from handover.names import KEEP_LAST_ANNOTATION, LET_FINISH_ANNOTATION, SURGE_ANNOTATION
from handover_lab.aws.groups import TERMINATING, Hook
from tests.cli.simulated import handover
from tests.doctor import charts
from tests.doctor.cluster import Database, DoctorCluster, Kafka, StatefulSet
from tests.simulation.helpers import take_down
from tests.simulation.kubelet import Failure
from tests.simulation.workloads import App, DaemonSet, Job, Rollout, spread_over_hosts

SURGING = {"annotations": {SURGE_ANNOTATION: "true"}}
UNSURGED = {"annotations": {SURGE_ANNOTATION: "false"}}
UNKEPT = {"annotations": {KEEP_LAST_ANNOTATION: "false"}}
FINISHING = {"annotations": {LET_FINISH_ANNOTATION: "true"}}


def container(*command, sleep=0, port="http", **more):
    hook = {"exec": {"command": command}} if command else {"sleep": {"seconds": sleep}}
    lifecycle = {"lifecycle": {"preStop": hook}} if command or sleep else {}
    ports = [{"name": port, "containerPort": 8080}]
    return {"image": "app", "ports": ports, **lifecycle, **more}


def web(replicas=2, *containers, serves=15, kind=App, **more):
    """`serves` is the truth about how long it goes on after its eviction."""
    spec = {"containers": list(containers or [container(sleep=serves)]), **more.pop("spec", {})}
    return kind("web", replicas, stop_seconds=serves, spec=spec, **more)


def add_a_workload_ref(world):
    """Argo takes its template from a Deployment that has no replicas and the same selector."""
    world.cluster.add(App("template", 0, labels={"app": "web"}))


def run_an_operator(world):
    def move_pods():
        cluster = world.cluster
        for pod in cluster.serving("web") if cluster.count_serving("web") == 3 else ():
            if cluster.nodes[pod["spec"]["nodeName"]]["spec"].get("unschedulable"):
                cluster.delete(pod, 30)
                break

    world.meddlers.append(move_pods)


def break_a_pod(world):
    app, (pod, *_) = world.cluster.apps["web"], world.cluster.pods_of("web")
    app.fails = lambda pod: Failure.CRASH_LOOP
    world.cluster.delete(pod, 0)
    world.run(700)


def break_the_only_pod(world):
    break_a_pod(world)
    charts.refuse_unready_evictions(world)


def fill_a_zone(world):
    """Other pods take all the CPU of each new node there."""
    old, zone = set(world.cluster.nodes), world.group.zones[0]

    def fill():
        for name in world.cluster.nodes.keys() - old:
            if world.zone_of(world.instance_of(name)) == zone:
                world.cluster.requested[name] = 8000

    world.meddlers.append(fill)


def set_on_group(**changes):
    return lambda world: vars(world.group).update(changes)


def protect_one(world):
    next(iter(world.group.members.values())).protected = True


def leave_a_hook(world):
    world.group.hooks["backup"] = Hook("backup", TERMINATING, 3600, "CONTINUE")


@dataclass
class Proof:
    app: App
    front: str = ""
    loses: str = ""  # This check has to say that requests are lost.
    stalls: str = ""
    doubt: str = ""  # This check can only say "cannot tell", whichever way the refresh goes.
    arrange: Callable = lambda world: None
    options: dict = field(default_factory=dict)
    others: tuple = ()


ABRUPT = container()
WHOLE_GROUP = set_on_group(
    maintenance_policy={"MinHealthyPercentage": 100, "MaxHealthyPercentage": 200}
)
SLOW = {"min_available": 8, "start_seconds": 90}
ZONES = {"zones": 2, "nodes": 4}

CASES = {
    # These are sound.
    "two replicas behind an attached ALB": Proof(web(), "attached"),
    "a budget with room": Proof(web(4, min_available=3), "cluster"),
    **{
        f"{replicas} that stop(s) at once, behind {front}": Proof(
            web(replicas, ABRUPT, serves=0), front
        )
        for replicas, front in (
            *((2, front) for front in ("attached", "ingress", "ip", "local")),
            *((1, front) for front in ("cluster", "ip", "route")),
        )
    },
    "a preStop on the sidecar alone": Proof(
        web(2, container(sleep=15, port="metrics"), ABRUPT, serves=0), "cluster"
    ),
    "a sleep that is too short for IP targets": Proof(web(serves=5), "ip"),
    "a sleep longer than the grace period": Proof(
        web(spec={"terminationGracePeriodSeconds": 4}), "ip"
    ),
    "an ingress DaemonSet behind IP targets": Proof(DaemonSet("web", stop_seconds=0), "ip"),
    "one replica under a budget with no room": Proof(web(1, min_available=1), "cluster"),
    "two replicas under a budget with no room": Proof(web(min_available=2), "cluster"),
    "one replica that asks to surge despite Recreate": Proof(
        web(1, kind=charts.Recreated, metadata=SURGING), "cluster"
    ),
    "a canary of one replica beside the stable pods": Proof(
        web(),
        "cluster",
        others=(
            App(
                "canary",
                1,
                labels={"app": "web"},
                stop_seconds=15,
                spec={"containers": [container(sleep=15)]},
            ),
        ),
    ),
    "one replica that nothing leads to": Proof(web(1, container(), serves=0)),
    "a Rollout by workloadRef": Proof(
        web(4, kind=Rollout, min_available=2), "cluster", arrange=add_a_workload_ref
    ),
    "an operator's pods with room in their budget": Proof(
        web(3, kind=Kafka, min_available=2), "cluster"
    ),
    "an operator's pods with no budget": Proof(
        web(3, kind=Database),
        "cluster",
        arrange=WHOLE_GROUP,
    ),
    "two pods in each zone": Proof(
        web(4, spec=charts.spread_over_zones("web")), "local-zonal", options=ZONES
    ),
    "a strict spread over hosts, with two pods on each": Proof(
        web(6, min_available=5, spec=spread_over_hosts("web"))
    ),
    "a crashing pod that its budget always lets go": Proof(
        web(1, kind=charts.OneUnavailable, unhealthy_policy="AlwaysAllow"),
        arrange=break_the_only_pod,
    ),
    "a finished pod under a budget with room": Proof(
        web(kind=charts.WithFinishedPod, min_available=1)
    ),
    "one pod in each zone, with cross-zone on": Proof(
        web(spreads_over_zones=True), "local", options=ZONES
    ),
    "a Job that is cut short": Proof(
        Job("web", run_seconds=5000), options={"wait_for_jobs": "annotated"}
    ),
    "a DaemonSet with no priority": Proof(
        web(), "cluster", others=(DaemonSet("logs", has_priority=False),)
    ),
    "slow pods, a node at a time": Proof(web(9, **SLOW), arrange=set_on_group(warmup_seconds=300)),
    "slow pods that may take their time": Proof(web(9, **SLOW), arrange=WHOLE_GROUP),
    # These lose requests.
    "one replica that opts out of surge, behind a gateway": Proof(
        web(1, metadata=UNSURGED), "route", loses="single-replica"
    ),
    "one replica under Recreate": Proof(
        web(1, kind=charts.Recreated), "cluster", loses="single-replica"
    ),
    "one replica with a ReadWriteOnce volume": Proof(
        web(1, has_volume=True), "cluster", loses="single-replica"
    ),
    "one replica with surge off": Proof(
        web(1), "cluster", loses="single-replica", options={"surge": False}
    ),
    "two replicas, of which one has long been broken": Proof(
        web(), "cluster", stalls="last-pod-held", arrange=break_a_pod
    ),
    "one replica of a Rollout": Proof(web(1, kind=Rollout), "cluster", loses="single-replica"),
    "a StatefulSet that asks to surge": Proof(
        web(1, kind=StatefulSet, metadata=SURGING), "cluster", loses="single-replica"
    ),
    "pods that waive being kept, with no budget": Proof(
        web(3, metadata=UNKEPT), "cluster", loses="no-budget", arrange=WHOLE_GROUP
    ),
    "one pod in each zone": Proof(
        web(spreads_over_zones=True), "local-zonal", loses="last-in-zone", options=ZONES
    ),
    "a refresh that terminates first": Proof(
        web(),
        "attached",
        loses="launch-first",
        arrange=set_on_group(maintenance_policy=None),
        options={"nodes": 1},
    ),
    # These stall.
    "a budget with no room": Proof(
        web(min_available=2, metadata=UNSURGED), stalls="impossible-budget"
    ),
    "a Rollout's budget with no room": Proof(
        web(kind=Rollout, min_available=2), stalls="impossible-budget"
    ),
    "a budget that a broken pod has used up": Proof(
        web(3, min_available=2), stalls="exhausted-budget", arrange=break_a_pod
    ),
    "a crashing pod under maxUnavailable": Proof(
        web(1, kind=charts.OneUnavailable), stalls="unhealthy-pod", arrange=break_the_only_pod
    ),
    "a finished pod that seems to give a budget room": Proof(
        web(1, kind=charts.WithFinishedPod, min_available=1, metadata=UNSURGED),
        stalls="impossible-budget",
        others=(Job("test", labels={"app": "web"}, run_seconds=1),),
        arrange=lambda world: world.run(30),
    ),
    "a strict spread over hosts, with four pods on each": Proof(
        web(12, min_available=11, spec=spread_over_hosts("web")), stalls="host-spread"
    ),
    "slow pods, all nodes at once": Proof(
        web(9, **SLOW),
        stalls="batch-too-large",
        arrange=WHOLE_GROUP,
        options={"on_drain_timeout": "terminate"},
    ),
    "a suspended Launch process": Proof(
        web(), stalls="suspended-process", arrange=set_on_group(launches_suspended=True)
    ),
    "a protected instance": Proof(web(), stalls="scale-in-protection", arrange=protect_one),
    "nodes that fail their health check": Proof(
        web(),
        "attached",
        stalls="unhealthy-targets",
        arrange=lambda world: take_down(world, world.gates[0]),
    ),
    # No manifest tells these pairs apart.
    "one replica that surges into another zone": Proof(
        web(1, millicores=100),
        "local-zonal",
        loses="?",
        doubt="no-zone-spread",
        arrange=fill_a_zone,
        options=ZONES,
    ),
    "pods that happen to stay in their zones": Proof(
        web(4, spreads_over_zones=True), "local-zonal", doubt="no-zone-spread", options=ZONES
    ),
    "pods that a full zone sends elsewhere": Proof(
        web(4, spreads_over_zones=True, millicores=100),
        "local-zonal",
        loses="?",
        doubt="no-zone-spread",
        arrange=fill_a_zone,
        options=ZONES,
    ),
    "an operator that moves its pods": Proof(
        web(3, kind=Kafka, min_available=3), doubt="impossible-budget", arrange=run_an_operator
    ),
    "an operator that does not": Proof(
        web(3, kind=Kafka, min_available=3), stalls="?", doubt="impossible-budget"
    ),
    "a database of one instance": Proof(
        web(1, kind=Database, min_available=1), stalls="?", doubt="impossible-budget"
    ),
    "a Job that ends in time": Proof(
        Job("web", run_seconds=200, metadata=FINISHING), doubt="job-too-long"
    ),
    "a Job that outlasts the deadline": Proof(
        Job("web", run_seconds=5000, metadata=FINISHING), stalls="?", doubt="job-too-long"
    ),
    "a hook that nothing answers": Proof(
        web(), stalls="?", doubt="other-hook", arrange=leave_a_hook
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_comes_true(name):
    case = CASES[name]
    world = DoctorCluster(
        [case.app, *case.others], {"web": case.front} if case.front else {}, **case.options
    )
    case.arrange(world)
    findings = handover(world, "doctor --json").json
    said = {
        (finding["severity"], finding["check"])
        for finding in findings
        if finding["severity"] != "note"
    }

    expected = {"loses traffic": case.loses, "stalls": case.stalls, "cannot tell": case.doubt}
    assert said == {pair for pair in expected.items() if pair[1] not in ("", "?")}
    assert world.refresh_under_requests() == (bool(case.loses), bool(case.stalls))
