"""Finds the load balancers that this cluster's controllers made, by their tags."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from handover import names
from handover.aws.api import Aws, listing

if TYPE_CHECKING:
    from types_boto3_resourcegroupstaggingapi.type_defs import ResourceTagMappingTypeDef

RESOURCE_TYPES = ["elasticloadbalancing:targetgroup", "elasticloadbalancing:loadbalancer"]


def cluster_balancers(aws: Aws, cluster_name: str) -> dict[str, str | None]:
    """Target group ARNs and Classic names, each with its Service if a tag names one."""
    services: dict[str, str | None] = {}
    for tag_filter in (
        {"Key": names.CONTROLLER_CLUSTER_TAG, "Values": [cluster_name]},
        {"Key": names.PROVIDER_CLUSTER_TAG_PREFIX + cluster_name},
    ):
        resources: Iterator[ResourceTagMappingTypeDef] = listing(
            aws, "resourcegroupstaggingapi", "GetResources", "ResourceTagMappingList",
            TagFilters=[tag_filter], ResourceTypeFilters=RESOURCE_TYPES, ResourcesPerPage=100,
        )  # fmt: skip
        for resource in resources:
            tags = {tag["Key"]: tag["Value"] for tag in resource.get("Tags", ())}
            if tags.get(names.CONTROLLER_CLUSTER_TAG, cluster_name) != cluster_name:
                continue
            arn = resource["ResourceARN"]
            kind, *path = arn.split(":", 5)[5].split("/")
            if kind == "targetgroup":
                services[arn] = tags.get(names.PROVIDER_SERVICE_TAG)
            elif len(path) == 1:  # ALBs and NLBs have longer paths
                services[path[0]] = tags.get(names.PROVIDER_SERVICE_TAG)
    return services
