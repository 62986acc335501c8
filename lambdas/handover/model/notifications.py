"""Something that people should hear of."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    """The values of a notification's attribute `event`, the gravest first."""

    RECOVERY_OVERDUE = "recovery-overdue"
    DRAIN_FORCED = "drain-forced"
    NODE_RETAINED = "node-retained"
    LOSS_AHEAD = "loss-ahead"
    DRAIN_BLOCKED = "drain-blocked"
    LAUNCH_ABANDONED = "launch-abandoned"
    LAUNCH_UNVERIFIED = "launch-unverified"
    REFRESH_STOPPED = "refresh-stopped"


@dataclass(frozen=True)
class Notification:
    kind: str
    group: str
    instance_id: str
    node: str
    why: str
    at: float
