"""Where a pod can run."""

from handover.model import placement
from handover.model.objects import PodSpec
from handover.model.volumes import PersistentVolume
from tests.decide.builders import node, table

ZONE = "topology.kubernetes.io/zone"


@table(
    "taint, is_temporary",
    {
        "a cordon": ("node.kubernetes.io/unschedulable", True),
        "a driver's startup taint": ("ebs.csi.aws.com/agent-not-ready", True),
        "one that the settings name": ("example.com/warming", True),
        "a scale-down's": ("ToBeDeletedByClusterAutoscaler", True),
        "a pool's, whatever it begins with": ("node.example.com/dedicated", False),
    },
)
def test_only_a_lasting_taint_speaks_for_other_nodes(taint, is_temporary):
    tainted = node(taint=taint)
    assert not placement.can_run(PodSpec(), tainted)
    settled = placement.settled(tainted, ("example.com/",))
    assert placement.can_run(PodSpec(), settled) is is_temporary


@table("zone, expected", {"in its zone": ("a", True), "and in no other": ("b", False)})
def test_a_pod_runs_where_its_volume_can_be_attached(zone, expected):
    in_a = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
    volume = PersistentVolume(name="data", node_terms=[in_a])
    assert placement.can_run(PodSpec(), node(labels={ZONE: zone}), [volume]) is expected
