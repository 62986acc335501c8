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
    ROLLBACK_FAILED = "rollback-failed"
    REFRESH_FAILED = "refresh-failed"
    REFRESH_TROUBLED = "refresh-troubled"  # AWS calls it a success, and Handover does not
    REFRESH_STOPPED = "refresh-stopped"  # by Handover
    REFRESH_ROLLED_BACK = "refresh-rolled-back"
    REFRESH_CANCELLED = "refresh-cancelled"  # by someone else
    REFRESH_SUCCEEDED = "refresh-succeeded"


@dataclass(frozen=True)
class Notification:
    kind: str
    group: str
    instance_id: str
    node: str
    why: str
    at: float
    refresh_id: str = ""

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.instance_id or self.refresh_id}"

    @property
    def is_of_whole_refresh(self) -> bool:
        return self.kind.startswith(("refresh", "rollback"))
