"""Which instances came and went, by Auto Scaling's scaling activities.

They are the only list that still has the instances that have left, with or without a record.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from handover.aws.api import Aws, listing

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import ActivityTypeDef

# An activity names its instance only in words. What stays within a warm pool is left out.
DESCRIPTION = re.compile(
    r"(?:(?P<launch>Launching a new EC2 instance(?: from warm pool)?)|Terminating EC2 instance)"
    r": (?P<instance_id>i-[0-9a-f]+)"
)


class Activity(NamedTuple):
    started_at: float
    instance_id: str
    is_launch: bool


def since(aws: Aws, group: str, moment: float) -> list[Activity]:
    """The oldest first."""
    listed: Iterator[ActivityTypeDef] = listing(
        aws, "autoscaling", "DescribeScalingActivities", "Activities", AutoScalingGroupName=group
    )
    found = []
    for raw in listed:
        started_at = raw["StartTime"].timestamp()
        if started_at < int(moment):
            # AWS lists those in progress first, however old, and then the others from the newest.
            if "EndTime" in raw:
                break
        elif match := DESCRIPTION.match(raw.get("Description", "")):
            found.append(Activity(started_at, match["instance_id"], bool(match["launch"])))
    return sorted(found)
