"""Refreshes of several batches, whose trouble is late, partial or a workload's own."""

import math
from dataclasses import dataclass, field, replace
from random import Random

from handover_lab.aws.basics import Unknowns
from tests.simulation import living
from tests.simulation.helpers import watch
from tests.simulation.images import SUBJECT, Change, apply_version
from tests.simulation.kubelet import Failure
from tests.simulation.layouts import ZONES, Mixed
from tests.simulation.pods import deleting, ready
from tests.simulation.promises import Broken
from tests.simulation.stops import STOPPED
from tests.simulation.workers import Chaos
from tests.simulation.workloads import TYPE_LABEL, ZONE_LABEL, App, StatefulSet

PACES = {
    "one by one": {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 100},
    "a quarter more": {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 125},
    "a quarter fewer": {"MinHealthyPercentage": 75},
}
LATE_SECONDS = 300
# After a stop, this is time enough to move every stuck pod.
CALMING_SECONDS = 900


def _failing(failure=Failure.CRASH_LOOP, **image):
    return Change({"failure": lambda app: app.name == SUBJECT and failure, **image})


def _where(label, value):
    return lambda pod, node: node["metadata"]["labels"][label] == value


def _from_now_on(**fields):
    return Change(begin=lambda world: vars(world.cluster.apps[SUBJECT]).update(fields))


def _release_a_bad_revision(world):
    """A StatefulSet makes no pod of its old revision any more."""
    vars(world.cluster.apps["ledger"]).update(revision="def", fails=lambda pod: Failure.CRASH_LOOP)


def _break_an_old_pod(world):
    """It is on the last node to go, and fails once the refresh has counted its workload."""
    cluster, last = world.cluster, world.node_name(world.in_service()[-1])
    cluster.move(victim := cluster.serving(SUBJECT)[-1], last)
    app, removals = cluster.apps[SUBJECT], cluster.removals
    app.fails = lambda pod: pod is victim and cluster.removals > removals and Failure.CRASH_LOOP
    app.fails_once_ready = True


SPOILT_IMAGES = {
    "every pod": _failing(),
    "some pods": _failing(strikes=lambda pod, node: Random(pod["metadata"]["uid"]).random() < 0.3),
    "one zone": _failing(strikes=_where(ZONE_LABEL, ZONES[0])),
    "one instance type": _failing(strikes=_where(TYPE_LABEL, Mixed.TYPES[0])),
    "late crash": _failing(fails_after=LATE_SECONDS),
    "late unreadiness": _failing(Failure.READINESS, fails_after=LATE_SECONDS),
}
OWN_FAULTS = {
    "refusing webhook": _from_now_on(quota=0),
    "lowered quota": _from_now_on(quota=3),
    "deleted tag": _from_now_on(fails=lambda pod: Failure.PULL),
    "bad revision": Change(apps=lambda: [StatefulSet("ledger", 2)], begin=_release_a_bad_revision),
}
GOOD_IMAGES = {
    "slow start": Change(
        apps=lambda: [App("slow", 2)],
        begin=lambda world: vars(world.cluster.apps["slow"]).update(start_seconds=900),
    ),
    "full quota": Change(apps=lambda: [App("capped", 3, quota=3, stop_seconds=30)]),
    "long flaps": Change(begin=lambda world: living.flap(world, "api", up=300, down=900)),
    "own outage": Change(begin=_break_an_old_pod),
    "living cluster": Change(apps=living.living_apps, begin=living.bring_to_life),
}
KINDS = SPOILT_IMAGES | OWN_FAULTS | GOOD_IMAGES


@dataclass(frozen=True)
class BatchCase:
    kind: str
    seed: int = 0
    nodes: int = 6
    is_zonal: bool = False  # Three groups get the same image at once.
    pace: str = "one by one"
    can_roll_back: bool = True
    bake_seconds: int = 0
    scales: bool = False  # After a stop, each group scales out and in again.
    policy: str = "hold"
    chaos: Chaos = field(default_factory=Chaos)
    unknowns: Unknowns = field(default_factory=Unknowns)


def draw_batches(seed, **shared):
    rng = Random(f"batches {seed}")
    case = BatchCase(
        rng.choice(list(KINDS)),
        seed,
        nodes=rng.choice([6, 9]),
        pace=rng.choice(list(PACES)),
        can_roll_back=rng.random() < 0.5,
        bake_seconds=rng.choice([0, 2400]),
        scales=rng.random() < 0.5,
        **shared,
    )
    return replace(case, nodes=9, is_zonal=True) if rng.random() < 0.25 else case


class Run:
    """A world whose groups have all just begun a refresh, and what that has cost so far."""

    def __init__(self, case):
        self.case, change = case, KINDS[case.kind]
        apps = [App(SUBJECT, 2 * case.nodes), App("api", 2), *change.apps()]
        self.world = world = Mixed(
            case.nodes, case.seed, case.unknowns, apps, is_zonal=case.is_zonal, tick=10,
            on_drain_timeout=case.policy, spot_interruptions=True,
        )  # fmt: skip
        world.run_until(lambda: all(self.serving(app.name) == app.replicas for app in apps))
        world.run_until(lambda: world.healthy_in(world.ingress) and world.healthy_in(world.mesh))
        world.chaos, world.images["2"], self.old = case.chaos, change.image, set(world.in_service())
        change.begin(world)
        for group in world.groups:
            group.retains = case.policy == "retain"
        self.refreshes = self.apply("2")
        # Each tick adds the good nodes in service, the subject's Ready pods and the stuck pods.
        self.history = watch(world, lambda: (len(self.good()), self.serving(), len(self.stuck())))

    def apply(self, version):
        case, world = self.case, self.world
        preferences = PACES[case.pace] | {"BakeTime": case.bake_seconds}
        return [
            apply_version(world, group, version, preferences, can_roll_back=case.can_roll_back)
            for group in world.groups
        ]

    @property
    def batch(self):
        """How many nodes all the groups together replace at a time."""
        size = self.case.nodes // len(self.refreshes)
        nodes = {"a quarter more": size // 4, "a quarter fewer": math.ceil(size / 4)}
        return len(self.refreshes) * max(1, nodes.get(self.case.pace, 1))

    def statuses(self):
        return {refresh.status for refresh in self.refreshes}

    def serving(self, app=SUBJECT):
        return self.world.cluster.count_serving(app)

    def good(self):
        return self.old.intersection(self.world.in_service())

    def stuck(self):
        cluster = self.world.cluster
        unready = (pod for pod in cluster.pods_of(SUBJECT) if not (ready(pod) or deleting(pod)))
        return list(filter(cluster.image_failure, unready))

    def lost_since_the_first_failure(self):
        good = [good for good, _, _ in self.history]
        first = next((at for at, (_, _, stuck) in enumerate(self.history) if stuck), -1)
        return good[first] - good[-1]

    def fewest_serving(self):
        return min(serving for _, serving, _ in self.history)

    def until_decided(self):
        self.world.run_until(lambda: self.statuses() <= {"Successful", *STOPPED}, 6 * 3600)
        return self

    def scale_out_and_in(self):
        for change in (2, -2):
            for group in self.world.groups:
                group.desired += change
            self.world.run(CALMING_SECONDS / 3)


def play_batches(case):
    """Raises `Broken` if a promise does not hold."""
    run = Run(case).until_decided()
    if case.kind in GOOD_IMAGES:
        _require(run.statuses() == {"Successful"}, 9, f"a good refresh ended as {run.statuses()}")
    elif case.kind in OWN_FAULTS:
        is_rolled_back = any(refresh.rollback for refresh in run.refreshes)
        _require(not is_rolled_back, 10, "a refresh was rolled back for a workload's own fault")
        _require("Successful" not in run.statuses() or case.is_zonal, 10, "the refresh went on")
    else:
        _judge_a_spoilt_image(run)
    return run.world


def _judge_a_spoilt_image(run):
    case, world = run.case, run.world
    is_late = case.kind.startswith("late")
    # A group whose own new nodes are sound need not stop, and so loses no good node.
    is_alike = not case.is_zonal or case.kind == "every pod"
    lost = run.lost_since_the_first_failure()
    _require(lost <= 2 * run.batch or not is_alike, 10, f"{lost} good nodes went after a failure")
    if "Successful" in run.statuses():
        return
    world.run(CALMING_SECONDS)
    good = run.good()
    if case.scales and run.statuses() == {"Cancelled"} and is_alike:
        run.scale_out_and_in()
        _require(run.good() == good, 10, "scaling traded a good node for a bad one")
    # Pods that fail late may all have moved by then.
    may_reach_zero = is_late or case.policy == "terminate"
    _require(may_reach_zero or run.fewest_serving(), 4, f"{SUBJECT} reached zero")
    if good and not is_late and run.statuses() == {"Cancelled"}:
        stuck = run.stuck()
        _require(not stuck, 10, f"{len(stuck)} pods stay stuck although good nodes have room")


def _require(holds, promise, how):
    if not holds:
        raise Broken(promise, how)
