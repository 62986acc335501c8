"""Each kind of action, with each of its outside calls spoilt in turn and each dependency down.

To play one case and see its log: python -m tests.simulation.exhaustion "drain/sqs/40/early"
"""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from handover.model.action import Outcome
from handover_lab.aws.elb import Group
from tests.simulation.helpers import vault
from tests.simulation.images import BAD_IMAGES, OLD_IMAGE, SUBJECT, start_refresh
from tests.simulation.layouts import Layout
from tests.simulation.manual import SPOT_SECONDS
from tests.simulation.promises import Broken
from tests.simulation.workers import CANNOT_SEND, Mishap
from tests.simulation.workloads import App
from tests.simulation.world import LAUNCH_FIRST, START

DEPENDENCIES = {
    "dynamodb": "dynamodb",
    "sqs": "sqs",
    "autoscaling": "autoscaling",
    "elbv2": "elbv2",
    "tagging": "resourcegroupstaggingapi",
    "ec2": "ec2",
    "cluster": "cluster",
}
MINUTES = (5, 40, 120)
# An outage begins after these shares of the time that the action takes undisturbed.
ONSETS = {"early": 0, "midway": 0.5, "late": 0.9}
TICK_SECONDS = 10
SETTINGS = {
    "poll_seconds": 10,
    "launch_timeout_seconds": 240,
    "drain_timeout_seconds": 240,
    "recovery_timeout_seconds": 120,
    "spot_interruptions": True,
    "target_group_arns": [Group("named").arn],
}
SETTLING_SECONDS = 3 * 3600


def _launch(world):
    return world.launch()


def _given_up_launch(world):
    world.image["works"] = False
    instance_id = world.launch()
    world.run_until(lambda: world.hook(instance_id), 60)
    world.image["works"] = True
    return instance_id


def _drain(world):
    world.terminate(instance_id := world.hosts_of("ingress")[0])
    return instance_id


def _forced_drain(world):
    world.terminate(instance_id := world.hosts_of("vault")[0])
    return instance_id


def _spot(world):
    instance = world.ec2.instances[world.hosts_of("vault")[0]]
    instance.is_spot = True
    world.publish(world.ec2.warn_of_interruption(instance.id))

    def reclaim():
        if world.now >= instance.marked_at + SPOT_SECONDS and instance.state != "terminated":
            world.ec2.power(instance.id, "terminated")

    world.meddlers.append(reclaim)
    return instance.id


def _recovery(world):
    """A refresh whose image lets a node become Ready, and crashes a workload's pods."""
    first = world.in_service()[0]
    start_refresh(world, BAD_IMAGES["crash loop"], LAUNCH_FIRST, can_roll_back=True)
    return first


@dataclass(frozen=True)
class Kind:
    begin: Callable  # It returns the instance to watch.
    outcome: Outcome  # The first action ends so, if at most one call goes wrong.
    apps: Callable = list
    policy: str = "hold"


KINDS = {
    "launch": Kind(_launch, Outcome.LAUNCHED),
    "given-up-launch": Kind(_given_up_launch, Outcome.ABANDONED),
    "drain": Kind(_drain, Outcome.DRAINED),
    "forced-drain": Kind(_forced_drain, Outcome.FORCED, lambda: [vault()], "terminate"),
    "spot": Kind(_spot, Outcome.INTERRUPTED, lambda: [vault()]),
    "recovery": Kind(_recovery, Outcome.DRAINED, lambda: [App(SUBJECT, 2)]),
}


class Run:
    """One action of a kind, in a world of two nodes."""

    def __init__(self, kind):
        self.kind = KINDS[kind]
        self.world = world = Layout(
            2,
            apps=self.kind.apps(),
            image=OLD_IMAGE,
            tick=TICK_SECONDS,
            on_drain_timeout=self.kind.policy,
            **SETTINGS,
        )
        self.named = world.elb.add(Group("named", delay=8, lag=10, registration_seconds=4))
        world.gates.append(self.named)
        for instance_id in world.in_service():
            world.elb.register(self.named, instance_id, self.named.port)
        world.run_until(lambda: all(map(world.healthy_in, world.elb.groups.values())))
        world.promises.expected_errors.append(CANNOT_SEND)
        self.began_at, self.ended_at, self.instance_id = world.now, None, None
        self.calls, self.places, self.counted = [], [], 0

    def trace(self):
        """Notes each call, and its place: how far the actions are, and its turn in the tick."""
        world, turns = self.world, Counter()

        def note(what):
            turns[world.now, what] += 1
            stages = tuple((a.phase, a.is_forced, a.alarmed, a.outcome) for a in world.actions())
            self.calls.append(what)
            self.places.append((what, turns[world.now, what], stages))

        world.mishap_for = note

    def spoil(self, number, mishap):
        numbers = itertools.count(1)
        self.world.mishap_for = lambda what: mishap if next(numbers) == number else None

    def take_down(self, service, after, seconds):
        def meddle():
            is_down = after <= self.world.now - self.began_at < after + seconds
            self.world.down = {service} if is_down else set()
            self.world.promises.outages.review()

        meddle()
        self.world.meddlers.append(meddle)

    def play(self, at_least=0):
        world = self.world
        self.instance_id = self.kind.begin(world)
        world.run_until(self._has_ended, at_least + SETTLING_SECONDS)
        self.ended_at, self.counted = world.now, len(self.calls)
        world.run(max(0, self.began_at + at_least - world.now))
        world.settle(SETTLING_SECONDS)
        self._require_registrations()

    def _has_ended(self):
        world = self.world
        if refreshes := world.group.refreshes:
            return refreshes[0].status not in ("Pending", "InProgress")
        if actions := world.actions(self.instance_id):
            return not actions[0].is_open
        hook = world.hook(self.instance_id)
        return bool(hook and hook.result)

    def _require_registrations(self):
        """What an outage made Handover skip is made up later."""
        world, until = self.world, self.world.now + 900
        while missing := [i for i in world.in_service() if not world.elb.states(self.named, i)]:
            if world.now >= until:
                raise Broken(11, f"{missing[0]} is in service, and never joined target_group_arns")
            world.tick()


@cache
def undisturbed(kind):
    run = Run(kind)
    run.trace()
    run.play()
    _require_usual_end(run)
    return run


def _require_usual_end(run):
    world = run.world
    outcomes = [action.outcome for action in world.actions(run.instance_id)]
    # A worker that is killed holds the only copy of a Spot warning until it is too late.
    is_lost = run.kind.outcome is Outcome.INTERRUPTED and world.crashes
    if outcomes[:1] != [run.kind.outcome] and not is_lost:
        raise Broken(11, f"one call turned {run.kind.outcome} into {', '.join(outcomes)}")


def call_cases(kind, *, repeats=False):
    """A wait makes the same calls at each poll. Without `repeats` only its first poll is taken."""
    run, firsts = undisturbed(kind), {}
    for number, place in enumerate(run.places[: run.counted], 1):
        firsts.setdefault(number if repeats else place, number)
    return [f"{kind}/{number}/{mishap}" for number in firsts.values() for mishap in Mishap]


def outage_cases(kind):
    return [
        f"{kind}/{dependency}/{minutes}/{onset}"
        for dependency in DEPENDENCIES
        for minutes in MINUTES
        for onset in ONSETS
    ]


def all_cases(*, repeats=False):
    by_kind = (call_cases(kind, repeats=repeats) + outage_cases(kind) for kind in KINDS)
    return list(itertools.chain.from_iterable(by_kind))


def play(case, run=None):
    """A case is kind/call/mishap or kind/dependency/minutes/onset. Raises if a promise breaks."""
    kind, what, *how = case.split("/")
    run = run or Run(kind)
    if what in DEPENDENCIES:
        usual, seconds = undisturbed(kind), int(how[0]) * 60
        after = (usual.ended_at - usual.began_at) * ONSETS[how[1]]
        run.take_down(DEPENDENCIES[what], after, seconds)
        run.play(at_least=after + seconds)
    else:
        run.spoil(int(what), Mishap(how[0]))
        run.play()
        _require_usual_end(run)
    if kind == "recovery" and run.world.group.refreshes[0].status == "Successful":
        raise Broken(10, "the refresh to a bad image succeeded")
    return run


def failure_of(case):
    try:
        play(case)
    except Exception as error:  # A crash of the product is a finding like any other.
        kind, what, *_ = case.split("/")
        call = f" at {undisturbed(kind).calls[int(what) - 1]}" if what.isdigit() else ""
        return f"{type(error).__name__}: {error}{call}"
    return None


def exhaust(pattern="", each=map, *, repeats=False):
    """Prints every failure among the cases that match, and returns whether there was none."""
    cases = [case for case in all_cases(repeats=repeats) if re.search(pattern, case)]
    counts = Counter()
    for case, failure in zip(cases, each(failure_of, cases), strict=True):
        counts[bool(failure)] += 1
        if failure:
            print(f"{case}: {failure}", flush=True)
    print(f"{len(cases)} cases of exhaustion, of which {counts[True]} failed.", flush=True)
    return bool(cases) and not counts[True]


def main():
    (case,) = sys.argv[1:]
    run = Run(case.partition("/")[0])
    world = run.world
    world.log = lambda _, text, **fields: print(f"{world.now - START:6.0f} s  {text}")
    play(case, run)
    for action in world.actions():
        print(f"{action.instance_id} {action.transition}: {action.outcome}, {action.reason}")


if __name__ == "__main__":
    main()
