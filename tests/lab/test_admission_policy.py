"""What the real API server lets Handover's identity change, under the printed RBAC and policy."""

import asyncio
import json
from base64 import b64encode
from contextlib import asynccontextmanager

import aiohttp
import boto3
import yaml

from handover import names, rbac
from handover.aws.eks import Endpoint, Tokens
from handover.decide.departure import marks
from handover.kube.api import EksKube
from handover.kube.cluster import Cluster
from handover.model.controllers import DisruptionBudget
from handover.model.objects import Node, Pod
from handover_lab.aws.iam import Role
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting, is_ready, url_of
from handover_lab.processes import until
from tests.commands import handover
from tests.lab.webhooks import webhook

HASH, STORED_HASH = names.TEMPLATE_HASH_LABEL, names.SURGED_HASH_ANNOTATION
UNREADY = {
    "type": "Ready",
    "status": "False",
    "reason": "NodeHandover",
    "message": "Its node is leaving.",
    "lastTransitionTime": "2030-01-01T00:00:00Z",
}
GATE = {"type": "example.com/gate", "status": "False"}


def labels(values):
    return {"metadata": {"labels": values}}


def annotations(values):
    return {"metadata": {"annotations": values}}


def conditions(*given):
    return {"status": {"conditions": given}}


OWNER = {"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "other"}
# Each patch, and what its refusal names.
TO_ANY_OBJECT = [
    (labels({"team": "other"}), "label team"),
    (labels({"node-handover.example.com/a": "b"}), "label node-handover.example.com/a"),
    (annotations({"example.com/note": "x"}), "annotation example.com/note"),
    ({"metadata": {"finalizers": ["example.com/keep"]}}, "metadata.finalizers"),
]
TO_A_NODE = [
    ({"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}}, "spec.taints"),
    ({"spec": {"podCIDR": "10.1.0.0/24"}}, "spec.podCIDR"),
    (labels({"kubernetes.io/hostname": None}), "label kubernetes.io/hostname"),
    ({"spec": {"unschedulable": True}} | labels({"team": "other"}), "label team"),
    ({"metadata": {"ownerReferences": [OWNER]}}, "metadata.ownerReferences"),
]
TO_A_POD = [
    ({"spec": {"activeDeadlineSeconds": 1}}, "spec.activeDeadlineSeconds"),
    (labels({"app": "other"}), "label app"),
    (labels({"app": None}), "label app"),
    (annotations({names.SURGE_ANNOTATION: "true"}), f"annotation {names.SURGE_ANNOTATION}"),
    ({"metadata": {"ownerReferences": None}}, "metadata.ownerReferences"),
    (labels({HASH: "other"}), "may only move"),
    (labels({HASH: None}), "may only move"),
    ({"metadata": {"labels": {HASH: None}, "annotations": {STORED_HASH: "x"}}}, "may only move"),
]
TO_A_SURGED_POD = [
    (labels({HASH: "other"}), "may only move"),
    (annotations({STORED_HASH: "other"}), "may only move"),
]
TO_A_STATUS = [
    ({"status": {"podIP": "127.9.9.9", "podIPs": None}}, "status.podIP"),
    ({"status": {"phase": "Failed"}}, "status.phase"),
    (conditions(UNREADY) | labels({"app": "other"}), "label app"),
    (labels({HASH: None}), f"label {HASH}"),
    (conditions(UNREADY, GATE | {"status": "True"}), "only set Ready"),
    (conditions(UNREADY, GATE | {"$patch": "delete"}), "only set Ready"),
    (conditions({"type": "Ready", "$patch": "delete"}), "only set Ready"),
    (conditions({"type": "Ready", "status": "Unknown"}), "only set Ready"),
]


class Worker:
    """The product's own adapter, and patches that the product would never send."""

    def __init__(self, lab, session):
        role = lab.iam.add(Role("worker", cluster_groups=[rbac.DEFAULT_NAME]))
        self.tokens = Tokens(boto3.Session(role.key, role.secret), "shop", lambda: 0)
        endpoint = Endpoint(lab.plane.url, lab.plane.certificate, "API")
        self.cluster, self.session = Cluster(EksKube(lambda: endpoint, self.tokens)), session

    async def refusal(self, resource, name, patch, query="?dryRun=All"):
        headers = {
            "Authorization": f"Bearer {self.tokens.get()}",
            "Content-Type": "application/strategic-merge-patch+json",
        }
        url = url_of(resource, name) + query
        async with self.session.patch(url, data=json.dumps(patch), headers=headers) as answer:
            return "" if answer.ok else f"{answer.status} {(await answer.json())['message']}"

    async def assert_refused(self, resource, name, cases):
        for patch, named in cases:
            refusal = await self.refusal(resource, name, patch)
            assert refusal.startswith("403"), (patch, refusal)
            assert named in refusal


@asynccontextmanager
async def confined(lab, node):
    await lab.admin.create(*yaml.safe_load_all((await handover(None, "rbac")).out))
    connector = aiohttp.TCPConnector(ssl=lab.plane.tls())
    async with aiohttp.ClientSession(lab.plane.url, connector=connector) as session:
        worker = Worker(lab, session)

        async def is_enforced():
            return "Handover may not" in await worker.refusal("nodes", node, labels({"a": "b"}))

        await until(is_enforced, "the policy to be enforced")
        yield worker


async def assert_warns_once(lab, worker, view, resource, name):
    stored = await lab.admin.get(resource, name)
    target = view.model_validate(stored)
    for _ in range(2):
        event, own = (target, "HandoverBlocked", "Mend it.", 0), f"node-handover.{target.uid}.1"
        await asyncio.to_thread(worker.cluster.post_event, *event, kind="Warning", name=own)

    # These are the fields by which `kubectl describe` looks for Events.
    about = {"kind": stored["kind"], "name": name, "namespace": target.namespace, "uid": target.uid}
    ours = [e for e in await lab.admin.items("events") if e["reason"] == "HandoverBlocked"]
    (found,) = (event for event in ours if about.items() <= event["involvedObject"].items())
    assert found["metadata"]["namespace"] == target.namespace


async def test_handover_can_mark_a_node_and_change_nothing_else_of_it(lab):
    (machine,) = await lab.start_nodes(1)
    machine.stop_kubelet()
    await lab.admin.patch("nodes", machine.name, labels({names.EXCLUSION_LABEL: "false"}))

    async with confined(lab, machine.name) as worker:
        await worker.assert_refused("nodes", machine.name, TO_ANY_OBJECT + TO_A_NODE)

        async def apply(mark):
            node = Node.model_validate(await lab.admin.get("nodes", machine.name))
            (change,) = mark(node)
            await asyncio.to_thread(worker.cluster.patch, "nodes", node, change.patch)

        await apply(marks.exclude)
        await apply(marks.cordon)
        # The controller's own change of the node is not held to the policy.
        await until(lambda: lab.nodes.named(machine.name)["spec"].get("taints"), "the taint")
        noted = annotations({names.WAITING_ANNOTATION: "waiting for pod default/web to stop"})
        assert await worker.refusal("nodes", machine.name, noted, query="") == ""
        await apply(marks.clear)
        event = Node(name=machine.name), "Drained", "", 0
        await asyncio.to_thread(worker.cluster.post_event, *event, kind="Normal")

    node = await lab.admin.get("nodes", machine.name)
    assert node["metadata"]["labels"][names.EXCLUSION_LABEL] == "false"
    assert "unschedulable" not in node["spec"]
    assert names.WAITING_ANNOTATION not in node["metadata"].get("annotations", {})


async def test_handover_can_surge_cut_off_and_remove_a_pod_and_change_nothing_else_of_it(lab):
    (machine,) = await lab.start_nodes(1)
    await lab.run(manifests.deployment("web", 1), manifests.deployment("api", 2))
    await lab.admin.create(manifests.budget("web", maxUnavailable=1))
    (web,), (evicted, deleted) = lab.ready_pods("web"), lab.ready_pods("api")
    machine.stop_kubelet()
    name, status = web["metadata"]["name"], f"{evicted['metadata']['name']}/status"
    await lab.admin.patch("pods", status, conditions(GATE, *evicted["status"]["conditions"]))
    image = {"spec": {"containers": [web["spec"]["containers"][0] | {"image": "other"}]}}

    async def now(pod):
        return await lab.admin.get("pods", pod["metadata"]["name"])

    async def call(method, pod, *arguments):
        return await asyncio.to_thread(method, Pod.model_validate(await now(pod)), *arguments)

    async def is_orphaned():
        return "ownerReferences" not in (await now(web))["metadata"]

    async with confined(lab, machine.name) as worker:
        await worker.assert_refused(
            "pods", name, [(image, "spec.containers"), *TO_ANY_OBJECT, *TO_A_POD]
        )
        await call(worker.cluster.surge, web)
        await until(is_orphaned, "the ReplicaSet to let go")
        await worker.assert_refused("pods", name, TO_A_SURGED_POD)
        await call(worker.cluster.undo_surge, web)
        assert (await now(web))["metadata"]["labels"] == web["metadata"]["labels"]

        await assert_warns_once(lab, worker, Pod, "pods", name)
        await assert_warns_once(lab, worker, DisruptionBudget, "poddisruptionbudgets", "web")

        await worker.assert_refused("pods", status, TO_ANY_OBJECT + TO_A_STATUS)
        assert await worker.refusal("pods", status, conditions(UNREADY), query="") == ""
        assert not is_ready(await now(evicted))
        ready = conditions(UNREADY | {"status": "True"})
        await worker.assert_refused("pods", status, [(ready, "only set Ready")])

        assert await call(worker.cluster.evict, evicted) is None
        assert await call(worker.cluster.delete, deleted, 30) is None
        assert [is_deleting(await now(pod)) for pod in (evicted, deleted)] == [True, True]


async def test_a_mutating_webhook_stands_in_the_way_only_if_it_changes_something(lab, tmp_path):
    (machine,) = await lab.start_nodes(1)
    stamp = json.dumps([{"op": "add", "path": "/metadata/labels/team", "value": "shop"}])
    answer = {
        "allowed": True,
        "patchType": "JSONPatch",
        "patch": b64encode(stamp.encode()).decode(),
    }
    rule = {"operations": ["UPDATE"], "resources": ["nodes"]}

    async with (
        confined(lab, machine.name) as worker,
        webhook(lab, tmp_path, "Mutating", rule, machine.name, lambda _: answer),
    ):

        def cordon():
            return worker.refusal("nodes", machine.name, {"spec": {"unschedulable": True}})

        refusal = await until(cordon, "the webhook to be called")
        assert "label team. If a mutating webhook made that change, have it skip" in refusal
        await lab.admin.patch("nodes", machine.name, labels({"team": "shop"}))
        assert await cordon() == ""
