"""What a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum

from handover.errors import HandoverError
from handover.model.losses import LossKind

CHECK_IDS = (
    *map(str, LossKind),
    "authentication-mode", "bad-tag", "batch-too-large", "classic-draining-off",
    "cluster-autoscaler", "daemon-set-priority", "delay-too-long", "grace-too-long", "host-spread",
    "lambda-concurrency", "last-in-zone", "launch-first", "local-on-attached", "longhorn",
    "missing-group", "no-budget", "no-priority-class", "no-readiness-gate",
    "no-rebalancing", "no-requests", "no-zone-spread", "other-handler", "other-hook",
    "scale-in-protection", "self-test", "single-replica", "slow-health-check", "standby",
    "suspended-process", "switched-off", "uncovered-group", "unhealthy-targets", "unread",
    "unread-balancer", "untagged-balancer",
)  # fmt: skip
# Nothing reports these, but a script may still pass them to --ignore.
RETIRED_IDS = ("job-cut-short", "no-prestop", "quorum")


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
    blocks_refresh: bool = False  # a lasting loss, or something unread that could hide one


def split_ids(given: Iterable[str]) -> set[str]:
    return {word for text in given for word in text.lower().replace(",", " ").split()}


def known_ids(given: Iterable[str]) -> set[str]:
    ids = split_ids(given)
    if unknown := sorted(ids - {*CHECK_IDS, *RETIRED_IDS}):
        guesses = get_close_matches(unknown[0], CHECK_IDS, 1)
        fix = f"write {guesses[0]}" if guesses else "docs/doctor.md lists them"
        raise HandoverError(f"There is no check {unknown[0]!r}: {fix}.")
    return ids


def reach(findings: Iterable[Finding], level: str) -> bool:
    """True if any finding is at least as severe as `level`, a value of --fail-on."""
    if level == "never":
        return False
    lowest = Severity(level.replace("-", " "))
    counts_blocks = lowest is not Severity.LOSES_DATA
    return any(
        finding.severity.rank <= lowest.rank or (finding.blocks_refresh and counts_blocks)
        for finding in findings
    )
