"""Deploys a synthesized template into the lab: its policies, rules, environment and real bundle.

Hooks are made as early, and removed as late, as the template allows, so that a missing dependency
shows. Only time is scaled: the sweep's schedule, and the gate's patience.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from handover.handlers.gate import SETTLING_SHARE
from handover_cdk.deployment import GATE
from handover_lab import toolchain
from handover_lab.aws import intrinsics, storage
from handover_lab.aws.basics import REGION, Reply, arn, stack_id
from handover_lab.aws.iam import Role
from handover_lab.aws.serverless import Function
from handover_lab.lab import Lab

HOOK = "AWS::AutoScaling::LifecycleHook"
INERT = (
    "AWS::CloudWatch::Alarm", "AWS::CloudWatch::Dashboard", "AWS::Lambda::Permission",
    "AWS::SNS::Topic", "AWS::SNS::TopicPolicy", "AWS::SQS::QueuePolicy",
)  # fmt: skip
SWEEP_SECONDS = 5


class StackFailed(Exception):
    pass


class Stack:
    def __init__(self, lab: Lab, name: str = "NodeHandover", patience: int = 10) -> None:
        """`patience` is for how many seconds the gate tries a failing check again."""
        self._patience = patience
        self._lab = lab
        self._name = name
        self._assembly = Path()
        self._template: Reply = {}
        self._template_assets = ""
        # This holds what a custom resource's failed update asked for.
        self._dirty: dict[str, Reply] = {}
        self._replaced: list[
            tuple[str, str, str, Reply]
        ] = []  # Each has a name, a physical id, a type and properties.
        self._policies: dict[str, Reply] = {}
        self._made: dict[str, Reply] = {}
        self._deployed: dict[str, tuple[str, Reply]] = {}
        self._providers: dict[str, str] = {}
        self._tasks: dict[str, list[asyncio.Task[None]]] = {}
        self.log: list[tuple[str, str]] = []
        self._kms = lab.account.kms
        lab.serverless.may_deliver = self._eventbridge_may_encrypt

    async def deploy(self, template: Reply, assets: str) -> None:
        """Creates or updates. A deployment that fails is rolled back."""
        is_first = not self._deployed
        try:
            await self._converge("CREATE" if is_first else "UPDATE", template, assets)
        except StackFailed:
            if is_first:
                await self.delete()
            else:
                await self._converge("UPDATE_ROLLBACK", self._template, self._template_assets)
            raise
        self._template, self._template_assets = template, assets
        self._lab.stacks.outputs[self._name] = [
            {
                "OutputKey": key,
                "OutputValue": intrinsics.resolve(output["Value"], self._made),
                "Description": output.get("Description", ""),
            }
            for key, output in template["Outputs"].items()
        ]

    async def delete(self) -> None:
        self._lab.stacks.status = "DELETE_IN_PROGRESS"
        for name in list(reversed(self._deployed)):
            await self._remove(name)
        self._lab.stacks.outputs.pop(self._name, None)

    async def _converge(self, operation: str, template: Reply, assets: str) -> None:
        self._assembly, resources = Path(assets), intrinsics.resources_in(template)
        self._lab.stacks.status = f"{operation}_IN_PROGRESS"
        for name in intrinsics.creation_order(resources, lambda n: resources[n]["Type"] == HOOK):
            kind = resources[name]["Type"]
            given = intrinsics.resolve(resources[name].get("Properties", {}), self._made)
            if name in self._dirty or self._deployed.get(name) != (kind, given):
                await self._apply(name, kind, given)
            # This keeps the resources in this template's order.
            self._deployed[name] = self._deployed.pop(name)
        self._lab.stacks.status = f"{operation}_COMPLETE_CLEANUP_IN_PROGRESS"
        await self._clean_up([name for name in reversed(self._deployed) if name not in resources])
        self._lab.stacks.status = f"{operation}_COMPLETE"

    async def _clean_up(self, dropped: list[str]) -> None:
        """Deletes what was replaced or dropped. CloudFormation forgets one that refuses to go."""
        while self._replaced:
            name, physical_id, kind, given = self._replaced.pop()
            # A rollback may have returned to the old resource.
            if physical_id != self._made[name]["Ref"]:
                with suppress(StackFailed):
                    await self._call_provider("Delete", physical_id, kind, given)
        for name in dropped:
            try:
                await self._remove(name)
            except StackFailed:
                self.log.append(("DeleteFailed", self._deployed.pop(name)[0]))

    async def _apply(self, name: str, kind: str, given: Reply) -> None:
        verb = "Update" if name in self._deployed else "Create"
        self.log.append((verb, kind))
        reference = arn("sns", name) if kind == "AWS::SNS::Topic" else name
        self._made.setdefault(name, {"Ref": reference, "Arn": name})
        if kind.startswith("Custom::"):
            old = {}
            if verb == "Update":
                old = {"OldResourceProperties": self._dirty.get(name, self._deployed[name][1])}
                # Even if the update fails, a rollback will update the resource back.
                self._dirty[name] = given
            former_id = self._made[name]["Ref"]
            self._made[name]["Ref"] = await self._call_provider(verb, former_id, kind, given, **old)
            if verb == "Update" and self._made[name]["Ref"] != former_id:
                self._replaced.append((name, former_id, *self._deployed[name]))
            self._dirty.pop(name, None)
        elif kind not in INERT:
            maker: Callable[[str, Reply], Awaitable[Reply | None]]
            maker = getattr(self, "_make_" + kind.rpartition("::")[2].lower())
            self._made[name] |= await maker(name, given) or {}
        self._deployed[name] = kind, given

    async def _remove(self, name: str) -> None:
        kind, given = self._deployed[name]
        # If its deletion fails, the resource stays, and so does all that it needs.
        if kind.startswith("Custom::"):
            await self._call_provider("Delete", self._made[name]["Ref"], kind, given)
        del self._deployed[name]
        self.log.append(("Delete", kind))
        for task in self._tasks.pop(name, ()):
            task.cancel()
        self._lab.serverless.rules.pop(name, None)
        if kind == HOOK:
            self._lab.account.call("autoscaling", "DeleteLifecycleHook", given)
        elif kind == "AWS::DynamoDB::Table":
            storage.call("dynamodb", "DeleteTable", TableName=name)
        elif function := self._lab.serverless.functions.get(name):
            await function.stop()
        elif kind == "AWS::IAM::Role":
            del self._lab.iam.roles[self._lab.iam.named(name).key]
        elif kind == "AWS::IAM::Policy":
            self._attach_policies(self._policies.pop(name)["Roles"][0])
        elif kind == "AWS::EKS::AccessEntry":
            self._lab.iam.named(given["PrincipalArn"]).cluster_groups = None

    async def _call_provider(
        self, verb: str, physical_id: str, kind: str, given: Reply, **more: Reply
    ) -> str:
        """Stands in for CDK's provider framework, which relays the event and the answer."""
        handler = self._lab.serverless.function(self._providers[given["ServiceToken"]])
        event = {"RequestType": verb, "ResourceType": kind, "ResourceProperties": given, **more}
        result = await handler.invoke(
            event | {"PhysicalResourceId": physical_id, "StackId": stack_id(self._name)}
        )
        if result.failed:
            raise StackFailed(result.payload["errorMessage"])
        return str(result.payload["PhysicalResourceId"])

    async def _make_queue(self, name: str, given: Reply) -> Reply:
        attributes = {"VisibilityTimeout": str(given["VisibilityTimeout"])}
        if "RedrivePolicy" in given:
            attributes["RedrivePolicy"] = json.dumps(given["RedrivePolicy"])
        url = storage.call("sqs", "CreateQueue", QueueName=name, Attributes=attributes)["QueueUrl"]
        self._kms.key_of[arn("sqs", name)] = given.get("KmsMasterKeyId")
        return {"Ref": url, "Arn": arn("sqs", name), "QueueName": name}

    async def _make_table(self, name: str, given: Reply) -> Reply:
        if name not in self._deployed:
            storage.call("dynamodb", "CreateTable", TableName=name, **_schema(given))
        elif given["KeySchema"] != self._deployed[name][1]["KeySchema"]:
            # CloudFormation drops an index in place, and replaces the table for new keys.
            raise StackFailed("The lab cannot change a table's keys")
        own_arn = arn("dynamodb", f"table/{name}")
        self._kms.key_of[own_arn] = given.get("SSESpecification", {}).get("KMSMasterKeyId")
        return {"Arn": own_arn}

    async def _make_loggroup(self, name: str, given: Reply) -> None:
        if not self._kms.admits_service(f"logs.{REGION}.amazonaws.com", given.get("KmsKeyId")):
            raise StackFailed("The specified KMS key does not exist or is not allowed to be used")

    def _eventbridge_may_encrypt(self, queue_url: str) -> bool:
        key = self._kms.key_of.get(arn("sqs", queue_url.rpartition("/")[2]))
        return self._kms.admits_service("events.amazonaws.com", key)

    async def _make_role(self, name: str, given: Reply) -> Reply:
        if name not in self._deployed:
            self._lab.iam.add(Role(name, statements=[]))
        return {"Arn": self._lab.iam.named(name).arn}

    async def _make_policy(self, name: str, given: Reply) -> None:
        self._policies[name] = given
        self._attach_policies(given["Roles"][0])

    def _attach_policies(self, role: str) -> None:
        self._lab.iam.named(role).statements = [
            statement
            for policy in self._policies.values()
            if role in policy["Roles"]
            for statement in policy["PolicyDocument"]["Statement"]
        ]

    async def _make_accessentry(self, name: str, given: Reply) -> None:
        if self._lab.eks.authentication_mode == "CONFIG_MAP":
            raise StackFailed("The cluster's authentication mode must be set to one of [API, ...]")
        policies = [policy["PolicyArn"] for policy in given.get("AccessPolicies", ())]
        is_admin = any(policy.endswith("/AmazonEKSClusterAdminPolicy") for policy in policies)
        groups = [*given.get("KubernetesGroups", ()), *["system:masters"] * is_admin]
        self._lab.iam.named(given["PrincipalArn"]).cluster_groups = groups

    async def _make_function(self, name: str, given: Reply) -> Reply:
        serverless, own_arn = self._lab.serverless, arn("lambda", f"function:{name}")
        variables = given.get("Environment", {}).get("Variables", {})
        if "USER_ON_EVENT_FUNCTION_ARN" in variables:
            self._providers[own_arn] = variables["USER_ON_EVENT_FUNCTION_ARN"]
            return {"Arn": own_arn}
        if given["Runtime"] != "python3.13":
            raise StackFailed(f"The lab has no runtime {given['Runtime']}")
        environment = self._lab.environment(self._lab.iam.named(given["Role"])) | variables
        function = serverless.functions.setdefault(
            name, Function(name, given["Handler"], environment, given["Timeout"], serverless.record)
        )
        await function.stop()
        if given["Handler"] == GATE:
            function.claimed_timeout = self._patience / SETTLING_SHARE
        function.environment, function.python = environment, toolchain.lambda_python()
        function.code_path = str(
            self._assembly / f"asset.{given['Code']['S3Key'].removesuffix('.zip')}"
        )
        return {"Arn": own_arn}

    async def _make_alias(self, name: str, given: Reply) -> None:
        self._lab.serverless.function(given["FunctionName"]).aliases.add(given["Name"])

    async def _make_eventsourcemapping(self, name: str, given: Reply) -> None:
        serverless = self._lab.serverless
        partial = "ReportBatchItemFailures" in given.get("FunctionResponseTypes", ())
        url, function = (
            self._url(given["EventSourceArn"]),
            serverless.function(given["FunctionName"]),
        )
        self._tasks[name] = serverless.connect(
            url, function, given["BatchSize"], 2, partial=partial
        )

    async def _make_rule(self, name: str, given: Reply) -> None:
        serverless, target = self._lab.serverless, given["Targets"][0]["Arn"]
        if given.get("ScheduleExpression") == "rate(1 minute)":
            self._tasks[name] = serverless.schedule(serverless.function(target), SWEEP_SECONDS)
        elif "EventPattern" in given:
            serverless.rules[name] = given["EventPattern"], self._url(target)

    async def _make_lifecyclehook(self, name: str, given: Reply) -> None:
        self._lab.account.call("autoscaling", "PutLifecycleHook", given)

    def _url(self, queue_arn: str) -> Any:
        return next(made["Ref"] for made in self._made.values() if made["Arn"] == queue_arn)


def _schema(table: Reply) -> Reply:
    changed_in_place = ("SSESpecification", "TimeToLiveSpecification")
    return {key: value for key, value in table.items() if key not in changed_in_place}
