"""Pods that are cut off from their traffic, under the real disruption controller."""

import asyncio

from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.cluster.kube_proxy import POD_PORT
from handover_lab.install import Runtime, install

REPLICAS = 3
# An IP target is cut off while it is still Ready, so its budget does not see that.
APPS = {
    f"{kind}-{policy.lower()}": policy
    for kind in ("service", "ip")
    for policy in ("IfHealthyBudget", "AlwaysAllow")
}


async def test_no_budget_is_breached_when_every_node_leaves_at_once(lab):
    old = await lab.start_nodes(REPLICAS)
    await lab.run(
        *(manifests.deployment(app, REPLICAS, pre_stop=0) for app in APPS),
        *map(manifests.cluster_ip_service, APPS),
        *(
            manifests.budget(app, maxUnavailable=1, unhealthyPodEvictionPolicy=policy)
            for app, policy in APPS.items()
        ),
    )
    groups = {
        app: await lab.add_balancer(Group(app, "alb", POD_PORT, "ip"), "controller", app)
        for app in APPS
        if app.startswith("ip")
    }
    assert all(len(lab.hosts_of(app)) > 1 for app in APPS)
    await asyncio.gather(
        lab.start_nodes(1), lab.balanced(), install(lab, runtime=Runtime(workers=REPLICAS))
    )
    fewest = dict.fromkeys(APPS, REPLICAS)

    def count():
        for app in APPS:
            targets = groups[app].targets.values() if app in groups else ()
            cut_off = {target.id for target in targets if target.deregistered_at is not None}
            serving = {pod["status"]["podIP"] for pod in lab.ready_pods(app)} - cut_off
            fewest[app] = min(fewest[app], len(serving))

    lab.pods.listeners.append(count)
    lab.terminate(*old, shrink=True)
    await lab.settled(150)

    assert fewest == dict.fromkeys(APPS, REPLICAS - 1)
    assert not any(set(lab.hosts_of(app)) & set(old) for app in APPS)
