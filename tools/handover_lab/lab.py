"""One lab: a cluster, an AWS account and a network, wired together."""

import asyncio
import os
import socket
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from copy import deepcopy
from typing import Any, Self

from aiohttp import web

from handover_lab.aws import storage
from handover_lab.aws.account import Account
from handover_lab.aws.basics import CLUSTER, REGION, Unknowns
from handover_lab.aws.directory import Eks, Stacks
from handover_lab.aws.ec2 import Instance
from handover_lab.aws.elb import Group
from handover_lab.aws.endpoint import Endpoint
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.aws.iam import Iam, Role
from handover_lab.aws.serverless import Serverless
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import Admin, Manifest, Mirror, is_deleting, is_ready, url_of
from handover_lab.cluster.attacher import Attacher
from handover_lab.cluster.cluster_autoscaler import ClusterAutoscaler, ScaleDown
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.cluster.controllers import Controllers, Managed
from handover_lab.cluster.kube_proxy import EndpointSlices
from handover_lab.cluster.kubelet import StandIn
from handover_lab.cluster.machine import Image, Machine, Surroundings
from handover_lab.network.addresses import hold_subnet, ipv4_of
from handover_lab.network.balancer import Balancer
from handover_lab.network.traffic import Traffic
from handover_lab.nodes import workloads
from handover_lab.nodes.haproxy import Haproxy
from handover_lab.nodes.machine import RealMachine
from handover_lab.processes import Tasks, until

GROUP = "workers"
LAUNCH_FIRST = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 100}
DEATH_NOTICED_SECONDS = 2


class Lab:
    def __init__(self, plane: ControlPlane, unknowns: Unknowns | None = None) -> None:
        self.plane = plane
        self.tasks = Tasks([])
        self.image = Image()
        # These take its place for a group or for a launch template version.
        self.images: dict[str, Image] = {}
        self.machines: dict[str, Machine] = {}
        self.balancers: list[Balancer] = []
        self.urls: dict[str, str] = {}  # Traffic goes to these, by balancer or Service.

        self.account = Account(time.time, unknowns)
        self.autoscaling, self.elb = self.account.autoscaling, self.account.elb
        tags = {f"kubernetes.io/cluster/{CLUSTER}": "owned"}
        self.group = self.autoscaling.add(AutoScalingGroup(GROUP, tags=tags))
        self.eks, self.stacks = Eks(plane.url, plane.certificate), Stacks()
        self.account.apis |= {"eks": self.eks, "cloudformation": self.stacks}
        self.iam = Iam()
        self.operator = self.iam.add(Role("operator", cluster_groups=["system:masters"]))
        self.serverless = Serverless(self.tasks)
        self.endpoint = Endpoint(self.account, self.iam, self.serverless)
        self.account.ec2.on_power = self._on_power
        self.autoscaling.on_event = self.serverless.publish

        self.admin = Admin(plane)
        self.nodes, self.pods, self.services = (
            Mirror(self.admin, resource) for resource in ("nodes", "pods", "services")
        )
        self.pods.listeners.append(self._sync_pods)
        self.controllers = Controllers(self.elb, self.nodes, self.pods, self.services)
        self.attacher = Attacher(self.admin, self.tasks, self._detach_seconds)
        self._slices = EndpointSlices(self.pods, self.services)
        subnet, self._held_subnet = hold_subnet()
        self._around = Surroundings(
            plane, self.admin, self.nodes, self.pods, self.services, self._slices, subnet,
            self.tasks.crashes,
        )  # fmt: skip
        self._exits = AsyncExitStack()
        self._aws_socket = socket.create_server(("127.0.0.1", 0))
        self.aws_url = f"http://127.0.0.1:{self._aws_socket.getsockname()[1]}"

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            exits.enter_context(self._held_subnet)
            exits.push_async_callback(self.admin.session.close)
            storage.reset()
            await self.admin.empty_cluster()
            await _serve(exits, self.endpoint.handle, self._aws_socket)
            await _serve(exits, self._review_token, self.plane.webhook_socket.dup())
            exits.push_async_callback(self._stop)
            for runs in (self.nodes, self.pods, self.services, self._slices, self.controllers):
                self.tasks.start(runs.run())
            self.tasks.start(self.attacher.attachments.run())
            self.tasks.start(self._tick())
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()
        if self.tasks.crashes:
            raise self.tasks.crashes[0]

    def environment(self, role: Role | None = None) -> dict[str, str]:
        """All that an AWS client needs to find the lab, and nothing that could find real AWS."""
        role = role or self.operator
        return {
            "AWS_ENDPOINT_URL": self.aws_url,
            "AWS_ACCESS_KEY_ID": role.key,
            "AWS_SECRET_ACCESS_KEY": role.secret,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    async def add_balancer(
        self, group: Group, owner: str, service: str = "", node_labels: dict[str, str] | None = None
    ) -> Group:
        """The owner is "attached", "controller", "binding" (untagged), "provider" or "nobody"."""
        self.elb.add(group)
        if owner == "attached":
            self.group.attached.append(group.id)
        elif owner == "controller":
            group.tags["elbv2.k8s.aws/cluster"] = CLUSTER
        elif owner == "provider":
            group.tags[f"kubernetes.io/cluster/{CLUSTER}"] = "owned"
            group.tags["kubernetes.io/service-name"] = f"default/{service}"
        if owner in ("attached", "nobody"):
            for member in self.group.having("InService") if owner == "attached" else ():
                self.elb.register(group, member.id)
        else:
            managed = Managed(group, service, owner == "provider", node_labels or {})
            self.controllers.managed.append(managed)
        if owner in ("controller", "binding"):
            await self.admin.create(manifests.binding_definition(), tolerate=(409,))
            served = url_of("targetgroupbindings")
            await until(lambda: self.admin.request("GET", served, None, (404,)), "the CRD")
            await self.admin.create(
                manifests.binding(group.name, group.id, service, node_labels or {})
            )
        kind = Haproxy if self.plane.has_real_nodes else Balancer
        self.balancers.append(balancer := kind(self.elb, group, self._address_of))
        self.urls[group.name] = await balancer.start()
        self.tasks.start(balancer.run())
        return group

    async def add_caller(self, service: str, machine: Machine) -> None:
        """Traffic will also call this Service from inside the cluster, from that node."""
        self.urls[service] = await machine.relay_to(await self.admin.get("services", service))

    def add_cluster_autoscaler(self, unneeded_seconds: float, most_pods: int = 1) -> ScaleDown:
        scale_down = ScaleDown(self.autoscaling, unneeded_seconds, most_pods)
        self.tasks.start(ClusterAutoscaler(scale_down, self.admin, self.nodes, self.pods).run())
        return scale_down

    async def start_nodes(self, count: int) -> list[Machine]:
        self.group.desired += count

        def schedulable() -> bool:
            ready = [n for n in self.nodes.all() if is_ready(n) and not n["spec"].get("taints")]
            return len(ready) >= self.group.desired and not self.group.in_transition

        await until(schedulable, "the first nodes", 60 + count)
        return list(self.machines.values())[-count:]

    async def run(self, *objects: Manifest) -> None:
        """Creates them, and waits until the Deployments and Pods among them are Ready."""
        fitted = map(workloads.for_real_nodes, objects) if self.plane.has_real_nodes else objects
        await self.admin.create(*fitted)
        for made in objects:
            if made["kind"] == "Deployment":
                await self.serving(made["metadata"]["name"], made["spec"]["replicas"])
            elif made["kind"] == "Pod":
                await self._started(made["metadata"]["name"])

    async def _started(self, pod: str) -> None:
        await until(lambda: is_ready(self.pods.named(pod) or {}), f"pod {pod} to be Ready")

    async def serving(self, app: str, replicas: int) -> None:
        await until(lambda: len(self.ready_pods(app)) >= replicas, f"{replicas} pods of {app}")

    def ready_pods(self, app: str) -> list[Manifest]:
        pods = (p for p in self.pods.all() if p["metadata"].get("labels", {}).get("app") == app)
        return [pod for pod in pods if is_ready(pod) and not is_deleting(pod)]

    def hosts_of(self, app: str) -> list[Machine]:
        names = {pod["spec"]["nodeName"] for pod in self.ready_pods(app)}
        return [machine for machine in self.machines.values() if machine.name in names]

    async def balanced(self, *groups: Group) -> None:
        def is_steady(group: Group) -> bool:
            healths = {t.health for t in group.targets.values() if t.deregistered_at is None}
            return "healthy" in healths and "initial" not in healths

        wanted = groups or [balancer.group for balancer in self.balancers]
        await until(lambda: all(map(is_steady, wanted)), "healthy targets")
        await until(lambda: all(each.is_up_to_date for each in self.balancers), "the balancers")

    def traffic(self, *groups: Group, **options: Any) -> Traffic:
        chosen = {group.name: self.urls[group.name] for group in groups}
        return Traffic(chosen or dict(self.urls), **options)

    def terminate(self, *machines: Machine, shrink: bool = False) -> None:
        for machine in machines:
            self.autoscaling.terminate(self.group, machine.instance_id, shrink=shrink)

    async def refresh(self, preferences: dict[str, int] | None = None, seconds: float = 180) -> str:
        refresh = self.autoscaling.start_refresh(self.group, preferences or LAUNCH_FIRST)
        await until(lambda: self.group.refresh is None, "the instance refresh", seconds)
        return refresh.status

    async def refresh_to(self, version: str, alarms: Sequence[str] = ()) -> str:
        """With a desired configuration, and with `AutoRollback` if there are alarms."""
        watching = {"AlarmSpecification": {"Alarms": list(alarms)}, "AutoRollback": bool(alarms)}
        template = {"LaunchTemplateId": self.group.template_id, "Version": version}
        request = {
            "AutoScalingGroupName": self.group.name,
            "Preferences": LAUNCH_FIRST | watching,
            "DesiredConfiguration": {"LaunchTemplate": template},
        }
        self.account.call("autoscaling", "StartInstanceRefresh", request)
        await until(lambda: self.group.refresh is None, "the instance refresh", 180)
        return self.group.refreshes[0].status

    async def settled(self, seconds: float = 90) -> None:
        def is_settled() -> bool:
            in_service = len(self.group.having("InService"))
            return not self.group.in_transition and in_service == self.group.desired

        await until(is_settled, "every launch and termination to end", seconds)

    async def _tick(self) -> None:
        while True:
            self.account.tick()
            await asyncio.sleep(0.05)

    def _on_power(self, instance: Instance) -> None:
        if instance.state == "running":
            group = self.autoscaling.group_of[instance.id]
            of_version = self.images.get(group.members[instance.id].version, self.image)
            image = deepcopy(self.images.get(group.name, of_version))
            kind = RealMachine if self.plane.has_real_nodes else StandIn
            self.machines[instance.id] = kind(instance, image, self._around)
        elif machine := self.machines.get(instance.id):
            machine.power_off()
            self.tasks.start(self._notice_death(machine, instance))

    async def _notice_death(self, machine: Machine, instance: Instance) -> None:
        """What EKS does: it deletes a terminated instance's Node, and then its pods."""
        await asyncio.sleep(DEATH_NOTICED_SECONDS)
        if instance.state == "stopped":
            await machine.report("Unknown")
        elif instance.state == "terminated":
            await self.admin.delete("nodes", machine.name)
            for pod in self.pods.all():
                if pod["spec"].get("nodeName") == machine.name:
                    metadata = pod["metadata"]
                    await self.admin.delete("pods", metadata["name"], metadata["namespace"])

    def _sync_pods(self) -> None:
        for machine in self.machines.values():
            if isinstance(machine, StandIn) and self.pods.changed_on(machine.name):
                machine.sync_pods()

    def _detach_seconds(self, node: str) -> float:
        return next((m.detach_seconds for m in self.machines.values() if m.name == node), 0)

    def _address_of(self, target_id: str) -> str:
        machine = self.machines.get(target_id)
        return machine.address if machine else ipv4_of(target_id)

    async def _review_token(self, request: web.Request) -> web.Response:
        review = await request.json()
        role = self.iam.bearer_of(review["spec"]["token"], CLUSTER)
        status: dict[str, Any] = {"authenticated": False}
        if (
            role
            and role.cluster_groups is not None
            and self.eks.authentication_mode != "CONFIG_MAP"
        ):
            user = {"username": role.arn, "groups": role.cluster_groups}
            status = {"authenticated": True, "user": user}
        return web.json_response(review | {"status": status})

    async def _stop(self) -> None:
        await self.tasks.stop()
        for machine in self.machines.values():
            machine.power_off()
        for balancer in self.balancers:
            balancer.stop()
        await self.serverless.stop()


async def _serve(exits: AsyncExitStack, handler: Any, listening: socket.socket) -> None:
    application = web.Application(client_max_size=2**25)
    application.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    exits.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listening).start()
