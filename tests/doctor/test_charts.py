"""Clusters that need more proof than "a request failed" or "it stalled", and advice that fits."""

import pytest

from handover.kube.api import Answer
from handover.names import IGNORE_CHECKS
from handover_lab.cluster import manifests
from tests.cli.simulated import Simulated, handover
from tests.doctor import charts
from tests.doctor.cluster import DoctorCluster
from tests.doctor.test_verdicts import WHOLE_GROUP, break_a_pod, container, web
from tests.simulation.workloads import (
    HOSTNAME_LABEL,
    App,
    Rollout,
    StatefulSet,
    spread_over_hosts,
)


def findings(world, **options):
    return {each["check"]: each for each in handover(world, "doctor --json", **options).json}


def said(world, **options):
    pairs = ((each["severity"], check) for check, each in findings(world, **options).items())
    return {pair for pair in pairs if pair[0] != "note"}


def fewest_serving(world, *names):
    """Of each app, at any moment of a refresh that does not stall."""
    counts = []
    world.meddlers.append(lambda: counts.append([*map(world.cluster.count_serving, names)]))
    assert not world.refresh_under_requests()[1]
    return [min(of_app) for of_app in zip(*counts, strict=True)]


def add_service(world, app, **spec):
    service = manifests.service(app, 0)
    service["spec"] |= {"type": "ClusterIP"} | spec
    world._list("services", service)
    return service


def test_the_last_pod_beside_a_crashing_one_is_kept_unless_the_deadline_may_take_it():
    for policy, also in (("hold", set()), ("terminate", {("loses traffic", "single-replica")})):
        world = DoctorCluster([web()], {"web": "cluster"}, on_drain_timeout=policy)
        break_a_pod(world)

        assert said(world) == {("stalls", "last-pod-held")} | also
        assert world.refresh_under_requests()[0] is bool(also)


def test_a_standby_holds_no_drain():
    world = DoctorCluster([web(elects_leader=True)], {})
    world.run(700)

    assert said(world) == set()
    assert "single-replica" in findings(world)


def test_a_crash_loop_is_seen_although_the_pod_was_ready_between_two_crashes():
    world = DoctorCluster([web(3, min_available=2)], {})
    break_a_pod(world)
    for pod in world.cluster.pods_of("web"):
        pod["status"]["conditions"][0]["lastTransitionTime"] = int(world.now) - 60

    assert said(world) == {("stalls", "exhausted-budget")}


def test_a_spread_that_honours_taints_is_sound():
    spec = spread_over_hosts("web")
    spec["topologySpreadConstraints"][0]["nodeTaintsPolicy"] = "Honor"

    assert "host-spread" not in findings(DoctorCluster([web(12, min_available=11, spec=spec)], {}))


def on_local_volumes(**options):
    world = DoctorCluster([StatefulSet("db", 3, min_available=2, has_volume=True, **options)], {})
    world.run(30)
    hosts = {
        pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in world.cluster.serving("db")
    }
    for name, host in hosts.items():
        rule = {"key": HOSTNAME_LABEL, "operator": "In", "values": [host]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
        world.cluster.storage.volumes[name]["spec"]["nodeAffinity"] = affinity
    return world, set(hosts.values())


def test_local_volumes_stop_a_refresh_that_would_destroy_them():
    world, hosts = on_local_volumes()
    examined, refused = handover(world, "doctor"), handover(world, "refresh workers --yes")

    assert (examined.code, examined.out.splitlines()[0]) == (1, "A refresh would destroy data.")
    assert said(world) == {("loses data", "local-volume")}
    assert "The refresh would destroy data" in refused.err
    assert not world.group.refreshes
    world.refresh_under_requests()
    assert len(hosts) == 3
    assert hosts <= set(world.cluster.nodes)


def test_a_local_volume_counts_while_no_pod_uses_it():
    world, _ = on_local_volumes()
    world.cluster.scale("db", 0)
    world.run(30)

    assert findings(world)["local-volume"]["subject"].startswith("PersistentVolumeClaim shop/db-")


def test_a_workload_that_can_lose_its_volumes_may_say_so():
    world, _ = on_local_volumes(metadata={"annotations": {IGNORE_CHECKS: "local-volume"}})

    assert said(world) == set()


def test_volumes_that_may_not_be_read_are_in_doubt_and_ebs_volumes_are_not():
    class Restricted(Simulated):
        def request(self, method, path, query=None, body=None):
            if path.endswith("/persistentvolumes"):
                return Answer(403, {"reason": "Forbidden"})
            return super().request(method, path, query, body)

    world = DoctorCluster([StatefulSet("db", 3, min_available=2, has_volume=True)], {})
    world.run(30)

    assert said(world) == set()
    assert said(world, connection=Restricted(world)) == {("cannot tell", "unread")}


@pytest.mark.parametrize(
    ("nodes", "whole_group", "min_available"),
    [(2, False, 0), (3, True, 0), (2, False, 2), (3, False, 0)],
    ids=["two on a node", "two in a batch", "under a budget", "one at a time"],
)
def test_three_voters_keep_their_quorum(nodes, whole_group, min_available):
    world = DoctorCluster([StatefulSet("raft", 3, min_available=min_available)], {}, nodes=nodes)
    world.run(30)
    if whole_group:
        WHOLE_GROUP(world)

    assert said(world) == set()
    assert fewest_serving(world, "raft")[0] >= 2


def test_the_verdict_counts_the_services_that_go_down():
    inner = [charts.Recreated("cart", 1), charts.Recreated("webhook", 1), App("search", 1)]
    world = DoctorCluster([web(), *inner], {"web": "cluster"})
    for app in inner:
        add_service(world, app.name)
    examined = handover(world, "doctor")

    assert examined.out.splitlines()[0] == (
        "A refresh would take 2 Service(s) down while a pod moves: shop/cart; shop/webhook."
    )
    assert said(world) == {("cannot tell", "single-replica")}
    assert fewest_serving(world, "cart", "webhook", "search") == [0, 0, 1]


def test_every_pod_needs_the_clusters_dns():
    world = DoctorCluster([charts.Recreated("coredns", 1)], {})
    add_service(world, "coredns")["metadata"]["labels"] = {"k8s-app": "kube-dns"}

    assert said(world) == {("loses traffic", "single-replica")}
    assert "take 1 Service(s) down" in handover(world, "doctor").out
    assert fewest_serving(world, "coredns") == [0]


def bind_in_another_account(world):
    add_service(world, "web")
    arn = "arn:aws:elasticloadbalancing:eu-west-1:210987654321:targetgroup/web/1"
    binding = manifests.binding("web", arn, "web", {})
    binding["spec"]["iamRoleArnToAssume"] = "arn:aws:iam::210987654321:role/targets"
    world._list("targetgroupbindings", binding)


def use_auto_mode(world):
    add_service(world, "web", type="LoadBalancer", loadBalancerClass="eks.amazonaws.com/nlb")


@pytest.mark.parametrize("expose", [bind_in_another_account, use_auto_mode])
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_balancer_that_cannot_be_read_still_exposes_its_pods(expose, replicas):
    world = DoctorCluster([web(replicas, kind=charts.Recreated)], {})
    expose(world)
    down = {("loses traffic", "single-replica")} if replicas == 1 else set()

    assert said(world) == {("cannot tell", "unread-balancer")} | down
    assert fewest_serving(world, "web") == [replicas - 1]


def test_longhorn_is_one_doubt_and_is_not_told_to_finish():
    managers = [charts.InstanceManager(f"manager-{n}", 1, min_available=1) for n in range(3)]
    world = DoctorCluster(managers, {})
    charts.run_longhorn(world)
    examined = handover(world, "doctor --json").json

    assert [(f["severity"], f["check"]) for f in examined if f["severity"] != "note"] == [
        ("cannot tell", "longhorn")
    ]
    assert not any("let-finish" in each["fix"] for each in examined)
    assert world.refresh_under_requests() == (False, False)


@pytest.mark.parametrize(
    ("app", "is_told"),
    [
        (StatefulSet("redis", 1, has_volume=True), False),
        (Rollout("grafana", 1, spec={"volumes": [{"name": "storage", "emptyDir": {}}]}), False),
        (Rollout("api", 1), True),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_only_what_keeps_no_data_is_told_to_run_two(app, is_told):
    assert ("Run two" in findings(DoctorCluster([app], {}))["single-replica"]["fix"]) is is_told


def test_requests_for_the_whole_pod_count():
    world = DoctorCluster([web(spec={"resources": {"requests": {"cpu": "1"}}})], {})

    assert findings(world) == {}


def test_openkruises_stateful_set_is_not_the_built_in_one_of_the_same_name():
    world = DoctorCluster([charts.KruiseStatefulSet("db", 1)], {})
    world.cluster.apps["db"].manifest = StatefulSet("db", 5).manifest

    assert findings(world)["single-replica"]["subject"] == "StatefulSet.apps.kruise.io shop/db"


@pytest.mark.parametrize(
    ("warmup", "flags", "is_noted"),
    [
        (900, [], True),
        (300, [], False),
        (300, ["--scale-down-unneeded-time=2m30s"], True),
        (900, ["--scale-down-enabled=false"], False),
    ],
)
def test_a_warmup_that_outlasts_cluster_autoscalers_patience(warmup, flags, is_noted):
    spec = {"containers": [container(image="cluster-autoscaler", args=flags)]}
    world = DoctorCluster([App("scaler", 2, spec=spec)], {})
    world.group.warmup_seconds = warmup

    assert ("unneeded" in handover(world, "doctor --verbose").out) is is_noted


def test_a_target_group_that_the_narrow_grant_shuts_out_is_named():
    world = DoctorCluster([web(), App("api", 2)], {"web": "attached", "api": "cluster"})

    def shut_out(command):
        listed = handover(world, command).json
        return [each["subject"] for each in listed if each["check"] == "untagged-balancer"]

    assert shut_out("doctor --json") == []
    assert shut_out("doctor --json --tagged-writes-only") == ["target group web"]
    world.settings = world.settings.overridden({"tagged_writes_only": True})
    assert ("stalls", "untagged-balancer") in said(world)
    world.gates[0].tags["kubernetes.io/cluster/shop"] = "shared"
    assert shut_out("doctor --json") == []
