"""Every kind of balancer, under every kind of owner, in one cluster."""

import asyncio

import pytest

from handover.model.action import Outcome
from handover_lab import scenarios
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.install import install
from handover_lab.processes import until


async def test_a_replacement_behind_every_kind_of_balancer_at_once(lab):
    lab.image.name_prefix = "custom-"
    old, *_ = await lab.start_nodes(2)
    await lab.admin.create(manifests.node("no-provider-id", "", {}))
    attached = await scenarios.attached_web(lab, 4)
    await lab.run(manifests.service("web", 30081, name="second-port"))
    ours = [
        attached,
        await lab.add_balancer(Group("attached-classic", "classic"), "attached"),
        await lab.add_balancer(Group("provider-classic", "classic", delay=4), "provider", "web"),
        await lab.add_balancer(Group("provider-nlb", "nlb"), "provider", "web"),
        await lab.add_balancer(Group("untagged"), "binding", "web"),
        named := await lab.add_balancer(Group("named", "nlb"), "nobody"),
    ]
    ignored = await lab.add_balancer(Group("ignored"), "controller", "web")
    unused = lab.elb.add(Group("unused", in_use=False))
    lab.group.attached.append(unused.id)
    foreign = [
        lab.elb.add(Group("theirs", tags={"elbv2.k8s.aws/cluster": "other"})),
        lab.elb.add(
            Group("their-classic", "classic", tags={"kubernetes.io/cluster/other": "owned"})
        ),
        lab.elb.add(Group("nobodys")),
    ]
    await lab.admin.create(manifests.binding("typo", "arn:aws:nonsense", "web", {}))
    for instance_id in lab.machines:
        lab.elb.register(named, instance_id)
        lab.elb.register(named, instance_id, 30081)
    await lab.balanced()
    handover = await install(lab, target_group_arns=[named.arn], ignore_target_groups=["ignored"])

    async with lab.traffic(*ours) as traffic:
        lab.terminate(old)
        await lab.settled()
        await asyncio.sleep(1.5)

    assert traffic.failures == []
    (launch,) = [action for action in handover.actions() if action.outcome is Outcome.LAUNCHED]
    (leave,) = handover.actions(old.instance_id)
    assert launch.node == "custom-3"
    assert all(group.name in launch.reason for group in ours)
    assert {departure.balancer for departure in leave.drain.deregistrations} == {
        group.id for group in ours
    }
    for group in ours:
        for target in (target for target in group.targets.values() if target.id == old.instance_id):
            assert target.deregistered_at + group.delay <= leave.ended_at

    def calls_about(group, prefix=""):
        return [
            c
            for c in lab.endpoint.calls
            if group.id in str(c.parameters)
            and c.service.startswith("elb")
            and c.operation.startswith(prefix)
        ]

    assert [calls_about(group) for group in (*foreign, ignored)] == [[]] * 4
    registered = {group.name for group in (*ours, unused) if calls_about(group, "Register")}
    assert registered == {"web", "attached-classic", "named"}
    assert calls_about(attached, "Register")[0].at > lab.machines[launch.instance_id].ready_at

    events = [
        e
        for e in await lab.admin.items("events")
        if e["source"].get("component") == "node-handover"
    ]
    assert leave.reason in [e["message"] for e in events if e["involvedObject"]["name"] == old.name]
    waits = [entry for entry in lab.serverless.logs if "next_step_seconds" in entry]
    assert {entry["instance_id"] for entry in waits} == {launch.instance_id, old.instance_id}
    assert all(entry["reason"].startswith("waiting") for entry in waits)


@pytest.mark.soak
async def test_a_launch_awaits_its_daemon_sets_unless_they_are_broken_everywhere(lab):
    await lab.start_nodes(1)
    await lab.run(
        manifests.daemon_set("broken", annotations={manifests.NEVER_READY: ""}),
        # This outlasts the five seconds for which Kubernetes may leave its not-ready taint on.
        manifests.daemon_set("slow", annotations={manifests.START_SECONDS: "10"}),
        manifests.daemon_set("elsewhere", nodeSelector={"pool": "gpu"}),
    )
    await lab.serving("slow", 1)
    handover = await install(lab, launch_timeout_seconds=30)
    (new,) = await lab.start_nodes(1)
    await until(lambda: not handover.actions()[0].is_open, "the action to close")

    (launch,) = handover.actions()
    assert launch.outcome is Outcome.LAUNCHED
    assert launch.ended_at >= new.ready_at + 10
    assert any("DaemonSet default/slow" in entry.text for entry in launch.timeline)
    assert launch.warnings == (
        "DaemonSet default/broken is broken on other nodes too, so it is not awaited",
    )
