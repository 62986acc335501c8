"""Handover's Kubernetes adapter, and its drain, against what the real API server does."""

import asyncio
import time

import boto3
import pytest

from handover import rbac
from handover.aws.eks import Endpoint, Tokens
from handover.decide.departure import evictions
from handover.decide.timing import Timing
from handover.decide.verdicts import Disposition
from handover.errors import ClusterUnavailable
from handover.kube.api import EksKube
from handover.kube.cluster import Cluster
from handover.model.action import Outcome
from handover.model.objects import Node, Pod
from handover.names import EVICT_LAST_ANNOTATION, SURGE_ANNOTATION
from handover_lab import scenarios
from handover_lab.aws.elb import Group
from handover_lab.aws.iam import Role
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting
from handover_lab.install import install
from handover_lab.processes import until
from tests.decide import builders


async def as_worker(lab, surge=False):
    await lab.admin.create(*rbac.manifests(surge=surge))
    role = lab.iam.add(Role("worker", cluster_groups=[rbac.DEFAULT_NAME]))
    tokens = Tokens(boto3.Session(role.key, role.secret), "shop", lambda: 0)
    return Cluster(
        EksKube(lambda: Endpoint(lab.plane.url, lab.plane.certificate, "API"), tokens)
    ), tokens


async def test_every_answer_of_the_eviction_api(lab):
    await lab.start_nodes(1)
    cluster, tokens = await as_worker(lab)
    await lab.run(
        *(manifests.deployment(name, 1) for name in ("free", "guarded", "twice")),
        manifests.budget("guarded", minAvailable=1),
        manifests.budget("twice", "one", minAvailable=0),
        manifests.budget("twice", "two", minAvailable=0),
    )
    free, guarded, twice = (
        Pod.model_validate(lab.ready_pods(n)[0]) for n in ("free", "guarded", "twice")
    )

    def evict(pod, **options):
        return asyncio.to_thread(cluster.evict, pod, **options)

    async def is_deleted(pod):
        return is_deleting(await lab.admin.get("pods", pod.name))

    async def counted():
        return (await lab.admin.get("poddisruptionbudgets", "guarded"))["status"]["currentHealthy"]

    await until(counted, "the budget's status")
    assert (
        await evict(guarded)
        == "waiting for PodDisruptionBudget default/guarded: needs 1 healthy, has 1"
    )
    assert (
        await evict(twice)
        == f"blocked by pod {twice}: it is under more than one PodDisruptionBudget"
    )
    assert await evict(free.model_copy(update={"name": "missing"})) is None
    assert await evict(free.model_copy(update={"uid": "another-pods-uid"})) is None
    assert await evict(free, dry_run=True) is None
    assert not await is_deleted(free)

    tokens._token = "k8s-aws-v1.expired"
    assert await evict(free) is None
    assert await is_deleted(free)

    unprocessed = {"status": {"observedGeneration": 0}}

    async def meets_an_unprocessed_budget():
        await lab.admin.patch("poddisruptionbudgets", "guarded/status", unprocessed)
        return "default/guarded: is still being processed" in await evict(guarded)

    # The controller puts the status right within moments, so keep it busy undoing ours.
    spoilers = [lab.tasks.start(keep_patching(lab, unprocessed)) for _ in range(4)]
    await until(meets_an_unprocessed_budget, "a budget that is not yet processed")
    for spoiler in spoilers:
        spoiler.cancel()

    doomed = f"doomed-{free.uid[:8]}"
    lingering = {"name": doomed, "finalizers": ["example.com/keep"]}
    await lab.admin.create({"kind": "Namespace", "metadata": lingering})
    await lab.admin.request("DELETE", f"/api/v1/namespaces/{doomed}")

    async def is_refused_for_its_namespace():
        refusal = await evict(free.model_copy(update={"namespace": doomed}))
        return f"waiting for namespace {doomed}, which is being deleted" in (refusal or "")

    await until(is_refused_for_its_namespace, "the namespace's refusal")
    with pytest.raises(ClusterUnavailable, match="403"):
        await asyncio.to_thread(cluster.surge, guarded)


async def keep_patching(lab, status):
    for _ in range(5000):
        await lab.admin.patch("poddisruptionbudgets", "guarded/status", status)


async def test_a_pod_that_a_finalizer_keeps_is_finished_and_one_without_a_kubelet_is_left(lab):
    (machine,) = await lab.start_nodes(1)
    cluster, _ = await as_worker(lab)
    kept, stuck = (
        manifests.pod(name, pre_stop=0, terminationGracePeriodSeconds=3000)
        for name in ("kept", "stuck")
    )
    kept["metadata"]["finalizers"] = ["example.com/keep"]
    await lab.run(kept, stuck)

    async def evict(name):
        pod = Pod.model_validate(await lab.admin.get("pods", name))
        await asyncio.to_thread(cluster.evict, pod)

    async def kubelet_is_done():
        return (await lab.admin.get("pods", "kept"))["metadata"]["deletionGracePeriodSeconds"] == 0

    await evict("kept")
    await until(kubelet_is_done, "the kubelet's own delete")
    machine.stop_kubelet()
    await machine.report("Unknown")
    node = await asyncio.to_thread(cluster.get, Node, "nodes", machine.name)
    evicted_at = time.time()
    await evict("stuck")
    facts = evictions.PodsOnNode(node, tuple(await asyncio.to_thread(cluster.pods_on, node)))

    def verdicts(after):
        timing = Timing(builders.termination(), builders.settings(), evicted_at + after)
        judged = evictions.judge(facts, timing)
        return {each.pod.name: (each.disposition, each.reason) for each in judged}

    assert verdicts(after=0)["kept"][0] is Disposition.STAYS
    assert verdicts(after=55)["stuck"][0] is Disposition.STOPPING
    assert verdicts(after=70)["stuck"] == (
        Disposition.LEFT_BEHIND,
        "pod default/stuck is left behind: its kubelet has not let it go",
    )


async def test_each_kind_of_pod_leaves_in_its_turn(lab):
    host_port = manifests.pod("host-port")
    host_port["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    (node,) = await lab.start_nodes(1)
    here = {"nodeName": node.name}
    finished = manifests.pod("finished", **here)
    await lab.run(
        host_port,
        finished,
        manifests.pod("bare", **here),
        manifests.pod("host-network", hostNetwork=True),
        manifests.pod("asked", annotations={EVICT_LAST_ANNOTATION: "true"}),
        manifests.pod("mirror", annotations={"kubernetes.io/config.mirror": "x"}, **here),
        manifests.daemon_set("daemon"),
        manifests.deployment("web", 1),
        manifests.service("web", 30080),
    )
    group = await lab.add_balancer(Group("web", delay=4), "provider", "web")
    await lab.balanced()
    await lab.admin.patch("pods", "finished/status", {"status": {"phase": "Succeeded"}})
    handover = await install(lab)
    evicted_at = {}

    def watch():
        for pod in filter(is_deleting, lab.pods.all()):
            evicted_at.setdefault(pod["metadata"]["labels"]["app"], lab.elb.clock())

    lab.pods.listeners.append(watch)
    lab.terminate(node, shrink=True)
    await until(lambda: "to drain" in handover.reason(node.instance_id), "the drain")
    await lab.admin.create(manifests.pod("late", **here))
    await lab.settled()

    (action,) = handover.actions()
    (target,) = group.targets.values()
    drained_at = target.deregistered_at + group.delay
    assert {app for app, at in evicted_at.items() if at < drained_at} == {"bare", "web", "late"}
    assert {app for app, at in evicted_at.items() if at >= drained_at} == {
        "host-port",
        "host-network",
        "asked",
    }
    assert "pod default/bare has no controller, so nothing will replace it" in action.warnings


async def test_surge_works_under_each_kind_of_budget_and_refuses_a_single_node_volume(lab):
    budgets = {
        "none": None,
        "min1": {"minAvailable": 1},
        "max0": {"maxUnavailable": 0},
        "max1": {"maxUnavailable": 1},
    }
    surging = {"annotations": {SURGE_ANNOTATION: "true"}}
    crowded = await scenarios.crowd(
        lab,
        *manifests.disk("disk"),
        *(manifests.deployment(name, 1, **surging) for name in budgets),
        *(manifests.budget(name, **rule) for name, rule in budgets.items() if rule),
        manifests.deployment("disk", 1, volumes=manifests.mounts("disk"), **surging),
    )
    handover = await install(lab)
    gaps = set()
    lab.pods.listeners.append(
        lambda: gaps.update(name for name in budgets if not lab.ready_pods(name))
    )
    lab.terminate(crowded, shrink=True)
    await lab.settled()
    await until(lambda: not handover.actions()[0].is_open, "the action to close")

    (action,) = handover.actions()
    assert (action.outcome, gaps) == (Outcome.DRAINED, set())
    assert {
        deployment["spec"]["replicas"] for deployment in await lab.admin.items("deployments")
    } == {1}
    assert any("claim default/disk is ReadWriteOnce" in warning for warning in action.warnings)
