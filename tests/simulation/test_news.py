"""What a team can read in its own namespace and on a Node, and what others cannot."""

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
