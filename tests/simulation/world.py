"""A cluster, an AWS account and Handover's workers, in virtual time and driven by one seed."""

import json
import random

from handover.aws.table import FORMAT
from handover.decide.groups.hooks import wanted
from handover.model.action import Action, Transition
from handover.model.groups import HOOKS
from handover.model.groups import Group as SeenGroup
from handover.settings import Settings
from handover_cdk import deployment
from handover_lab.aws.account import Account
from handover_lab.aws.directory import Eks
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import AutoScalingGroup, Hook
from handover_lab.aws.serverless import matches
from handover_lab.cluster import manifests
from handover_lab.cluster.controller_rules import wanted_nodes
from tests.simulation.balancing import Controller, HealthChecks
from tests.simulation.cluster import Cluster
from tests.simulation.pods import address_of, ready, set_ready
from tests.simulation.promises import Promises
from tests.simulation.queues import Queues
from tests.simulation.table import Table
from tests.simulation.workers import Chaos, Process
from tests.simulation.workloads import NAMESPACE, App

START = 1_800_000_000.0
WORKERS = 3
CALM = Chaos()
LAUNCH_FIRST = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 100}

# A boot and a warmup are short, to keep runs brief. The rest take as long as on AWS.
GROUP_TIMING = {
    "boot_seconds": 2,
    "warmup_seconds": 10,
    "launch_proceed_seconds": 1,
    "terminate_proceed_seconds": 40,
    "refresh_pending_seconds": 9,
}


class World:
    """A web app behind an attached ALB and a controller's, and an ingress behind a Local NLB."""

    node_prefix = ""  # With a prefix, a Node's name says nothing of its instance.

    def __init__(self, nodes=3, seed=0, unknowns=None, apps=(), tick=1, by_address=(), **settings):
        """`by_address` names the apps that get a target group of IP targets."""
        self.now, self.tick_seconds = START, tick
        self.rng = random.Random(seed)
        self.chaos = CALM
        self.down = set()  # AWS services, or "cluster"
        self.mishap_for = lambda what: None  # It is asked before each outside call.
        self.logs, self.metrics, self.calls, self.crashes = [], [], [], 0
        self.errors = []  # These exceptions have left a handler.
        given = {"cluster_name": "shop", "auto_scaling_groups": self._group_names()}
        self.settings = Settings.model_validate(given | {"propagation_seconds": 12} | settings)

        self.account = Account(self.clock, unknowns)
        self.autoscaling, self.elb, self.ec2 = (
            self.account.autoscaling,
            self.account.elb,
            self.account.ec2,
        )
        self.account.apis["eks"] = Eks("https://127.0.0.1:9", "")
        self.table, self.queues = Table(), Queues(self.clock)
        self.account.apis |= {"dynamodb": self.table, "sqs": self.queues}
        self.cluster = Cluster(self.clock, seed)
        self.promises = Promises(self)
        self.controller, self._health_checks = Controller(self, seed), HealthChecks(self)
        self.groups = [self.autoscaling.add(group) for group in self._make_groups(nodes)]
        self.group = self.groups[0]
        self._add_workloads(apps)
        for app in by_address:
            self._add_address_group(app)

        # This says how the nodes that boot from now on behave.
        self.image = self._first_image()
        # This holds how each launch template version's image differs from that one.
        self.images = {}
        self.booted_from = {}  # This holds each instance's image.
        self.autoscaler = None
        # These stand for other tools in the cluster, and each is called once a tick.
        self.flapped_at = {}  # This holds when a test last made each instance unready.
        self.meddlers = []
        self.controller_paused = False
        self.sweeps = True
        self.booted, self._booting, self._broken = set(), {}, set()
        self._node_names, self._instance_ids = {}, {}
        self.ec2.on_power = self._on_power
        self.autoscaling.on_event = self.publish
        self.queues.deliveries = self._deliveries
        self.restart_workers()
        self._sweep_at = START + 60 + self.rng.randrange(60)
        daemons = self.cluster.daemon_sets()
        while self.now < START + 40 + sum(d.start_seconds + d.taint_seconds for d in daemons):
            self._advance()
        self._add_hooks()

    def clock(self):
        return self.now

    def restart_workers(self):
        self._workers, self._sweeper = [Process(self) for _ in range(WORKERS)], Process(self)

    def log(self, level, text, **fields):
        self.logs.append({"level": level, "message": text, **fields})

    def measure(self, name, value=1):
        self.metrics.append((str(name), value))

    def count(self, metric):
        return sum(value for name, value in self.metrics if name == metric)

    def actions(self, instance_id="i-"):
        items = [item for key, item in self.table.items.items() if key[0].startswith(instance_id)]
        readable = (item for item in items if item["format"] == {"N": str(FORMAT)})
        return [Action.model_validate_json(item["body"]["S"]) for item in readable]

    def action(self, instance_id):
        return next(reversed(self.actions(instance_id)), None)

    def hook(self, instance_id):
        return next(
            (a for a in reversed(self.autoscaling.actions) if a.instance_id == instance_id), None
        )

    def group_of(self, instance_id):
        return self.autoscaling.group_of[instance_id]

    def member(self, instance_id):
        return self.group_of(instance_id).members.get(instance_id)

    def node_name(self, instance_id):
        return self._node_names.get(instance_id)

    def node_of(self, instance_id):
        return self.cluster.nodes.get(self.node_name(instance_id))

    def instance_of(self, node_name):
        return self._instance_ids[node_name]

    def hosts_of(self, app):
        return sorted(
            {self.instance_of(pod["spec"]["nodeName"]) for pod in self.cluster.serving(app)}
        )

    def in_service(self):
        return [member.id for group in self.groups for member in group.having("InService")]

    def has_room(self):
        return any(group.desired for group in self.groups)

    def terminate(self, *instance_ids, shrink=True):
        for instance_id in instance_ids:
            self.autoscaling.terminate(self.group_of(instance_id), instance_id, shrink=shrink)

    def launch(self):
        self.group.desired += 1
        return self.autoscaling.launch(self.group).id

    def refresh(self, preferences=LAUNCH_FIRST):
        return self.autoscaling.start_refresh(self.group, preferences)

    def publish(self, event):
        named = () if self.settings.discover_groups else self._group_names()
        for transition in HOOKS:
            if matches(deployment.event_pattern(transition, named), event):
                self.send(event, transition)
        if matches(deployment.SPOT_PATTERN, event):
            self.send(event)

    def send(self, message, transition=Transition.TERMINATE):
        body = message if isinstance(message, str) else json.dumps(message)
        self.queues.send_message({"QueueUrl": str(transition), "MessageBody": body})

    def run(self, seconds):
        until = self.now + seconds
        self.run_until(lambda: self.now >= until, seconds)

    def run_until(self, condition, seconds=1800):
        give_up_at = self.now + seconds
        while not condition():
            assert self.now <= give_up_at, [
                action.reason for action in self.actions() if action.is_open
            ]
            self.tick()

    def tick(self):
        self.promises.outages.review()
        self._advance()
        self.promises.before_work()
        self._work()
        self.promises.after_tick()

    def is_settled(self):
        return all(
            not (group.refresh or group.in_transition)
            and len(group.having("InService")) == group.desired
            for group in self.groups
        ) and not any(action.is_open for action in self.actions())

    def settle(self, seconds=1800):
        self.run_until(self.is_settled, seconds)
        self.promises.at_the_end()

    def is_wanted(self, instance_id):
        """By the load balancer controller."""
        if instance_id not in self.booted or not wanted_nodes([node := self.node_of(instance_id)]):
            return False
        # Only for an Unknown node does the answer depend on the others.
        return ready(node) or instance_id in self.wanted_by_controller()

    def wanted_by_controller(self):
        nodes = wanted_nodes(map(self.node_of, self.booted))
        return {self.instance_of(node["metadata"]["name"]) for node in nodes}

    def groups_of(self, app):
        return [
            self.elb.groups[group_id] for group_id, name in self.backends.items() if name == app
        ]

    def each_healthy(self, group):
        return (t.id for t in group.targets.values() if self.elb.state(group, t) == "healthy")

    def healthy_in(self, group):
        return set(self.each_healthy(group))

    def working(self):
        return self.booted - self._broken

    def passing(self, group):
        """The ids that would pass the group's health check now."""
        app = self.backends.get(group.id)
        if group.target_type == "ip":
            pods = (*self.cluster.serving(app), *self.cluster.readiness.cut_off(app))
            return set(map(address_of, pods))
        return self.working().intersection(self.hosts_of(app)) if app else self.working()

    def passes_check(self, group, target_id):
        app = self.backends.get(group.id)
        if group.target_type == "ip":
            return target_id in self.passing(group)
        if target_id not in self.booted or target_id in self._broken:
            return False
        name = self.node_name(target_id)
        return not app or any(pod["spec"]["nodeName"] == name for pod in self.cluster.serving(app))

    def _first_image(self):
        behaviour = {"joins": True, "works": True, "ready_seconds": 12, "has_provider_id": True}
        return behaviour | {
            "labels": {},
            "taints": (),
            "resources": {},
            "failure": None,  # Given an app, it says how the image fails that app's pods.
            "strikes": lambda pod, node: True,  # Only these pods fail.
            "fails_after": 0,  # They are first Ready for this many seconds.
        }

    def _group_names(self):
        return ["workers"]

    def _make_groups(self, nodes):
        return [AutoScalingGroup("workers", nodes, **GROUP_TIMING)]

    def _add_workloads(self, apps):
        standard = [
            App("web", 4, min_available=3),
            App("ingress", 2),
            App("store", 2, has_volume=True),
        ]
        self.cluster.add(*standard, *apps)
        service = manifests.service("ingress", 30443, local=True)
        service["metadata"]["namespace"] = NAMESPACE
        self.cluster.lists["services"].append(service)
        timing = {"delay": 8, "lag": 10, "registration_seconds": 4}
        ours = {"elbv2.k8s.aws/cluster": "shop"}
        self.web = self.elb.add(Group("web", **timing))
        self.mesh = self.elb.add(Group("mesh", port=30090, tags=ours, **timing))
        self.ingress = self.elb.add(
            Group("ingress", "nlb", 30443, tags=ours, unhealthy_threshold=10, **timing)
        )
        self.group.attached.append(self.web.id)
        self.controlled, self.gates = [self.mesh, self.ingress], [self.web]
        # This holds the app whose pods decide each group's health.
        self.backends = {self.ingress.id: "ingress"}

    def _add_address_group(self, app):
        timing = {"delay": 8, "lag": 10, "registration_seconds": 12}
        group = Group(app, target_type="ip", tags=self.controlled[0].tags, **timing)
        self.backends[self.elb.add(group).id] = app
        for resource, manifest in (
            ("services", manifests.service(app, 0)),
            ("targetgroupbindings", manifests.binding(app, group.arn, app, {})),
        ):
            manifest["metadata"]["namespace"] = NAMESPACE
            self.cluster.lists[resource].append(manifest)
        return group

    def _add_hooks(self):
        for group in (g for g in self.groups if g.name in self.settings.auto_scaling_groups):
            for hook in wanted(SeenGroup(group.name, 0), self.settings)[::-1]:
                group.hooks[hook.name] = Hook(hook.name, hook.transition, hook.seconds, hook.result)

    def _deliveries(self, body):
        chaos, roll = self.chaos, self.rng.random
        copies = 0 if roll() < chaos.lost else 1 + 2 * (roll() < chaos.duplicate)
        if not copies:
            self.promises.obstacles.note_loss(body)
        return [roll() * 90 if roll() < chaos.late else 0 for _ in range(copies)]

    def _on_power(self, instance):
        self.promises.endings.note_power(instance)
        self.promises.cutoffs.note_power(instance)
        self.booted.discard(instance.id)
        self._booting.pop(instance.id, None)
        if instance.state == "running":
            self._boot(instance)
        elif instance.state == "terminated":
            self.cluster.remove_node(self.node_name(instance.id))

    def _boot(self, instance):
        if instance.id in self.autoscaling.group_of:
            image = self.image | self.images.get(self.member(instance.id).version, {})
            self.booted_from[instance.id] = image
            labels, taints = self._labels_for(instance), self._taints_for(instance)
        else:
            image = self.booted_from[instance.id] = (
                self.autoscaler.image if self.autoscaler else self.image
            )
            labels, taints = image["labels"], image["taints"]
        if not image["joins"]:
            return
        name = f"{self.node_prefix}{instance.number}" if self.node_prefix else instance.dns_name
        self._node_names[instance.id], self._instance_ids[name] = name, instance.id
        provider_id = image["has_provider_id"] and f"aws:///{instance.zone}/{instance.id}"
        self.cluster.join(name, provider_id, labels, taints, image["resources"])
        self.cluster.bad_images.pop(name, None)
        if image["failure"]:
            self.cluster.bad_images[name] = image
        self._booting[instance.id] = self.now + image["ready_seconds"]
        self._broken |= set() if image["works"] else {instance.id}

    def _labels_for(self, instance):
        return self.booted_from[instance.id]["labels"]

    def _taints_for(self, instance):
        return self.booted_from[instance.id]["taints"]

    def _next_tick_at(self):
        return self.now + self.tick_seconds

    def _advance(self):
        self.now = self._next_tick_at()
        self.account.tick()
        for instance_id in [booting for booting, at in self._booting.items() if at <= self.now]:
            del self._booting[instance_id]
            self.booted.add(instance_id)
            set_ready(node := self.node_of(instance_id), True)
            lease = {"metadata": node["metadata"], "spec": {"renewTime": float("inf")}}
            self.cluster.leases[node["metadata"]["name"]] = lease
        for instance_id in self._booting:
            if lease := self.cluster.leases.get(self.node_name(instance_id)):
                lease["spec"]["renewTime"] = START
        for meddle in self.meddlers:
            meddle()
        self.cluster.tick()
        self.controller.tick()
        self._health_checks.tick()

    def _work(self):
        """Hands out outside calls one at a time, to whichever worker the seed picks."""
        if self.sweeps and self.now >= self._sweep_at and not self._sweeper.task:
            self._sweep_at = self.now + 60
            self._sweeper.start()
            self._sweeper.task.switch()
        for _ in range(10_000 if self.chaos == CALM else self.rng.randrange(20, 200)):
            idle = [process for process in self._workers if not process.task]
            if idle and (message := self.queues.receive()):
                (process := self.rng.choice(idle)).start(message)
            elif busy := [p for p in (*self._workers, self._sweeper) if p.can_run]:
                process = self.rng.choice(busy)
            else:
                return
            process.task.switch()
