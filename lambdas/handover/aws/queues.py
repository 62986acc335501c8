"""The launch, terminate and dead-letter queues."""

import json
from collections.abc import Iterable

from handover.aws.api import Aws
from handover.errors import Unavailable
from handover.model.action import Transition
from handover.model.notice import SCAN_REQUEST, LateAdmission, Notice, RecoveryCheck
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
        by_queue: dict[str, list[tuple[str, int]]] = {}
        for notice in notices:
            by_queue.setdefault(self.url_for(notice.transition), []).append((notice.to_json(), 0))
        for url, messages in by_queue.items():
            self._send_batches(url, messages)

    def send_scans(self, delays: Iterable[int]) -> None:
        body = json.dumps({"detail-type": SCAN_REQUEST})
        self._send_batches(self._wiring.terminate_queue, [(body, delay) for delay in delays])

    def send_checks(self, instance_ids: Iterable[str], delay: int = 0) -> None:
        bodies = (RecoveryCheck(instance_id=instance_id).to_json() for instance_id in instance_ids)
        self._send_batches(self._wiring.launch_queue, [(body, delay) for body in bodies])

    def send_admission(self, admission: LateAdmission, delay: int) -> None:
        self._send_batches(self._wiring.launch_queue, [(admission.to_json(), delay)])

    def dead_letter(self, body: str, cause: str) -> None:
        attributes = {CAUSE_ATTRIBUTE: {"DataType": "String", "StringValue": printable(cause)}}
        self._aws.call(
            "sqs", "SendMessage", QueueUrl=self._wiring.dead_letter_queue,
            MessageBody=body, MessageAttributes=attributes,
        )  # fmt: skip

    def _send_batches(self, url: str, messages: list[tuple[str, int]]) -> None:
        for start in range(0, len(messages), MOST_PER_BATCH):
            entries = [
                {"Id": str(number), "MessageBody": body, "DelaySeconds": delay}
                for number, (body, delay) in enumerate(messages[start : start + MOST_PER_BATCH])
            ]
            reply = self._aws.call("sqs", "SendMessageBatch", QueueUrl=url, Entries=entries)
            if failed := reply.get("Failed"):
                raise Unavailable(f"sqs SendMessageBatch: {failed[0]['Code']}", failed[0]["Code"])
