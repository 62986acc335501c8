"""The `NodeHandover` construct. Its construct ids make the logical ids, so never change one.

Renaming or moving the construct replaces its hooks under the same names. CloudFormation does not
let a refused deletion hold an update back, so groups must be untagged before the construct leaves a
stack that stays.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Protocol, Unpack

import aws_cdk as cdk
from aws_cdk import aws_autoscaling as autoscaling
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_eks as eks
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from constructs import Construct, Dependable

from handover import rbac
from handover.decide.groups.hooks import BY_STACK, mark, wanted
from handover.errors import SettingsError
from handover.model.action import Transition
from handover.model.groups import HOOKS, Group
from handover.settings import (
    SELF_TEST,
    SELF_TEST_ALIAS,
    SETTINGS_VARIABLE,
    WIRING_VARIABLE,
    DiscoveryMode,
)
from handover_cdk import bundle, deployment, encryption, limits
from handover_cdk.functions import Code, Function, Network, keep_logs
from handover_cdk.gate import Gate
from handover_cdk.monitoring import Monitoring
from handover_cdk.permissions import Permissions
from handover_cdk.settings import SettingKeywords, StackSettings
from handover_cdk.storage import Storage

DEFAULT_PATH = f"{deployment.DEFAULT_STACK}/Handover"
SUFFIX_CONTEXT = "node-handover:suffix"
LAUNCH_FIRST = autoscaling.CfnAutoScalingGroup.InstanceMaintenancePolicyProperty(
    min_healthy_percentage=100, max_healthy_percentage=110
)


class Cluster(Protocol):
    """A cluster of `aws_eks` or `aws_eks_v2`."""

    @property
    def cluster_name(self) -> str: ...

    @property
    def cluster_security_group_id(self) -> str: ...


class NodeHandover(Construct):
    """Lifecycle hooks that let the given groups replace their nodes without failing a request.

    Give `cluster_name` or `cluster`. Every other keyword is a setting: see docs/settings.md.
    A group that this app defines is set to launch first, unless it has a maintenance policy.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        cluster: Cluster | None = None,
        auto_scaling_groups: str | Sequence[str | autoscaling.IAutoScalingGroup] = (),
        **settings: Unpack[SettingKeywords],
    ) -> None:
        super().__init__(scope, id)
        self.settings = _parse(cluster, auto_scaling_groups, dict(settings))
        for group in () if isinstance(auto_scaling_groups, str) else auto_scaling_groups:
            _launch_first(group)
        unique = suffix_at(self)
        self.rbac_name = rbac.DEFAULT_NAME + unique
        self._stack = cdk.Stack.of(self)
        self.settings.check_region(self._stack.region)
        key_arn = self.settings.kms_key_arn
        key = kms.Key.from_key_arn(self, "Key", key_arn) if key_arn else None
        self._storage = Storage(self, "Storage", key)
        self._code = _code(self.settings.architecture)
        self._network = self._make_network(cluster)
        deployment_name = f"{self._stack.stack_name}{unique}"
        monitoring = Monitoring(self, "Monitoring", deployment_name, self.settings, self._storage)
        self.rollback_alarm, self.alarm_topic = monitoring.rollback_alarm, monitoring.topic
        self._wiring = {
            "name": deployment_name,
            "rollback_alarm": self.rollback_alarm.alarm_name,
            "rbac_name": self.rbac_name,
            "arn_template": self._stack.format_arn(service="{}", resource="-").removesuffix("-"),
            "table": self._storage.table.table_name,
            "launch_queue": self._storage.queues[Transition.LAUNCH].queue_url,
            "terminate_queue": self._storage.queues[Transition.TERMINATE].queue_url,
            "dead_letter_queue": self._storage.dead_letters.queue_url,
            "alarm_topic": self.alarm_topic.topic_arn,
        }

        permissions = Permissions(self, self.settings, self._storage)
        self._environment = {
            SETTINGS_VARIABLE: self._stack.to_json_string(self.settings.for_environment()),
            WIRING_VARIABLE: self._stack.to_json_string(self._wiring),
        }
        self.workers = {name: self._add_worker(name) for name in deployment.WORKERS}
        permissions.grant_sweep(self.workers["sweep"], self.alarm_topic.topic_arn)
        self._delivery = Construct(self, "Delivery")
        for transition in HOOKS:
            permissions.grant_worker(self.workers[transition], transition)
            self._connect(transition)
        self._schedule("Sweep", self.workers["sweep"], "rate(1 minute)", {})

        gate = Gate(
            self,
            "Gate",
            self.settings,
            self.rbac_name,
            self._code,
            self._network,
            permissions,
            self.workers,
            deployment_name,
        )
        # After 14 idle days Lambda takes a function's network away, and its next call fails.
        for idle in (*(self.workers[transition] for transition in HOOKS), gate.installer):
            if idle and self._network:
                self._schedule(f"{idle.node.id}Wake", idle, "rate(1 day)", SELF_TEST)
        self._delivery.node.add_dependency(gate.cluster_check)
        monitoring.node.add_dependency(gate.cluster_check)  # the alarms name the cluster
        gate.self_test.node.add_dependency(self._delivery, self._storage, *self.workers.values())
        # A launch hook with nothing working behind it would stop the group from scaling.
        self.hooks = Construct(self, "Hooks")
        self.hooks.node.add_dependency(gate.self_test)
        for name in self.settings.auto_scaling_groups:
            gate.guard(self._add_hooks(name), name)
        mode = DiscoveryMode.DISCOVERING if self.settings.discover_groups else DiscoveryMode.NAMED
        # Discovered hooks are not resources. A dependency on `hooks` thus points at the resource
        # that starts discovery, which itself comes after every named group's hooks.
        Dependable.implement(self.hooks, Dependable.of(gate.serve_groups(mode)))

        monitoring.add_dashboard(self.workers)
        # No sweep can succeed before the hooks exist.
        for alarm in monitoring.sweep_alarms:
            alarm.node.add_dependency(self.hooks)
        keep_logs(self, self.settings.log_retention_days)
        if key_arn:
            self._grant_key(key_arn)
        self._add_outputs()
        limits.check_roles(self)
        limits.check_worker(self.workers["sweep"], self._environment)  # All share this environment.

    def _make_network(self, cluster: Cluster | None) -> Network | None:
        settings = self.settings
        if not settings.vpc_id:
            return None
        if settings.security_group_ids:
            return Network(settings.subnet_ids, settings.security_group_ids)
        if cluster is None:
            raise SettingsError(
                "The setting security_group_ids is missing: set it to a group that may reach the "
                "cluster on port 443, such as the cluster's own."
            )
        https: dict[str, Any] = {"ip_protocol": "tcp", "from_port": 443, "to_port": 443}
        group = ec2.CfnSecurityGroup(
            self,
            "SecurityGroup",
            group_description="node-handover",
            vpc_id=settings.vpc_id,
            security_group_egress=[
                ec2.CfnSecurityGroup.EgressProperty(cidr_ip="0.0.0.0/0", **https)
            ],
        )
        ingress = ec2.CfnSecurityGroupIngress(
            self,
            "ClusterIngress",
            group_id=cluster.cluster_security_group_id,
            source_security_group_id=group.attr_group_id,
            description="node-handover",
            **https,
        )
        return Network(settings.subnet_ids, [group.attr_group_id], ingress)

    def _add_worker(self, name: str) -> Function:
        worker = Function(
            self,
            name.capitalize(),
            code=self._code,
            handler=deployment.WORKERS[name],
            description=f"node-handover: {name}",
            network=self._network,
            environment=self._environment,
            requeues=name != "sweep",
        )
        eks.CfnAccessEntry(
            worker,
            "AccessEntry",
            cluster_name=self.settings.cluster_name,
            principal_arn=worker.role.role_arn,
            kubernetes_groups=[self.rbac_name],
        )
        lambda_.CfnAlias(
            worker,
            "SelfTestAlias",
            name=SELF_TEST_ALIAS,
            function_name=worker.function.function_name,
            function_version="$LATEST",
        )
        return worker

    def _connect(self, transition: Transition) -> None:
        name = transition.capitalize()
        pattern = deployment.event_pattern(transition, self.settings.sorted_groups)
        if self.settings.discover_groups or limits.size(self, pattern) > limits.PATTERN_CHARACTERS:
            pattern = deployment.event_pattern(transition, ())  # The Lambdas check the group.
        self._route(name, pattern, transition)
        if transition is Transition.TERMINATE and self.settings.spot_interruptions:
            self._route("Spot", deployment.SPOT_PATTERN, transition)
        lambda_.EventSourceMapping(
            self._delivery,
            f"{name}Mapping",
            target=self.workers[transition].function,
            event_source_arn=self._storage.queues[transition].queue_arn,
            batch_size=deployment.BATCH,
            max_concurrency=deployment.MOST_WORKERS,
            report_batch_item_failures=True,
        )

    def _route(self, name: str, pattern: dict[str, Any], transition: Transition) -> None:
        queue, dead_letters = self._storage.queues[transition], self._storage.dead_letters
        target = events.CfnRule.TargetProperty(
            id="queue",
            arn=queue.queue_arn,
            dead_letter_config=events.CfnRule.DeadLetterConfigProperty(arn=dead_letters.queue_arn),
        )
        rule = events.CfnRule(
            self._delivery, f"{name}Rule", event_pattern=pattern, targets=[target]
        )
        for destination in (queue, dead_letters):
            destination.add_to_resource_policy(
                iam.PolicyStatement(
                    principals=[iam.ServicePrincipal("events.amazonaws.com")],
                    actions=["sqs:SendMessage"],
                    resources=[destination.queue_arn],
                    conditions={"ArnEquals": {"aws:SourceArn": rule.attr_arn}},
                )
            )

    def _schedule(self, name: str, called: Function, rate: str, event: dict[str, str]) -> None:
        arn = called.function.function_arn
        target = events.CfnRule.TargetProperty(id="function", arn=arn, input=json.dumps(event))
        rule = events.CfnRule(
            self._delivery, f"{name}Rule", schedule_expression=rate, targets=[target]
        )
        lambda_.CfnPermission(
            self._delivery,
            f"{name}Permission",
            action="lambda:InvokeFunction",
            function_name=arn,
            principal="events.amazonaws.com",
            source_arn=rule.attr_arn,
        )

    def _add_hooks(self, group: str) -> Construct:
        # Replacing a launch hook would abandon every instance that is waiting on it.
        hooks = Construct(self.hooks, self._id_for(group))
        metadata = mark(self._wiring["name"], BY_STACK)
        by_name = {hook.name: hook for hook in wanted(Group(group, 0), self.settings, metadata)}
        for transition, name in HOOKS.items():
            autoscaling.CfnLifecycleHook(
                hooks,
                transition.capitalize(),
                auto_scaling_group_name=group,
                lifecycle_hook_name=name,
                lifecycle_transition=by_name[name].transition,
                heartbeat_timeout=by_name[name].seconds,
                default_result=by_name[name].result,
                notification_metadata=metadata,
            )
        return hooks

    def _grant_key(self, key_arn: str) -> None:
        encryption.encrypt_logs(self, key_arn)
        for worker in self.workers.values():
            # Each key has its own policy, created before its first use and deleted after its last.
            policy = worker.apart(worker, f"Key{self._id_for(key_arn)}")
            encryption.grant_storage_key(policy, key_arn)
            self._storage.node.add_dependency(policy.holder)

    def _id_for(self, name: str) -> str:
        """Derives an id from what the name refers to, since positions and token numbers change."""
        identity = json.dumps(self._stack.resolve(name), sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:12]

    def _add_outputs(self) -> None:
        record = {
            "settings": self.settings.for_workers(),
            "wiring": self._wiring,
            "workers": {
                name: f"{worker.function.function_name}:{SELF_TEST_ALIAS}"
                for name, worker in self.workers.items()
            },
        }
        for key, value, description in (
            ("Deployment", self._stack.to_json_string(record), deployment.OUTPUT_DESCRIPTION),
            ("RollbackAlarm", self.rollback_alarm.alarm_name, "Pass this to an instance refresh"),
            ("AlarmTopic", self.alarm_topic.topic_arn, "Subscribe to this for the alarms"),
            ("RbacName", self.rbac_name, "The ClusterRole, its binding and the Lambdas' group"),
        ):
            cdk.CfnOutput(self, key, value=value, description=description)


def suffix_at(place: Construct) -> str:
    """What sets a deployment's names apart from those of others in its cluster."""
    if (given := place.node.try_get_context(SUFFIX_CONTEXT)) is not None:
        return str(given)
    return "" if place.node.path == DEFAULT_PATH else f"-{place.node.addr[2:10]}"


def _parse(
    cluster: Cluster | None,
    groups: str | Sequence[str | autoscaling.IAutoScalingGroup],
    settings: dict[str, Any],
) -> StackSettings:
    if cluster is not None:
        if "cluster_name" in settings:
            raise SettingsError("Both cluster and cluster_name are set: keep one of them.")
        settings = settings | {"cluster_name": cluster.cluster_name}
    if not isinstance(groups, str):
        groups = [
            group if isinstance(group, str) else group.auto_scaling_group_name for group in groups
        ]
    return StackSettings.parse(settings | ({"auto_scaling_groups": groups} if groups else {}))


def _launch_first(group: str | autoscaling.IAutoScalingGroup) -> None:
    """A name or an imported group has no resource in this app, and is left as it is."""
    resource = None if isinstance(group, str) else group.node.default_child
    if isinstance(resource, autoscaling.CfnAutoScalingGroup):
        resource.instance_maintenance_policy = resource.instance_maintenance_policy or LAUNCH_FIRST


def _code(architecture: str) -> Code:
    folder = str(bundle.build(architecture))
    kinds = {"arm64": lambda_.Architecture.ARM_64, "x86_64": lambda_.Architecture.X86_64}
    digest = bundle.digest(architecture)
    # CDK's own hash of a folder is the same everywhere too, but is not available as a value.
    asset = lambda_.Code.from_asset(folder, asset_hash=digest)
    return Code(asset, kinds[architecture], digest)
