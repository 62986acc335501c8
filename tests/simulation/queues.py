"""SQS in virtual time."""

from dataclasses import dataclass

from handover.deployment import MOST_RECEIVES

VISIBILITY_SECONDS = 120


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
        self.deliveries = lambda body: [0]  # an extra delay for each copy that arrives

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
            self.messages.append(Message(url, body, self.clock() + delay + lateness))

    def receive(self):
        now = self.clock()
        for message in [message for message in self.messages if message.visible_at <= now]:
            message.receives += 1
            message.visible_at = now + VISIBILITY_SECONDS
            if message.receives <= MOST_RECEIVES:
                return message
            self.delete(message)
            self.dead_letters.append({"MessageBody": message.body})
        return None

    def delete(self, message):
        self.messages.remove(message)
