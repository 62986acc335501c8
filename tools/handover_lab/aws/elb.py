"""Targets and their timing, for target groups and Classic balancers alike."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

from handover_lab.aws.basics import AwsError, arn
from handover_lab.aws.ec2 import Ec2

Key = tuple[str, int]


@dataclass
class Target:
    id: str
    port: int
    registered_at: float
    health: str = "initial"
    streak: int = 0  # This many checks in a row have disagreed with `health`.
    deregistered_at: float | None = None
    history: list[tuple[float, str | None]] = field(default_factory=list)


@dataclass
class Group:
    name: str
    kind: str = "alb"  # The other kinds are "nlb" and "classic".
    port: int = 30080
    target_type: str = "instance"
    tags: dict[str, str] = field(default_factory=dict)
    in_use: bool = True
    zones: tuple[str, ...] | None = None
    delay: int = 2  # A deregistered target reads `draining` for this long.
    lag: float = 1  # It still gets new connections for this long.
    registration_seconds: float = 0.5  # A new target waits this long for its first health check.
    check_port: int | None = None
    check_interval: float = 0.5
    healthy_threshold: int = 2
    unhealthy_threshold: int = 2
    keeps_unhealthy_connections: bool = False
    targets: dict[Key, Target] = field(default_factory=dict)
    cross_zone: bool | None = None  # None leaves it to the balancer
    # Only an NLB has a choice, since an ALB's own setting is always on.
    nlb_cross_zone: bool = False
    dns_seconds: float = 3  # Clients keep using a zone for this long after it has left DNS.
    ip_address_type: str = "ipv4"

    def __post_init__(self) -> None:
        suffix = hashlib.sha256(self.name.encode()).hexdigest()[:16]
        path = "loadbalancer/{}" if self.kind == "classic" else "targetgroup/{}/" + suffix
        self.arn = arn("elasticloadbalancing", path.format(self.name))
        self.id = self.name if self.kind == "classic" else self.arn
        self._ports = {port for _, port in self.targets}

    @property
    def balancer_arn(self) -> str:
        kind = "app" if self.kind == "alb" else "net"
        return arn("elasticloadbalancing", f"loadbalancer/{kind}/{self.name}/1")

    @property
    def balancer_crosses_zones(self) -> bool:
        return self.kind != "nlb" or self.nlb_cross_zone

    @property
    def crosses_zones(self) -> bool:
        return self.balancer_crosses_zones if self.cross_zone is None else self.cross_zone

    def put(self, target: Target) -> None:
        self.targets[target.id, target.port] = target
        self._ports.add(target.port)

    def targets_of(self, target_id: str) -> list[Target]:
        """One for each port on which it is, or was, registered."""
        return [target for port in self._ports if (target := self.targets.get((target_id, port)))]


class Elb:
    def __init__(self, clock: Callable[[], float], ec2: Ec2) -> None:
        self.clock = clock
        self.ec2 = ec2
        self.groups: dict[str, Group] = {}
        self.read_lag = 0.0  # The describe calls are this many seconds behind.
        self.on_register: Callable[[Group, Target], None] = lambda group, target: None

    def add(self, group: Group) -> Group:
        self.groups[group.id] = group
        return group

    def register(self, group: Group, target_id: str, port: int | None = None) -> None:
        if group.target_type == "instance" and not self.ec2.is_running(target_id):
            code = "InvalidInstance" if group.kind == "classic" else "InvalidTarget"
            raise AwsError(code, f"The following targets are not in a running state: {target_id}")
        key = target_id, port or group.port
        known = group.targets.get(key)
        if known is None or known.deregistered_at is not None:
            history = known.history if known else []
            group.put(target := Target(*key, self.clock(), history=history))
            self._record(group, target)
            self.on_register(group, target)

    def deregister(self, group: Group, target_id: str, port: int | None = None) -> None:
        """Silently does nothing for a target that is not there, or is on another port."""
        target = group.targets.get((target_id, port or group.port))
        if target and target.deregistered_at is None:
            target.deregistered_at = self.clock()
            self._record(group, target)

    def checked(self, group: Group) -> list[Target]:
        return [target for target in group.targets.values() if self.is_checked(group, target)]

    def is_checked(self, group: Group, target: Target) -> bool:
        return (
            target.deregistered_at is None
            and target.registered_at <= self.clock() - group.registration_seconds
            and self._is_served(group, target)
        )

    def record_check(self, group: Group, target: Target, passed: bool) -> None:
        verdict = "healthy" if passed else "unhealthy"
        if target.deregistered_at is not None or verdict == target.health:
            target.streak = 0
            return
        target.streak += 1
        needed = group.healthy_threshold if passed else group.unhealthy_threshold
        if target.streak >= needed or (passed and target.health == "initial"):
            target.health, target.streak = verdict, 0
            self._record(group, target)

    def live(self, group: Group) -> list[Target]:
        """The targets that the balancer itself still takes for registered."""
        lagging_since = self.clock() - group.lag
        return [
            target
            for target in group.targets.values()
            if target.deregistered_at is None or target.deregistered_at > lagging_since
        ]

    def routable(self, group: Group, among: list[Target] | None = None) -> list[Target]:
        """Who gets new connections. With nobody healthy, the balancer fails open."""
        live = self.live(group) if among is None else among
        healthy = [target for target in live if target.health == "healthy"]
        fails_open = group.kind != "classic"
        return healthy or [target for target in live if fails_open and target.health == "unhealthy"]

    def state(self, group: Group, target: Target) -> str | None:
        if target.deregistered_at is not None:
            return "draining" if self.clock() < target.deregistered_at + group.delay else None
        if not self._is_served(group, target):
            return "unused"
        if group.target_type == "instance" and not self.ec2.is_running(target.id):
            return "stopped"
        if target.health == "unhealthy" and group.keeps_unhealthy_connections:
            return "unhealthy.draining"
        return target.health

    def states(self, group: Group, target_id: str) -> set[str]:
        targets = group.targets_of(target_id)
        return {state for target in targets if (state := self.state(group, target))}

    def described(self, group: Group) -> list[tuple[Target, str]]:
        healths, as_of = [], self.clock() - self.read_lag
        for target in group.targets.values():
            self._record(group, target)
            at, state = target.history[-1]
            if self.read_lag and at > as_of:
                state = next((was for at, was in reversed(target.history) if at <= as_of), None)
            if state:
                healths.append((target, state))
        return healths

    def tick(self) -> None:
        if self.read_lag:
            for group in self.groups.values():
                for target in group.targets.values():
                    self._record(group, target)

    def _is_served(self, group: Group, target: Target) -> bool:
        if group.zones is None:
            return group.in_use
        instance = self.ec2.instances.get(target.id)
        return group.in_use and (instance is None or instance.zone in group.zones)

    def _record(self, group: Group, target: Target) -> None:
        state = self.state(group, target)
        if not target.history or target.history[-1][1] != state:
            target.history.append((self.clock(), state))
