"""What a group launches from, whether by a launch template or by a mixed instances policy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any, cast

from handover.aws.api import Aws, listing
from handover.errors import HandoverError, Unavailable

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef
    from types_boto3_ec2.type_defs import LaunchTemplateTypeDef, LaunchTemplateVersionTypeDef

# The part of a group, or of a refresh's desired configuration, that says what to launch.
Configuration = dict[str, Any]
ALIASES = {"$Latest": "LatestVersionNumber", "$Default": "DefaultVersionNumber"}
IMAGE_PARAMETER = "resolve:ssm:"


def parse_version(given: int | str) -> int | str:
    """Parses --template-version into a number or one of `ALIASES`."""
    typed = str(given).strip()
    if (alias := f"${typed.removeprefix('$').capitalize()}") in ALIASES:
        return alias
    with suppress(ValueError):
        if int(typed) >= 1:
            return int(typed)
    raise HandoverError(
        f"Give --template-version a number from 1, latest or default, not {typed!r}."
    )


def of(group: AutoScalingGroupTypeDef) -> Configuration:
    given = cast("Configuration", group)
    return {key: given[key] for key in ("LaunchTemplate", "MixedInstancesPolicy") if key in given}


def specifications(configuration: Configuration) -> list[dict[str, str]]:
    """Lists the main launch template, and then those of single instance types."""
    if "LaunchTemplate" in configuration:
        return [configuration["LaunchTemplate"]]
    mixed = configuration.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    holders = (mixed, *mixed.get("Overrides", ()))
    return [
        template for holder in holders if (template := holder.get("LaunchTemplateSpecification"))
    ]


def version_of(specification: dict[str, str]) -> str:
    return specification.get("Version") or "$Default"


def chooses_by_attributes(configuration: Configuration) -> bool:
    mixed = configuration.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    return any("InstanceRequirements" in override for override in mixed.get("Overrides", ()))


def image_parameter(aws: Aws, *configurations: Configuration) -> str | None:
    """The SSM parameter that one of these takes its AMI from."""
    used = (
        template for configuration in configurations for template in specifications(configuration)
    )
    for template_id, version in sorted({(s["LaunchTemplateId"], version_of(s)) for s in used}):
        versions: Iterator[LaunchTemplateVersionTypeDef] = listing(
            aws, "ec2", "DescribeLaunchTemplateVersions", "LaunchTemplateVersions",
            LaunchTemplateId=template_id, Versions=[version],
        )  # fmt: skip
        for described in versions:
            image = described.get("LaunchTemplateData", {}).get("ImageId", "")
            if image.startswith(IMAGE_PARAMETER):
                return image.removeprefix(IMAGE_PARAMETER)
    return None


def resolve(aws: Aws, group: AutoScalingGroupTypeDef, version: int | str) -> int:
    """The number of that version of the group's main template."""
    if not (used := specifications(of(group))):
        name = group["AutoScalingGroupName"]
        raise HandoverError(f"Group {name} has no launch template: drop --template-version.")
    return int(number_of(aws, used[0] | {"Version": str(version)}))


def with_version(group: AutoScalingGroupTypeDef, version: int) -> Configuration:
    """Copies the whole policy with a new version, since AWS treats an omitted field as a change."""
    desired = deepcopy(of(group))
    used = specifications(desired)
    for specification in used:
        specification.pop("LaunchTemplateName", None)  # AWS reports both, and takes only one
        if specification["LaunchTemplateId"] == used[0]["LaunchTemplateId"]:
            specification["Version"] = str(version)
    return desired


def count_outdated(
    aws: Aws, group: AutoScalingGroupTypeDef, desired: Configuration | None = None
) -> int | None:
    ids = outdated(aws, group, desired)
    return None if ids is None else len(ids)


def outdated(
    aws: Aws, group: AutoScalingGroupTypeDef, desired: Configuration | None = None
) -> set[str] | None:
    """The outdated instances in service, or None if EC2 cannot resolve a version's alias."""
    instances = {
        i["InstanceId"]: i for i in group.get("Instances", ()) if i["LifecycleState"] == "InService"
    }
    if not (current_templates := specifications(desired or of(group))):
        current = group.get("LaunchConfigurationName")
        return {id_ for id_, i in instances.items() if i.get("LaunchConfigurationName") != current}
    with suppress(Unavailable):
        wanted = {(s["LaunchTemplateId"], number_of(aws, s)) for s in current_templates}
        used = {id_: instance.get("LaunchTemplate", {}) for id_, instance in instances.items()}
        return {
            id_
            for id_, template in used.items()
            if (template.get("LaunchTemplateId"), template.get("Version")) not in wanted
        }
    return None


def number_of(aws: Aws, specification: dict[str, str]) -> str:
    if (version := version_of(specification)) not in ALIASES:
        return version
    ids = [specification["LaunchTemplateId"]]
    reply = aws.call("ec2", "DescribeLaunchTemplates", LaunchTemplateIds=ids)
    template: LaunchTemplateTypeDef = reply["LaunchTemplates"][0]
    return str(template.get(ALIASES[version]))
