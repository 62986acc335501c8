"""What a check reports."""

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    LOSES_TRAFFIC = "loses traffic"
    STALLS = "stalls"
    NOTE = "note"


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    subject: str
    consequence: str
    fix: str

    @property
    def loses_traffic(self) -> bool:
        return self.severity is Severity.LOSES_TRAFFIC
