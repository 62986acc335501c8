"""Drains in an untidy cluster. A lab is costly, so they share one, each on its own node."""

import asyncio
import json
import time
from base64 import b64encode
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from handover.model.action import Outcome
from handover.names import KEEP_LAST_ANNOTATION
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting, url_of
from handover_lab.cluster.machine import Machine
from handover_lab.install import Installed, install
from handover_lab.lab import Lab
from handover_lab.processes import until
from tests.lab.webhooks import webhook


@dataclass
class Drain:
    lab: Lab
    handover: Installed
    machine: Machine
    spare: Machine  # This node never leaves.
    folder: Path

    @property
    def here(self):
        return {"nodeSelector": {"kubernetes.io/hostname": self.machine.name}}

    def pods(self):
        pods = (p for p in self.lab.pods.all() if p["spec"].get("nodeName") == self.machine.name)
        return {pod["metadata"]["labels"]["app"]: pod for pod in pods}

    async def run(self, app, **options):
        await self.lab.run(manifests.pod(app, **self.here, **options))

    def begin(self):
        self.lab.terminate(self.machine, shrink=True)

    async def waits_for(self, text):
        """Reads the log: so many readers of the table would starve the workers."""

        def is_said():
            logs = self.lab.serverless.logs
            ours = (entry for entry in logs if entry.get("instance_id") == self.machine.instance_id)
            return any(text in entry["message"] for entry in ours)

        await until(is_said, text)

    async def ends(self, leaving=()):
        """The action, once its hook has been answered with only these pods on the node."""
        instance_id, hooks = self.machine.instance_id, self.lab.autoscaling.actions
        await until(
            lambda: any(hook.result for hook in hooks if hook.instance_id == instance_id),
            f"the drain of {self.machine.name}",
        )
        (action,) = self.handover.actions(instance_id)
        assert (action.outcome, action.node) == (Outcome.DRAINED, self.machine.name)
        assert set(self.pods()) <= set(leaving)
        return action


async def another_deployments_pods_are_no_siblings(drain):
    lab, pool = drain.lab, {"pool": "web"}
    web = manifests.deployment(
        "web", 2, nodeSelector=pool, annotations={manifests.START_SECONDS: "3"}
    )
    worker = manifests.deployment("worker", 2, nodeName=drain.spare.name)
    service = manifests.service("web", 30080)
    serving, working = ({"app": "web", "component": component} for component in ("http", "worker"))
    web["spec"]["template"]["metadata"]["labels"] = service["spec"]["selector"] = serving
    worker["spec"]["template"]["metadata"]["labels"] = working
    worker["spec"]["selector"]["matchLabels"] = working
    await lab.admin.patch("nodes", drain.machine.name, {"metadata": {"labels": pool}})
    await lab.admin.create(web, worker, service)
    await lab.serving("web", 4)
    await lab.admin.patch("nodes", drain.spare.name, {"metadata": {"labels": pool}})
    group = await lab.add_balancer(Group("web"), "controller", "web", pool)
    await until(lambda: len(lab.elb.routable(group)) == 2, "both targets")

    async with lab.traffic(group, rate=40) as traffic:
        drain.begin()
        await drain.ends()
        await asyncio.sleep(1)

    assert traffic.sent > 100
    assert traffic.failures == []


async def a_node_without_a_provider_id_is_found_by_its_name(drain):
    assert "providerID" not in drain.lab.nodes.named(drain.machine.name)["spec"]
    await drain.run("nameless")
    drain.begin()
    await drain.ends()


async def a_job_that_asks_to_finish_does(drain):
    lab = drain.lab
    asks = {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    await lab.run(manifests.job("report", annotations=asks, **drain.here))
    await asyncio.gather(drain.run("bystander"), lab.serving("report", 1))
    drain.begin()
    await drain.waits_for("to finish")
    await until(lambda: "bystander" not in drain.pods(), "the other pod to leave")
    pod = drain.pods()["report"]
    assert not is_deleting(pod)

    succeeded = {"status": {"phase": "Succeeded"}}
    await lab.admin.patch("pods", f"{pod['metadata']['name']}/status", succeeded)
    await drain.ends(leaving={"report"})

    async def counted():
        status = (await lab.admin.get("jobs", "report"))["status"]
        return {key: status[key] for key in ("succeeded", "failed") if key in status}

    assert await until(counted, "the Job to end") == {"succeeded": 1}


async def an_eviction_that_becomes_a_dry_run_is_repeated_once_a_poll(drain):
    lab, asked = drain.lab, []
    dry_run = [{"op": "add", "path": "/deleteOptions/dryRun", "value": ["All"]}]

    def review(request):
        asked.append(time.time())
        patch = b64encode(json.dumps(dry_run).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": patch}

    async def is_called():
        probe = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "migrating"}}
        probe["deleteOptions"] = {"dryRun": ["All"]}
        await lab.admin.request("POST", url_of("pods", "migrating/eviction"), probe)
        return asked

    await drain.run("migrating")
    rule = {"operations": ["CREATE"], "resources": ["pods/eviction"]}
    async with webhook(lab, drain.folder, "Mutating", rule, "migrating", review):
        await until(is_called, "the webhook")
        asked.clear()
        drain.begin()
        await until(lambda: len(asked) >= 5, "five evictions")
        assert not is_deleting(drain.pods()["migrating"])
        await lab.admin.delete("pods", "migrating")
        await drain.ends()

    assert len(asked) <= (asked[-1] - asked[0]) / drain.handover.record.settings.poll_seconds + 2


async def pods_leave_a_node_that_may_not_be_changed(drain):
    lab, name, users = drain.lab, drain.machine.name, set()

    def review(request):
        users.add(user := request["userInfo"]["username"])
        return {"allowed": user == "admin", "status": {"message": "nodes are frozen"}}

    async def is_called():
        await lab.admin.patch("nodes", name, {"metadata": {"labels": {"frozen": "true"}}})
        return users

    await drain.run("frozen")
    rule = {"operations": ["UPDATE"], "resources": ["nodes"]}
    async with webhook(lab, drain.folder, "Validating", rule, name, review):
        await until(is_called, "the webhook")
        drain.begin()
        action = await drain.ends()

    assert any("cordon" in text and "nodes are frozen" in text for text in action.warnings)


async def a_cordon_that_another_tool_removes_is_put_back(drain):
    lab, name, returned = drain.lab, drain.machine.name, set()
    homing = manifests.deployment(
        "homing", 1, annotations={KEEP_LAST_ANNOTATION: "false"}, **drain.here
    )
    await lab.run(homing, manifests.budget("held", minAvailable=1))
    await drain.run("held")
    drain.begin()
    await drain.waits_for("PodDisruptionBudget default/held")
    await until(lambda: "homing" not in drain.pods(), "the first eviction")

    def watch():
        if pod := drain.pods().get("homing"):
            returned.add(pod["metadata"]["uid"])

    async def is_cordoned():
        return (await lab.admin.get("nodes", name))["spec"].get("unschedulable")

    lab.pods.listeners.append(watch)
    await lab.admin.patch("nodes", name, {"spec": {"unschedulable": None}})
    await until(is_cordoned, "the cordon to come back")
    await lab.admin.delete("poddisruptionbudgets", "held")
    action = await drain.ends()

    assert len(returned) <= 1
    assert f"had to cordon node {name} again" in action.warnings


async def a_spot_reclaim_shortens_a_grace_period_that_has_begun(drain):
    lab, instance_id = drain.lab, drain.machine.instance_id
    slow = {"terminationGracePeriodSeconds": 900, "annotations": {manifests.STOP_SECONDS: "900"}}
    await asyncio.gather(
        drain.run("slow", **slow), drain.run("dns", priorityClassName="system-cluster-critical")
    )
    await lab.admin.request("DELETE", url_of("pods", "slow"))
    warning = lab.account.ec2.warn_of_interruption(instance_id)
    instance = lab.account.ec2.instances[instance_id]
    instance.marked_at -= 65  # Handover hears of it late, so that the test need not wait that long.
    lab.serverless.publish(warning)

    def is_shortened():
        return drain.pods()["slow"]["metadata"].get("deletionGracePeriodSeconds", 900) < 900

    await until(is_shortened, "a shorter grace period")
    (action,) = drain.handover.actions(instance_id)
    due = datetime.fromisoformat(drain.pods()["slow"]["metadata"]["deletionTimestamp"])
    assert due.timestamp() <= action.hook.reclaim_at <= instance.marked_at + 120
    await until(lambda: "dns" not in drain.pods(), "the critical pod to stop")
    assert time.time() < action.hook.reclaim_at


KINDS = (
    a_node_without_a_provider_id_is_found_by_its_name,
    another_deployments_pods_are_no_siblings,
    a_job_that_asks_to_finish_does,
    an_eviction_that_becomes_a_dry_run_is_repeated_once_a_poll,
    pods_leave_a_node_that_may_not_be_changed,
    a_cordon_that_another_tool_removes_is_put_back,
    a_spot_reclaim_shortens_a_grace_period_that_has_begun,
)


async def test_each_kind_of_untidiness_is_drained(lab, tmp_path):
    lab.group.spot, lab.group.desired, lab.image.has_provider_id = True, 1, False
    await until(lambda: lab.machines, "the node without a providerID")
    lab.image.has_provider_id = True
    await lab.start_nodes(len(KINDS))
    *machines, spare = lab.machines.values()
    handover = await install(lab)

    drains = (Drain(lab, handover, machine, spare, tmp_path) for machine in machines)
    runs = (kind(drain) for kind, drain in zip(KINDS, drains, strict=True))
    results = await asyncio.gather(*runs, return_exceptions=True)
    if failures := [result for result in results if result]:
        raise BaseExceptionGroup("some drains went wrong", failures)
