"""Finds the deployment from its stack's outputs, using the operator's own AWS credentials."""

import logging
import os
import re
from contextlib import suppress
from functools import cached_property

import boto3
from botocore.config import Config

from handover.aws.api import CLIENT_CONFIG, INVOKE_CONFIG, BotoAws
from handover.aws.autoscaling import AutoScaling
from handover.errors import HandoverError, Unavailable
from handover.model.action import Action, Outcome, Transition
from handover.model.groups import Member
from handover.model.notice import INSTANCE_ID
from handover.outside import Outside, connect
from handover.settings import Settings, Wiring
from handover.text import summary
from handover_cdk.deployment import Deployment
from handover_cli import instances, options, output, stacks

NO_WIRING = Wiring(**dict.fromkeys(Wiring.model_fields, ""))
# With hundreds of groups a command meets Auto Scaling's rate limit, and should slow down to it.
COMMAND_CONFIG = CLIENT_CONFIG.merge(Config(retries={"mode": "adaptive", "total_max_attempts": 4}))


class AlreadyDrained(HandoverError):
    def __init__(self, last: Action) -> None:
        how = "is already drained" if last.outcome is Outcome.DRAINED else "has already left"
        when = output.moment(last.ended_at or 0)
        super().__init__(f"Instance {last.instance_id} {how}, at {when}: {last.reason}.")
        self.instance_id, self.last = last.instance_id, last


class TerminalLog:
    def log(self, level: int, text: str, **fields: object) -> None:
        line = f"{logging.getLevelName(level):<7} {text}"
        output.errors.print(output.text(line, "dim"), soft_wrap=True)

    def measure(self, name: str, value: float = 1) -> None:
        """Metrics reach CloudWatch through Lambda's logs, so a local step has none."""


def whereabouts(services: Outside) -> dict[str, str]:
    cluster, wiring = services.settings.cluster_name, services.wiring
    return {"cluster": cluster, "account": wiring.account, "region": wiring.region}


class Connection:
    def __init__(
        self, stack: str, profile: str | None, region: str | None, cluster: str | None = None
    ) -> None:
        self._stack, self._cluster = stack, cluster
        region = region or os.environ.get("AWS_REGION")
        self.session = boto3.Session(profile_name=profile, region_name=region)
        self.aws = BotoAws(self.session, COMMAND_CONFIG)
        self.patient_aws = BotoAws(self.session, INVOKE_CONFIG)
        self.autoscaling = AutoScaling(self.aws)

    @cached_property
    def found(self) -> stacks.Found:
        region = self.session.region_name
        if self._cluster and not options.is_chosen(self._stack):
            return stacks.of_cluster(self.aws, self._cluster, region)
        return stacks.named(self.aws, self._stack, self._cluster, region)

    @cached_property
    def deployment(self) -> Deployment:
        return self.found.deployment

    def services(self, settings: Settings | None = None) -> Outside:
        """Connects to AWS and the cluster.

        Given settings, it needs no stack and has no table or queues.
        """
        wiring = NO_WIRING if settings else self.deployment.wiring
        settings = settings or self.deployment.settings
        kube = connect(self.session, self.aws, settings.cluster_name)
        # The Lambdas' shared cache is not used, so that a read-only command writes nothing.
        return Outside(settings, wiring, self.aws, kube, TerminalLog(), shares_reads=False)

    def groups(self, chosen: list[str] | None = None) -> tuple[str, ...]:
        """Lists the named and tagged groups.

        It asks only Auto Scaling, so it works in an emergency.
        """
        settings = self.deployment.settings
        tagged = self.services().groups.tagged() if settings.discover_groups else ()
        tagged_names = sorted(group.name for group in tagged)
        ours = tuple(dict.fromkeys((*settings.auto_scaling_groups, *tagged_names)))
        if name := next((name for name in chosen or () if name not in ours), None):
            listed = summary(list(ours), 10).replace(";", ",") or "none"
            raise HandoverError(f"Group {name} is not under Handover, which has {listed}.")
        return tuple(dict.fromkeys(chosen or ours))

    def instance_id(self, node_or_instance: str) -> str:
        name = instances.checked_name(node_or_instance)
        return name if re.fullmatch(INSTANCE_ID, name) else instances.find(self.services(), name)

    def member(self, instance_id: str) -> Member:
        """Looks up a group's instance by its id or by its node's name."""
        instance_id = self.instance_id(instance_id)
        member = self.autoscaling.member(instance_id)
        if member and member.state not in ("Terminating:Proceed", "Terminated"):
            return member
        with suppress(Unavailable):
            last = self.services().state.latest(instance_id)
            if last and last.ended_at and last.transition is not Transition.LAUNCH:
                raise AlreadyDrained(last)
        raise HandoverError(f"Instance {instance_id} has gone, or is in no Auto Scaling group.")
