"""Checks of other programs that drain or hold nodes, or share the account."""

import re
from collections.abc import Iterator

from handover_cdk.deployment import MOST_WORKERS
from handover_cli import output
from handover_cli.doctor import durations, pace
from handover_cli.doctor.apps import App
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey

QUEUE_MODE = re.compile(
    r"ENABLE_SQS_TERMINATION_DRAINING=true|--enable-sqs-termination-draining(?!=false)", re.I
)
PROVISION_TIME = re.compile(rf"--max-node-provision-time{durations.VALUE}")
UNNEEDED_TIME = re.compile(rf"--scale-down-unneeded-time{durations.VALUE}")
DEFAULT_PROVISION_SECONDS, DEFAULT_UNNEEDED_SECONDS = 900, 600
LONG_HOOK_SECONDS = 600
WANTED_CONCURRENCY = 2 * MOST_WORKERS + 1  # both queues, and the sweep


def other_handler(survey: Survey) -> Iterator[Finding]:
    for app in survey.apps:
        if app.spec.replicas and QUEUE_MODE.search(_configuration(app)):
            yield Finding(
                "other-handler",
                Severity.LOSES_TRAFFIC,
                str(app),
                "aws-node-termination-handler in queue mode evicts before targets have drained, "
                "and completes any termination hook that its rule matches, Handover's too.",
                "Remove it for these groups, as docs/deploying.md describes.",
            )


def cluster_autoscaler(survey: Survey) -> Iterator[Finding]:
    settings = survey.settings
    for app in (app for app in survey.apps if "cluster-autoscaler" in _configuration(app)):
        early = "When it scales down it evicts before the hook, and so before targets have drained."
        limits = {
            early: "Give Local Services' pods a preStop sleep that outlasts their health checks."
        }
        allowed = _flag_seconds(app, PROVISION_TIME, DEFAULT_PROVISION_SECONDS)
        if settings.launch_timeout_seconds > allowed:
            limit = (
                f"It removes a node that has not joined in {allowed} s, before Handover gives up."
            )
            limits[limit] = "Lower launch_timeout_seconds, or raise --max-node-provision-time."
        unneeded = _flag_seconds(app, UNNEEDED_TIME, DEFAULT_UNNEEDED_SECONDS)
        warmup = max((pace.warmup(survey, group) for group in survey.groups), default=0)
        if warmup > unneeded and "--scale-down-enabled=false" not in _configuration(app):
            limit = (
                f"It removes a node that has been unneeded for {unneeded} s, and a new node can "
                f"stay empty for its warmup of {warmup} s."
            )
            limits[limit] = "Shorten the warmup, or raise --scale-down-unneeded-time."
        if settings.on_drain_timeout == "retain":
            limits["It may terminate a retained node."] = (
                'Annotate such a node cluster-autoscaler.kubernetes.io/scale-down-disabled: "true".'
            )
        for limit, fix in limits.items():
            yield Finding("cluster-autoscaler", Severity.NOTE, str(app), limit, fix)


def _configuration(app: App) -> str:
    return " ".join(app.pods[0].invocations)


def _flag_seconds(app: App, flag: re.Pattern[str], default: int) -> int:
    """Reads a duration flag. If it is given twice, the last value counts."""
    return round([default, *durations.find_all(flag, _configuration(app))][-1])


def longhorn(survey: Survey) -> Iterator[Finding]:
    managers = (app for app in survey.drained_apps if app.is_instance_manager)
    if any(survey.budgets_of(app.pods[0]) for app in managers):
        yield Finding(
            "longhorn",
            Severity.UNKNOWN,
            "Longhorn",
            "It holds each node with a PodDisruptionBudget, which it lifts after the cordon "
            "unless the node has a volume's last healthy replica.",
            "Check that every volume has a healthy replica on another node.",
        )


def other_hooks(survey: Survey) -> Iterator[Finding]:
    for group, hooks in survey.other_hooks.items():
        for hook in (hook for hook in hooks if hook["HeartbeatTimeout"] >= LONG_HOOK_SECONDS):
            yield Finding(
                "other-hook",
                Severity.UNKNOWN,
                f"group {group}",
                f"Unless something completes its hook {hook['LifecycleHookName']}, each instance "
                f"waits {output.duration(hook['HeartbeatTimeout'])} for {hook['DefaultResult']}.",
                "Delete the hook if its tool has gone.",
            )


def lambda_concurrency(survey: Survey) -> Iterator[Finding]:
    if survey.concurrency is not None and survey.concurrency < WANTED_CONCURRENCY:
        yield Finding(
            "lambda-concurrency",
            Severity.UNKNOWN,
            "Lambda",
            f"The account has {survey.concurrency} unreserved concurrent executions, and Handover "
            f"uses up to {WANTED_CONCURRENCY}. A large batch would be throttled.",
            "Ask for a higher quota of concurrent executions.",
        )


CHECKS = (other_handler, cluster_autoscaler, longhorn, other_hooks, lambda_concurrency)
