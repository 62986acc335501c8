"""Lambda invocations that run the real driver, and can be paused or killed at any outside call."""

from dataclasses import dataclass
from enum import StrEnum

from greenlet import getcurrent, greenlet

from handover import inbox, sweep
from handover.errors import ClusterUnavailable, HandoverError, Unavailable
from handover.kube.api import Answer
from handover.model.action import Transition
from handover.outside import Outside
from handover.settings import Wiring
from handover_lab.aws.basics import AwsError, arn

TIMEOUT_SECONDS = 60
SLOW_SECONDS = 8
# A worker that cannot send its next message has to leave the present one to SQS.
CANNOT_SEND = "Unavailable: sqs SendMessage"
# API priority and fairness gives this answer.
TOO_MANY_REQUESTS = Answer(
    429,
    {
        "reason": "TooManyRequests",
        "message": "Too many requests, please try again later.",
        "details": {"retryAfterSeconds": 1},
    },
)
WIRING = Wiring(
    name="simulation",
    rbac_name="node-handover",
    arn_template=arn("{}", ""),
    rollback_alarm="rollback",
    table="state",
    launch_queue="launch",
    terminate_queue="terminate",
    dead_letter_queue="dead-letters",
)


class Crash(BaseException):
    """No handler gets to see it, as with SIGKILL."""


class Mishap(StrEnum):
    """What can be done to one chosen call."""

    FAIL = "fail"
    THROTTLE = "throttle"
    KILL = "kill"  # The call takes effect, and the worker dies.


@dataclass(frozen=True)
class Chaos:
    """Each is a chance: per outside call for the first four, then per message or eviction."""

    crash: float = 0
    error: float = 0  # The call is throttled or gets a 5xx answer, and has no effect.
    timeout: float = 0  # The call takes effect, but its answer is lost.
    empty: float = 0  # A describe call is answered with nothing in it.
    lost: float = 0
    duplicate: float = 0
    late: float = 0
    slow: float = 0  # An eviction takes effect only after some seconds, as behind a webhook.


class Process:
    """One execution environment. What it has cached dies with it."""

    def __init__(self, world):
        self.world = world
        self.task = None
        self.ends_at = self.wakes_at = 0
        self.start_cold()

    def start_cold(self):
        world = self.world
        self.services = Outside(
            world.settings, WIRING, self, self, world, world.clock, world.rng, self._sleep
        )

    @property
    def can_run(self):
        return bool(self.task) and self.world.now >= self.wakes_at

    def start(self, message=None):
        self.ends_at = self.world.now + TIMEOUT_SECONDS
        self.task = greenlet(lambda: self._invoke(message))

    def _invoke(self, message):
        try:
            if message is None:
                sweep.Sweep(self.services).run()
            else:
                role = Transition(message.queue)
                inbox.receive(self.services, message.body, role, TIMEOUT_SECONDS)
                self.world.queues.delete(message)
        except HandoverError as error:
            self.world.promises.after_error(error)  # SQS delivers the message again
        except Crash:
            self.world.crashes += 1
            self.world.promises.obstacles.note_loss(message.body if message else "")
            self.start_cold()

    def call(self, service, operation, /, **parameters):
        world = self.world

        def act():
            if service in world.down:
                world.promises.outages.met(service)
                raise Unavailable(f"{service} {operation}: unavailable", "ServiceUnavailable")
            if operation.startswith("Describe") and world.rng.random() < world.chaos.empty:
                return {}
            world.calls.append((world.now, service, operation, parameters))
            world.promises.before_aws_call(operation, parameters)
            try:
                return world.promises.around_aws_call(service, operation, parameters)
            except AwsError as error:
                if error.code == "ValidationException":  # Handover would take it for an outage
                    raise AssertionError(f"{service} {operation}: {error}") from None
                raise Unavailable(f"{service} {operation}: {error}", error.code) from None

        def refuse(mishap):
            code = "Throttling" if mishap is Mishap.THROTTLE else "InternalFailure"
            raise Unavailable(f"{service} {operation}: {code}", code)

        world.promises.trouble.note_call(service)
        return self._outside(act, refuse, Unavailable, f"{service} {operation}")

    def request(self, method, path, query=None, body=None):
        world = self.world

        def act():
            if "cluster" in world.down:
                world.promises.outages.met("cluster")
                raise ClusterUnavailable("cannot reach the cluster")
            if method == "GET":
                return world.cluster.request(method, path, query, body)
            return world.promises.around_cluster_write(method, path, body)

        def refuse(mishap):
            if mishap is Mishap.THROTTLE:
                return TOO_MANY_REQUESTS
            raise ClusterUnavailable("cannot reach the cluster")

        world.promises.trouble.note_call("cluster")
        if (
            path.endswith("/eviction")
            and world.chaos.slow
            and world.rng.random() < world.chaos.slow
        ):
            self.wakes_at = world.now + SLOW_SECONDS
        return self._outside(act, refuse, ClusterUnavailable, f"{method} {path}")

    def _sleep(self, seconds):
        self.wakes_at = self.world.now + seconds
        self._let_others_run()

    def _let_others_run(self):
        if scheduler := getcurrent().parent:
            scheduler.switch()
            if self.world.now >= self.ends_at:
                raise Crash

    def _outside(self, act, refuse, failure, what):
        self._let_others_run()
        chaos, roll = self.world.chaos, self.world.rng.random
        if roll() < chaos.crash / 2:
            raise Crash
        if roll() < chaos.error:
            raise failure(f"{what}: rate exceeded", "Throttling")
        if (mishap := self.world.mishap_for(what)) in (Mishap.FAIL, Mishap.THROTTLE):
            return refuse(mishap)
        try:
            answer = act()
        except HandoverError:
            if mishap is Mishap.KILL:
                raise Crash from None
            raise
        if roll() < chaos.crash / 2 or mishap is Mishap.KILL:
            raise Crash
        if roll() < chaos.timeout:
            raise failure(f"{what}: timed out", "ReadTimeoutError")
        return answer
