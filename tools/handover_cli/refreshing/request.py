"""Turns the command's options into one group's StartInstanceRefresh request."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from handover.aws.api import Aws
from handover.aws.autoscaling import as_group
from handover.errors import HandoverError, Unavailable
from handover.selftest.checks import DENIED_CODES
from handover_cli import output, rollback, templates

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

MOST_ALARMS = 10
USUAL_BAKE_SECONDS = 600
PROTECTED = {"replace": "Refresh", "skip": "Ignore"}


@dataclass(frozen=True)
class RefreshOptions:
    version: int | str | None = None  # a number, `$Latest` or `$Default`
    max_healthy: int = 110
    outdated: bool = False
    canary: int | None = None
    bake: int | None = None
    alarms: Sequence[str] = ()
    warmup: int | None = None
    protected: str = "wait"
    needs_rollback: bool = False


@dataclass(frozen=True)
class Request:
    group: str
    preferences: dict[str, Any]
    desired: templates.Configuration | None
    description: list[str]
    replaces_any: bool = True
    spared: frozenset[str] = frozenset()  # the instances that it would not replace

    def start(self, aws: Aws) -> str:
        desired = {"DesiredConfiguration": self.desired} if self.desired else {}
        reply = aws.call(
            "autoscaling", "StartInstanceRefresh", AutoScalingGroupName=self.group,
            Preferences=self.preferences, **desired,
        )  # fmt: skip
        return str(reply["InstanceRefreshId"])


def make(
    aws: Aws, group: AutoScalingGroupTypeDef, options: RefreshOptions, rollback_alarm: str
) -> Request:
    name, present = group["AutoScalingGroupName"], templates.of(group)
    version = templates.resolve(aws, group, options.version) if options.version else None
    desired = templates.with_version(group, version) if version else None
    is_image_fixed = bool(desired or options.outdated) and _check_template(aws, group, desired)
    obstacle = rollback.obstacle(present, desired)
    preferences = _preferences(options, rollback_alarm) | {"AutoRollback": not obstacle}

    count = f"all {group['DesiredCapacity']}"
    members = as_group(group).members
    spared = frozenset(
        m.instance_id for m in members if m.protected and options.protected != "replace"
    )
    if options.outdated:
        outdated = templates.outdated(aws, group, desired)
        known = None if outdated is None else len(outdated)
        if outdated is not None:
            spared |= {member.instance_id for member in members} - outdated
        if known == 0:  # it is started all the same, since it may have to change the group
            preferences = _preferences(replace(options, canary=None, bake=None), rollback_alarm)
            preferences["AutoRollback"] = not obstacle
            line = (
                f"No instance of {name} is outdated."
                if is_image_fixed
                else f"Every instance of {name} has that template version, but maybe not its AMI."
            )
            return Request(name, preferences, desired, [line], replaces_any=False, spared=spared)
        count = "the outdated" if known is None else f"the {known} outdated"
    if options.needs_rollback and obstacle:
        raise rollback.impossible_for_probe(name, obstacle)
    probe = " a failed probe," if options.needs_rollback else ""
    description = [
        f"Replace {count} instance(s) of {name}, launching first"
        + (f", with template version {version}." if desired else "."),
        f"  An abandoned launch,{probe} or pods that do not come back, will "
        + ("stop it, with no version to roll back to." if obstacle else "roll it back."),
    ]
    if (
        desired
        and (alias := templates.version_of(templates.specifications(present)[0]))
        in templates.ALIASES
    ):
        description.append(
            f"  The group then stays on version {version}, and stops following {alias}."
        )
    if options.canary:
        pause = output.duration(preferences["CheckpointDelay"])
        description.append(f"  It pauses for {pause} after the first {options.canary}%.")
    if (
        desired
        and len({template["LaunchTemplateId"] for template in templates.specifications(desired)})
        > 1
    ):
        description.append("  Instance types with a launch template of their own keep its version.")
    return Request(name, preferences, desired, description, spared=spared)


def _check_template(
    aws: Aws, group: AutoScalingGroupTypeDef, desired: templates.Configuration | None
) -> bool:
    """Raises where AWS refuses `--template-version` and `--outdated`. False if EC2 will not say."""
    name, present = group["AutoScalingGroupName"], templates.of(group)
    refusal = "for which AWS allows neither --template-version nor --outdated"
    if templates.chooses_by_attributes(present):
        raise HandoverError(
            f"Group {name} chooses instance types by their attributes, {refusal}: "
            "change the group, and refresh all of it."
        )
    try:
        parameter = templates.image_parameter(aws, present, desired or {})
    except Unavailable as error:
        if not error.code.startswith(DENIED_CODES):
            raise
        output.complain(
            f"Without ec2:DescribeLaunchTemplateVersions, it is unknown whether {name} takes its "
            f"AMI from an SSM parameter, {refusal}."
        )
        return False
    if parameter:
        raise HandoverError(
            f"The launch template of {name} takes its AMI from the SSM parameter {parameter}, "
            f"{refusal}: change the parameter or the group, and refresh all of it without them. "
            "To use them, or to roll back, first set the group to a version with an AMI's id."
        )
    return True


def _preferences(options: RefreshOptions, rollback_alarm: str) -> dict[str, Any]:
    alarms = list(dict.fromkeys([rollback_alarm, *options.alarms]))
    if len(alarms) > MOST_ALARMS:
        raise HandoverError(f"Give at most {MOST_ALARMS - 1} alarms: Handover adds one of its own.")
    preferences: dict[str, Any] = {
        "MinHealthyPercentage": 100,
        "MaxHealthyPercentage": options.max_healthy,
        "AlarmSpecification": {"Alarms": alarms},
        "SkipMatching": options.outdated or None,
        "InstanceWarmup": options.warmup,
        "ScaleInProtectedInstances": PROTECTED.get(options.protected),
    }
    if options.canary:
        preferences["CheckpointPercentages"] = [options.canary, 100]
        preferences["CheckpointDelay"] = (
            USUAL_BAKE_SECONDS if options.bake is None else options.bake
        )
    else:
        preferences["BakeTime"] = options.bake
    return {key: value for key, value in preferences.items() if value is not None}
