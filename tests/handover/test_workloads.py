"""Which workload a pod belongs to, and the selector that finds the rest of it."""

from handover.kube import workloads
from handover.kube.api import Answer
from handover.kube.cluster import Cluster
from handover.model.objects import Pod
from tests.decide.builders import table

HASH, ARGO_HASH = {"pod-template-hash": "abc"}, {"rollouts-pod-template-hash": "abc"}


class Owners:
    def __init__(self, **selectors):
        self.selectors, self.reads = selectors, 0

    def request(self, method, path, query=None, body=None):
        self.reads += 1
        *_, resource, name = path.split("/")
        selector = {"matchLabels": self.selectors[resource]}
        return Answer(200, {"metadata": {"name": name}, "spec": {"selector": selector}})


def pod(labels, kind="ReplicaSet", owner="api-abc"):
    owners = [{"kind": kind, "name": owner, "controller": True}]
    return Pod(name="api-1", namespace="shop", labels=labels, owners=owners)


def test_a_rollout_is_one_workload_whose_wishes_cannot_be_read():
    cluster = Cluster(Owners(replicasets={"service": "api"} | ARGO_HASH))
    stable = pod({"service": "api"} | ARGO_HASH)

    assert workloads.lineage(stable) == ("Rollout", "shop", "api")
    assert workloads.replicas(cluster, workloads.lineage(stable)) is None
    assert str(workloads.selector_of(cluster, stable)) == "service=api"


def test_a_selector_is_read_again_only_if_its_owner_was_made_anew():
    cluster = Cluster(owners := Owners(deployments={"service": "api"}))
    for _ in range(2):
        assert str(workloads.selector_of(cluster, pod({"service": "api"} | HASH))) == "service=api"
    assert owners.reads == 1

    owners.selectors["deployments"] = {"tier": "api"}
    assert str(workloads.selector_of(cluster, pod({"tier": "api"} | HASH))) == "tier=api"


@table(
    "labels, expected",
    {
        "a label names the owner": ({"db/cluster": "orders", "role": "rw"}, "db/cluster=orders"),
        "or the application": ({"app": "postgres", "index": "1"}, "app=postgres"),
        "any other may differ in value": ({"db/role": "rw", "db/shard": "1"}, "db/shard"),
    },
)
def test_the_selector_of_an_operators_pods(labels, expected):
    member = pod(labels, "Database", "orders")
    assert str(workloads.selector_of(Cluster(Owners()), member)) == expected


def test_a_twin_need_not_have_the_labels_that_binding_adds():
    bound = {"topology.kubernetes.io/zone": "a", "topology.kubernetes.io/region": "eu-west-1"}
    assert workloads.twin_selector(pod(HASH | bound)).match_labels == HASH
