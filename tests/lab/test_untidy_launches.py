"""The launch gate, against what the real scheduler and controllers do to a new node."""

import asyncio

from handover.model.action import Outcome
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.install import install
from handover_lab.processes import until

NODE_PORT, UNUSED_PORT = 30080, 30999


async def test_a_node_is_held_only_for_what_is_its_own_fault(lab):
    (peer,) = await lab.start_nodes(1)
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}]}}
    await lab.run(
        manifests.daemon_set("pinned", nodeName=peer.name),
        manifests.daemon_set("nowhere", affinity={"nodeAffinity": required}),
        manifests.daemon_set("humble"),
        manifests.deployment("web", 1),
        manifests.service("web", NODE_PORT),
    )
    # It tolerates a node that is not Ready, so it always gets there before the DaemonSet's pod.
    waiting = manifests.pod("waiting", tolerations=[{"operator": "Exists"}])
    waiting["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "8"}}
    await lab.admin.create(waiting)
    bound = await lab.add_balancer(Group("named", port=UNUSED_PORT), "binding", "web")
    handover, *_ = await asyncio.gather(
        install(lab, launch_timeout_seconds=45, target_group_arns=[bound.arn]),
        lab.balanced(),
        lab.serving("humble", 1),
    )

    async def launch_of(machine):
        def ended():
            return [action for action in handover.actions(machine.instance_id) if action.outcome]

        (action,) = await until(ended, "the launch to end")
        assert action.outcome is Outcome.LAUNCHED
        return action

    (filled,) = await lab.start_nodes(1)
    launch = await launch_of(filled)
    assert launch.warnings == (
        "DaemonSet default/humble has a pod that the scheduler cannot place on node "
        f"{filled.name}, so it is not awaited",
    )
    assert not [e for e in launch.timeline if "pinned" in e.text or "nowhere" in e.text]
    assert lab.hosts_of("waiting") == [filled]
    assert lab.elb.states(bound, filled.instance_id) == {"healthy"}
    assert {port for _, port in bound.targets} == {NODE_PORT}

    lab.image.conditions = ("DiskPressure",)
    lab.group.desired += 1
    (pressed,) = await until(lambda: list(lab.machines.values())[2:], "another node")

    def has_only_that_taint():
        taints = (lab.nodes.named(pressed.name) or {"spec": {}})["spec"].get("taints", ())
        return [taint["key"] for taint in taints] == ["node.kubernetes.io/disk-pressure"]

    await until(has_only_that_taint, "Kubernetes to taint the node")
    await lab.serving("humble", 2)
    await until(lambda: "disk-pressure" in handover.reason(pressed.instance_id), "the objection")
    await asyncio.sleep(3)
    assert lab.group.members[pressed.instance_id].state == "Pending:Wait"

    relieved = manifests.readiness("True")
    relieved["conditions"].append({"type": "DiskPressure", "status": "False"})
    await lab.admin.patch("nodes", f"{pressed.name}/status", {"status": relieved})
    assert (await launch_of(pressed)).warnings == ()
