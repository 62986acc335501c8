"""A Lambda function with a role and a log group of its own.

`RecursiveLoop` is left out in GovCloud and China, because AWS documents it only for commercial
Regions. If Lambda detects loops there, it drops an action's messages after about 16 steps, until
the sweep restarts it. Functions in a VPC are woken once a day, because Lambda takes the network
away after 14 idle days.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import aws_cdk as cdk
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from handover_cdk.acknowledgements import acknowledge, acknowledge_wildcard
from handover_cdk.deployment import MEMORY_MB

NETWORK_ACTIONS = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
]


@dataclass(frozen=True)
class Network:
    subnet_ids: Sequence[str]
    security_group_ids: Sequence[str]
    opened_by: Construct | None = None  # the rule that lets these groups reach the cluster


@dataclass(frozen=True)
class Code:
    asset: lambda_.Code
    architecture: lambda_.Architecture
    digest: str


@dataclass(frozen=True)
class Grants:
    """Adds statements to a role's default policy, or to another policy of that role."""

    holder: iam.Role | iam.Policy

    def allow(
        self,
        actions: Sequence[str],
        resources: Sequence[str],
        *,
        conditions: Mapping[str, object] | None = None,
        wildcard: str = "",
    ) -> None:
        """`wildcard` says why the resources cannot be narrower."""
        if not resources:
            return
        statement = iam.PolicyStatement(
            actions=[*actions], resources=[*resources], conditions=conditions
        )
        if isinstance(self.holder, iam.Policy):
            self.holder.add_statements(statement)
        else:
            self.holder.add_to_policy(statement)
        for resource in resources if wildcard else ():
            acknowledge_wildcard(self.holder, resource, wildcard)


class LoggingRole(Construct):
    def __init__(self, scope: Construct, id: str) -> None:
        super().__init__(scope, id)
        self.log_group = logs.LogGroup(self, "Logs", removal_policy=cdk.RemovalPolicy.RETAIN)
        self.role = iam.Role(self, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        self.allow(["logs:CreateLogStream", "logs:PutLogEvents"], [self.log_group.log_group_arn])

    def allow(
        self,
        actions: Sequence[str],
        resources: Sequence[str],
        *,
        conditions: Mapping[str, object] | None = None,
        wildcard: str = "",
    ) -> None:
        Grants(self.role).allow(actions, resources, conditions=conditions, wildcard=wildcard)

    def apart(self, scope: Construct, id: str) -> Grants:
        """Makes a separate policy, which unlike a statement lasts until the end of an update."""
        return Grants(iam.Policy(scope, id, roles=[self.role]))


def keep_logs(scope: Construct, days: int) -> None:
    """Sets the retention of every log group in the scope."""
    for owner in scope.node.find_all():
        if isinstance(owner, LoggingRole):
            resource = owner.log_group.node.default_child
            assert isinstance(resource, logs.CfnLogGroup)
            resource.retention_in_days = days


class Function(LoggingRole):
    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        code: Code,
        handler: str,
        description: str,
        timeout: int = 60,
        network: Network | None = None,
        environment: Mapping[str, str] | None = None,
        requeues: bool = False,
    ) -> None:
        super().__init__(scope, id)
        self.function = lambda_.Function(
            self,
            "Function",
            description=description,
            code=code.asset,
            handler=handler,
            runtime=lambda_.Runtime.PYTHON_3_13,
            architecture=code.architecture,
            memory_size=MEMORY_MB,
            timeout=cdk.Duration.seconds(timeout),
            role=self.role,
            log_group=self.log_group,
            environment=environment,
        )
        acknowledge(self.function, "L1", "The bundle is built for, and tested on, Python 3.13.")
        resource = self.function.node.default_child
        assert isinstance(resource, lambda_.CfnFunction)
        if requeues:
            # Otherwise Lambda cuts a chain of steps off after about 16. AWS documents the property
            # for its commercial Regions alone.
            condition = _is_commercial(cdk.Stack.of(self))
            allowed = cdk.Fn.condition_if(condition.logical_id, "Allow", cdk.Aws.NO_VALUE)
            resource.recursive_loop = allowed.to_string()
        if network:
            # Set on the resource itself, because CDK's own way needs a look-up of the VPC.
            resource.vpc_config = lambda_.CfnFunction.VpcConfigProperty(
                subnet_ids=[*network.subnet_ids], security_group_ids=[*network.security_group_ids]
            )
            self.allow(NETWORK_ACTIONS, ["*"], wildcard="Lambda needs this to attach to a VPC.")
            # Lambda itself needs the writes. The function's own code does not.
            from_code = {"Null": {"lambda:SourceFunctionArn": "false"}}
            self.role.add_to_policy(
                iam.PolicyStatement(
                    effect=iam.Effect.DENY,
                    actions=[action for action in NETWORK_ACTIONS if ":Describe" not in action],
                    resources=["*"],
                    conditions=from_code,
                )
            )
            if network.opened_by:
                self.function.node.add_dependency(network.opened_by)


def _is_commercial(stack: cdk.Stack) -> cdk.CfnCondition:
    """Returns one condition for the whole stack, since synth warns about duplicates."""
    name = "NodeHandoverIsCommercial"
    if isinstance(existing := stack.node.try_find_child(name), cdk.CfnCondition):
        return existing
    expression = cdk.Fn.condition_equals(cdk.Aws.PARTITION, "aws")
    return cdk.CfnCondition(stack, name, expression=expression)
