"""The custom resources that install the RBAC, test the Lambdas, and remove hooks safely."""

from collections.abc import Mapping

import aws_cdk as cdk
from aws_cdk import aws_eks as eks
from aws_cdk import aws_iam as iam
from aws_cdk import custom_resources
from constructs import Construct

from handover.settings import (
    LOG_GROUP_VARIABLE,
    RBAC_MODE_VARIABLE,
    RBAC_NAME_VARIABLE,
    DiscoveryMode,
)
from handover_cdk.acknowledgements import acknowledge, acknowledge_wildcard
from handover_cdk.deployment import DEFAULT_STACK, GATE, INSTALLER
from handover_cdk.functions import Code, Function, LoggingRole, Network
from handover_cdk.permissions import Permissions
from handover_cdk.settings import StackSettings

GATE_SECONDS = 600
FORMER_CLUSTER = "An update asks whether the former cluster exists, and no template knows its name."


class Gate(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        settings: StackSettings,
        rbac_name: str,
        code: Code,
        network: Network | None,
        permissions: Permissions,
        workers: Mapping[str, Function],
        deployment: str = DEFAULT_STACK,
    ) -> None:
        super().__init__(scope, id)
        self._permissions, self._sweep = permissions, workers["sweep"]
        # The gate runs outside the VPC, so it needs no endpoint and can report a missing one.
        self._gate = Function(
            self,
            "Handler",
            code=code,
            handler=GATE,
            timeout=GATE_SECONDS,
            environment={RBAC_MODE_VARIABLE: settings.rbac},
            description="node-handover: runs the installer and the self-test for CloudFormation",
        )
        self._gate.function.add_environment(LOG_GROUP_VARIABLE, self._gate.log_group.log_group_name)
        self._gate.allow(["cloudformation:DescribeStacks"], [cdk.Aws.STACK_ID])
        permissions.grant_gate(self._gate)
        self._token = self._provider().service_token
        # This check runs first, to explain missing access entries better than AWS's error does.
        # It also refuses a change of cluster, so no other resource may be updated before it.
        clusters = cdk.Stack.of(self).format_arn(service="eks", resource="cluster/*")
        self._gate.allow(["eks:DescribeCluster"], [clusters], wildcard=FORMER_CLUSTER)
        self.cluster_check = self._resource("Cluster", [], Cluster=settings.cluster_name)
        for worker in workers.values():
            worker.node.add_dependency(self.cluster_check)
        self.self_test = self._resource(
            "SelfTest",
            list(workers.values()),
            RbacName=rbac_name,
            Deployment=deployment,
            # Any change to these runs the self-test again.
            Code=code.digest,
            Settings=cdk.Stack.of(self).to_json_string(
                settings.model_dump(mode="json") | settings.for_workers()
            ),
        )
        self.installer: Function | None = None
        if settings.rbac == "manual":
            return
        self.installer = installer = Function(
            self,
            "Installer",
            code=code,
            handler=INSTALLER,
            environment={RBAC_NAME_VARIABLE: rbac_name},
            network=network,
            description="node-handover: applies and removes the RBAC and its admission policy",
        )
        permissions.grant_cluster(installer)
        # Kubernetes lets a role be granted only by someone who holds all of it.
        admin = (
            f"arn:{cdk.Aws.PARTITION}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy"
        )
        everywhere = eks.CfnAccessEntry.AccessScopeProperty(type="cluster")
        eks.CfnAccessEntry(
            installer,
            "AccessEntry",
            cluster_name=settings.cluster_name,
            principal_arn=installer.role.role_arn,
            access_policies=[
                eks.CfnAccessEntry.AccessPolicyProperty(policy_arn=admin, access_scope=everywhere)
            ],
        )
        installer.node.add_dependency(self.cluster_check)
        installed = self._resource(
            "Rbac",
            [installer],
            RbacName=rbac_name,
            Cluster=settings.cluster_name,
            Surge=str(settings.surge).lower(),
            Code=code.digest,
        )
        installed.node.add_dependency(installer)
        self.self_test.node.add_dependency(installed)

    def guard(self, hooks: Construct, group: str) -> None:
        """Adds a resource whose deletion releases waiting launches before the group's hooks go."""
        guard = Construct(self, f"Guard{hooks.node.id}")
        # The guard has its own policy, which lasts until the group has left the stack.
        policy = self._gate.apart(guard, "Policy")
        self._permissions.grant_guard(policy, group)
        guard.node.add_dependency(self.cluster_check)
        resource = self._custom(guard, "Guard", {"Group": group})
        resource.node.add_dependency(hooks, policy.holder)

    def serve_groups(self, mode: DiscoveryMode) -> Construct:
        """Adds the resource that sets the discovery mode, and on deletion waits for open
        actions.
        """
        resource = self._custom(
            self,
            "Groups",
            {"Functions": [self._sweep.function.function_arn], "Stance": mode.value},
        )
        guards = (child for child in self.node.children if child.node.id.startswith("Guard"))
        resource.node.add_dependency(self.self_test, *guards)
        return resource

    def _provider(self) -> custom_resources.Provider:
        framework = LoggingRole(self, "Framework")
        provider = custom_resources.Provider(
            self,
            "Provider",
            on_event_handler=self._gate.function,
            framework_on_event_role=framework.role,
            log_group=framework.log_group,
        )
        versions = f"{self._gate.function.function_arn}:*"
        acknowledge_wildcard(framework.role, versions, "CDK grants the versions of one function.")
        acknowledge(provider, "L1", "CDK chooses the runtime of its own framework function.")
        return provider

    def _resource(self, id: str, invoked: list[Function], **properties: str) -> cdk.CustomResource:
        arns = [function.function.function_arn for function in invoked]
        resource = self._custom(self, id, {"Functions": arns, **properties})
        if arns:
            # This policy is separate, so that the gate can run before these functions are updated.
            invoking = iam.PolicyStatement(actions=["lambda:InvokeFunction"], resources=arns)
            policy = iam.Policy(self, f"{id}Policy", roles=[self._gate.role], statements=[invoking])
            resource.node.add_dependency(policy)
        return resource

    def _custom(
        self, scope: Construct, id: str, properties: Mapping[str, object]
    ) -> cdk.CustomResource:
        return cdk.CustomResource(
            scope,
            id,
            service_token=self._token,
            resource_type=f"Custom::NodeHandover{id}",
            service_timeout=cdk.Duration.seconds(GATE_SECONDS + 60),
            properties=properties,
        )
