"""What a group launches from, whether by a launch template or by a mixed instances policy."""

from __future__ import annotations

from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any, cast

from handover.aws.api import Aws
from handover.errors import HandoverError, Unavailable

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef
    from types_boto3_ec2.type_defs import LaunchTemplateTypeDef

# The part of a group, or of a refresh's desired configuration, that says what to launch.
Configuration = dict[str, Any]
ALIASES = {"$Latest": "LatestVersionNumber", "$Default": "DefaultVersionNumber"}


def of(group: AutoScalingGroupTypeDef) -> Configuration:
    given = cast("Configuration", group)
    return {key: given[key] for key in ("LaunchTemplate", "MixedInstancesPolicy") if key in given}


def specifications(configuration: Configuration) -> list[dict[str, str]]:
    """The main template first, and then those of single instance types."""
    if "LaunchTemplate" in configuration:
        return [configuration["LaunchTemplate"]]
    mixed = configuration.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    holders = (mixed, *mixed.get("Overrides", ()))
    return [found for holder in holders if (found := holder.get("LaunchTemplateSpecification"))]


def version_of(specification: dict[str, str]) -> str:
    return specification.get("Version") or "$Default"


def chooses_by_attributes(configuration: Configuration) -> bool:
    mixed = configuration.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    return any("InstanceRequirements" in override for override in mixed.get("Overrides", ()))


def with_version(group: AutoScalingGroupTypeDef, version: int) -> Configuration:
    """The whole policy is repeated, since AWS takes what is left out for a change."""
    desired = deepcopy(of(group))
    if not (found := specifications(desired)):
        name = group["AutoScalingGroupName"]
        raise HandoverError(f"Group {name} has no launch template: drop --template-version.")
    for specification in found:
        specification.pop("LaunchTemplateName", None)  # AWS reports both, and takes only one
        if specification["LaunchTemplateId"] == found[0]["LaunchTemplateId"]:
            specification["Version"] = str(version)
    return desired


def count_outdated(
    aws: Aws, group: AutoScalingGroupTypeDef, desired: Configuration | None = None
) -> int | None:
    """Of the instances in service. None if EC2 will not say what `$Latest` or `$Default` is."""
    instances = [i for i in group.get("Instances", ()) if i["LifecycleState"] == "InService"]
    if not (found := specifications(desired or of(group))):
        current = group.get("LaunchConfigurationName")
        return sum(instance.get("LaunchConfigurationName") != current for instance in instances)
    with suppress(Unavailable):
        wanted = {(s["LaunchTemplateId"], _number(aws, s)) for s in found}
        used = (instance.get("LaunchTemplate", {}) for instance in instances)
        return sum((t.get("LaunchTemplateId"), t.get("Version")) not in wanted for t in used)
    return None


def _number(aws: Aws, specification: dict[str, str]) -> str:
    if (version := version_of(specification)) not in ALIASES:
        return version
    ids = [specification["LaunchTemplateId"]]
    reply = aws.call("ec2", "DescribeLaunchTemplates", LaunchTemplateIds=ids)
    template: LaunchTemplateTypeDef = reply["LaunchTemplates"][0]
    return str(template.get(ALIASES[version]))
