"""The launch, terminate and dead-letter queues."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest

from handover.aws.api import Aws, batches
from handover.errors import Unavailable
from handover.model.action import Transition
from handover.model.notice import Errand, Notice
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

    def send(self, message: Notice | Errand, delay: int = 0) -> None:
        self._send(self.url_for(message.transition), message.to_json(), DelaySeconds=delay)

    def send_all(self, messages: Iterable[Notice | Errand], delays: Iterable[int] = ()) -> None:
        by_queue = defaultdict(list)
        for number, (message, delay) in enumerate(zip_longest(messages, delays)):
            entry = {"Id": str(number), "MessageBody": message.to_json()}
            by_queue[self.url_for(message.transition)].append(entry | {"DelaySeconds": delay or 0})
        for url, entries in by_queue.items():
            for batch in batches(entries, MOST_PER_BATCH):
                reply = self._aws.call("sqs", "SendMessageBatch", QueueUrl=url, Entries=batch)
                for failed in reply.get("Failed", ()):
                    raise Unavailable(f"sqs SendMessageBatch: {failed['Code']}", failed["Code"])

    def dead_letter(self, body: str, cause: str) -> None:
        attributes = {CAUSE_ATTRIBUTE: {"DataType": "String", "StringValue": printable(cause)}}
        self._send(self._wiring.dead_letter_queue, body, MessageAttributes=attributes)

    def _send(self, url: str, body: str, **more: object) -> None:
        self._aws.call("sqs", "SendMessage", QueueUrl=url, MessageBody=body, **more)
