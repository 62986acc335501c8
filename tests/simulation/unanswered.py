"""A node with something to lose is made to leave, under default settings, and nobody answers."""

import itertools
from dataclasses import dataclass

from handover.model.action import Outcome
from handover_lab.aws.basics import Unknowns
from tests.simulation.layouts import Layout
from tests.simulation.stakes import LOSSES, NAME, STAKES
from tests.simulation.world import LAUNCH_FIRST

HOUR = 3600
UNANSWERED_SECONDS = 60 * HOUR
TOPIC = "arn:aws:sns:eu-west-1:123456789012:chat"
# Each is the end of a period after the cause, and its tick. A long tick looks like a backlog, which
# stops a drain's clock. So ticks are short until its deadline is past, and around AWS's limit. In
# between, they need only be shorter than the time that a heartbeat lasts.
PACE = (
    (300, 15),
    (1.1 * HOUR, 30),
    (47.1 * HOUR, 1200),
    (48.1 * HOUR, 120),
    (UNANSWERED_SECONDS, 1200),
)
READINGS = {
    "usual": Unknowns(),
    "opposite": Unknowns(
        deregisters_after_abandon=True,
        registration_restarts_health=True,
        refresh_waits_for_hooks=True,
        refresh_fails_after_an_hour=False,
    ),
    "late switch ignored": Unknowns(late_retain_counts=False),
}


class Shop(Layout):
    """It runs the stake and nothing else. The topic only lets a test read what people are told."""

    def __init__(self, stake, nodes=3, unknowns=None, tick=15, **settings):
        self.stake = stake = STAKES[stake]
        settings |= {"propagation_seconds": None, "notification_topic_arn": TOPIC}
        super().__init__(nodes, 0, unknowns, stake.apps(), zones=stake.zones, tick=tick, **settings)
        while any(self.cluster.count_serving(a.name) < a.min_available for a in stake.apps()):
            self._advance()  # The judge would take a workload that is starting for a harmed one.
        self.run(120)
        stake.begin(self)
        self.old, self.began_at = self.in_service(), self.now
        self.homes = [i for i in self.old if self.promises.losses.on(i)]
        self.serving = {pod["metadata"]["uid"] for pod in self.cluster.serving(NAME)}

    @property
    def gone(self):
        """When each instance that had something to lose was terminated, in hours."""
        deaths = self.promises.endings.deaths
        return [(deaths[i].at - self.began_at) / HOUR for i in self.homes if i in deaths]

    @property
    def has_the_same_pods(self):
        return self.serving == {pod["metadata"]["uid"] for pod in self.cluster.serving(NAME)}

    def leave_alone(self, seconds=UNANSWERED_SECONDS):
        usual = self.tick_seconds
        for until, self.tick_seconds in PACE:
            self.run(max(0, self.began_at + min(until, seconds) - self.now))
        self.tick_seconds = usual

    def _add_workloads(self, apps):
        self.cluster.add(*apps)
        self.controlled, self.gates, self.backends = [], [], {}


def _replace(world):
    request = {"InstanceId": world.homes[0], "ShouldDecrementDesiredCapacity": False}
    world.account.call("autoscaling", "TerminateInstanceInAutoScalingGroup", request)


def _rebalance(world):
    """Auto Scaling launches in another zone first, and then terminates."""
    world.group.zones = tuple(reversed(world.group.zones))
    new = world.launch()
    world.run_until(lambda: new in world.in_service())
    world.terminate(world.homes[0])


CAUSES = {
    "launch first": lambda world: world.refresh(LAUNCH_FIRST),
    "terminate first": lambda world: world.refresh({}),
    "scale-in": lambda world: world.terminate(world.homes[0]),
    "rebalancing": _rebalance,
    "replace": _replace,
}


@dataclass(frozen=True)
class Unanswered:
    loss: str
    cause: str
    reading: str

    def __str__(self):
        return f"{self.loss}, {self.cause}, {self.reading}"


EVERY_CASE = [Unanswered(*case) for case in itertools.product(LOSSES, CAUSES, READINGS)]


def play_unanswered(case):
    world = Shop(case.loss, unknowns=READINGS[case.reading])
    assert world.homes, "nothing is at stake"
    CAUSES[case.cause](world)
    world.leave_alone()

    left = [i for i in world.homes if i not in world.in_service()]
    if case.cause == "launch first" and world.stake.is_lasting:
        assert world.in_service() == world.old, "the refresh cost a node"
    elif case.cause not in ("launch first", "terminate first"):
        assert left, "nothing was put at risk"
    if world.autoscaling.unknowns.late_retain_counts or not left:
        assert (world.gone, world.has_the_same_pods) == ([], True), "something was lost"
        assert {world.member(i).state for i in left} <= {"Terminating:Retained"}
        assert {world.action(i).outcome for i in left} <= {Outcome.RETAINED}
    else:
        assert min(world.gone) >= 47.4, "the node went before AWS's limit"
        assert all("lost" in world.action(i).reason for i in left), "the loss is not reported"
    assert world.count("BlockedDrain") or not left, "no alarm was raised"
    assert not world.group.retains, "the group's lifecycle policy was not switched back"
    assert not world.group.refresh, "the refresh was not stopped"
    world.promises.at_the_end()
    return world
