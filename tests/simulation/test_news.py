"""What a team can read in its own namespace and on a Node, and what others cannot."""

from datetime import datetime
from itertools import pairwise

import pytest

from tests.simulation.helpers import duration, finish, leave, vault
from tests.simulation.kubelet import Failure
from tests.simulation.unanswered import CAUSES, HOUR, Shop
from tests.simulation.workloads import App, Job
from tests.simulation.world import World

WAITING_FOR = "node-handover/waiting-for"
TOPIC = "arn:aws:sns:eu-west-1:123456789012:chat"


def test_what_a_kubelet_says_of_a_pod_stays_in_its_namespace():
    """A container runtime's error can quote the pod's command line or environment."""
    world = World(apps=[App("api", 3)], tick=10, notification_topic_arn=TOPIC)
    run_kubelets = world.cluster.tick

    def quote_a_secret():
        run_kubelets()
        for pod in world.cluster.pods_of("api"):
            for container in pod["status"].get("containerStatuses", ()):
                container["state"].get("waiting", {})["message"] = "PASSWORD=hunter2"

    world.cluster.tick = quote_a_secret
    world.image["failure"] = lambda app: app.name == "api" and Failure.PULL
    world.refresh()
    world.run_until(lambda: world.account.sns.published)

    for copy in (world.cluster.events, world.actions(), world.account.sns.published):
        assert "ImagePullBackOff" in str(copy)
        assert "hunter2" not in str(copy)


def test_stored_reasons_name_every_pod_and_events_stay_brief():
    apps = [App(f"app{n}", 3, stop_seconds=20 + 5 * n) for n in range(12)]
    for app in apps:
        app.spec = {"terminationGracePeriodSeconds": 120}
    world = World(apps=apps, tick=3, poll_seconds=5)
    leaving = world.hosts_of("app0")[0]
    names = [p["metadata"]["name"] for p in world.cluster.pods_on(world.node_name(leaving))]
    names = [name for name in names if name.startswith("app")]
    world.terminate(leaving)
    finish(world, leaving)
    stops = [entry.text for entry in world.action(leaving).timeline if " to stop" in entry.text]
    posted = [event["message"] for event in world.cluster.events if " to stop" in event["message"]]

    assert len(names) > 10
    assert [name for name in names if name not in " ".join(stops)] == []
    assert " more" not in " ".join(stops)
    assert " more to stop" in posted[0]
    assert len(posted) <= len(stops) < len(names) / 2


def for_teams(world):
    return [event for event in world.cluster.events if event["involvedObject"]["kind"] != "Node"]


def test_a_budget_that_holds_many_nodes_for_hours_always_has_an_event_and_never_many():
    world = World(nodes=6, apps=[vault(4)], tick=5)
    first, second, third, *_ = world.hosts_of("vault")
    world.terminate(first, second, third, shrink=False)
    world.run(500)
    assert for_teams(world) == []
    world.run(600)
    world.restart_workers()
    world.tick_seconds = 30
    world.run(1.5 * HOUR)

    events = for_teams(world)
    times = [datetime.fromisoformat(event["lastTimestamp"]).timestamp() for event in events]
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "uid": "budget-vault"}
    assert 2 <= len(events) <= 4
    assert all(later - at < HOUR for at, later in pairwise([*times, world.now]))
    for event in events:
        assert event["involvedObject"] == budget | {"name": "vault", "namespace": "shop"}
        assert "add a replica" in event["message"]


def test_budgets_that_are_shut_for_a_moment_are_no_news():
    world = World(apps=[App("api", 6, min_available=5)], tick=5)
    world.refresh()
    world.settle()

    assert any("waiting for PodDisruptionBudget" in e["message"] for e in world.cluster.events)
    assert for_teams(world) == []


@pytest.mark.parametrize(
    ("stake", "cause", "kind"),
    [
        ("unused local volume", "launch first", "PersistentVolumeClaim"),
        ("hostPath data", "launch first", "Pod"),
        ("local volume", "terminate first", "PersistentVolumeClaim"),
    ],
)
def test_a_lasting_loss_is_told_at_once_on_its_own_object(stake, cause, kind):
    world = Shop(stake, nodes=2)
    CAUSES[cause](world)
    world.run(400)

    about = [event["involvedObject"] for event in for_teams(world)]
    assert {(each["kind"], each["namespace"]) for each in about} == {(kind, "shop")}
    assert len({each["uid"] for each in about}) == len(about) == 2
    assert all(world.stake.remedy in event["message"] for event in for_teams(world))


def test_a_job_that_keeps_a_node_waiting_is_told_how_to_let_it_go():
    world = World(apps=[Job("backup", run_seconds=HOUR)], tick=5)
    leave(world, "backup")
    world.run(750)

    (event,) = for_teams(world)
    assert event["involvedObject"]["uid"] == world.cluster.pods_of("backup")[0]["metadata"]["uid"]
    assert "node-handover/let-finish" in event["message"]


def test_a_team_with_very_many_pods_in_the_way_hears_of_a_few():
    stays = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    world = World(apps=[App("game", 18, metadata=stays)], tick=10)
    world.refresh()
    world.run(200)

    assert len(for_teams(world)) == 5


def waiting_for(world, instance_id):
    return world.node_of(instance_id)["metadata"].get("annotations", {}).get(WAITING_FOR)


def meet_notes(world, status=None):
    """Answers each patch of the annotation with this status, if any. Returns those patches."""
    notes = []

    def webhook(patch):
        if patch["metadata"].get("annotations", {}).get(WAITING_FOR):
            notes.append(patch)
            return status
        return None

    world.cluster.node_webhook = webhook
    return notes


def test_a_held_node_says_what_it_waits_for_with_few_patches():
    world = World(apps=[vault()], tick=5)
    notes, held = meet_notes(world), leave(world, "vault")
    world.run(900)

    assert waiting_for(world, held) == world.action(held).reason
    assert "PodDisruptionBudget shop/vault" in waiting_for(world, held)
    assert len(notes) <= 3


@pytest.mark.parametrize("status", [403, 500])
def test_a_refused_annotation_costs_a_drain_nothing(status):
    def drain(answer):
        world = World(tick=3)
        notes = meet_notes(world, answer)
        finish(world, instance_id := leave(world, "web"))
        assert notes
        return duration(world, instance_id), world.action(instance_id).warnings

    assert drain(status) == drain(None)
