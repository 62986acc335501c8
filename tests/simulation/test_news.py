"""What a team can read in its own namespace and on a Node, and what others cannot."""

from tests.simulation.helpers import finish
from tests.simulation.kubelet import Failure
from tests.simulation.workloads import App
from tests.simulation.world import World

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
