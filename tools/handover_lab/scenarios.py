"""Node replacements under traffic, each of which depends on one of Handover's mechanisms."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from handover.names import EXCLUDED_AT_BIRTH, EXCLUSION_LABEL, SURGE_ANNOTATION, TEMPLATE_HASH_LABEL
from handover_lab import unprepared
from handover_lab.aws.basics import REGION
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting
from handover_lab.cluster.kube_proxy import HEALTHZ_PORT, POD_PORT
from handover_lab.cluster.machine import Image, Machine
from handover_lab.lab import Lab
from handover_lab.network.balancer import CHECK
from handover_lab.network.sockets import exchange
from handover_lab.processes import until

WEB_PORT, INGRESS_PORT = 30080, 30443
DATABASE_CHECK_PORT = 30999  # Nothing answers on this port.
SPOT_WARNING_SECONDS = 120


@dataclass
class Play:
    """What to do to a lab that has been set up, and what went wrong besides failed requests."""

    act: Callable[[], Awaitable[object]]
    violations: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Scenario:
    description: str
    mechanism: str  # The scenario fails once `sabotage` removes this.
    set_up: Callable[[Lab], Awaitable[Play]]
    settings: dict[str, Any] = field(default_factory=dict)
    work_seconds: float = 0


async def attached_web(lab: Lab, replicas: int = 8, **options: Any) -> Group:
    await lab.run(
        manifests.deployment("web", replicas),
        manifests.budget("web", maxUnavailable=2),
        manifests.service("web", WEB_PORT),
    )
    return await lab.add_balancer(Group("web", **options), "attached")


async def local_ingress(
    lab: Lab, replicas: int = 2, pod: dict[str, Any] | None = None, **options: Any
) -> Group:
    await lab.run(
        manifests.deployment("ingress", replicas, **pod or {}),
        manifests.service("ingress", INGRESS_PORT, local=True),
    )
    group = Group("ingress", "nlb", INGRESS_PORT, check_port=INGRESS_PORT + 1, **options)
    return await lab.add_balancer(group, "controller", "ingress")


def scale_in(lab: Lab, *machines: Machine) -> Play:
    async def act() -> None:
        lab.terminate(*machines, shrink=True)
        await lab.settled()

    return Play(act)


async def crowd(lab: Lab, *objects: dict[str, Any]) -> Machine:
    """Two nodes, with all these pods on the first."""
    (crowded,) = await lab.start_nodes(1)
    await lab.run(*objects)
    await lab.start_nodes(1)
    return crowded


async def _refresh(lab: Lab) -> Play:
    await lab.start_nodes(3)
    await asyncio.gather(attached_web(lab), local_ingress(lab, check_interval=1))
    return Play(lab.refresh)


async def _slow_health_checks(lab: Lab) -> Play:
    await lab.start_nodes(3)
    group = await local_ingress(lab, pod={"pre_stop": 0}, lag=1.5)
    await lab.balanced()
    group.unhealthy_threshold = 60
    return scale_in(lab, lab.hosts_of("ingress")[0])


async def _no_grace(lab: Lab) -> Play:
    machines = await lab.start_nodes(3)
    await attached_web(lab)
    return scale_in(lab, machines[0])


async def _slow_requests(lab: Lab) -> Play:
    await lab.start_nodes(1)
    await lab.run(manifests.deployment("web", 2), manifests.service("web", WEB_PORT))
    (empty,) = await lab.start_nodes(1)
    await lab.add_balancer(Group("web", delay=4), "controller", "web")
    return scale_in(lab, empty)


async def _early_health_check(lab: Lab) -> Play:
    (first,) = await lab.start_nodes(1)
    await attached_web(lab, 2, check_port=HEALTHZ_PORT)
    # These health checks pass before kube-proxy has opened the Service's port.
    await until(lambda: exchange(first.address, WEB_PORT, CHECK), "the Service to answer")
    await lab.add_balancer(Group("eager", "nlb", check_port=HEALTHZ_PORT), "provider", "web")
    lab.image.ready_seconds = 12  # This outlasts a first step on a busy machine.
    lab.image.labels = {EXCLUSION_LABEL: EXCLUDED_AT_BIRTH}
    return Play(lambda: lab.start_nodes(1))


async def _crowded_node(lab: Lab) -> Play:
    critical = {"priorityClassName": "system-cluster-critical"}
    crowded = await crowd(
        lab,
        manifests.deployment("coredns", 2, **critical),
        manifests.deployment("metrics", 1, **critical),
        manifests.daemon_set("agent"),
        manifests.deployment("web", 6),
        manifests.deployment("batch", 6, pre_stop=2),
        manifests.service("web", WEB_PORT),
    )
    await lab.add_balancer(Group("web"), "attached")
    play = scale_in(lab, crowded)

    def watch() -> None:
        here = [pod for pod in lab.pods.all() if pod["spec"].get("nodeName") == crowded.name]
        # A kubelet reports a pod as finished once it has stopped, a moment before it removes it.
        running = (pod for pod in here if pod["status"]["phase"] not in ("Succeeded", "Failed"))
        apps = {pod["metadata"]["labels"]["app"] for pod in running}
        leaving = {pod["metadata"]["labels"]["app"] for pod in here if is_deleting(pod)}
        if leaving & {"coredns", "metrics"} and apps & {"web", "batch"}:
            play.violations.append("a system-critical pod left before the application pods")
        if not lab.ready_pods("coredns"):
            play.violations.append("cluster DNS had no Ready replica")

    lab.pods.listeners.append(watch)
    return play


async def _both_leave(lab: Lab) -> Play:
    await lab.start_nodes(3)
    await local_ingress(lab)
    return scale_in(lab, *lab.hosts_of("ingress"))


async def _surge(lab: Lab) -> Play:
    await lab.start_nodes(2)
    notes = {manifests.START_SECONDS: "2"}
    await local_ingress(lab, 1, pod={"annotations": notes})
    return scale_in(lab, *lab.hosts_of("ingress"))


async def _ip_targets(lab: Lab) -> Play:
    web = manifests.deployment("web", 2, pre_stop=2)
    crowded = await crowd(lab, web, manifests.service("web", WEB_PORT))
    group = await lab.add_balancer(
        Group("web", port=POD_PORT, target_type="ip"), "controller", "web"
    )
    await lab.balanced()
    group.registration_seconds = 5
    return scale_in(lab, crowded)


async def _local_budget(lab: Lab) -> Play:
    await lab.start_nodes(3)
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "ingress"}},
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    # The drains last long enough to overlap, even if one of them starts late.
    group = await local_ingress(lab, 3, pod={"affinity": affinity}, delay=8)
    await asyncio.gather(lab.run(manifests.budget("ingress", minAvailable=2)), lab.start_nodes(2))
    play = scale_in(lab, *lab.hosts_of("ingress")[:2])

    async def watch() -> None:
        while True:
            gone = {t.id for t in group.targets.values() if t.deregistered_at is not None}
            cut_off = {lab.machines[instance_id].name for instance_id in gone}
            if sum(pod["spec"]["nodeName"] not in cut_off for pod in lab.ready_pods("ingress")) < 2:
                play.violations.append("fewer ingress pods took traffic than their budget needs")
            await asyncio.sleep(0.1)

    lab.tasks.start(watch())
    return play


async def _zones(lab: Lab) -> Play:
    lab.group.zones = (f"{REGION}a", f"{REGION}b")
    await lab.start_nodes(4)
    ingress = manifests.deployment("ingress", 2, annotations={SURGE_ANNOTATION: "true"})
    # A surged pod has no hash label, so it does not count, and its replacement comes to its zone.
    ingress["spec"]["template"]["spec"]["topologySpreadConstraints"][0] |= {
        "topologyKey": manifests.ZONE_LABEL,
        "whenUnsatisfiable": "DoNotSchedule",
        "matchLabelKeys": [TEMPLATE_HASH_LABEL],
    }
    await lab.run(ingress, manifests.service("ingress", INGRESS_PORT, local=True))
    group = Group("ingress", "nlb", INGRESS_PORT, check_port=INGRESS_PORT + 1, delay=4)
    await lab.add_balancer(group, "controller", "ingress")
    return scale_in(lab, lab.hosts_of("ingress")[0])


async def _incident_scale_out(lab: Lab) -> Play:
    await lab.start_nodes(2)
    group = await attached_web(lab, 4)

    def is_any_abandoned() -> bool:
        return any(action.result == "ABANDON" for action in lab.autoscaling.actions)

    async def act() -> None:
        # With every target unhealthy the ALB fails open, and what needs no database still works.
        group.check_port = DATABASE_CHECK_PORT
        await until(
            lambda: {t.health for t in group.targets.values()} == {"unhealthy"}, "the incident"
        )
        lab.group.desired += 2
        await until(
            lambda: is_any_abandoned() or len(lab.group.having("InService")) == lab.group.desired,
            "the new nodes",
            90,
        )
        if is_any_abandoned():
            play.violations.append("a new node was abandoned for a fault that every node has")

    play = Play(act)
    return play


async def _bad_image(lab: Lab) -> Play:
    await lab.start_nodes(2)
    await attached_web(lab, 2)
    # The new nodes pass the ALB's check, since kube-proxy forwards it to the pods on old nodes.
    lab.images["2"] = Image(unready_apps=("web",))

    async def act() -> None:
        if await lab.refresh_to("2") != "RollbackSuccessful":
            play.violations.append("the refresh to a bad image was not rolled back")
        if len(lab.ready_pods("web")) < 2:
            play.violations.append("the application did not get its replicas back")

    play = Play(act)
    return play


async def _unprepared(lab: Lab) -> Play:
    return scale_in(lab, await unprepared.run_all(lab))


async def _spot(lab: Lab) -> Play:
    lab.group.spot = True
    web = manifests.deployment("web", 2, pre_stop=0)
    crowded = await crowd(lab, web, manifests.service("web", WEB_PORT))
    group = await lab.add_balancer(Group("web"), "controller", "web")

    def is_in_use() -> bool:
        return bool(lab.pods.on_node(crowded.name) or lab.elb.states(group, crowded.instance_id))

    async def act() -> None:
        lab.serverless.publish(lab.account.ec2.warn_of_interruption(crowded.instance_id))
        # EC2 would wait out the two minutes, which an idle node makes no use of.
        reclaim_at = time.time() + SPOT_WARNING_SECONDS
        while is_in_use() and time.time() < reclaim_at:
            await asyncio.sleep(0.1)
        lab.account.ec2.power(crowded.instance_id, "terminated")

    return Play(act)


SCENARIOS = {
    "refresh": Scenario(
        "An instance refresh of three nodes, behind an attached ALB and a Local NLB",
        "eviction",
        _refresh,
    ),
    "slow-health-checks": Scenario(
        "An NLB with policy Local takes far longer to notice a dead pod than the pod takes to stop",
        "local-order",
        _slow_health_checks,
    ),
    "no-grace": Scenario(
        "An attached ALB, 8 replicas with a budget, and an OS that kills pods at shutdown",
        "eviction",
        _no_grace,
    ),
    "slow-requests": Scenario(
        "Policy Cluster, with slow requests in flight through the leaving node",
        "drain-wait",
        _slow_requests,
        work_seconds=2,
    ),
    "early-health-check": Scenario(
        "A scale-out in which kube-proxy's health check passes long before the node is Ready",
        "readiness",
        _early_health_check,
    ),
    "crowded-node": Scenario(
        "System-critical pods leave a crowded node last, and cluster DNS keeps a Ready replica",
        "critical-last",
        _crowded_node,
    ),
    "both-leave": Scenario(
        "Both nodes of a two-replica ingress leave at once, with no budget",
        "last-target",
        _both_leave,
    ),
    "surge": Scenario("A single replica, whose replacement starts first", "surge", _surge),
    "ip-targets": Scenario(
        "IP targets with a preStop delay and no readiness gate", "address-health", _ip_targets
    ),
    "unprepared": Scenario(
        "Pods with no preStop hook, behind each kind of Service and target, some with one replica",
        "address-deregistration",
        _unprepared,
    ),
    "spot": Scenario("EC2 takes back a Spot node that has every replica", "eviction", _spot),
    "local-budget": Scenario(
        "Two of three ingress nodes leave a Local NLB at once, under a budget that spares one pod",
        "local-budget",
        _local_budget,
    ),
    "zones": Scenario(
        "An NLB with cross-zone off has one ingress pod in each zone, and one of them must move",
        "zone-floor",
        _zones,
    ),
    "incident-scale-out": Scenario(
        "A database is down, so every node fails its health check, and the group scales out",
        "shared-fault",
        _incident_scale_out,
        {"launch_timeout_seconds": 30},
    ),
    "bad-image": Scenario(
        "A refresh to an image whose nodes are healthy, but on which the pods never turn Ready",
        "recovery",
        _bad_image,
        {"recovery_timeout_seconds": 8, "drain_timeout_seconds": 40},
    ),
}
