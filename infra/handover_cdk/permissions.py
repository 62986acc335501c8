"""The IAM permissions of each Lambda."""

from collections.abc import Sequence

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from constructs import Construct

from handover import names
from handover.model.action import Transition
from handover_cdk import encryption
from handover_cdk.functions import Function, Grants
from handover_cdk.settings import StackSettings, is_token
from handover_cdk.storage import Storage

NO_RESOURCE = "AWS offers no resource-level permission for these read-only calls."
GROUP_UUID = "A group's ARN holds a UUID that cannot be known at synth. Its name is exact."
UNKNOWN_BALANCERS = (
    "Balancers come and go after the deployment. Tag conditions leave out those of other clusters' "
    "controllers; attached and bound groups carry no tag by which to narrow it further."
)
TAGGED_BALANCERS = (
    "Balancers come and go after the deployment. A condition asks for the cluster's tag."
)
PROBED = "The self-test tries its writes on this name, which no target group has."
TAGGED_GROUPS = "Groups come and go after the deployment. A condition asks for the cluster's tag."
UNTAGGED_GROUPS = "Once a group's tag has gone, its hooks must still be answered and then deleted."
TAG = "aws:ResourceTag/"

COMPLETE = "autoscaling:CompleteLifecycleAction"
HEARTBEAT = "autoscaling:RecordLifecycleActionHeartbeat"
STOPPING = ["autoscaling:CancelInstanceRefresh", "autoscaling:RollbackInstanceRefresh"]
PUT_HOOK, DELETE_HOOK = "autoscaling:PutLifecycleHook", "autoscaling:DeleteLifecycleHook"
# No condition key confines this to the lifecycle policy, so it must never outlast the tag.
SWITCH_RETENTION = "autoscaling:UpdateAutoScalingGroup"
OUTLAST_THE_TAG = (COMPLETE, HEARTBEAT, DELETE_HOOK)
# AWS has documented that ELB makes these calls as its caller, when targets come and go.
ELB_MAY_READ = (
    "ec2:DescribeAccountAttributes",
    "ec2:DescribeClassicLinkInstances",
    "ec2:DescribeInternetGateways",
    "ec2:DescribeSecurityGroups",
    "ec2:DescribeSubnets",
    "ec2:DescribeVpcClassicLink",
    "ec2:DescribeVpcs",
)


class Permissions:
    def __init__(self, scope: Construct, settings: StackSettings, storage: Storage) -> None:
        self._scope = scope
        self._stack = cdk.Stack.of(scope)
        self._settings = settings
        self._storage = storage
        self._ownership = self._ownership_conditions()

    def grant_cluster(self, function: Function) -> None:
        cluster = self._arn("eks", f"cluster/{self._settings.cluster_name}")
        function.allow(["eks:DescribeCluster"], [cluster])

    def grant_sweep(self, sweep: Function, alarm_topic: str) -> None:
        reads = ["autoscaling:DescribeInstanceRefreshes", "autoscaling:DescribeWarmPool"]
        writes = [HEARTBEAT, SWITCH_RETENTION]
        if self._settings.scheduled_events:
            reads += ["ec2:DescribeInstances", "ec2:DescribeInstanceStatus"]
            writes.append("autoscaling:TerminateInstanceInAutoScalingGroup")
        self._grant_common(sweep, reads)
        self._grant_groups(sweep, writes, discovery_actions=[PUT_HOOK, DELETE_HOOK])
        given_topic = self._settings.notification_topic_arn or self._settings.alarm_topic_arn
        topic = given_topic or alarm_topic
        sweep.allow(["sns:Publish"], [topic])
        if given_topic or self._settings.kms_key_arn:
            encryption.grant_topic_key(sweep, topic)

    def grant_gate(self, gate: Function) -> None:
        """Grants reads even with no named group: the last one's guard runs after the update."""
        reads = [
            "autoscaling:DescribeAutoScalingGroups",
            "autoscaling:DescribeLifecycleHooks",
            "autoscaling:DescribeWarmPool",
        ]
        gate.allow(reads, ["*"], wildcard=NO_RESOURCE)

    def grant_guard(self, gate: Grants, group: str) -> None:
        gate.allow([COMPLETE], self._groups(group), wildcard=GROUP_UUID)

    def grant_worker(self, worker: Function, transition: Transition) -> None:
        settings, launching = self._settings, transition is Transition.LAUNCH
        reads = [
            "autoscaling:DescribeAutoScalingInstances",
            "autoscaling:DescribeInstanceRefreshes",
            "ec2:DescribeInstances",
            "elasticloadbalancing:DescribeInstanceHealth",
            "elasticloadbalancing:DescribeLoadBalancerAttributes",
            "elasticloadbalancing:DescribeLoadBalancers",
            "elasticloadbalancing:DescribeTargetGroupAttributes",
            "elasticloadbalancing:DescribeTargetGroups",
            "elasticloadbalancing:DescribeTargetHealth",
            "tag:GetResources",
        ]
        stopping = STOPPING if settings.stop_refresh_on_failure else []
        retaining = [] if launching else [SWITCH_RETENTION]
        self._grant_groups(worker, [COMPLETE, HEARTBEAT, *stopping, *retaining])
        reads += ELB_MAY_READ
        if settings.spot_interruptions and not launching:
            reads.append("ec2:DescribeSpotInstanceRequests")
        self._grant_common(worker, reads)

        worker.allow(["sqs:SendMessage"], [self._storage.dead_letters.queue_arn])
        consuming = ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"]
        worker.allow(consuming, [self._storage.queues[transition].queue_arn])
        self._grant_balancers(worker, launching=launching)

    def _grant_common(self, function: Function, reads: list[str]) -> None:
        common = ["autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks"]
        function.allow(sorted([*common, *reads]), ["*"], wildcard=NO_RESOURCE)
        function.allow(["sqs:SendMessage"], [q.queue_arn for q in self._storage.queues.values()])
        items = ["dynamodb:DeleteItem", "dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Query"]
        function.allow(items, [self._storage.table.table_arn])
        self.grant_cluster(function)

    def _grant_groups(
        self, function: Function, actions: Sequence[str], discovery_actions: Sequence[str] = ()
    ) -> None:
        """`discovery_actions` are granted in addition, and on discovered groups alone."""
        # The groups share one statement, so that each name appears in the policy only once.
        named = self._groups(*self._settings.sorted_groups, names.PROBE_GROUP)
        function.allow(actions, named, wildcard=GROUP_UUID)
        if not self._settings.discover_groups:
            return
        discovery, anywhere = function.apart(function, "Discovery"), self._groups("*")
        unmanaged = {"Null": {TAG + names.MANAGED_GROUP_TAG: "true"}}
        tagged = {"StringEquals": {TAG + names.CLUSTER_TAG: self._settings.cluster_name}}
        outlasting = () if self._settings.tagged_writes_only else OUTLAST_THE_TAG
        if lasting := [action for action in (*actions, *discovery_actions) if action in outlasting]:
            discovery.allow(lasting, anywhere, conditions=unmanaged, wildcard=UNTAGGED_GROUPS)
        if rest := [action for action in (*actions, *discovery_actions) if action not in lasting]:
            discovery.allow(rest, anywhere, conditions=unmanaged | tagged, wildcard=TAGGED_GROUPS)
        if discovery_actions:
            discovery.allow(discovery_actions, self._groups(names.PROBE_GROUP), wildcard=GROUP_UUID)

    def _grant_balancers(self, worker: Function, *, launching: bool) -> None:
        leave = _elb("DeregisterTargets", "DeregisterInstancesFromLoadBalancer")
        # A departure that is called off puts its pods' addresses back.
        enter = _elb("RegisterTargets")
        enter += _elb("RegisterInstancesWithLoadBalancer") if launching else []
        anywhere = self._balancers("*")
        narrow = self._settings.tagged_writes_only
        why = TAGGED_BALANCERS if narrow else UNKNOWN_BALANCERS
        for condition in self._ownership:
            worker.allow(leave + enter, anywhere, conditions=condition, wildcard=why)
        if narrow:
            worker.allow(leave + enter, self._balancers(names.PROBE_GROUP), wildcard=PROBED)
        if named := self._settings.target_group_arns:
            worker.allow(leave[:1] + enter[:1], named)
        ignored = [
            arn
            for name in self._settings.ignore_target_groups
            if not is_token(name)  # it could turn out to be a name or an ARN
            for arn in ([name] if name.startswith("arn:") else self._balancers(name))
        ]
        if ignored:
            worker.role.add_to_policy(
                iam.PolicyStatement(
                    effect=iam.Effect.DENY, actions=leave + enter, resources=ignored
                )
            )

    def _ownership_conditions(self) -> list[dict[str, object]]:
        cluster = self._settings.cluster_name
        tags = (names.CONTROLLER_CLUSTER_TAG, names.PROVIDER_SERVICE_TAG)
        providers: object = {TAG + names.PROVIDER_CLUSTER_TAG_PREFIX + cluster: "false"}
        if is_token(cluster):
            providers = cdk.CfnJson(self._scope, "ClusterTag", value=providers)  # a token as a key
        tagged: list[dict[str, object]] = [
            {"StringEquals": {TAG + names.CONTROLLER_CLUSTER_TAG: cluster}},
            {"Null": providers},
        ]
        if self._settings.tagged_writes_only:
            return tagged
        return [*tagged, {"Null": {TAG + tag: "true" for tag in tags}}]

    def _balancers(self, name: str) -> list[str]:
        paths = (f"targetgroup/{name}/*", f"loadbalancer/{name}")
        return [self._arn("elasticloadbalancing", path) for path in paths]

    def _groups(self, *named: str) -> list[str]:
        path = "autoScalingGroup:*:autoScalingGroupName"
        return [self._arn("autoscaling", f"{path}/{name}") for name in named]

    def _arn(self, service: str, resource: str) -> str:
        return self._stack.format_arn(service=service, resource=resource)


def _elb(*operations: str) -> list[str]:
    return [f"elasticloadbalancing:{operation}" for operation in operations]
