"""Moments in the middle of Handover's work, at which each release's stored data is recorded.

To record a release, run this file in a checkout of it. Never edit what it has written.

    PYTHONPATH=.:lambdas:tools python PATH/TO/moments.py 0.3.0 mid-launch mid-drain ...
"""

import json
import sys
from pathlib import Path

from tests.simulation.helpers import vault
from tests.simulation.workloads import App
from tests.simulation.world import LAUNCH_FIRST, World

STORED = Path(__file__).parent / "stored"


def _mid_launch():
    world = World()
    new = world.launch()
    world.run_until(lambda: world.action(new) and world.action(new).phase == "health")
    return world


def _stuck(**settings):
    world = World(apps=[vault()], **settings)
    world.cluster.move(world.cluster.serving("vault")[0], world.node_name(world.in_service()[0]))
    world.terminate(world.in_service()[0])
    return world


def _mid_drain():
    world = _stuck()
    world.run(14)
    return world


def _held_drain():
    world = _stuck(tick=5)
    world.run_until(lambda: world.count("BlockedDrain"), 3600)
    return world


def _forced_drain():
    world = _stuck(drain_timeout_seconds=200, on_drain_timeout="terminate")
    world.run_until(lambda: not world.cluster.serving("vault"))
    return world


def _refresh_until(condition, **image):
    world = World(apps=[App("api", 3)], tick=2)
    world.cluster.apps["api"].start_seconds = 200
    world.images["2"], world.group.latest_version = image, "2"
    template = {"LaunchTemplateId": world.group.template_id, "Version": "2"}
    request = {"Preferences": LAUNCH_FIRST, "DesiredConfiguration": {"LaunchTemplate": template}}
    request["AutoScalingGroupName"] = world.group.name
    world.account.call("autoscaling", "StartInstanceRefresh", request)
    world.group.refresh.id = "the-refresh"
    world.run_until(lambda: condition(world))
    return world


def _holds_a_launch(world):
    launches = (action for action in world.actions() if action.transition == "launch")
    return any(launch.reason.startswith("waiting for recovery") for launch in launches)


def _held_launch():
    return _refresh_until(_holds_a_launch)


def _mid_recovery():
    """The first old node has gone, and its pod of `api` fails on the new image."""

    def has_lost_a_node(world):
        is_drained = any(a.outcome == "Drained" and not a.is_open for a in world.actions())
        return is_drained and _holds_a_launch(world)

    return _refresh_until(has_lost_a_node, failure=lambda app: app.name == "api")


MOMENTS = {
    "mid-launch": _mid_launch,
    "mid-drain": _mid_drain,
    "held-drain": _held_drain,
    "forced-drain": _forced_drain,
    "held-launch": _held_launch,
    "mid-recovery": _mid_recovery,
}


def record(release, moment):
    world = MOMENTS[moment]()
    stored = {
        "now": world.now,
        "items": list(world.table.items.values()),
        "messages": [
            {"queue": message.queue, "body": message.body, "visible_at": message.visible_at}
            for message in world.queues.messages
        ],
        "marks": {
            name: {key: node["metadata"].get(key, {}) for key in ("labels", "annotations")}
            for name, node in world.cluster.nodes.items()
        },
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
    (STORED / f"{release}-{moment}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        record(sys.argv[1], name)
