"""Finds the refresh that `handover report` is asked about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

from handover.aws.api import listing
from handover.aws.table import KEEP_SECONDS
from handover.errors import HandoverError
from handover.outside import Outside
from handover_cli import output
from handover_cli.report import times

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef


@dataclass(frozen=True)
class Listed:
    group: str
    refresh: InstanceRefreshTypeDef
    started_at: float
    followed_by: str | None

    @property
    def id(self) -> str:
        return self.refresh["InstanceRefreshId"]

    def __str__(self) -> str:
        return (
            f"{output.moment(self.started_at)}  {self.id}  {self.group}: {self.refresh['Status']}"
        )


def recent(services: Outside, names: Sequence[str]) -> list[Listed]:
    """The refreshes of the last 14 days, the latest first."""
    groups = (group.name for group in services.autoscaling.groups(names))
    listed = (each for group in groups for each in _of_group(services, group))
    return sorted(listed, key=lambda each: each.started_at, reverse=True)


def choose(listed: Sequence[Listed], refresh_id: str | None, group: str | None) -> Listed:
    wanted = refresh_id and refresh_id.strip().lower()
    if chosen := next((each for each in listed if wanted in (None, each.id)), None):
        return chosen
    which = "refresh" if wanted is None else f"refresh {wanted!r}"
    whose = f"Group {group} has" if group else "Handover's groups have"
    raise HandoverError(
        f"{whose} had no {which} in the last 14 days, which is as far as reports go."
    )


def _of_group(services: Outside, group: str) -> Iterator[Listed]:
    now, followed_by = services.clock(), None
    refreshes: Iterator[InstanceRefreshTypeDef] = listing(
        services.aws, "autoscaling", "DescribeInstanceRefreshes", "InstanceRefreshes",
        AutoScalingGroupName=group,
    )  # fmt: skip
    for raw in takewhile(
        lambda r: (times.dated(r, now).ended_at or now) > now - KEEP_SECONDS, refreshes
    ):
        yield Listed(group, raw, times.dated(raw, now).started_at, followed_by)
        followed_by = raw["InstanceRefreshId"]
