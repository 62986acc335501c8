"""The wait for volumes."""

from handover.decide.volumes import Detaching, await_detach
from tests.decide.builders import node, settings, table, termination, told

DRAINED = "Drained: targets, pods and volumes have left node n1"


@table(
    "ready, staying, now, expected",
    {
        "it is awaited": ("True", set(), 1299, ["waiting for volume ebs^vol-1 to detach"]),
        "for five minutes": (
            "True",
            set(),
            1300,
            ["warn that volume ebs^vol-1 is still attached after 300 s", DRAINED],
        ),
        "or one, under a dead kubelet": (
            "Unknown",
            set(),
            1060,
            ["warn that volume ebs^vol-1 is still attached after 60 s", DRAINED],
        ),
        "unless its pod stays": ("True", {"vol-1"}, 1010, [DRAINED]),
    },
)
def test_an_attached_volume(ready, staying, now, expected):
    given = node(ready, volumes=[{"name": "ebs^vol-1"}])
    assert told(await_detach(Detaching(given, staying), termination(), settings(), now)) == expected
