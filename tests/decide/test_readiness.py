"""When a new node can serve."""

from handover.decide.launch import fitness
from handover.model.objects import Pod
from tests.decide.builders import daemon_set, node, pod, table

TAINTED = "waiting for node n1 to lose its startup taint "


@table(
    "given, reason",
    {
        "a Ready node can serve": (node(), None),
        "a node that is not Ready is awaited": (node("False"), "waiting for node n1 to be Ready"),
        "a silent node is awaited": (node("Unknown"), "waiting for node n1 to be Ready"),
        "a taint that is there to stay holds nothing": (node(taint="dedicated"), None),
    },
)
def test_unreadiness(given, reason):
    assert fitness.unreadiness(given) == reason


@table(
    "key",
    {
        "the cloud provider's": "node.cloudprovider.kubernetes.io/uninitialized",
        "the network's": "node.kubernetes.io/network-unavailable",
        "Kubernetes' own": "node.kubernetes.io/not-ready",
        "a readiness rule's": "readiness.k8s.io/network",
        "a driver's": "ebs.csi.aws.com/agent-not-ready",
        "one declared to Cluster Autoscaler": "startup-taint.cluster-autoscaler.kubernetes.io/warm",
    },
)
def test_a_startup_taint_holds_a_ready_node(key):
    assert fitness.unreadiness(node(taint=key)) == TAINTED + key


@table(
    "named, holds",
    {
        "by its key": ("example.com/warm", True),
        "by its prefix": ("example.com/", True),
        "but not by a part of its key": ("example.com/w", False),
        "nor by a domain without the slash": ("example.com", False),
    },
)
def test_a_startup_taint_can_be_named(named, holds):
    assert bool(fitness.unreadiness(node(taint="example.com/warm"), (named,))) is holds


def pinned(name):
    return {"match_fields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}


@table(
    "meant_for, conditions, refused",
    {
        "the scheduler has said no": ("n1", [{"type": "PodScheduled", "status": "False"}], True),
        "it has not looked yet": ("n1", [], False),
        "the pod is another node's": ("n2", [{"type": "PodScheduled", "status": "False"}], False),
    },
)
def test_an_unplaced_pod_is_found_by_its_affinity(meant_for, conditions, refused):
    unplaced = Pod(name="agent-1", spec={"node_terms": [pinned(meant_for)]}, conditions=conditions)
    assert fitness.is_refused_by(node(), unplaced) is refused


def agent(**fields):
    return pod("agent-1", owner="DaemonSet", **fields)


@table(
    "template, given, pods, lags",
    {
        "a Ready pod is enough": ({}, node(), [agent()], False),
        "an unready pod lags": ({}, node(), [agent(ready=False)], True),
        "a pod that is yet to be made lags": ({}, node(), [], True),
        "a stopping pod does not count": ({}, node(), [agent(deletion_due=1030)], True),
        "nor does another namespace's": ({}, node(), [agent(namespace="other")], True),
        "nor does a namesake ReplicaSet's": ({}, node(), [pod("agent-1")], True),
        "one for other nodes is not awaited": (
            {"node_selector": {"gpu": "yes"}},
            node(),
            [],
            False,
        ),
        "nor is one that a taint keeps off": ({}, node(taint="dedicated"), [], False),
        "nor one that names another node": ({"node_name": "n2"}, node(), [], False),
        "one that names this node is": ({"node_name": "n1"}, node(), [], True),
        "an empty affinity term matches no node": ({"node_terms": [{}]}, node(), [], False),
        "but another term may": ({"node_terms": [{}, pinned("n1")]}, node(), [], True),
        "a cordon keeps none off": ({}, node(taint="node.kubernetes.io/unschedulable"), [], True),
    },
)
def test_a_daemon_set_lags(template, given, pods, lags):
    assert fitness.is_lagging(daemon_set(**template), given, tuple(pods)) is lags
