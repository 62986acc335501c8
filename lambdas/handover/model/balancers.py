"""Target groups and Classic balancers, in one shape."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from handover.model.objects import Service
from handover.model.selectors import Selector

# Users' measurements of how long a deregistered target still gets new connections.
NLB_PROPAGATION_SECONDS = 120
OTHER_PROPAGATION_SECONDS = 20


class Kind(StrEnum):
    APPLICATION = "ALB"
    NETWORK = "NLB"
    CLASSIC = "Classic"


class Owner(StrEnum):
    ATTACHED = "attached"
    NAMED = "named"
    CONTROLLER = "controller"


class Health(StrEnum):
    INITIAL = "initial"
    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    UNHEALTHY_DRAINING = "unhealthy.draining"  # keeps its connections, and may be registered still
    DRAINING = "draining"
    UNUSED = "unused"  # registered, but stopped or in a zone that the balancer does not serve


@dataclass(frozen=True)
class Balancer:
    id: str  # a target group's ARN, or a Classic balancer's name
    kind: Kind
    owner: Owner = Owner.CONTROLLER
    ports: tuple[int, ...] = ()  # of its targets. Only a Classic balancer has several.
    by_address: bool = False
    in_use: bool = True
    service: Service | None = None
    node_selector: Selector | None = None

    def __str__(self) -> str:
        return describe(self.id)

    @property
    def port(self) -> int:
        return next(iter(self.ports), 0)

    @property
    def is_ours(self) -> bool:
        """Handover may register targets here, since no controller would undo it."""
        return self.owner is not Owner.CONTROLLER

    @property
    def local_service(self) -> Service | None:
        return self.service if self.service and self.service.is_local else None

    def propagation(self, configured: int | None) -> int:
        default = NLB_PROPAGATION_SECONDS if self.kind is Kind.NETWORK else None
        return configured or default or OTHER_PROPAGATION_SECONDS


class Target(NamedTuple):
    id: str
    port: int
    health: Health


@dataclass(frozen=True)
class Reading:
    """A balancer's targets, as they were at `read_at` or a little later."""

    targets: tuple[Target, ...]
    read_at: float

    def of(self, target_id: str) -> list[Target]:
        return self._by_id.get(target_id, [])

    def healths(self, *target_ids: str) -> set[Health]:
        return {target.health for each in target_ids for target in self.of(each)}

    @cached_property
    def _by_id(self) -> dict[str, list[Target]]:
        by_id: dict[str, list[Target]] = {}
        for target in self.targets:
            by_id.setdefault(target.id, []).append(target)
        return by_id

    def having(self, health: Health) -> set[str]:
        return {target.id for target in self.targets if target.health is health}


def is_classic(balancer_id: str) -> bool:
    return not balancer_id.startswith("arn:")


def short_name(balancer_id: str) -> str:
    return balancer_id.split("/")[1] if "/" in balancer_id else balancer_id


def describe(balancer_id: str) -> str:
    noun = "Classic balancer" if is_classic(balancer_id) else "target group"
    return f"{noun} {short_name(balancer_id)}"
