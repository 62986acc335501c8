"""The alarms and the dashboard. docs/runbook.md has an entry for each alarm."""

from collections.abc import Iterable, Mapping

import aws_cdk as cdk
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from constructs import Construct

from handover.model.action import Outcome, Phase
from handover.names import METRIC_NAMESPACE
from handover.telemetry import DIMENSION, SERVICE, Metric, phase_metric
from handover_cdk.acknowledgements import acknowledge
from handover_cdk.functions import Function
from handover_cdk.settings import StackSettings
from handover_cdk.storage import Storage

MINUTE = cdk.Duration.minutes(1)
# Ten minutes is well over a step's longest pause, and a third of the hooks' heartbeat timeout.
BACKLOG_SECONDS = 600
# Each alarm has a description, and metrics of which any one raises it.
COUNT_ALARMS: dict[str, tuple[str, tuple[str, ...]]] = {
    "AbandonedLaunch": (
        "A new node did not turn healthy in time, and was abandoned or let in unverified.",
        (Outcome.ABANDONED, Outcome.UNVERIFIED),
    ),
    "BlockedDrain": (
        "A drain is blocked, or replacing a node would lose something.",
        (Metric.BLOCKED_DRAIN,),
    ),
    "ForcedDrain": (
        "A drain could not finish, so its node was retained or forced out.",
        (Outcome.FORCED, Outcome.RETAINED),
    ),
    "RecoveryOverdue": (
        "Pods or targets have not come back after their node was replaced.",
        (Metric.RECOVERY_OVERDUE,),
    ),
    "CompletedElsewhere": ("Something else ended one of Handover's hooks.", (Outcome.TAKEN,)),
}

# Each alarm's description ends with a first step, since the runbook may not be at hand.
FIRST_STEPS = {
    "DeadLetters": "Run `handover replay --dead-letters{stack}` to see why.",
    "QueueBacklog": "Check the Lambdas' errors, and the account's Lambda concurrency.",
    "AbandonedLaunch": "Run `handover status{stack}` to see what it waited for.",
    "BlockedDrain": "Run `handover status{stack}` to see what holds it, and the remedy.",
    "ForcedDrain": "Run `handover status{stack}` to see which. A retained node is still billed.",
    "RecoveryOverdue": "Run `handover status{stack}` to see which, and what is to blame.",
    "CompletedElsewhere": "Run `handover doctor{stack}` to look for another termination handler.",
    "MissingGroupOrHook": "Run `handover doctor{stack}`, or read the sweep's log, to see which.",
    "SweepFailing": (
        "Run `handover doctor{stack}`. To scale before it is fixed, with no drains or checks, run "
        "`handover bypass on{stack}`."
    ),
    "Rollback": "Run `handover status{stack}` to see which launch failed.",
}


class Monitoring(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        deployment: str,
        settings: StackSettings,
        storage: Storage,
    ) -> None:
        super().__init__(scope, id)
        self._deployment = deployment
        self._cluster = settings.cluster_name
        self._storage = storage
        self.topic = self._topic(settings.alarm_topic_arn)
        depth = storage.dead_letters.metric_approximate_number_of_messages_visible(period=MINUTE)
        alarms = [
            self._alarm("DeadLetters", "A message could not be handled.", depth),
            self._alarm(
                "QueueBacklog",
                "A message has waited ten minutes for the Lambdas.",
                self._oldest_message(),
                threshold=BACKLOG_SECONDS,
            ),
            *(
                self._alarm(name, text, self._total(counts))
                for name, (text, counts) in COUNT_ALARMS.items()
            ),
        ]
        self.sweep_alarms = [
            self._alarm(
                "MissingGroupOrHook",
                "A group or one of its hooks is gone.",
                self._metric(Metric.MISSING),
                minutes=5,
            ),
            self._alarm(
                "SweepFailing",
                "No sweep has succeeded for ten minutes.",
                self._metric(Metric.SWEEP_SUCCEEDED),
                minutes=10,
                on_silence=True,
            ),
        ]
        for alarm in (*alarms, *self.sweep_alarms):
            alarm.add_alarm_action(actions.SnsAction(self.topic))
            alarm.add_ok_action(actions.SnsAction(self.topic))
        # It stays raised for five minutes so that the refresh cannot miss it.
        self.rollback_alarm = self._alarm(
            "Rollback",
            "For an instance refresh to roll back on.",
            self._metric(Metric.BAD_REFRESH),
            minutes=5,
            needed=1,
        )
        self._alarms = [*alarms, *self.sweep_alarms, self.rollback_alarm]

    def _topic(self, arn: str | None) -> sns.ITopic:
        if arn:
            return sns.Topic.from_topic_arn(self, "Topic", arn)
        topic = sns.Topic(self, "Topic", enforce_ssl=True, master_key=self._storage.key)
        # A topic policy replaces the default one, which is what would have let CloudWatch publish.
        topic.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[topic.topic_arn],
                conditions={"StringEquals": {"aws:SourceAccount": cdk.Aws.ACCOUNT_ID}},
            )
        )
        acknowledge(topic, "SNS2", "Alarms hold no secrets, and cannot use the AWS-managed key.")
        return topic

    def _metric(self, name: str, statistic: str = "Sum") -> cloudwatch.Metric:
        return cloudwatch.Metric(
            namespace=METRIC_NAMESPACE,
            metric_name=str(name),
            statistic=statistic,
            period=MINUTE,
            dimensions_map={DIMENSION: self._deployment, "service": SERVICE},
        )

    def _oldest_message(self) -> cloudwatch.IMetric:
        ages = {
            str(name): queue.metric_approximate_age_of_oldest_message(period=MINUTE)
            for name, queue in self._storage.queues.items()
        }
        oldest = f"MAX([{', '.join(ages)}])"
        return cloudwatch.MathExpression(expression=oldest, using_metrics=ages, period=MINUTE)

    def _total(self, counts: tuple[str, ...]) -> cloudwatch.IMetric:
        metrics = {str(name).lower(): self._metric(name) for name in counts}
        if len(metrics) == 1:
            return self._metric(counts[0])
        total = f"SUM([{', '.join(metrics)}])"
        return cloudwatch.MathExpression(expression=total, using_metrics=metrics, period=MINUTE)

    def _alarm(
        self,
        name: str,
        meaning: str,
        metric: cloudwatch.IMetric,
        *,
        threshold: int = 1,
        minutes: int = 1,
        needed: int | None = None,
        on_silence: bool = False,
    ) -> cloudwatch.Alarm:
        # No alarm may be in INSUFFICIENT_DATA, which would stop an instance refresh from starting.
        compare, missing = cloudwatch.ComparisonOperator, cloudwatch.TreatMissingData
        stack = cdk.Stack.of(self)
        # Two stacks may serve one cluster, so the stack's name is the surer way to find this one.
        options = f" --stack {stack.stack_name} --region {stack.region}"
        where = f"cluster {self._cluster} (account {stack.account}, {stack.region})"
        return cloudwatch.Alarm(
            self,
            name,
            alarm_description=(
                f"{name} in {where}. {meaning} {FIRST_STEPS[name].format(stack=options)}"
            ),
            metric=metric,
            threshold=threshold,
            evaluation_periods=minutes,
            datapoints_to_alarm=needed or minutes,
            comparison_operator=(
                compare.LESS_THAN_THRESHOLD
                if on_silence
                else compare.GREATER_THAN_OR_EQUAL_TO_THRESHOLD
            ),
            treat_missing_data=missing.BREACHING if on_silence else missing.NOT_BREACHING,
        )

    def add_dashboard(self, workers: Mapping[str, Function]) -> None:
        def graph(title: str, metrics: Iterable[cloudwatch.IMetric]) -> cloudwatch.IWidget:
            return cloudwatch.GraphWidget(title=title, left=list(metrics), width=8)

        phases = [phase_metric(phase) for phase in Phase if phase is not Phase.DONE]
        sweeps = (Metric.SWEEP_SUCCEEDED, Metric.REVIVED, Metric.MISSING)
        queues = self._storage.queues.values()
        reasons = cloudwatch.LogQueryWidget(
            title="What each node is waiting for",
            log_group_names=[worker.log_group.log_group_name for worker in workers.values()],
            query_lines=[
                "filter ispresent(reason)",
                "stats latest(@timestamp) as at, latest(node) as node_name, "
                "latest(`group`) as group_name, latest(phase) as now_in, "
                "latest(reason) as why by instance_id",
                "sort at desc",
            ],
            width=24,
        )
        cloudwatch.Dashboard(
            self,
            "Dashboard",
            widgets=[
                [cloudwatch.AlarmStatusWidget(alarms=self._alarms, title="Alarms", width=24)],
                [
                    graph("Outcomes", map(self._metric, Outcome)),
                    graph(
                        "Longest time in each phase", (self._metric(p, "Maximum") for p in phases)
                    ),
                    graph("Seconds blocked", [self._metric(Metric.BLOCKED_SECONDS)]),
                ],
                [
                    graph("Sweeps", map(self._metric, sweeps)),
                    graph("Lambda errors", (w.function.metric_errors() for w in workers.values())),
                    graph(
                        "Oldest message",
                        (q.metric_approximate_age_of_oldest_message() for q in queues),
                    ),
                ],
                [reasons],
            ],
        )
