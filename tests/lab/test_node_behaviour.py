"""What Handover counts on in a node. `make test-nodes` asks the same of real ones."""

import asyncio
import time

from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting, is_ready, url_of
from handover_lab.processes import until

UNREADY = {"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "Test"}]}}


async def a_ready_condition_that_another_has_set_is_restored(lab):
    await lab.admin.patch("pods", "marked/status", UNREADY)

    async def readiness():
        conditions = (await lab.admin.get("pods", "marked"))["status"]["conditions"]
        return next(each for each in conditions if each["type"] == "Ready")

    async def is_restored():
        return (await readiness())["status"] == "True"

    await until(is_restored, "the kubelet's next sync", 20)
    assert "reason" not in await readiness()


async def a_deleted_pod_is_ready_through_its_pre_stop_and_then_finished(lab):
    seen = []

    def watch():
        if is_deleting(pod := lab.pods.named("kept")):
            seen.append((pod["status"]["phase"], is_ready(pod)))

    lab.pods.listeners.append(watch)
    await lab.admin.request("DELETE", url_of("pods", "kept"))
    deleted_at = time.time()
    await until(lambda: ("Succeeded", False) in seen, "the pod to finish")

    assert seen[0] == ("Running", True)
    assert time.time() - deleted_at > 2


async def test_the_kubelet_reports_what_a_real_one_does(lab):
    await lab.start_nodes(1)
    kept = manifests.pod("kept", pre_stop=2)
    kept["metadata"]["finalizers"] = ["example.com/keep"]
    await lab.run(manifests.pod("marked"), kept)
    assert [len(lab.ready_pods(app)) for app in ("marked", "kept")] == [1, 1]

    await asyncio.gather(
        a_ready_condition_that_another_has_set_is_restored(lab),
        a_deleted_pod_is_ready_through_its_pre_stop_and_then_finished(lab),
    )


async def test_kube_proxy_still_sends_requests_to_pods_that_have_just_stopped(lab):
    (machine,) = await lab.start_nodes(1)
    web = manifests.deployment("web", 5, pre_stop=0)
    await lab.run(web, manifests.cluster_ip_service("web"))
    await lab.add_caller("web", machine)

    async with lab.traffic() as traffic:
        await until(lambda: traffic.sent > 250, "kube-proxy to know of every pod")
        stopped_at = time.time()
        for pod in lab.ready_pods("web")[1:]:
            await lab.admin.request("DELETE", url_of("pods", pod["metadata"]["name"]))
            await asyncio.sleep(0.3)
        await until(lambda: any(each.at > stopped_at for each in traffic.failures), "a failure", 10)
