"""Auto Scaling groups, lifecycle actions and instance refreshes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from handover.aws.api import Aws, batches, listing
from handover.errors import GroupMissing, Unavailable, ignoring
from handover.model.groups import HOOKS, RUNNING_REFRESH, Group, Hook, Member, Refresh
from handover.model.notice import Notice

if TYPE_CHECKING:
    from types_boto3_autoscaling import type_defs as shapes

    Configured = shapes.AutoScalingGroupTypeDef | shapes.DesiredConfigurationOutputTypeDef
    Instance = shapes.InstanceTypeDef | shapes.AutoScalingInstanceDetailsTypeDef

NO_ROLLBACK = ("ActiveInstanceRefreshNotFound", "IrreversibleInstanceRefresh", "ValidationError")
MOST_GROUPS_PER_CALL = 100


class AutoScaling:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._list = partial(listing, aws, "autoscaling")

    def member(self, instance_id: str) -> Member | None:
        which = {"InstanceIds": [instance_id]}
        instances = self._list("DescribeAutoScalingInstances", "AutoScalingInstances", **which)
        return next((_member(raw, raw["AutoScalingGroupName"]) for raw in instances), None)

    def described(self, **selection: Any) -> list[shapes.AutoScalingGroupTypeDef]:
        selection["MaxRecords"] = MOST_GROUPS_PER_CALL
        return list(self._list("DescribeAutoScalingGroups", "AutoScalingGroups", **selection))

    def group(self, name: str) -> Group:
        if not (groups := self.groups([name])):
            raise GroupMissing(name)
        return groups[0]

    def groups(self, names: Sequence[str]) -> list[Group]:
        """Those that do not exist are left out."""
        return list(map(as_group, self.named(names)))

    def named(self, names: Sequence[str]) -> list[shapes.AutoScalingGroupTypeDef]:
        lots = batches(names, MOST_GROUPS_PER_CALL)
        return [raw for lot in lots for raw in self.described(AutoScalingGroupNames=lot)]

    def tagged(self, key: str, value: str) -> list[Group]:
        """The groups that have this tag. Their members are not read."""
        filters = [{"Name": f"tag:{key}", "Values": [value]}]
        return list(map(as_group, self.described(Filters=filters, IncludeInstances=False)))

    def members(self, group: Group) -> list[Member]:
        """The group's instances, including those in its warm pool."""
        return [*group.members, *(self.warm_pool(group.name) if group.has_warm_pool else ())]

    def warm_pool(self, group: str) -> list[Member]:
        instances = self._list("DescribeWarmPool", "Instances", AutoScalingGroupName=group)
        return [_member(raw, group) for raw in instances]

    def hooks(self, group: str) -> dict[str, shapes.LifecycleHookTypeDef]:
        hooks = self._list("DescribeLifecycleHooks", "LifecycleHooks", AutoScalingGroupName=group)
        return {hook["LifecycleHookName"]: hook for hook in hooks}

    def our_hooks(self, group: str) -> dict[str, Hook]:
        """The group's hooks that have Handover's names, whoever made them."""
        return {
            name: Hook(
                name, raw["LifecycleTransition"], raw["HeartbeatTimeout"], raw["DefaultResult"],
                raw.get("NotificationMetadata", ""),
            )
            for name, raw in self.hooks(group).items()
            if name in HOOKS.values()
        }  # fmt: skip

    def put_hook(self, group: str, hook: Hook) -> None:
        metadata = {"NotificationMetadata": hook.metadata} if hook.metadata else {}
        self._change(
            "PutLifecycleHook", group, LifecycleHookName=hook.name,
            LifecycleTransition=hook.transition, HeartbeatTimeout=hook.seconds,
            DefaultResult=hook.result, **metadata,
        )  # fmt: skip

    def delete_hook(self, group: str, hook: str) -> None:
        self._change("DeleteLifecycleHook", group, LifecycleHookName=hook)

    def heartbeat(self, hook: Notice) -> bool:
        """False if AWS says that no such action is open, which it sometimes says wrongly."""
        return self._act("RecordLifecycleActionHeartbeat", hook)

    def complete(self, hook: Notice, result: str = "CONTINUE") -> bool:
        return self._act("CompleteLifecycleAction", hook, LifecycleActionResult=result)

    def replace(self, instance_id: str) -> None:
        """Terminates the instance through its hooks. The group launches another at once."""
        self._aws.call(
            "autoscaling", "TerminateInstanceInAutoScalingGroup", InstanceId=instance_id,
            ShouldDecrementDesiredCapacity=False,
        )  # fmt: skip

    def set_retention(self, group: str, *, retains: bool) -> None:
        """Whether an instance is kept when its termination hook is abandoned."""
        triggers = {"TerminateHookAbandon": "retain" if retains else "terminate"}
        policy = {"RetentionTriggers": triggers}
        self._change("UpdateAutoScalingGroup", group, InstanceLifecyclePolicy=policy)

    def latest_refreshes(self, group: str, most: int) -> list[shapes.InstanceRefreshTypeDef]:
        which = {"AutoScalingGroupName": group, "MaxRecords": most}
        refreshes = self._list("DescribeInstanceRefreshes", "InstanceRefreshes", **which)
        return list(islice(refreshes, most))

    def latest_refresh(self, group: str) -> shapes.InstanceRefreshTypeDef | None:
        return next(iter(self.latest_refreshes(group, 1)), None)

    def running_refresh(self, group: str) -> shapes.InstanceRefreshTypeDef | None:
        """The group's running refresh. One that is being cancelled or rolled back is left out."""
        refresh = self.latest_refresh(group)
        return refresh if refresh and refresh["Status"] in RUNNING_REFRESH else None

    def stop_refresh(self, group: str, refresh_id: str | None = None) -> bool:
        """Cancels the running refresh, and never a rollback."""
        refresh = self.running_refresh(group)
        is_meant = refresh and refresh_id in (None, refresh["InstanceRefreshId"])
        return bool(is_meant) and self.cancel_refresh(group)

    def roll_back_refresh(self, group: str) -> bool:
        """False if AWS will not, as for an image that comes from an SSM parameter."""
        try:
            self._change("RollbackInstanceRefresh", group)
        except Unavailable as error:
            # AWS may ask for the right to launch instances, which the workers do not have.
            if not error.code.startswith((*NO_ROLLBACK, "AccessDenied")):
                raise
            return False
        return True

    def cancel_refresh(self, group: str) -> bool:
        """Otherwise AWS would refuse the refresh that mends things until every drain has ended."""
        with ignoring("ActiveInstanceRefreshNotFound"):
            self._change("CancelInstanceRefresh", group, WaitForTransitioningInstances=False)
            return True
        return False

    def _act(self, operation: str, hook: Notice, **more: str) -> bool:
        more |= {"LifecycleHookName": hook.hook, "InstanceId": hook.instance_id}
        more |= {"LifecycleActionToken": hook.token} if hook.token else {}
        try:
            self._change(operation, hook.group, **more)
        except Unavailable as error:
            if error.code == "ValidationError" and "No active Lifecycle Action found" in str(error):
                return False
            raise
        return True

    def _change(self, operation: str, group: str, **parameters: object) -> None:
        self._aws.call("autoscaling", operation, AutoScalingGroupName=group, **parameters)


def as_refresh(raw: shapes.InstanceRefreshTypeDef, now: float, rollback_alarm: str = "") -> Refresh:
    preferences = raw.get("Preferences", {})
    alarms = preferences.get("AlarmSpecification", {}).get("Alarms", ())
    return Refresh(
        id=raw["InstanceRefreshId"],
        status=raw["Status"],
        started_at=raw["StartTime"].timestamp() if "StartTime" in raw else now,
        ended_at=raw["EndTime"].timestamp() if "EndTime" in raw else 0,
        configuration=_configuration(raw.get("DesiredConfiguration", {})),
        names_rollback_alarm=rollback_alarm in alarms,
        skips_matching=preferences.get("SkipMatching", False),
        replaces_protected=preferences.get("ScaleInProtectedInstances") == "Refresh",
        bake_seconds=preferences.get("BakeTime", 0),
    )


def _configuration(raw: Configured) -> tuple[str, ...]:
    """The main launch template comes first."""
    mixed = raw.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    overrides = mixed.get("Overrides", ())
    specifications = [raw.get("LaunchTemplate"), mixed.get("LaunchTemplateSpecification")]
    specifications += (override.get("LaunchTemplateSpecification") for override in overrides)
    types = (override["InstanceType"] for override in overrides if "InstanceType" in override)
    return (*map(_template, filter(None, specifications)), *types)


def as_group(raw: shapes.AutoScalingGroupTypeDef) -> Group:
    name = raw["AutoScalingGroupName"]
    triggers = raw.get("InstanceLifecyclePolicy", {}).get("RetentionTriggers", {})
    suspended = (process["ProcessName"] for process in raw.get("SuspendedProcesses", ()))
    is_being_deleted = "Status" in raw  # it has no other status
    return Group(
        name=name,
        desired=0 if is_being_deleted else raw["DesiredCapacity"],
        created_at=raw["CreatedTime"].timestamp() if "CreatedTime" in raw else 0,
        is_being_deleted=is_being_deleted,
        members=tuple(_member(instance, name) for instance in raw.get("Instances", ())),
        target_groups=tuple(raw.get("TargetGroupARNs", ())),
        classic_balancers=tuple(raw.get("LoadBalancerNames", ())),
        tags={tag["Key"]: tag.get("Value", "") for tag in raw.get("Tags", ())},
        configuration=_configuration(raw),
        zones=tuple(raw.get("AvailabilityZones", ())),
        has_warm_pool="WarmPoolConfiguration" in raw,
        retains_abandoned=triggers.get("TerminateHookAbandon") == "retain",
        launches_suspended="Launch" in suspended,
    )


def _template(specification: shapes.LaunchTemplateSpecificationTypeDef) -> str:
    return f"{specification.get('LaunchTemplateId', '')}/{specification.get('Version', '')}"


def _member(raw: Instance, group: str) -> Member:
    return Member(
        instance_id=raw["InstanceId"],
        group=group,
        state=raw["LifecycleState"],
        weight=int(raw.get("WeightedCapacity") or 1),
        protected=raw.get("ProtectedFromScaleIn", False),
        zone=raw.get("AvailabilityZone", ""),
        template=_template(raw.get("LaunchTemplate", {})),
    )
