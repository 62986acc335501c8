"""The wait for volumes."""

from handover.decide.departure.termination import UNSEEN, Detaching, await_detach, note_volumes
from handover.decide.timing import Timing
from handover.model.volumes import PersistentVolume
from tests.decide.builders import node, remembered, settings, table, termination, told

DRAINED = "Drained: targets, pods and volumes have left node n1"


@table(
    "ready, staying, now, expected",
    {
        "it is awaited": ("True", set(), 1299, ["waiting for volume ebs^vol-1 to detach"]),
        "for five minutes": (
            "True",
            set(),
            1300,
            [
                "warn that volume ebs^vol-1 is still attached after 300 s",
                f"{DRAINED}, except for volume ebs^vol-1",
            ],
        ),
        "or one, under a dead kubelet": (
            "Unknown",
            set(),
            1060,
            [
                "warn that volume ebs^vol-1 is still attached after 60 s",
                f"{DRAINED}, except for volume ebs^vol-1",
            ],
        ),
        "unless its pod stays": ("True", {"vol-1"}, 1010, [DRAINED]),
    },
)
def test_an_attached_volume(ready, staying, now, expected):
    given = node(ready, volumes=[{"name": "ebs^vol-1"}])
    timing = Timing(termination(pods_left_behind=0), settings(), now)
    assert told(await_detach(Detaching(given, staying), timing)) == expected


@table(
    "facts, now, expected",
    {
        "its attachment is awaited": (
            {"attachment": "a"},
            1299,
            ["waiting for volume a to detach"],
        ),
        "but no longer than a listed one": (
            {"attachment": "a"},
            1300,
            ["warn that volume a is still attached after 300 s", f"{DRAINED}, except for volume a"],
        ),
        "it has gone": ({}, 1000, [DRAINED]),
        "it may not be read": ({"is_forbidden": True}, 1000, [f"warn that {UNSEEN}", DRAINED]),
    },
)
def test_a_volume_that_the_node_no_longer_lists(facts, now, expected):
    timing = Timing(termination(volumes=["a"], pods_left_behind=0), settings(), now)
    assert told(await_detach(Detaching(node(), **facts), timing)) == expected


def test_volumes_are_noted_once_and_never_forgotten():
    given = node(volumes=[{"name": "attached"}], volumes_in_use=["attaching"])
    noted = remembered(
        note_volumes(given, Timing(termination(volumes=["detaching"]), settings(), 1000))
    )

    assert noted == {"volumes": ("attached", "attaching", "detaching")}
    assert note_volumes(given, Timing(termination(**noted), settings(), 1000)) is None
    assert note_volumes(None, Timing(termination(), settings(), 1000)) is None


def pinned(key, *values):
    rule = {"key": key, "operator": "In", "values": values}
    return {"node_terms": [{"match_expressions": [rule]}]}


@table(
    "spec, is_local",
    {
        "a local volume": (pinned("kubernetes.io/hostname", "host-1"), True),
        "a CSI driver's, pinned by its own label": (pinned("topology.topolvm.io/node", "n1"), True),
        "a directory of the host": ({"host_path": {"path": "/data"}}, True),
        "an EBS volume": (pinned("topology.kubernetes.io/zone", "eu-west-1a"), False),
        "one with a copy on another node": (pinned("kubernetes.io/hostname", "n1", "n2"), False),
        "a file system that any node can mount": ({}, False),
    },
)
def test_whether_a_volumes_data_ends_with_the_node(spec, is_local):
    host = node(labels={"kubernetes.io/hostname": "host-1"})
    assert PersistentVolume(name="data", **spec).is_stored_on(host) is is_local
