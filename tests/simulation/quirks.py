"""What real clusters run and tidy ones do not. The generator adds one of these to a refresh."""

from collections.abc import Callable
from dataclasses import dataclass, field

from handover.names import LET_FINISH_ANNOTATION, SURGE_ANNOTATION
from tests.simulation.helpers import take_down
from tests.simulation.layouts import ZONES
from tests.simulation.workloads import NO_SURGE, RECREATE, App, DaemonSet, Job, marked


@dataclass(frozen=True)
class Quirk:
    apps: Callable = list
    begin: Callable = lambda world: None  # It is called just before the refresh starts.
    layout: dict = field(default_factory=dict)
    more_nodes: int = 0
    drain_timeout: int = 3600
    holds_launches: bool = False


def _scale_out_in_an_incident(world):
    restore = take_down(world, world.web)
    world.launch()
    world.settle()
    restore()


def _break_the_next_revision(world):
    agent = world.cluster.apps["agent"]
    agent.revision, agent.fails = "def", lambda pod: True


def _stall_a_rollout(world):
    world.image["labels"] = world.image["labels"] | {"room": "yes"}
    spec = {"nodeSelector": {"room": "yes"}}
    stuck = App("next", 1, rollout_of="ingress", revision="def", fails=lambda pod: True, spec=spec)
    world.cluster.add(stuck)


def _serve_one_zone(world):
    world.web.zones = ZONES[:1]


def _taint_the_first_nodes(key):
    return Quirk(begin=lambda world: world.image.update(taints=[key]), holds_launches=True)


def _keep_the_gpu_group_short(world):
    world.groups[1].boot_seconds = 300
    world.groups[1].desired += 1


def _uncordon_once(world):
    seen = set()

    def uncordon():
        for name, node in world.cluster.nodes.items():
            is_ours = name not in world.promises.foreign_marks
            if is_ours and name not in seen and node["spec"].get("unschedulable"):
                seen.add(name)
                world.cluster.change(node, {"spec": {"unschedulable": None}})

    world.meddlers.append(uncordon)


QUIRKS = {
    "none": Quirk(),
    "incident": Quirk(begin=_scale_out_in_an_incident, holds_launches=True),
    "broken revision": Quirk(
        lambda: [DaemonSet("agent")], _break_the_next_revision, holds_launches=True
    ),
    "stuck rollout": Quirk(begin=_stall_a_rollout, holds_launches=True),
    "unserved zone": Quirk(begin=_serve_one_zone, layout={"zones": 2}, holds_launches=True),
    "disk pressure": _taint_the_first_nodes("node.kubernetes.io/disk-pressure"),
    "readiness taint": _taint_the_first_nodes("readiness.k8s.io/network"),
    "overlapping selectors": Quirk(
        lambda: [App("worker", 3, labels={"app": "api", "is": "worker"})]
    ),
    "deferred evictions": Quirk(lambda: [App("broker", 2, eviction_delay=20)]),
    "uncordoning tool": Quirk(begin=_uncordon_once),
    "no providerID": Quirk(layout={"image": {"has_provider_id": False}}),
    "Local budget": Quirk(lambda: [App("ingress", 3, min_available=2)], more_nodes=1),
    "zones": Quirk(
        lambda: [App("ingress", 4, spreads_over_zones=True)], layout={"zones": 2}, more_nodes=2
    ),
    "zones and surge": Quirk(
        lambda: [App("ingress", 2, spreads_over_zones=True, metadata=marked(SURGE_ANNOTATION))],
        layout={"zones": 2},
    ),
    "leader": Quirk(lambda: [App("operator", 2, elects_leader=True)], drain_timeout=900),
    "short GPU group": Quirk(begin=_keep_the_gpu_group_short, layout={"gpus": 1}),
    "Job": Quirk(lambda: [Job("report", run_seconds=240, metadata=marked(LET_FINISH_ANNOTATION))]),
}


def _reread_targets(world):
    world.controller.rereads = True


def _unprepared(*arguments, **fields):
    return App(*arguments, has_service=True, stop_seconds=0, **fields)


# These are workloads that nobody prepared for a drain. Those named `edge` are IP targets.
UNPREPARED = {
    "none": Quirk(),
    "Service": Quirk(lambda: [_unprepared("cart", 3, min_available=2)]),
    "guarded unready pods": Quirk(
        lambda: [_unprepared("cart", 3, min_available=2, evicts_unready=False)]
    ),
    "single replica": Quirk(lambda: [_unprepared("cart", 1), App("edge", 1)]),
    "budget that allows nothing": Quirk(
        lambda: [_unprepared("cart", 1, min_available=1, evicts_unready=False)]
    ),
    "no extra pod": Quirk(
        lambda: [_unprepared("cart", 1, strategy=RECREATE), App("edge", 1, strategy=NO_SURGE)]
    ),
    "short preStop": Quirk(lambda: [App("edge", 3, min_available=2, pre_stop_seconds=1)]),
    "dual stack": Quirk(lambda: [App("edge", 2, is_dual_stack=True)]),
    "DaemonSet": Quirk(lambda: [DaemonSet("edge")]),
    "controller that rereads": Quirk(lambda: [App("edge", 3, min_available=2)], _reread_targets),
}
