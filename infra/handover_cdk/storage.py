"""The queues and the table."""

import aws_cdk as cdk
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from handover.model.action import Transition
from handover_cdk.acknowledgements import acknowledge
from handover_cdk.deployment import MOST_RECEIVES

# This is twice the Lambdas' timeout, not AWS's usual six times. A crashed step is silent this long,
# and that must stay well inside the shortest heartbeat timeout.
VISIBILITY = cdk.Duration.seconds(120)


class Storage(Construct):
    def __init__(self, scope: Construct, id: str, key: kms.IKey | None = None) -> None:
        super().__init__(scope, id)
        self.key = key
        self.dead_letters = self._queue("DeadLetters", None)
        redrive = sqs.DeadLetterQueue(queue=self.dead_letters, max_receive_count=MOST_RECEIVES)
        self.queues = {
            Transition.LAUNCH: self._queue("LaunchQueue", redrive),
            Transition.TERMINATE: self._queue("TerminateQueue", redrive),
        }
        self.table = dynamodb.Table(
            self,
            "Table",
            partition_key=_text("pk"),
            sort_key=_text("sk"),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            encryption_key=key,
            time_to_live_attribute="expires_at",
            removal_policy=cdk.RemovalPolicy.DESTROY,
        )
        acknowledge(
            self.table,
            "DDB3",
            "Restoring old progress would be harmful: the sweep rebuilds open actions from AWS.",
        )

    def _queue(self, id: str, redrive: sqs.DeadLetterQueue | None) -> sqs.Queue:
        # EventBridge cannot deliver to a queue that is encrypted with the AWS-managed KMS key.
        return sqs.Queue(
            self,
            id,
            encryption=sqs.QueueEncryption.KMS if self.key else sqs.QueueEncryption.SQS_MANAGED,
            encryption_master_key=self.key,
            enforce_ssl=True,
            visibility_timeout=VISIBILITY,
            retention_period=cdk.Duration.days(4 if redrive else 14),
            dead_letter_queue=redrive,
        )


def _text(name: str) -> dynamodb.Attribute:
    return dynamodb.Attribute(name=name, type=dynamodb.AttributeType.STRING)
