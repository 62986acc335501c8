"""The outside world, as one value that is built once per process."""

import os
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Self

import boto3

from handover.aws import eks
from handover.aws.api import Aws, BotoAws
from handover.aws.autoscaling import AutoScaling
from handover.aws.ec2 import Ec2
from handover.aws.queues import Queues
from handover.aws.table import Table
from handover.decide.timing import Timing
from handover.fleet.balancers import Balancers
from handover.fleet.cache import Cache
from handover.fleet.groups import Groups
from handover.fleet.nodes import Nodes
from handover.fleet.registrations import Registrations
from handover.kube.api import EksKube, Kube
from handover.kube.cluster import Cluster
from handover.model.action import Action
from handover.model.controllers import DisruptionBudget, Selecting
from handover.model.groups import Group
from handover.model.objects import Node, Pod
from handover.settings import SETTINGS_VARIABLE, WIRING_VARIABLE, Settings, Wiring
from handover.store import State
from handover.telemetry import Powertools, Telemetry
from handover.time_limit import TimeLimit


class Outside:
    def __init__(
        self,
        settings: Settings,
        wiring: Wiring,
        aws: Aws,
        kube: Kube,
        telemetry: Telemetry,
        clock: Callable[[], float] = time.time,
        rng: random.Random | None = None,
        sleep: Callable[[float], None] = time.sleep,
        *,
        shares_reads: bool = True,
    ) -> None:
        self.settings = settings
        self.wiring = wiring
        self.time_limit = aws = kube = TimeLimit(aws, kube, clock)
        self.aws = aws
        self.log, self.measure = telemetry.log, telemetry.measure
        self.clock, self.sleep = clock, sleep
        self.rng = rng or random.Random()
        self.autoscaling = AutoScaling(aws)
        self.ec2 = Ec2(aws)
        self.queues = Queues(aws, wiring)
        self.cluster = Cluster(kube)
        self.table = Table(aws, wiring.table, clock)
        self.state = State(self.table)
        shared = self.table if shares_reads else None
        self.cache = cache = Cache(shared, clock, patience=self.rng.uniform(1, 2))
        self.nodes = Nodes(self.cluster, cache)
        self.groups = Groups(self.autoscaling, cache, settings, self.table, wiring)
        self.balancers = Balancers(aws, self.cluster, cache, settings, self.rng)
        self.registrations = Registrations(self.balancers, cache)

    @classmethod
    def from_environment(cls) -> Self:
        settings = Settings.model_validate_json(os.environ[SETTINGS_VARIABLE])
        wiring = Wiring.model_validate_json(os.environ[WIRING_VARIABLE])
        session = boto3.Session()
        aws = BotoAws(session)
        kube = connect(session, aws, settings.cluster_name)
        return cls(settings, wiring, aws, kube, Powertools(wiring.name))

    @property
    def topic(self) -> str:
        """An alarm cannot name its cause, so by default notifications go where the alarms do."""
        return self.settings.notification_topic_arn or self.wiring.alarm_topic

    def timing(self, action: Action) -> Timing:
        return Timing(action, self.settings.overridden(action.overrides), self.clock())

    def group(self, name: str, since: float = 0) -> Group:
        return self.groups.get(name, since)

    def node_of(self, instance_id: str, since: float = 0) -> Node | None:
        return self.nodes.find(instance_id, self.ec2.machine(instance_id), since)

    def budgets_of(self, pod: Pod, since: float) -> tuple[DisruptionBudget, ...]:
        listed = partial(self.cluster.each, DisruptionBudget, "poddisruptionbudgets", pod.namespace)
        budgets = self.cache.local(f"budgets/{pod.namespace}", since, lambda: Selecting(listed()))
        return budgets.of(pod)


def connect(session: boto3.Session, aws: Aws, cluster_name: str) -> Kube:
    tokens = eks.Tokens(session, cluster_name, time.time)
    return EksKube(lambda: eks.describe_cluster(aws, cluster_name), tokens)
