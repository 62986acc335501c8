"""The retired ways in to a worker, which call `Outside` by its old name."""

from handover import inbox, sweep
from handover.inbox import bypass, requeue, verify
from handover.model.action import Transition
from handover.model.notice import Notice
from handover.outside import Outside
from handover.selftest import checks, probes


class Delivery(requeue.Delivery):
    def __init__(self, services: Outside, notice: Notice) -> None:
        super().__init__(services, notice)

    @property
    def services(self) -> Outside:
        return self.outside

    def heartbeat(self) -> bool:
        return verify.heartbeat(self.outside, self.notice)


class Intake(Delivery):
    lease_seconds: float

    def __init__(self, services: Outside, notice: Notice, lease_seconds: float) -> None:
        super().__init__(services, notice)
        self.lease_seconds = lease_seconds

    def handle(self) -> None:
        inbox.handle(self.outside, self.notice, self.lease_seconds)


class Sweep:
    def __init__(self, services: Outside) -> None:
        self._outside = services

    def run(self) -> list[str]:
        return sweep.run(self._outside)


def receive(
    services: Outside, body: str, role: Transition, seconds_left: float, *, has_time: bool = True
) -> None:
    inbox.receive(services, body, role, seconds_left, has_time=has_time)


def foreign(services: Outside, notice: Notice) -> str | None:
    return verify.foreign(services, notice)


def wave_through(delivery: Delivery) -> bool:
    return bypass.wave_through(delivery)


def self_test(services: Outside, worker: str) -> list[checks.Problem]:
    return checks.self_test(services, worker).problems


def for_worker(services: Outside, worker: str) -> list[probes.Probe]:
    return probes.for_worker(services, worker)
