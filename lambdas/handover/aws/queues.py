"""The launch, terminate and dead-letter queues."""

from handover.aws.api import Aws
from handover.model.action import Transition
from handover.model.notice import Notice
from handover.settings import Wiring
from handover.text import printable

CAUSE_ATTRIBUTE = "HandoverCause"


class Queues:
    def __init__(self, aws: Aws, wiring: Wiring) -> None:
        self._aws = aws
        self._wiring = wiring

    def url_for(self, transition: Transition) -> str:
        launching = transition is Transition.LAUNCH
        return self._wiring.launch_queue if launching else self._wiring.terminate_queue

    def send(self, notice: Notice, delay: int = 0) -> None:
        self._aws.call(
            "sqs", "SendMessage", QueueUrl=self.url_for(notice.transition),
            MessageBody=notice.to_json(), DelaySeconds=delay,
        )  # fmt: skip

    def dead_letter(self, body: str, cause: str) -> None:
        attributes = {CAUSE_ATTRIBUTE: {"DataType": "String", "StringValue": printable(cause)}}
        self._aws.call(
            "sqs", "SendMessage", QueueUrl=self._wiring.dead_letter_queue,
            MessageBody=body, MessageAttributes=attributes,
        )  # fmt: skip
