"""With default settings nothing is lost, whatever makes a node leave, even if nobody answers."""

import json

import pytest

from handover.decide import losses
from handover.kube.api import Answer
from handover.model.action import Outcome
from tests.simulation.helpers import finish, watch
from tests.simulation.promises import Broken
from tests.simulation.stakes import LOSSES, NAME
from tests.simulation.unanswered import (
    CAUSES,
    HOUR,
    READINGS,
    Shop,
    Unanswered,
    play_unanswered,
)
from tests.simulation.workers import Mishap
from tests.simulation.workloads import App
from tests.simulation.world import LAUNCH_FIRST

LASTING = [name for name, stake in LOSSES.items() if stake.is_lasting]
ONE_OF_EACH_KIND = [
    *("local volume", "volume's zone", "degraded quorum", "image left the registry"),
    *("Job with no retry", "do-not-disrupt", "bare pod"),
]
# Each cause and each reading is met. The soak plays every loss with all of them.
SAMPLE = [
    Unanswered("local volume", "launch first", "usual"),
    Unanswered("hostPath data", "terminate first", "opposite"),
    Unanswered("degraded quorum", "scale-in", "late switch ignored"),
    Unanswered("volume's zone", "rebalancing", "late switch ignored"),
    Unanswered("Job with no retry", "replace", "usual"),
    Unanswered("bare pod", "replace", "opposite"),
]


def told(world):
    messages = (json.loads(request["Message"]) for request in world.account.sns.published)
    return " ".join(message["content"]["description"] for message in messages)


def assert_names_object_and_remedy(world, text):
    assert NAME in text
    assert world.stake.remedy in text.lower()


def held(loss, **options):
    """The world, and the instance that has just begun to leave."""
    world = Shop(loss, **options)
    CAUSES["replace"](world)
    return world, world.homes[0]


@pytest.mark.parametrize("case", SAMPLE, ids=str)
def test_nothing_is_lost_in_60_hours(case):
    play_unanswered(case)


@pytest.mark.parametrize("loss", LASTING)
def test_a_launch_first_refresh_is_stopped_before_it_costs_a_node(loss):
    world = Shop(loss)
    refresh = world.refresh(LAUNCH_FIRST)
    world.settle()
    world.run(120)

    assert (refresh.status, world.in_service()) == ("Cancelled", world.old)
    assert world.has_the_same_pods
    assert world.count("RefreshStopped") == 1
    assert_names_object_and_remedy(world, told(world))
    assert_names_object_and_remedy(world, " ".join(action.reason for action in world.actions()))


@pytest.mark.parametrize("loss", ONE_OF_EACH_KIND)
def test_a_held_drain_raises_the_alarm_in_time_and_ends_soon_after_the_cure(loss):
    world, instance_id = held(loss)
    # Running work is no loss until it has had the whole drain timeout.
    world.run((HOUR / 2 if world.stake.is_lasting else HOUR) + 30)
    assert world.count("BlockedDrain")

    world.leave_alone(HOUR + 120)
    action = world.action(instance_id)
    assert NAME in action.reason
    assert_names_object_and_remedy(world, " ".join([action.reason, *action.warnings]))
    assert_names_object_and_remedy(world, told(world))

    world.stake.cure(world)
    # It has a minute or so to notice, and then pods have to start and stop.
    finish(world, instance_id, seconds=180)
    world.settle()
    assert world.action(instance_id).outcome is Outcome.DRAINED


def test_a_held_drain_moves_what_is_safe_to_move():
    world = Shop("bare pod")
    node = world.node_name(world.homes[0])
    world.cluster.add(App("web", 1, pinned_to=node))
    world.run(30)
    world.cluster.apps["web"].pinned_to = ""
    CAUSES["replace"](world)
    world.leave_alone(HOUR / 2)

    assert [pod["app"] for pod in world.cluster.pods_on(node)] == [NAME]
    assert world.cluster.count_serving("web") == 1


def test_a_day_of_holding_costs_under_3000_invocations():
    world, _ = held("degraded quorum", tick=5)
    receive, received = world.queues.receive, []
    world.queues.receive = lambda: (message := receive()) and (received.append(1) or message)
    world.run(1.25 * HOUR)
    at_first = len(received)
    world.run(HOUR / 4)

    # It asks less and less often, so no later quarter of an hour costs more than this one.
    assert at_first + 91 * (len(received) - at_first) < 3000


def test_a_group_that_retains_already_keeps_its_policy():
    world = Shop("bare pod", unknowns=READINGS["late switch ignored"])
    world.group.retains = True
    CAUSES["replace"](world)
    world.leave_alone(49 * HOUR)

    assert world.member(world.homes[0]).state == "Terminating:Retained"
    assert world.group.retains


def test_terminate_accepts_no_loss_of_data():
    world, instance_id = held("local volume", on_drain_timeout="terminate")
    world.leave_alone(3 * HOUR)

    assert world.member(instance_id).state == "Terminating:Wait"
    assert world.has_the_same_pods


def test_an_image_that_never_joins_takes_no_pod_that_has_nowhere_to_go():
    world = Shop("emptyDir", nodes=1, tick=10)
    world.image["joins"] = False
    CAUSES["terminate first"](world)
    world.run(1.25 * HOUR)

    assert world.cluster.count_serving(NAME)


def test_a_bad_image_that_cannot_be_rolled_back_leaves_a_budget_its_pod():
    world = Shop("budget shut for a moment")
    world.run(120)
    world.images["2"] = {"failure": lambda app: True}
    world.group.template_version = world.group.latest_version = "2"
    serving = watch(world, lambda: world.cluster.count_serving(NAME))
    refresh = world.refresh({"MinHealthyPercentage": 0})
    # Longer ticks would look like a backlog, and put off the stop.
    world.run_until(lambda: refresh.status == "Cancelled")
    world.leave_alone(1.5 * HOUR)

    assert min(serving) == 2


@pytest.mark.parametrize("cause", ["launch first", "replace"])
@pytest.mark.parametrize(
    ("loss", "resource", "is_forbidden"),
    [
        ("unused local volume", "persistentvolumes", False),
        ("unused local volume", "persistentvolumes", True),
        ("local volume", "persistentvolumeclaims", False),
        ("volume's zone", "persistentvolumeclaims", True),
        ("degraded quorum", "poddisruptionbudgets", True),
        ("bare pod", "pods", False),
    ],
)
def test_a_read_that_fails_is_not_taken_for_nothing_to_lose(loss, resource, is_forbidden, cause):
    world = Shop(loss)
    request, refused = world.cluster.request, []

    def refuses(what):
        method, _, path = what.partition(" ")
        is_refused = method == "GET" and world.cluster.target_of(path)[0] == resource
        refused.extend([path] * is_refused)
        return is_refused

    def forbidding(method, path, *more):
        answer = Answer(403, {"reason": "Forbidden", "message": f"{resource} is forbidden"})
        return answer if refuses(f"{method} {path}") else request(method, path, *more)

    if is_forbidden:
        world.cluster.request = forbidding
    else:
        world.mishap_for = lambda what: Mishap.FAIL if refuses(what) else None
    CAUSES[cause](world)
    world.leave_alone(1.5 * HOUR)

    assert refused or cause == "replace"
    assert (world.gone, world.has_the_same_pods) == ([], True)
    assert cause == "replace" or world.in_service() == world.old


@pytest.mark.parametrize(
    "loss", ["unused local volume", "hostPath data", "volume's zone", "bare pod"]
)
def test_without_its_rules_a_drain_breaks_the_promise(loss, monkeypatch):
    monkeypatch.setattr(losses, "of", lambda *_: [])
    world, _ = held(loss)

    with pytest.raises(Broken, match=rf"^promise 13: .* was lost .*{NAME}"):
        world.settle()
