"""The API calls of Auto Scaling."""

from datetime import UTC, datetime

from handover_lab.aws.autoscaling import AutoScaling
from handover_lab.aws.basics import AwsError, Reply, page
from handover_lab.aws.groups import (
    LAUNCHING,
    AutoScalingGroup,
    Hook,
    LifecycleAction,
    Member,
    Refresh,
)

USUAL_PAGE, LARGEST_PAGE = 50, 100
MOST_INSTANCE_IDS = 50
UPDATABLE = {"AutoScalingGroupName", "InstanceLifecyclePolicy", "LaunchTemplate"}


class AutoScalingApi:
    def __init__(self, model: AutoScaling) -> None:
        self._model = model
        self.launches_first_by_default = False

    def describe_account_settings(self, request: Reply) -> Reply:
        value = "enabled" if self.launches_first_by_default else "disabled"
        return {"Settings": [{"Name": "launchBeforeTerminate", "Value": value}]}

    def describe_auto_scaling_groups(self, request: Reply) -> Reply:
        names, size = request.get("AutoScalingGroupNames"), request.get("MaxRecords", USUAL_PAGE)
        if not 1 <= size <= LARGEST_PAGE:
            raise AwsError("ValidationError", f"MaxRecords must be from 1 to {LARGEST_PAGE}")
        if len(names or ()) > size:
            raise AwsError("ValidationError", f"At most {size} group names can be given")
        described: list[Reply] = [
            _describe(group) | ({} if request.get("IncludeInstances", True) else {"Instances": []})
            for group in self._model.groups.values()
            if (not names or group.name in names)
            and all(_passes(group, rule) for rule in request.get("Filters", ()))
        ]
        return page(described, "AutoScalingGroups", "NextToken", request.get("NextToken"), size)

    def describe_auto_scaling_instances(self, request: Reply) -> Reply:
        if len(request["InstanceIds"]) > MOST_INSTANCE_IDS:
            message = f"At most {MOST_INSTANCE_IDS} instance ids can be given"
            raise AwsError("ValidationError", message)
        return {
            "AutoScalingInstances": [
                _instance(group, group.members[instance_id]) | {"AutoScalingGroupName": group.name}
                for group in self._model.groups.values()
                for instance_id in request["InstanceIds"]
                if instance_id in group.members
            ]
        }

    def update_auto_scaling_group(self, request: Reply) -> None:
        group = self._group(request)
        if others := request.keys() - UPDATABLE:
            raise AwsError("InvalidAction", f"The lab does not simulate updating {min(others)}")
        policy = request.get("InstanceLifecyclePolicy")
        trigger = (policy or {}).get("RetentionTriggers", {}).get("TerminateHookAbandon")
        if trigger not in (None, "retain", "terminate"):
            raise AwsError("ValidationError", "TerminateHookAbandon must be retain or terminate")
        if "LaunchTemplate" in request:
            if group.refresh and group.refresh.status == "RollbackInProgress":
                raise AwsError("ValidationError", "The template cannot change during a rollback")
            group.template_version = _version_in(request)
        if policy is not None:
            group.retains = trigger == "retain"

    def delete_auto_scaling_group(self, request: Reply) -> None:
        group = self._group(request)
        if not request.get("ForceDelete"):
            if group.members:
                raise AwsError("ResourceInUse", "The group still has instances")
            self._model.delete(group)
        elif group.retains:
            raise AwsError("ValidationError", "A group that retains cannot be deleted by force")
        elif not group.is_being_deleted:
            self._model.force_delete(group)

    def describe_warm_pool(self, request: Reply) -> Reply:
        group = self._group(request)
        return {"Instances": [_instance(group, m) for m in group.members.values() if m.in_pool]}

    def describe_lifecycle_hooks(self, request: Reply) -> Reply:
        return {
            "LifecycleHooks": [
                {
                    "LifecycleHookName": hook.name,
                    "LifecycleTransition": hook.transition,
                    "HeartbeatTimeout": hook.heartbeat,
                    "GlobalTimeout": hook.global_timeout,
                    "DefaultResult": hook.default_result,
                }
                | ({"NotificationMetadata": hook.metadata} if hook.metadata else {})
                for hook in self._group(request).hooks.values()
            ]
        }

    def put_lifecycle_hook(self, request: Reply) -> None:
        hooks, name = self._group(request).hooks, request["LifecycleHookName"]
        if name not in hooks:
            hooks[name] = Hook(name, request["LifecycleTransition"])
        hooks[name].heartbeat = int(request.get("HeartbeatTimeout", hooks[name].heartbeat))
        hooks[name].default_result = request.get("DefaultResult", hooks[name].default_result)
        hooks[name].metadata = request.get("NotificationMetadata", hooks[name].metadata)

    def delete_lifecycle_hook(self, request: Reply) -> None:
        if not (hook := self._group(request).hooks.pop(request["LifecycleHookName"], None)):
            raise AwsError("ValidationError", "No Lifecycle Hook found with that name")
        for action in (action for action in self._model.actions if action.hook is hook):
            self._model.end(action, "ABANDON" if hook.transition == LAUNCHING else "CONTINUE")

    def record_lifecycle_action_heartbeat(self, request: Reply) -> None:
        self._open_action(request).heartbeat_at = self._model.clock()

    def complete_lifecycle_action(self, request: Reply) -> None:
        self._model.end(self._open_action(request), request["LifecycleActionResult"])

    def terminate_instance_in_auto_scaling_group(self, request: Reply) -> None:
        instance_id = request["InstanceId"]
        group = self._model.group_of.get(instance_id)
        if not group or instance_id not in group.members:
            raise AwsError("ValidationError", f"Instance Id not found - {instance_id}")
        member, shrink = group.members[instance_id], request["ShouldDecrementDesiredCapacity"]
        if member.is_retained and shrink:
            raise AwsError("ValidationError", "A retained instance is not part of the capacity")
        if member.counts or member.is_retained:
            self._model.terminate(group, instance_id, shrink=shrink)

    def create_or_update_tags(self, request: Reply) -> None:
        for tag in request["Tags"]:
            self._group({"AutoScalingGroupName": tag["ResourceId"]}).tags[tag["Key"]] = tag["Value"]

    def delete_tags(self, request: Reply) -> None:
        for tag in request["Tags"]:
            self._group({"AutoScalingGroupName": tag["ResourceId"]}).tags.pop(tag["Key"], None)

    def start_instance_refresh(self, request: Reply) -> Reply:
        group, preferences = self._group(request), request.get("Preferences", {})
        desired = request.get("DesiredConfiguration")
        versions = [group.template_version, *([_version_in(desired)] if desired else [])]
        compares = desired or preferences.get("SkipMatching")
        if compares and any(map(group.uses_image_parameter, versions)):
            message = "An SSM parameter allows neither a desired configuration nor skip matching"
            raise AwsError("ValidationError", message)
        if preferences.get("AutoRollback") and not (desired and _can_roll_back(group)):
            message = "AutoRollback needs a desired configuration, and a numbered version"
            raise AwsError("ValidationError", message)
        alarms = preferences.get("AlarmSpecification", {}).get("Alarms", ())
        if raised := self._model.raised_alarms.intersection(alarms):
            raise AwsError("ValidationError", f"Alarm {min(raised)} is in the ALARM state")
        refresh = self._model.start_refresh(group, preferences, desired and _version_in(desired))
        refresh.desired_configuration = desired
        return {"InstanceRefreshId": refresh.id}

    def cancel_instance_refresh(self, request: Reply) -> Reply:
        if not (refresh := self._group(request).refresh):
            raise AwsError("ActiveInstanceRefreshNotFound", "No in progress Instance Refresh found")
        if request.get("WaitForTransitioningInstances", True):
            refresh.status = "Cancelling"
        else:
            refresh.status, refresh.ended_at = "Cancelled", self._model.clock()
        return {"InstanceRefreshId": refresh.id}

    def rollback_instance_refresh(self, request: Reply) -> Reply:
        group = self._group(request)
        if not (refresh := group.refresh) or refresh.status not in ("InProgress", "Baking"):
            raise AwsError("ActiveInstanceRefreshNotFound", "No in progress Instance Refresh found")
        if not (refresh.desired_configuration and _can_roll_back(group)):
            raise AwsError("IrreversibleInstanceRefresh", "It has no desired configuration")
        self._model.roll_back(group, refresh)
        return {"InstanceRefreshId": refresh.id}

    def describe_instance_refreshes(self, request: Reply) -> Reply:
        wanted = request.get("InstanceRefreshIds")
        described = [
            _describe_refresh(refresh)
            for refresh in self._group(request).refreshes
            if not wanted or refresh.id in wanted
        ]
        size = request.get("MaxRecords", 50)
        return page(described, "InstanceRefreshes", "NextToken", request.get("NextToken"), size)

    def describe_scaling_activities(self, request: Reply) -> Reply:
        """Those in progress come first, and then the newest."""
        activities = sorted(
            self._group(request).activities, key=lambda a: (a.ended_at is not None, -a.started_at)
        )
        described = [
            {"Description": a.description, "StatusCode": a.status, "StartTime": _time(a.started_at)}
            | ({"EndTime": _time(a.ended_at)} if a.ended_at else {})
            for a in activities
        ]
        return page(described, "Activities", "NextToken", request.get("NextToken"), LARGEST_PAGE)

    def _group(self, request: Reply) -> AutoScalingGroup:
        name = request["AutoScalingGroupName"]
        if name not in self._model.groups:
            raise AwsError("ValidationError", f"AutoScalingGroup name not found - {name}")
        return self._model.groups[name]

    def _open_action(self, request: Reply) -> LifecycleAction:
        instance_id, token = request["InstanceId"], request.get("LifecycleActionToken")
        member = self._group(request).members.get(instance_id)
        for action in member.actions if member else ():
            named = action.hook.name == request["LifecycleHookName"]
            if named and action.result is None and token in (None, action.token):
                return action
        which = f"token {token}" if token else f"instance ID {instance_id}"
        raise AwsError("ValidationError", f"No active Lifecycle Action found with {which}")


def _can_roll_back(group: AutoScalingGroup) -> bool:
    version = group.template_version
    return "$" not in version and not group.uses_image_parameter(version)


def _version_in(desired: Reply) -> str:
    mixed = desired.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    template = desired.get("LaunchTemplate") or mixed["LaunchTemplateSpecification"]
    if {"LaunchTemplateId", "LaunchTemplateName"} <= template.keys():
        raise AwsError("ValidationError", "Give either a launch template's id or its name")
    return str(template["Version"])


def _template(group: AutoScalingGroup, version: str) -> Reply:
    return {
        "LaunchTemplateId": group.template_id,
        "LaunchTemplateName": "nodes",
        "Version": version,
    }


def _launch_source(group: AutoScalingGroup) -> Reply:
    template = _template(group, group.template_version)
    if group.overrides is None:
        return {"LaunchTemplate": template}
    mixed = {"LaunchTemplateSpecification": template, "Overrides": group.overrides}
    shares = {"OnDemandPercentageAboveBaseCapacity": 0 if group.spot else 100}
    return {"MixedInstancesPolicy": {"LaunchTemplate": mixed, "InstancesDistribution": shares}}


def _passes(group: AutoScalingGroup, rule: Reply) -> bool:
    if rule["Name"] == "tag-key":
        return any(key in group.tags for key in rule["Values"])
    return group.tags.get(rule["Name"].removeprefix("tag:")) in rule["Values"]


def _instance(group: AutoScalingGroup, member: Member) -> Reply:
    return {
        "InstanceId": member.id,
        "AvailabilityZone": member.zone,
        "LifecycleState": member.state,
        "ProtectedFromScaleIn": member.protected,
        "LaunchTemplate": _template(group, member.version),
    }


def _describe(group: AutoScalingGroup) -> Reply:
    has_pool = group.reuses_instances or any(member.in_pool for member in group.members.values())
    trigger = {"TerminateHookAbandon": "retain" if group.retains else "terminate"}
    described = {
        "AutoScalingGroupName": group.name,
        "AutoScalingGroupARN": group.arn,
        "AvailabilityZones": list(group.zones),
        "CreatedTime": _time(group.created_at),
        "Status": "Delete in progress" if group.is_being_deleted else None,
        "DesiredCapacity": group.desired,
        **({"MinSize": 0, "MaxSize": 0} if group.is_being_deleted else {}),
        **_launch_source(group),
        "DefaultInstanceWarmup": int(group.warmup_seconds),
        "CapacityRebalance": group.rebalances,
        "Instances": [
            _instance(group, member) for member in group.members.values() if not member.in_pool
        ],
        "TargetGroupARNs": [group_id for group_id in group.attached if group_id.startswith("arn:")],
        "LoadBalancerNames": [
            group_id for group_id in group.attached if not group_id.startswith("arn:")
        ],
        "Tags": [{"Key": key, "Value": value} for key, value in group.tags.items()],
        "SuspendedProcesses": [{"ProcessName": "Launch"}] * group.launches_suspended,
        "InstanceLifecyclePolicy": {"RetentionTriggers": trigger},
        "InstanceMaintenancePolicy": group.maintenance_policy,
        "WarmPoolConfiguration": {"PoolState": "Stopped"} if has_pool else None,
    }
    return {key: value for key, value in described.items() if value is not None}


def _describe_refresh(refresh: Refresh) -> Reply:
    described: Reply = {
        "InstanceRefreshId": refresh.id,
        "Status": refresh.status,
        "StatusReason": refresh.reason or None,
        "Preferences": refresh.preferences,
        "DesiredConfiguration": refresh.desired_configuration,
        "EndTime": _time(refresh.ended_at) if refresh.ended_at else None,
    }
    if refresh.has_started:
        described |= {
            "StartTime": _time(refresh.started_at),
            "InstancesToUpdate": refresh.remaining,
            "PercentageComplete": refresh.percentage,
        }
    if rollback := refresh.rollback:
        described["InstancesToUpdate"] = rollback.remaining
        described["RollbackDetails"] = {
            "RollbackReason": rollback.reason,
            "RollbackStartTime": _time(rollback.started_at),
            "PercentageCompleteOnRollback": rollback.percentage,
            "InstancesToUpdateOnRollback": rollback.remaining,
        }
    return {key: value for key, value in described.items() if value is not None}


def _time(at: float) -> datetime:
    return datetime.fromtimestamp(int(at), UTC)
