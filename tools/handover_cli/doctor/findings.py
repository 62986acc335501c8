"""What a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum

from handover.errors import HandoverError

CHECK_IDS = (
    "authentication-mode", "bad-tag", "batch-too-large", "classic-draining-off",
    "cluster-autoscaler", "daemon-set-priority", "delay-too-long", "exhausted-budget",
    "grace-too-long", "host-spread", "impossible-budget", "job-cut-short", "job-too-long",
    "lambda-concurrency", "last-in-zone", "last-pod-held", "launch-first", "local-on-attached",
    "local-volume", "longhorn", "missing-group", "no-budget", "no-prestop", "no-priority-class",
    "no-readiness-gate", "no-rebalancing", "no-requests", "no-zone-spread", "other-handler",
    "other-hook", "overlapping-budgets", "quorum", "scale-in-protection", "self-test",
    "single-replica", "slow-health-check", "suspended-process", "switched-off", "uncovered-group",
    "unhealthy-pod", "unhealthy-targets", "unread", "unread-balancer", "untagged-balancer",
)  # fmt: skip


class Severity(StrEnum):
    """Severities are listed from the worst to the mildest."""

    LOSES_DATA = "loses data"
    LOSES_TRAFFIC = "loses traffic"
    STALLS = "stalls"
    UNKNOWN = "cannot tell"
    NOTE = "note"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    subject: str
    consequence: str
    fix: str
    services_down: tuple[str, ...] = ()  # each as namespace/name


def split_ids(given: Iterable[str]) -> set[str]:
    return {word for text in given for word in text.lower().replace(",", " ").split()}


def known_ids(given: Iterable[str]) -> set[str]:
    ids = split_ids(given)
    if unknown := sorted(ids - set(CHECK_IDS)):
        guesses = get_close_matches(unknown[0], CHECK_IDS, 1)
        fix = f"write {guesses[0]}" if guesses else "docs/doctor.md lists them"
        raise HandoverError(f"There is no check {unknown[0]!r}: {fix}.")
    return ids


def reach(findings: Iterable[Finding], level: str) -> bool:
    """True if any finding is at least as severe as `level`, a value of --fail-on."""
    if level == "never":
        return False
    lowest = Severity(level.replace("-", " "))
    return any(finding.severity.rank <= lowest.rank for finding in findings)
