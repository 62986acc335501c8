"""Workloads as most are written: with no preStop hook and no annotation, so they stop at once."""

import asyncio

from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.cluster.kube_proxy import POD_PORT
from handover_lab.cluster.machine import Machine
from handover_lab.lab import Lab

# Each is named for the way that its requests come, or for what makes it hard to move.
REPLICAS = {"node-port": 3, "cluster-ip": 3, "ip": 2, "ipv6": 2, "single": 1, "guarded": 1}
DAEMON_SET = "ingress"
NODE_PORTS = {"node-port": 30080, "single": 30081}


async def run_all(lab: Lab) -> Machine:
    """Starts two nodes. Returns the first, which has a pod of each workload or all of them."""
    lab.image.is_dual_stack = not lab.plane.has_real_nodes
    apps = [app for app in REPLICAS if app != "ipv6" or lab.image.is_dual_stack]
    (crowded,) = await lab.start_nodes(1)
    await lab.run(
        *(manifests.deployment(app, REPLICAS[app], pre_stop=0) for app in apps),
        manifests.daemon_set(DAEMON_SET, pre_stop=0),
        manifests.budget("guarded", minAvailable=1),
        *(manifests.service(app, port) for app, port in NODE_PORTS.items()),
        *(manifests.cluster_ip_service(app) for app in {*apps, DAEMON_SET} - NODE_PORTS.keys()),
    )
    (other,) = await lab.start_nodes(1)
    await asyncio.gather(
        lab.serving(DAEMON_SET, 2),
        lab.add_caller("cluster-ip", other),
        lab.add_caller("guarded", other),
    )
    groups = [
        *(Group(app, port=port) for app, port in NODE_PORTS.items()),
        Group("ip", "alb", POD_PORT, "ip"),
        Group("ipv6", "alb", POD_PORT, "ip", ip_address_type="ipv6"),
        Group(DAEMON_SET, "nlb", POD_PORT, "ip"),
    ]
    for group in groups:
        if group.name in (*apps, DAEMON_SET):
            await lab.add_balancer(group, "controller", group.name)
    await lab.balanced()
    for group in groups:
        group.registration_seconds = 3  # A new pod is Ready well before its target is healthy.
    return crowded
