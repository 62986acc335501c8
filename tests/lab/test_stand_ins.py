"""The lab's kube-proxy, load balancer controllers and Cluster Autoscaler, without Handover."""

import pytest

from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import url_of
from handover_lab.cluster.cluster_autoscaler import SCALE_DOWN_DISABLED
from handover_lab.cluster.controllers import EXCLUSION_LABEL
from handover_lab.processes import until


async def test_a_service_without_ports_does_not_stop_kube_proxy(lab):
    headless = {"kind": "Service", "metadata": {"name": "peers"}, "spec": {"clusterIP": "None"}}
    await lab.run(headless)
    await lab.start_nodes(1)
    await lab.run(manifests.deployment("web", 1), manifests.service("web", 30080))
    group = await lab.add_balancer(Group("web"), "controller", "web")
    await lab.balanced()

    assert [target.health for target in group.targets.values()] == ["healthy"]


@pytest.mark.soak
async def test_only_the_providers_controller_acts_while_the_other_changes_its_leader(lab):
    machine, _ = await lab.start_nodes(2)
    await lab.run(manifests.deployment("lbc", 2), manifests.service("lbc", 30080))
    bound = await lab.add_balancer(Group("bound"), "controller", "lbc")
    classic = await lab.add_balancer(Group("classic", "classic"), "provider", "lbc")
    await lab.balanced()
    lab.controllers.run_as("lbc")

    await lab.admin.request("DELETE", url_of("pods", lab.controllers.leader["metadata"]["name"]))
    await until(lambda: not lab.controllers.leader, "the leader to stop")
    await lab.admin.patch("nodes", machine.name, {"metadata": {"labels": {EXCLUSION_LABEL: ""}}})
    await until(lambda: not lab.elb.states(classic, machine.instance_id), "the provider to act")
    assert lab.elb.states(bound, machine.instance_id) == {"healthy"}

    await until(lambda: not lab.elb.states(bound, machine.instance_id), "a new leader to act", 60)


async def test_cluster_autoscaler_drains_and_removes_the_node_that_is_not_annotated(lab):
    await lab.start_nodes(2)
    await lab.run(manifests.deployment("web", 1))
    (host,) = lab.hosts_of("web")
    (empty,) = set(lab.machines.values()) - {host}
    annotation = {"metadata": {"annotations": {SCALE_DOWN_DISABLED: "true"}}}
    await lab.admin.patch("nodes", empty.name, annotation)

    autoscaler = lab.add_cluster_autoscaler(unneeded_seconds=2)
    await until(lambda: lab.group.desired == 1, "the scale-down")
    await until(lambda: lab.hosts_of("web") == [empty], "the pod to move")

    assert autoscaler.drained == [host.name]
    assert [member.id for member in lab.group.having("InService")] == [empty.instance_id]
