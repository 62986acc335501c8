"""Auto Scaling's state machine: capacity, instance refresh and lifecycle hooks.

Attached balancers get an instance only after its launch hooks, and finish draining it before
its termination hooks.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from handover_lab.aws import refreshes
from handover_lab.aws.basics import ACCOUNT, REGION, AwsError, Reply, Unknowns
from handover_lab.aws.ec2 import Ec2, image_of
from handover_lab.aws.elb import Elb
from handover_lab.aws.groups import (
    LAUNCHING,
    TERMINATING,
    Activity,
    AutoScalingGroup,
    Hook,
    LifecycleAction,
    Member,
    Refresh,
    Rollback,
)


class AutoScaling:
    def __init__(self, clock: Callable[[], float], ec2: Ec2, elb: Elb, unknowns: Unknowns) -> None:
        self.clock = clock
        self._ec2 = ec2
        self._elb = elb
        self.unknowns = unknowns
        self.groups: dict[str, AutoScalingGroup] = {}
        # The key is the instance id, and past members stay.
        self.group_of: dict[str, AutoScalingGroup] = {}
        self.actions: list[LifecycleAction] = []
        self.history: list[tuple[float, str, str]] = []
        self.raised_alarms: set[str] = set()
        self.on_event: Callable[[Reply], None] = lambda event: None
        ec2.groups = self.groups

    def add(self, group: AutoScalingGroup) -> AutoScalingGroup:
        self.groups[group.name], group.created_at = group, self.clock()
        return group

    def delete(self, group: AutoScalingGroup) -> None:
        """As Terraform does it: the group scales to zero, through its hooks, and then goes."""
        group.desired, group.is_being_deleted = 0, True

    def force_delete(self, group: AutoScalingGroup) -> None:
        """Every instance goes through a termination hook, but one that is already open ends."""
        self.delete(group)
        if refresh := group.refresh:
            refresh.status, refresh.ended_at = "Cancelled", self.clock()
        for member in group.members.values():
            if member.is_retained or "Terminating" not in member.state:
                self.terminate(group, member.id)
            for action in member.actions:
                self.end(action, "CONTINUE")

    def launch(self, group: AutoScalingGroup, *, into_pool: bool = False) -> Member:
        if not into_pool and (warm := group.having("Warmed:Stopped")):
            member = warm[0]
            member.origin, member.generation = "WarmPool", group.generation
        else:
            instance = self._ec2.create(is_spot=group.spot, zone=group.emptiest_zone)
            instance.image = image_of(group.launch_version)
            member = group.members[instance.id] = Member(instance.id, "", 0, group.generation)
            member.zone, self.group_of[instance.id] = instance.zone, group
        member.version = group.launch_version
        member.destination = "WarmPool" if into_pool else "AutoScalingGroup"
        pool = " into warm pool" if into_pool else " from warm pool" * (member.origin == "WarmPool")
        self._begin_activity(group, member, f"Launching a new EC2 instance{pool}")
        self._move(member, "Warmed:Pending" if into_pool else "Pending")
        return member

    def terminate(self, group: AutoScalingGroup, instance_id: str, *, shrink: bool = False) -> None:
        member = group.members[instance_id]
        group.desired -= shrink
        for action in member.actions:
            self.end(action, "ABANDON")
        member.origin = "WarmPool" if member.in_pool else "AutoScalingGroup"
        reused = shrink and group.reuses_instances and not member.in_pool
        member.destination = "WarmPool" if reused else "EC2"
        self._begin_activity(
            group, member, f"Terminating EC2 instance{' from warm pool' * member.in_pool}"
        )
        self._leave(group, member, "Warmed:Terminating" if member.in_pool else "Terminating")

    def enter_standby(self, group: AutoScalingGroup, instance_id: str) -> None:
        """No hook runs, and the group launches another instance in its place."""
        self._leave(group, group.members[instance_id], "Standby")

    def replace_root_volume(self, group: AutoScalingGroup, instance_id: str) -> None:
        member = group.members[instance_id]
        member.origin = member.destination = "AutoScalingGroup"
        self._leave(group, member, "ReplacingRootVolume")

    def start_refresh(
        self, group: AutoScalingGroup, preferences: Reply, version: str | None = None
    ) -> Refresh:
        if group.refresh:
            raise AwsError(
                "InstanceRefreshInProgress", "An Instance Refresh is already in progress"
            )
        settings, now = (group.maintenance_policy or {}) | preferences, self.clock()
        refresh = Refresh(str(uuid.uuid4()), settings, group.generation, 0, now, "Pending")
        refresh.version, refresh.has_started = version, False
        refresh.started_at = now + group.refresh_pending_seconds
        group.refreshes.insert(0, refresh)
        return refresh

    def roll_back(self, group: AutoScalingGroup, refresh: Refresh) -> None:
        """What the refresh has launched is now what has to be replaced."""
        group.generation += 1
        for member in group.members.values():
            if member.generation < refresh.generation:
                member.generation = group.generation
        refresh.status, refresh.generation = "RollbackInProgress", group.generation
        refresh.progressed_at = now = self.clock()
        reason = refresh.reason or "A user asked for the rollback."
        refresh.rollback = Rollback(reason, now, refresh.percentage, refresh.remaining)
        launched = [m for m in group.having("InService") if m.generation < refresh.generation]
        refresh.total = refresh.remaining = len(launched)

    def end(self, action: LifecycleAction, result: str) -> None:
        if action.result is None:
            action.result, action.ended_at = result, self.clock()

    def tick(self) -> None:
        for group in list(self.groups.values()):
            for member in list(group.members.values()):
                self._advance(group, member)
            if refresh := group.refresh:
                refreshes.advance(self, group, refresh)
                refresh.ended_at = None if group.refresh else self.clock()
            self._scale(group)
            if group.is_being_deleted and not group.members:
                del self.groups[group.name]

    def _advance(self, group: AutoScalingGroup, member: Member) -> None:
        state = member.state
        if state == "InService":
            if not self._ec2.is_running(member.id):
                self.terminate(group, member.id)
        elif state in ("Pending", "Warmed:Pending"):
            if self.clock() >= member.since + group.boot_seconds:
                self._ec2.power(member.id, "running")
                self._wait(group, member, f"{state}:Wait", LAUNCHING)
        elif state in ("Terminating", "Warmed:Terminating", "ReplacingRootVolume"):
            attached = (self._elb.groups[group_id] for group_id in group.attached)
            if not any(
                "draining" in self._elb.states(balancer, member.id) for balancer in attached
            ):
                pooling = member.destination == "WarmPool"
                skips = member.abandoned and not self.unknowns.hook_after_abandon
                waiting = "Warmed:Pending:Wait" if pooling else f"{state}:Wait"
                self._wait(group, member, waiting, "" if skips else TERMINATING)
        elif state.endswith(":Wait") and (result := self._result(member)):
            self._proceed(group, member, result)
        elif state == "Pending:Proceed":
            if self.clock() >= member.since + group.launch_proceed_seconds:
                self._put_in_service(group, member)
        elif (
            state.endswith(":Proceed")
            and self.clock() >= member.since + group.terminate_proceed_seconds
        ):
            self._move(member, "Terminated")
            del group.members[member.id]

    def _result(self, member: Member) -> str | None:
        now = self.clock()
        for action in (action for action in member.actions if action.result is None):
            silent = now >= action.heartbeat_at + action.hook.heartbeat
            if silent or now >= action.started_at + action.hook.global_timeout:
                action.timed_out = True
                self.end(action, action.hook.default_result)
        results = {action.result for action in member.actions}
        if "ABANDON" not in results:
            return None if None in results else "CONTINUE"
        for action in member.actions:
            self.end(action, "ABANDON")
        return "ABANDON"

    def _proceed(self, group: AutoScalingGroup, member: Member, result: str) -> None:
        retains = group.retains if self.unknowns.late_retain_counts else member.began_under_retain
        if member.state == "Pending:Wait" and result == "ABANDON":
            member.abandoned, member.origin, member.destination = True, "AutoScalingGroup", "EC2"
            self._begin_activity(group, member, "Terminating EC2 instance")
            if self.unknowns.deregisters_after_abandon:
                self._leave(group, member, "Terminating")
            else:
                self._move(member, "Terminating")
        elif member.state == "Pending:Wait":
            self._move(member, "Pending:Proceed")
        elif member.state == "Warmed:Pending:Wait":
            if result == "ABANDON" and retains and member.origin == "AutoScalingGroup":
                self._move(member, "Warmed:Pending:Retained")
                return
            self._ec2.power(member.id, "stopped")
            self._move(member, "Warmed:Stopped")
        elif member.state == "ReplacingRootVolume:Wait":
            self._ec2.power(member.id, "stopped")
            self._move(member, "Pending")
        elif result == "ABANDON" and retains:
            self._move(member, f"{member.state.removesuffix(':Wait')}:Retained")
        else:
            # The group lists the instance for a while yet, but nothing promises that it runs.
            self._ec2.power(member.id, "terminated")
            self._move(member, f"{member.state.removesuffix(':Wait')}:Proceed")

    def _put_in_service(self, group: AutoScalingGroup, member: Member) -> None:
        for attached in (self._elb.groups[group_id] for group_id in group.attached):
            if self.unknowns.registration_restarts_health:
                self._elb.deregister(attached, member.id)
            with suppress(AwsError):  # The instance may have died meanwhile.
                self._elb.register(attached, member.id)
        self._move(member, "InService")

    def _scale(self, group: AutoScalingGroup) -> None:
        wanted, refresh = group.desired, group.refresh
        counted = [member for member in group.members.values() if member.counts]
        if refresh and refresh.is_replacing and refreshes.launches_first(refresh):
            headroom = group.desired * (refresh.preferences["MaxHealthyPercentage"] - 100) // 100
            old = sum(member.generation < refresh.generation for member in counted)
            wanted += min(max(1, headroom), max(0, old - refresh.spared))
        for _ in range(0 if group.launches_suspended else wanted - len(counted)):
            self.launch(group)
        in_service = [member for member in group.having("InService") if not member.protected]
        surplus = 0 if refresh and refresh.is_replacing else len(in_service) - wanted
        # The default termination policy takes the oldest version of the template first.
        in_service.sort(key=lambda member: int(group.version_number(member.version)))
        for member in in_service[: max(0, surplus)]:
            group.desired += 1
            self.terminate(group, member.id, shrink=True)

    def _leave(self, group: AutoScalingGroup, member: Member, state: str) -> None:
        for attached in group.attached:
            self._elb.deregister(self._elb.groups[attached], member.id)
        self._move(member, state)

    def _wait(self, group: AutoScalingGroup, member: Member, state: str, transition: str) -> None:
        self._move(member, state)
        now = self.clock()
        member.actions, member.began_under_retain = [], group.retains
        for hook in (hook for hook in group.hooks.values() if hook.transition == transition):
            token = str(uuid.UUID(int=len(self.actions) + 1))
            event = _event(group, member, hook, token, now)
            member.actions.append(
                action := LifecycleAction(member.id, hook, token, event, now, now)
            )
            self.actions.append(action)
            self.on_event(event)

    def _begin_activity(self, group: AutoScalingGroup, member: Member, what: str) -> None:
        self._end_activity(member, "Cancelled")
        member.activity = Activity(f"{what}: {member.id}", self.clock())
        group.activities.append(member.activity)

    def _end_activity(self, member: Member, status: str) -> None:
        if member.activity and member.activity.ended_at is None:
            member.activity.status, member.activity.ended_at = status, self.clock()

    def _move(self, member: Member, state: str) -> None:
        if state in ("InService", "Terminated", "Warmed:Stopped") or state.endswith(":Retained"):
            self._end_activity(member, "Successful")
        member.state, member.since = state, self.clock()
        self.history.append((member.since, member.id, state))


def _event(group: AutoScalingGroup, member: Member, hook: Hook, token: str, now: float) -> Reply:
    verb = "launch" if hook.transition == LAUNCHING else "terminate"
    in_place = member.origin == member.destination
    return {
        "version": "0",
        "id": token,
        "detail-type": f"EC2 Instance-{verb} Lifecycle Action",
        "source": "aws.autoscaling",
        "account": ACCOUNT,
        "time": datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "region": REGION,
        "resources": [group.arn],
        "detail": {
            "LifecycleActionToken": token,
            "AutoScalingGroupName": group.name,
            "LifecycleHookName": hook.name,
            "EC2InstanceId": member.id,
            "LifecycleTransition": hook.transition,
            "Origin": member.origin,
            "Destination": member.destination,
        }
        | ({"Action": "ReplaceRootVolume"} if in_place else {}),
    }
