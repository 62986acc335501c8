"""Lambda as the template sets it up, running the real handlers as discrete events.

Only outside calls take time: neither computing nor a cold start does.
"""

import heapq
import itertools
from collections import Counter
from functools import partial
from unittest import mock

from aws_lambda_powertools.utilities.batch import BatchProcessor
from greenlet import getcurrent, greenlet

from handover.aws.api import CLIENT_CONFIG
from handover.errors import HandoverError, Unavailable
from handover.handlers import worker
from handover_cdk import deployment
from tests.simulation.limits import TABLE_THROTTLED, THROTTLED
from tests.simulation.workers import TIMEOUT_SECONDS, Crash, Process

KUBERNETES_SECONDS, AWS_SECONDS, DYNAMODB_SECONDS = 0.030, 0.060, 0.008
ATTEMPTS = CLIENT_CONFIG.retries["total_max_attempts"]
TABLE_BACKOFF_SECONDS = 0.05
MOST_WORKERS = deployment.MOST_WORKERS
FIRST_POLLERS, MORE_POLLERS_A_SECOND = 5, 300 / 60
SWEEP_SECONDS = 60
QUEUES = ("launch", "terminate")


class TimedProcess(Process):
    """Its calls take time and meet rate limits. It is also the handler's context."""

    def __init__(self, world, lambdas):
        super().__init__(world)
        self._lambdas = lambdas

    @property
    def invoked_function_arn(self):
        return "arn:aws:lambda:eu-west-1:123456789012:function:worker"

    def get_remaining_time_in_millis(self):
        return int((self.ends_at - self.world.now) * 1000)

    def call(self, service, operation, /, **parameters):
        """With boto3's retries."""
        latency = DYNAMODB_SECONDS if service == "dynamodb" else AWS_SECONDS
        attempt = 0
        while True:
            attempt += 1
            self._sleep(latency * self._lambdas.slowness)
            try:
                if not self.world.limits.allows(service, operation):
                    code = THROTTLED[service]
                    raise Unavailable(f"{service} {operation}: {code}: Rate exceeded", code)
                return super().call(service, operation, **parameters)
            except Unavailable as error:
                if attempt == ATTEMPTS or error.code not in (TABLE_THROTTLED, *THROTTLED.values()):
                    raise
            pause = TABLE_BACKOFF_SECONDS if service == "dynamodb" else self.world.rng.random()
            self._sleep(pause * 2 ** (attempt - 1))

    def request(self, method, path, query=None, body=None):
        self._sleep(KUBERNETES_SECONDS * self._lambdas.slowness)
        resource, name, action = self.world.cluster.target_of(path)
        verb = "LIST" if method == "GET" and not name else method
        self.world.limits.allows("kubernetes", f"{verb} {action or resource}")
        return super().request(method, path, query, body)

    def _let_others_run(self):
        """They have, while this call was on its way."""

    def _sleep(self, seconds):
        self._lambdas.at(min(self.world.now + seconds, self.ends_at), self.task.switch)
        self.task.parent.switch()
        if self.world.now >= self.ends_at:
            raise Crash


def _outside_of_this_process():
    return getcurrent().process.services


class Lambdas:
    def __init__(self, world, most_workers=MOST_WORKERS, slowness=1):
        self.world, self.most_workers, self.slowness = world, most_workers, slowness
        self.invocations, self.timeouts, self.seconds = Counter(), Counter(), Counter()
        self.longest = Counter()  # These counters are keyed by function.
        self._events, self._order = [], itertools.count()
        self._warm = {name: [] for name in (*QUEUES, "sweep")}
        self._running, self._busy_since = Counter(), {}
        self._polls_due = set()
        world.queues.on_send = lambda message: self._poll_at(message.visible_at, message.queue)
        self.at(world.now + 1 + world.rng.randrange(SWEEP_SECONDS), self._sweep)

    def at(self, moment, act):
        heapq.heappush(self._events, (moment, next(self._order), act))

    def run_before(self, moment):
        world = self.world
        for queue in QUEUES:  # Messages may have become visible again, and more pollers may be due.
            self._poll_at(world.now, queue)
        with (
            mock.patch.object(worker, "outside", _outside_of_this_process),
            mock.patch.object(BatchProcessor, "failure_handler", self._judging_failures()),
        ):
            while self._events and self._events[0][0] < moment:
                at, _, act = heapq.heappop(self._events)
                world.now = max(world.now, at)
                act()

    def _judging_failures(self):
        """Powertools would take a bug, or the judge's verdict, for one more failed message."""
        usual = BatchProcessor.failure_handler

        def failure_handler(processor, record, exception):
            if not isinstance(error := exception[1], HandoverError):
                raise error
            self.world.promises.after_error(error)
            return usual(processor, record, exception)

        return failure_handler

    def _sweep(self):
        self.at(self.world.now + SWEEP_SECONDS, self._sweep)
        if self.world.sweeps:
            self._start("sweep", [])

    def _poll_at(self, moment, queue):
        if (moment, queue) not in self._polls_due:
            self._polls_due.add((moment, queue))
            self.at(moment, partial(self._poll, moment, queue))

    def _poll(self, moment, queue):
        self._polls_due.remove((moment, queue))
        now = self.world.now
        busy_for = now - self._busy_since.setdefault(queue, now)
        allowed = min(self.most_workers, FIRST_POLLERS + int(busy_for * MORE_POLLERS_A_SECOND))
        while self._running[queue] < allowed:
            if not (batch := self.world.queues.receive_batch(queue, deployment.BATCH)):
                break
            self._start(queue, batch)
        if not self._running[queue]:
            del self._busy_since[queue]

    def _start(self, function, batch):
        warm = self._warm[function]
        process = warm.pop() if warm else TimedProcess(self.world, self)
        process.ends_at = self.world.now + TIMEOUT_SECONDS
        process.task = greenlet(partial(self._invoke, function, process, batch))
        process.task.process = process
        self._running[function] += 1
        self.invocations[function] += 1
        process.task.switch()

    def _invoke(self, function, process, batch):
        world, started_at = self.world, self.world.now
        records = [{"messageId": str(n), "body": message.body} for n, message in enumerate(batch)]
        try:
            answer = getattr(worker, function)({"Records": records} if batch else {}, process)
        except Crash:
            if world.now >= process.ends_at:
                self.timeouts[function] += 1
            else:
                world.crashes += 1
        except HandoverError as error:
            world.promises.after_error(error)
        else:
            failed = {
                int(failure["itemIdentifier"]) for failure in answer.get("batchItemFailures", ())
            }
            for message in (message for n, message in enumerate(batch) if n not in failed):
                world.queues.delete(message)
            self._warm[function].append(process)
        self._running[function] -= 1
        self.seconds[function] += world.now - started_at
        self.longest[function] = max(self.longest[function], world.now - started_at)
        if batch:
            self._poll_at(world.now, function)
