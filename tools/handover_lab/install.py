"""Puts Handover into a lab without CDK, with the stack's own wiring and scaled-down delays."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from handover import rbac
from handover.decide.groups.hooks import wanted
from handover.model.action import Action, Transition
from handover.model.groups import Group
from handover.settings import (
    DISCOVERY_MODE,
    SELF_TEST_ALIAS,
    SETTINGS_VARIABLE,
    WIRING_VARIABLE,
    DiscoveryMode,
    Settings,
    Wiring,
)
from handover_cdk import admission, deployment
from handover_lab.aws import storage
from handover_lab.aws.basics import CLUSTER, Reply, arn
from handover_lab.aws.groups import Hook
from handover_lab.aws.iam import Role
from handover_lab.aws.serverless import Function
from handover_lab.lab import GROUP, Lab

SCALED_SETTINGS = {
    "cluster_name": CLUSTER,
    "auto_scaling_groups": [GROUP],
    "poll_seconds": 1,
    "propagation_seconds": 2,
    "launch_timeout_seconds": 90,
    "drain_timeout_seconds": 180,
    "recovery_timeout_seconds": 30,
}


@dataclass(frozen=True)
class Runtime:
    timeout: int = 20  # The delays are scaled down, but cold starts are not.
    workers: int = 2
    sweep_seconds: float = 15


@dataclass(frozen=True)
class Installed:
    lab: Lab
    record: deployment.Deployment

    def actions(self, instance_id: str = "") -> list[Action]:
        stored = storage.documents(self.record.wiring.table, instance_id or "i-")
        actions = map(Action.model_validate_json, stored)
        return sorted(actions, key=lambda action: action.started_at)

    def reason(self, instance_id: str) -> str:
        return "".join(action.reason for action in self.actions(instance_id)[-1:])

    def dead_letters(self) -> list[str]:
        return storage.bodies(self.record.wiring.dead_letter_queue)

    def send(self, body: str, transition: Transition = Transition.TERMINATE) -> None:
        wiring = self.record.wiring
        url = wiring.launch_queue if transition is Transition.LAUNCH else wiring.terminate_queue
        storage.call("sqs", "SendMessage", QueueUrl=url, MessageBody=body)


async def install(
    lab: Lab, removed: tuple[str, ...] = (), runtime: Runtime | None = None, **overrides: Any
) -> Installed:
    """`removed` names mechanisms to sabotage; the other keywords are settings."""
    runtime, serverless = runtime or Runtime(), lab.serverless
    settings = Settings.model_validate(SCALED_SETTINGS | overrides)
    wiring = _create_storage(runtime)
    await lab.admin.create(*admission.manifests(), *rbac.manifests(surge=settings.surge))
    variables = {
        SETTINGS_VARIABLE: settings.model_dump_json(),
        WIRING_VARIABLE: wiring.model_dump_json(),
    }
    for name, handler in deployment.WORKERS.items():
        role = lab.iam.add(Role(name, cluster_groups=[rbac.DEFAULT_NAME]))
        environment = lab.environment(role) | variables
        serverless.functions[name] = Function(
            name,
            handler,
            environment,
            runtime.timeout,
            serverless.record,
            removed=removed,
            aliases={SELF_TEST_ALIAS},
        )
    queues = {Transition.LAUNCH: wiring.launch_queue, Transition.TERMINATE: wiring.terminate_queue}
    await asyncio.gather(*(serverless.functions[name].warm() for name in queues))
    for transition, url in queues.items():
        serverless.connect(url, serverless.functions[transition], deployment.BATCH, runtime.workers)
        named = () if settings.discover_groups else settings.auto_scaling_groups
        pattern = deployment.event_pattern(transition, named)
        serverless.rules[transition] = pattern, url
    if settings.spot_interruptions:
        serverless.rules["spot"] = deployment.SPOT_PATTERN, wiring.terminate_queue
    serverless.schedule(serverless.functions["sweep"], runtime.sweep_seconds)

    for group in (lab.autoscaling.groups[name] for name in settings.auto_scaling_groups):
        for hook in wanted(Group(group.name, 0), settings)[::-1]:
            group.hooks[hook.name] = Hook(hook.name, hook.transition, hook.seconds, hook.result)
    if settings.discover_groups:
        await serverless.functions["sweep"].invoke({DISCOVERY_MODE: DiscoveryMode.DISCOVERING})
    record = deployment.Deployment(
        settings=settings,
        wiring=wiring,
        workers={name: f"{name}:{SELF_TEST_ALIAS}" for name in deployment.WORKERS},
    )
    output = {"Description": deployment.OUTPUT_DESCRIPTION, "OutputValue": record.model_dump_json()}
    lab.stacks.outputs[deployment.DEFAULT_STACK] = [{"OutputKey": "Deployment", **output}]
    return Installed(lab, record)


def _create_storage(runtime: Runtime) -> Wiring:
    def queue(name: str, **attributes: str) -> str:
        return str(
            storage.call("sqs", "CreateQueue", QueueName=name, Attributes=attributes)["QueueUrl"]
        )

    def key(name: str, kind: str) -> Reply:
        return {"AttributeName": name, "KeyType": kind}

    storage.call(
        "dynamodb",
        "CreateTable",
        TableName="state",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[key("pk", "HASH"), key("sk", "RANGE")],
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": "S"} for n in ("pk", "sk")],
    )
    dead_letters = queue("dead-letters", VisibilityTimeout="30")
    redrive = {
        "deadLetterTargetArn": arn("sqs", "dead-letters"),
        "maxReceiveCount": deployment.MOST_RECEIVES,
    }
    options = {"VisibilityTimeout": str(2 * runtime.timeout), "RedrivePolicy": json.dumps(redrive)}
    return Wiring(
        name=rbac.DEFAULT_NAME,
        rbac_name=rbac.DEFAULT_NAME,
        arn_template=arn("{}", ""),
        rollback_alarm="node-handover-rollback",
        table="state",
        launch_queue=queue("launch", **options),
        terminate_queue=queue("terminate", **options),
        dead_letter_queue=dead_letters,
    )
