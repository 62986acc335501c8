"""Whether AWS can roll a refresh back, and asking it to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from handover.aws.autoscaling import NO_ROLLBACK
from handover.errors import HandoverError, Unavailable
from handover.outside import Outside
from handover.selftest.checks import DENIED_CODES
from handover_cli import templates

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef


def desired_by(refresh: InstanceRefreshTypeDef) -> templates.Configuration:
    return dict(refresh.get("DesiredConfiguration", {}))


def refusal(
    present: templates.Configuration, desired: templates.Configuration | None
) -> str | None:
    """AWS rolls back to the versions that the group has now, and only if those are numbers."""
    if not desired:
        return "only a refresh with --template-version has a version to return to"
    versions = map(templates.version_of, templates.specifications(present))
    if alias := next((version for version in versions if not version.isdecimal()), None):
        return f"the group's template version is {alias}, and has to be a number"
    return None


def obstacle(
    present: templates.Configuration, desired: templates.Configuration | None
) -> str | None:
    """Why a rollback would be refused, or would not bring an earlier version back."""
    before, after = templates.specifications(present), templates.specifications(desired or {})
    if before and _identities(before) == _identities(after):
        return f"the group is already set to version {templates.version_of(before[0])}"
    return refusal(present, desired)


def impossible_for_probe(group: str, why: str) -> HandoverError:
    return HandoverError(
        f"AWS could not roll {group} back, since {why}. With --max-failures in place of "
        "--rollback-on-probe-failure, a failed probe cancels the refresh."
    )


def start_or_cancel(services: Outside, group: str) -> str | None:
    """Rolls back, or else cancels, and says which. Returns None if there was nothing to stop."""
    if not services.autoscaling.running_refresh(group):
        return None
    try:
        services.aws.call("autoscaling", "RollbackInstanceRefresh", AutoScalingGroupName=group)
    except Unavailable as error:
        if not error.code.startswith((*NO_ROLLBACK, *DENIED_CODES)):
            raise
        # This looks again first, so that a rollback which an alarm has just begun is left to run.
        if not services.autoscaling.stop_refresh(group):
            return None
        return f"AWS would not roll it back, so it was cancelled instead ({error})"
    return "a rollback was started"


def _identities(specifications: list[dict[str, str]]) -> list[tuple[str | None, str]]:
    return [
        (template.get("LaunchTemplateId"), templates.version_of(template))
        for template in specifications
    ]
