"""One refresh with everything going wrong that may, drawn at random."""

from dataclasses import dataclass, field, fields, replace
from random import Random

from handover.model.action import Transition
from handover.model.groups import HOOKS
from handover.model.notice import Notice
from handover.names import EXCLUDED_AT_BIRTH, EXCLUSION_LABEL
from handover_lab.aws.basics import Unknowns
from tests.simulation.batches import BatchCase, draw_batches, play_batches
from tests.simulation.helpers import vault
from tests.simulation.images import CHANGES, LOOK_ALIKES, OLD_IMAGE, OWNERS, SUBJECT, start_refresh
from tests.simulation.layouts import Layout
from tests.simulation.pods import ready, set_ready
from tests.simulation.promises import Broken
from tests.simulation.quirks import QUIRKS, UNPREPARED
from tests.simulation.stakes import HARMLESS, LOSSES, STAKES
from tests.simulation.workers import CANNOT_SEND, Chaos
from tests.simulation.workloads import CRITICAL, App, DaemonSet

STYLES = {
    "launch first, one by one": {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 100},
    "launch first, all at once": {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 200},
    "terminate and launch, one by one": {},
    "terminate and launch, all at once": {"MinHealthyPercentage": 0},
}
TWISTS = (
    "none",
    "born excluded",
    "bad image",
    "stuck budget",
    "outage",
    "root volume, cordoned",
    "root volume, labelled",
)
POLICIES = ("hold", "hold", "hold", "terminate", "retain")
# After the drain timeout, a loss is left unanswered for this long.
UNANSWERED_SECONDS = 600


@dataclass(frozen=True)
class RefreshCase:
    seed: int = 0
    nodes: int = 3
    style: str = "launch first, one by one"
    twist: str = "none"
    quirk: str = "none"
    stake: str = "none"  # This is something to lose, or what only looks like it.
    unprepared: str = "none"
    policy: str = "hold"
    api_hosts: tuple[int, int] = (0, 1)  # These of the first nodes run the two pods of `api`.
    read_lag: int = 0
    chaos: Chaos = field(default_factory=Chaos)
    unknowns: Unknowns = field(default_factory=Unknowns)


@dataclass(frozen=True)
class ImageCase:
    """A refresh onto a new image, which is bad or only looks so."""

    change: str
    seed: int = 0
    nodes: int = 3
    owner: str = "Deployment"
    replicas: int | None = None  # By default, there is one for each node.
    style: str = "launch first, one by one"
    can_roll_back: bool = True
    policy: str = "hold"
    chaos: Chaos = field(default_factory=Chaos)
    unknowns: Unknowns = field(default_factory=Unknowns)


def draw(seed):
    """Half of the cases roll a new image, some in batches. A seed always gives the same case."""
    rng = Random(seed)

    def chaos(**most):
        return Chaos(**{name: rng.choice([0, odds / 4, odds]) for name, odds in most.items()})

    # Later switches have a stream of their own, so that adding one changes no seed's case.
    later = Random(f"unknowns {seed}").choices([False, True], k=len(fields(Unknowns)) - 5)
    shared = {
        "seed": seed,
        "style": rng.choice(list(STYLES)),
        "unknowns": Unknowns(*rng.choices([False, True], k=5), *later),
    }
    losing = Random(f"losses {seed}")
    shared["policy"] = policy = losing.choice(POLICIES)
    if policy != "terminate":
        # Only the termination hook can hold what an abandoned launch still runs. AWS does raise it.
        shared["unknowns"] = replace(shared["unknowns"], hook_after_abandon=True)
    if seed % 10 in (5, 9):
        del shared["style"]
        return draw_batches(chaos=chaos(crash=0.004, lost=0.08, duplicate=0.2), **shared)
    if seed % 2:
        return ImageCase(
            change=rng.choice(list(CHANGES)),
            nodes=rng.randint(2, 4),
            owner=rng.choice(list(OWNERS)),
            replicas=rng.choice([None, 1, 2]),
            can_roll_back=rng.choice([False, True]),
            chaos=chaos(crash=0.004, lost=0.08, duplicate=0.2),
            **shared,
        )
    return RefreshCase(
        nodes=rng.randint(2, 3),
        twist=rng.choice(TWISTS),
        quirk=rng.choice(list(QUIRKS)),
        stake=losing.choice(losing.choice([["none"], list(HARMLESS), list(LOSSES)])),
        unprepared=Random(f"unprepared {seed}").choice(list(UNPREPARED)),
        api_hosts=(rng.randint(0, 2), rng.randint(0, 2)),
        read_lag=rng.choice([0, 3, 8]),
        chaos=chaos(
            crash=0.004, error=0.01, timeout=0.01, empty=0.02,
            lost=0.08, duplicate=0.2, late=0.1, slow=0.4,
        ),
        **shared,
    )  # fmt: skip


def play_any(case):
    return {RefreshCase: play, ImageCase: play_image, BatchCase: play_batches}[type(case)](case)


def begin_image(case, **settings):
    """The world, and its refresh, which has just been started."""
    change = CHANGES[case.change]
    subject = OWNERS[case.owner](SUBJECT, case.replicas or case.nodes, **change.subject)
    # Members take turns, and only `hold` lets a drain that is moving outlast its timeout.
    turns = 3 if case.policy == "hold" else max(3, subject.replicas)
    world = Layout(
        case.nodes, case.seed, case.unknowns, [subject, App("api", 2), *change.apps()],
        image=OLD_IMAGE, tick=10, launch_timeout_seconds=300,
        # A pod that takes 20 minutes to start needs the default, or its sibling would be forced.
        drain_timeout_seconds=1200 * turns if subject.startup_probe_seconds else 900,
        **{"on_drain_timeout": case.policy} | settings,
    )  # fmt: skip
    world.group.retains = case.policy == "retain"
    world.run_until(lambda: world.cluster.count_serving(SUBJECT) == subject.replicas)
    world.run_until(lambda: world.healthy_in(world.ingress) and world.healthy_in(world.mesh))
    world.chaos = case.chaos
    return world, start_refresh(world, change, STYLES[case.style], can_roll_back=case.can_roll_back)


def play_image(case):
    """Raises `Broken` if a promise does not hold."""
    world, refresh = begin_image(case)
    if case.change in LOOK_ALIKES:
        world.settle(seconds=6 * 3600)
        if refresh.status != "Successful":
            raise Broken(9, f"a good refresh ended as {refresh.status}")
    else:
        # A group that is left with a bad template may go on launching and abandoning for ever.
        until = world.now + 2 * 3600
        world.run_until(lambda: world.is_settled() or world.now >= until, 3 * 3600)
        # After a cancellation no good node comes, so `hold` keeps the last good pod's hook open.
        # Nor does one come if AWS makes the rollback wait for that hook.
        brings_good_nodes = refresh.rollback and not case.unknowns.refresh_waits_for_hooks
        # Without a controller, even a good node cannot relieve the last target.
        can_end = brings_good_nodes and not world.controller.is_down
        must_end = can_end if case.policy == "hold" else case.can_roll_back
        if world.is_settled() or must_end:
            world.promises.at_the_end()
    return world


def _workloads():
    """Each wait of a launch outlasts those after it, so that none can stand in for another."""
    return [
        DaemonSet(
            "csi", start_seconds=2, removes_taint="ebs.csi.aws.com/agent-not-ready",
            taint_seconds=16, spec={"tolerations": [{"operator": "Exists"}]},
        ),
        DaemonSet("logs", start_seconds=16),
        App("dns", 2, spec=CRITICAL),
        App("api", 2),
    ]  # fmt: skip


def play(case):
    """Raises `Broken` if a promise does not hold."""
    stuck, quirk = case.twist == "stuck budget", QUIRKS[case.quirk]
    is_hasty = case.twist == "bad image" or quirk.holds_launches
    stake, unprepared = STAKES[case.stake], UNPREPARED[case.unprepared]
    apps = _workloads() + quirk.apps() + ([vault()] if stuck else []) + stake.apps()
    apps += unprepared.apps()
    world = Layout(
        case.nodes + quirk.more_nodes, case.seed, case.unknowns,
        apps,
        by_address=[app.name for app in apps if app.name in ("api", "edge")],
        drain_timeout_seconds=400 if stuck else min(quirk.drain_timeout, stake.drain_timeout),
        launch_timeout_seconds=200 if is_hasty else 900,
        on_drain_timeout=case.policy,
        **{"zones": stake.zones} | quirk.layout,
    )  # fmt: skip
    world.group.retains = case.policy == "retain"
    world.chaos, world.elb.read_lag = case.chaos, case.read_lag
    world.mesh.registration_seconds = 10  # This is later than in the attached group.
    nodes = list(world.cluster.nodes)
    for pod, host in zip(world.cluster.serving("api"), case.api_hosts, strict=True):
        world.cluster.move(pod, nodes[host % len(nodes)])
    if case.chaos.error or case.chaos.timeout or case.twist == "outage":
        world.promises.expected_errors.append(CANNOT_SEND)
    if case.twist == "born excluded":
        world.image["labels"] = {EXCLUSION_LABEL: EXCLUDED_AT_BIRTH}
    elif case.twist.startswith("root volume"):
        _swap_a_root_volume(world, "cordon" if case.twist.endswith("cordoned") else "label")
    quirk.begin(world)
    stake.begin(world)
    unprepared.begin(world)
    world.image["works"] = case.twist != "bad image"
    refresh = world.refresh(STYLES[case.style])
    world.run_until(lambda: world.autoscaling.actions and world.now > refresh.progressed_at + 6)
    world.image |= {"works": True, "taints": ()}

    for _ in range(2):
        world.run(world.rng.randrange(2, 30))
        _meddle(world)
    if case.twist == "outage":
        world.down = {world.rng.choice(["cluster", "dynamodb", "elbv2", "sqs", "ec2"])}
        world.run(world.rng.randrange(10, 120))
        world.down = set()
    if stuck or case.stake in LOSSES:
        _answer_late(world, stake)
    world.settle(seconds=3 * 3600)
    return world


def _answer_late(world, stake):
    until = world.now + world.settings.drain_timeout_seconds + UNANSWERED_SECONDS
    world.run_until(lambda: world.is_settled() or world.now >= until, 3 * 3600)
    stake.cure(world)
    # Pods stay on an old node for as long as the new ones cannot take them.
    for node in world.cluster.nodes.values():
        if taints := node["spec"].get("taints"):
            kept = [taint for taint in taints if not taint["key"].endswith("-pressure")]
            world.cluster.change(node, {"spec": {"taints": kept}})
    if app := world.cluster.apps.get("vault"):
        app.min_available = 0


def _meddle(world):
    """Forges an event for a node in service, replays a real one, and flaps a node's readiness."""
    rng = world.rng
    for instance_id in world.in_service()[:1]:
        transition = rng.choice(list(HOOKS))
        world.send(
            Notice(transition, instance_id, "workers", HOOKS[transition]).to_json(), transition
        )
    world.send(rng.choice(world.autoscaling.actions).event, rng.choice([*HOOKS]))
    for instance_id in world.in_service()[-1:]:
        if ready(node := world.node_of(instance_id)):
            world.flapped_at[instance_id] = world.now
            set_ready(node, False)
            world.run(4)
            set_ready(node, True)


def _swap_a_root_volume(world, mark):
    instance_id = world.launch()
    world.settle()
    node = world.node_of(instance_id)
    marks = {
        "cordon": {"spec": {"unschedulable": True}},
        "label": {"metadata": {"labels": {EXCLUSION_LABEL: "theirs"}}},
    }
    world.cluster.change(node, marks[mark])
    world.promises.foreign_marks[node["metadata"]["name"]] = {mark}
    world.autoscaling.replace_root_volume(world.group, instance_id)
    world.settle()
    assert world.action(instance_id).transition is Transition.LAUNCH
