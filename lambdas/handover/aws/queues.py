"""The launch, terminate and dead-letter queues."""

from collections import defaultdict
from collections.abc import Iterable

from handover.aws.api import Aws, batches
from handover.errors import Unavailable
from handover.model.action import Transition
from handover.model.notice import Errand, Notice, Task
from handover.settings import Wiring
from handover.text import printable

CAUSE_ATTRIBUTE = "HandoverCause"
MOST_PER_BATCH = 10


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

    def send_all(self, notices: Iterable[Notice]) -> None:
        self._send_batches((notice.transition, notice.to_json(), 0) for notice in notices)

    def send_errands(self, errands: Iterable[tuple[Errand, int]]) -> None:
        """Each comes with its delay. A scan must not wait behind a backlog of launches."""
        self._send_batches(
            (Transition.TERMINATE if e.why is Task.SCAN else Transition.LAUNCH, e.to_json(), delay)
            for e, delay in errands
        )

    def dead_letter(self, body: str, cause: str) -> None:
        attributes = {CAUSE_ATTRIBUTE: {"DataType": "String", "StringValue": printable(cause)}}
        self._aws.call(
            "sqs", "SendMessage", QueueUrl=self._wiring.dead_letter_queue,
            MessageBody=body, MessageAttributes=attributes,
        )  # fmt: skip

    def _send_batches(self, messages: Iterable[tuple[Transition, str, int]]) -> None:
        by_queue = defaultdict(list)
        for number, (transition, body, delay) in enumerate(messages):
            entry = {"Id": str(number), "MessageBody": body, "DelaySeconds": delay}
            by_queue[self.url_for(transition)].append(entry)
        for url, entries in by_queue.items():
            for batch in batches(entries, MOST_PER_BATCH):
                reply = self._aws.call("sqs", "SendMessageBatch", QueueUrl=url, Entries=batch)
                for failed in reply.get("Failed", ()):
                    raise Unavailable(f"sqs SendMessageBatch: {failed['Code']}", failed["Code"])
