"""What a departure could lose, and what only looks like it. Each is a workload named `stake`."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.simulation.exemptions import Waiver
from tests.simulation.kubelet import Failure
from tests.simulation.manual import DO_NOT_DISRUPT, LET_FINISH, SAFE_TO_EVICT
from tests.simulation.operators import LiftsItsBudget, LiftsItsMark, MovesItsPods
from tests.simulation.pods import deleting, ready
from tests.simulation.workloads import (
    HOSTNAME_LABEL,
    ZONE_LABEL,
    App,
    BarePod,
    DaemonSet,
    Job,
    Operated,
    StatefulSet,
    marked,
    mounting,
)

NAME = "stake"
FOR_EVER = 10**7
# Nobody could take a fault that is younger than this for a lasting one.
AGEING_SECONDS = 1200


@dataclass(frozen=True)
class Stake:
    apps: Callable = list
    begin: Callable = lambda world: None  # It is called just before anything leaves.
    cure: Callable = lambda world: None  # After this, nothing would be lost.
    remedy: str = ""  # Whoever is told of the loss needs to read this word.
    is_lasting: bool = True  # It shows before a refresh, and waiting cannot cure it.
    zones: int = 1
    drain_timeout: int = 3600


def _one(kind, replicas=1, **fields):
    return lambda: [kind(NAME, replicas, **fields)]


def _loss(apps, cure, remedy, **more):
    return Stake(apps, cure=cure, remedy=remedy, drain_timeout=900, **more)


def host_path(path, **options):
    return mounting({"hostPath": {"path": path}}, **options)


def annotate(world, key, value):
    world.cluster.apps[NAME].metadata = marked(key, value)
    for pod in world.cluster.pods_of(NAME):
        world.cluster.change(pod, {"metadata": marked(key, value)})


def _let_it_go(world):
    annotate(world, LET_FINISH, "false")


def _delete_with_its_claims(world):
    cluster = world.cluster
    cluster.apps[NAME].has_data_on_host = False
    cluster.delete_workload(NAME)
    world.run_until(lambda: not cluster.pods_of(NAME))
    for name in [name for name in cluster.storage.homes if name.startswith(NAME)]:
        cluster.storage.discard(name)


def _scale_to_zero(world):
    world.cluster.scale(NAME, 0)
    world.run_until(lambda: not world.cluster.pods_of(NAME))


def _break_new_pods(failure):
    """The last pod is made again, and neither it nor any later one starts."""

    def begin(world):
        cluster, app = world.cluster, world.cluster.apps[NAME]
        world.run_until(lambda: cluster.count_serving(NAME) == app.replicas)
        last = max(cluster.serving(NAME), key=lambda pod: pod["metadata"]["name"])
        app.fails = lambda pod: failure
        world.promises.exemptions.note_unguarded(last)
        cluster.delete(last, 0)
        usual, world.tick_seconds = world.tick_seconds, 60
        world.run(AGEING_SECONDS)
        world.tick_seconds = usual

    return begin


def _mend(world):
    world.cluster.apps[NAME].fails = lambda pod: False


def _leave_its_zone(world):
    """The group loses the subnet, so no later node is in the volume's zone."""
    _, zone = world.cluster.storage.homes[f"{NAME}-0"]
    world.group.zones = tuple(other for other in world.group.zones if other != zone)


def _finish(world):
    world.cluster.apps[NAME].run_seconds = 0


LOCAL = {"has_volume": True, "volume_tied_by": HOSTNAME_LABEL}
ZONAL = {"has_volume": True, "volume_tied_by": ZONE_LABEL}
STAYS = {"metadata": marked(DO_NOT_DISRUPT)}
LOSSES = {
    "local volume": _loss(_one(StatefulSet, 2, **LOCAL), _delete_with_its_claims, "local-volume"),
    "unused local volume": _loss(
        _one(StatefulSet, 2, **LOCAL), _delete_with_its_claims, "local-volume", begin=_scale_to_zero
    ),
    "hostPath data": _loss(
        _one(StatefulSet, 2, spec=host_path("/mnt/db"), has_data_on_host=True),
        _delete_with_its_claims,
        "local-volume",
    ),
    "volume's zone": _loss(
        _one(StatefulSet, **ZONAL),
        _delete_with_its_claims,
        "keep-last",
        begin=_leave_its_zone,
        zones=3,
    ),
    "degraded quorum": _loss(
        _one(StatefulSet, 3, min_available=2, has_volume=True, evicts_unready=False),
        _mend,
        "budget",
        begin=_break_new_pods(Failure.CRASH_LOOP),
    ),
    "image left the registry": _loss(
        _one(App, 2), _mend, "keep-last", begin=_break_new_pods(Failure.PULL)
    ),
    "Job with no retry": _loss(
        _one(Job, run_seconds=FOR_EVER), _finish, "let-finish", is_lasting=False
    ),
    "Job that asked to finish": _loss(
        _one(Job, run_seconds=FOR_EVER, backoff_limit=6, **STAYS),
        _finish,
        "let-finish",
        is_lasting=False,
    ),
    "do-not-disrupt": _loss(_one(App, 2, **STAYS), _let_it_go, "let-finish"),
    "bare pod": _loss(_one(BarePod), _let_it_go, "let-finish"),
}


def _offer_disks(world):
    for node in world.cluster.nodes.values():
        world.cluster.storage.offer_disk(node)


def _orphan_a_budget(world):
    """Its workload has no pods, so it allows no disruption."""
    world.promises.exemptions.grant(Waiver.BUDGET, app=NAME)
    world.cluster.apps[NAME].min_available = 1


def _restart_a_pod(world):
    """Its budget is shut until the new pod is Ready, which is after the first launch's hook."""
    cluster, app = world.cluster, world.cluster.apps[NAME]
    world.run_until(lambda: cluster.count_serving(NAME) == app.replicas)
    app.start_seconds = 90
    cluster.delete(cluster.serving(NAME)[-1], 0)


def _operated_by(operator):
    def begin(world):
        app = world.cluster.apps[NAME]
        world.run_until(lambda: world.cluster.count_serving(NAME) == app.replicas)
        operator(world, NAME)

    return begin


EPHEMERAL = {"ephemeral": {"volumeClaimTemplate": {"spec": {"accessModes": ["ReadWriteOnce"]}}}}


def _claim_ephemeral_disks(world):
    """Kubernetes names such a claim after the pod and its volume, and the pod owns it."""
    cluster, storage = world.cluster, world.cluster.storage

    def reconcile():
        pods = {f"{p['metadata']['name']}-files": p for p in cluster.pods_of(NAME)}
        for name in [name for name in storage.claims if name.endswith("-files")]:
            if name not in pods:
                del storage.claims[name], storage.volumes[name]
        for name, pod in pods.items():
            if name not in storage.claims and ready(pod) and not deleting(pod):
                storage.provide(name, name)
                storage.tie(name, cluster.nodes[pod["spec"]["nodeName"]], HOSTNAME_LABEL)
                del storage.homes[name]  # It goes with its pod, so it ties no later one down.
                owner = {"kind": "Pod", "name": pod["metadata"]["name"], "controller": True}
                storage.claims[name]["metadata"]["ownerReferences"] = [owner]

    reconcile()
    world.meddlers.append(reconcile)


HARMLESS = {
    "emptyDir": Stake(_one(StatefulSet, 2, spec=mounting({"emptyDir": {}}))),
    "ephemeral volume": Stake(_one(App, 2, spec=mounting(EPHEMERAL)), _claim_ephemeral_disks),
    "/etc/localtime": Stake(_one(StatefulSet, 2, spec=host_path("/etc/localtime"))),
    "read-only hostPath": Stake(_one(StatefulSet, 2, spec=host_path("/opt/geo", read_only=True))),
    "unclaimed local disk": Stake(begin=_offer_disks),
    "DaemonSet's state and marks": Stake(_one(DaemonSet, 0, spec=host_path("/mnt/spool"), **STAYS)),
    "finished pod": Stake(_one(Job, run_seconds=1, **STAYS)),
    "Job that is retried": Stake(
        _one(Job, run_seconds=FOR_EVER, backoff_limit=6), drain_timeout=900
    ),
    "budget that selects nothing": Stake(_one(App, 0), _orphan_a_budget),
    "budget shut for a moment": Stake(_one(App, 3, min_available=2), _restart_a_pod),
    "safe-to-evict false": Stake(_one(App, 2, metadata=marked(SAFE_TO_EVICT, "false"))),
    "volume in a zone that stays": Stake(_one(StatefulSet, **ZONAL)),
    "members with no budget": Stake(_one(StatefulSet, 3, has_volume=True)),
    "operator that moves its pods": Stake(
        _one(Operated, 2, min_available=2, **STAYS), _operated_by(MovesItsPods)
    ),
    "operator that lifts its budget": Stake(
        _one(Operated, 2, min_available=2), _operated_by(LiftsItsBudget)
    ),
    "operator that lifts its mark": Stake(_one(Operated, 2, **STAYS), _operated_by(LiftsItsMark)),
}
STAKES = {"none": Stake()} | LOSSES | HARMLESS
