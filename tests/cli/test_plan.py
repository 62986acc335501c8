"""How `plan` shows what happens to a pod before it stops."""

import pytest

from tests.cli.simulated import handover
from tests.doctor.cluster import DoctorCluster
from tests.doctor.test_verdicts import ABRUPT, web
from tests.simulation.workloads import DaemonSet

UNREADY, DEREGISTERED = "turns unready", "leaves target group web"


@pytest.mark.parametrize(
    ("app", "front", "note", "seconds"),
    [
        (web(3, ABRUPT), "ingress", f"{UNREADY} before it stops", 3),
        (web(3, serves=15), "ingress", "", 15),
        (web(3, ABRUPT), "ip", f"{DEREGISTERED} and {UNREADY} before it stops", 43),
        (web(3, serves=15), "ip", f"{DEREGISTERED} before it stops", 40),
        (DaemonSet("web"), "ip", f"{DEREGISTERED} before it stops", 40),
        (web(1, ABRUPT), "ingress", f"its replacement starts first; {UNREADY} before it stops", 3),
        (
            web(1, ABRUPT),
            "ip",
            f"its replacement starts first; {DEREGISTERED} and {UNREADY} before it stops",
            43,
        ),
    ],
)
def test_a_pods_steps_are_shown_and_counted(app, front, note, seconds):
    world = DoctorCluster([app], {"web": front}, propagation_seconds=40)
    world.run(30)
    plan = handover(world, f"plan {world.hosts_of('web')[0]} --json").json
    (item,) = [item for item in plan["items"] if item["what"].startswith("pod shop/web")]

    assert (item["note"], item["least_seconds"]) == (note, seconds)
    assert plan["least_seconds"] == seconds
