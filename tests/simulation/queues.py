"""SQS in virtual time."""

from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

from handover_cdk.deployment import MOST_RECEIVES
from handover_lab.aws.basics import AwsError

VISIBILITY_SECONDS = 120
# SQS gives up on a message that has kept failing for this long.
REDELIVERING_SECONDS = (MOST_RECEIVES - 1) * VISIBILITY_SECONDS
MOST_ENTRIES = 10


@dataclass(eq=False)
class Message:
    queue: str
    body: str
    visible_at: float
    receives: int = 0


class Queues:
    def __init__(self, clock):
        self.clock = clock
        self.messages = []
        self.dead_letters = []
        self.longest_wait = 0
        self.deliveries = lambda body: [0]  # It returns an extra delay for each copy that arrives.
        self.on_send = lambda message: None

    def send_message(self, request):
        url, body, delay = (
            request["QueueUrl"],
            request["MessageBody"],
            request.get("DelaySeconds", 0),
        )
        assert 0 <= delay <= 900
        if url == "dead-letters":
            self.dead_letters.append(request)
            return
        for lateness in self.deliveries(body):
            self.messages.append(message := Message(url, body, self.clock() + delay + lateness))
            self.on_send(message)

    def send_message_batch(self, request):
        entries = request["Entries"]
        if not 1 <= len(entries) <= MOST_ENTRIES or len({e["Id"] for e in entries}) < len(entries):
            raise AwsError("ValidationException", "a batch is 1 to 10 entries with distinct ids")
        for entry in entries:
            self.send_message(entry | {"QueueUrl": request["QueueUrl"]})
        return {"Successful": [{"Id": entry["Id"]} for entry in entries], "Failed": []}

    def receive(self):
        now = self.clock()
        return next(self._deliver([m for m in self.messages if m.visible_at <= now]), None)

    def receive_batch(self, queue, most):
        """Those that have waited longest."""
        now = self.clock()
        visible = [m for m in self.messages if m.visible_at <= now and m.queue == queue]
        return list(islice(self._deliver(sorted(visible, key=attrgetter("visible_at"))), most))

    def _deliver(self, messages):
        now = self.clock()
        for message in messages:
            self.longest_wait = max(self.longest_wait, now - message.visible_at)
            message.receives += 1
            message.visible_at = now + VISIBILITY_SECONDS
            if message.receives <= MOST_RECEIVES:
                yield message
            else:
                self.delete(message)
                self.dead_letters.append({"MessageBody": message.body})

    def delete(self, message):
        self.messages.remove(message)
