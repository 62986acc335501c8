"""The simulated scheduler places pods, and explains itself, as kube-scheduler does."""

import pytest

from tests.simulation.cluster import Cluster
from tests.simulation.pods import set_ready
from tests.simulation.workloads import App, apart, spread_over_hosts, together


def cluster_of(nodes, taints=(), **resources):
    cluster = Cluster(lambda: 0)
    for name in nodes:
        cluster.join(name, "", {}, taints, resources)
        set_ready(cluster.nodes[name], True)
    return cluster


def schedule(cluster, app):
    cluster.add(app)
    cluster.tick()
    return sorted(pod["spec"]["nodeName"] for pod in cluster.pods_of(app.name))


def cordon(cluster, name):
    cluster.change(cluster.nodes[name], {"spec": {"unschedulable": True}})


def why_pending(cluster):
    return cluster.pods_on("")[0]["status"]["conditions"][1]["message"]


def test_a_pod_goes_to_the_emptiest_node_and_away_from_its_siblings():
    cluster = cluster_of("abc")
    schedule(cluster, App("first", 5, pinned_to="a"))
    schedule(cluster, App("second", 2, pinned_to="b"))

    assert schedule(cluster, App("single", 1)) == ["c"]
    assert schedule(cluster, App("triple", 3)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("node", "app", "reason"),
    [
        ({"taints": ["gpu"]}, {}, "node(s) had untolerated taint {gpu: }"),
        (
            {},
            {"spec": {"nodeSelector": {"team": "shop"}}},
            "node(s) didn't match Pod's node affinity/selector",
        ),
        ({"cpu": "1500m"}, {"millicores": 2000}, "Insufficient cpu"),
        ({"pods": "1"}, {}, "Too many pods"),
        ({}, {"spec": apart("api")}, "node(s) didn't match pod anti-affinity rules"),
    ],
)
def test_a_pod_that_fits_nowhere_is_told_why(node, app, reason):
    cluster = cluster_of("ab", **node)
    schedule(cluster, App("api", 3, **app))

    assert why_pending(cluster) == f"0/2 nodes are available: 2 {reason}."


def test_a_pod_cannot_join_its_sibling_on_a_cordoned_node():
    cluster = cluster_of("abcd")
    assert schedule(cluster, App("pair", 2, spec=together("pair"))) == ["a", "a"]
    cordon(cluster, "a")
    schedule(cluster, App("pair", 3, spec=together("pair")))

    assert why_pending(cluster) == (
        "0/4 nodes are available: 1 node(s) were unschedulable, "
        "3 node(s) didn't match pod affinity rules."
    )


def test_a_cordoned_node_counts_for_topology_spread_until_it_has_gone():
    cluster = cluster_of("abc")
    cordon(cluster, "a")

    assert schedule(cluster, api := App("api", 3, spec=spread_over_hosts("api"))) == ["", "b", "c"]
    assert "2 node(s) didn't match pod topology spread constraints" in why_pending(cluster)
    cluster.remove_node("a")
    assert schedule(cluster, api) == ["b", "b", "c"]
