"""Auto Scaling groups and their instances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from handover.model.action import Transition
from handover.names import BYPASS_TAG, LAUNCH_HOOK, MANAGED_GROUP_TAG, TERMINATE_HOOK

HOOKS = {Transition.LAUNCH: LAUNCH_HOOK, Transition.TERMINATE: TERMINATE_HOOK}

RUNNING_REFRESH = ("Pending", "InProgress", "Baking")
# One that is being cancelled or rolled back is still replacing instances.
REFRESHING = (*RUNNING_REFRESH, "Cancelling", "RollbackInProgress")

# Auto Scaling is draining its attached load balancers, and will raise the hook after that.
LEAVING = "Terminating"
# An instance on its way into a warm pool reads this under either hook.
WARMING = "Warmed:Pending:Wait"
WAIT_STATES = {
    Transition.LAUNCH: ("Pending:Wait", WARMING),
    Transition.TERMINATE: (
        "Terminating:Wait",
        "Warmed:Terminating:Wait",
        "ReplacingRootVolume:Wait",
        WARMING,
    ),
}


@dataclass(frozen=True)
class Member:
    instance_id: str
    group: str
    state: str
    weight: int = 1
    protected: bool = False
    zone: str = ""
    template: str = ""  # its launch template and version
    in_service_at: float = 0  # of one that leaves: when it was last seen in service, if ever

    @property
    def is_in_service(self) -> bool:
        return self.state == "InService"

    @property
    def is_launching(self) -> bool:
        return self.state.startswith("Pending")

    @property
    def is_staying(self) -> bool:
        return self.is_in_service or self.is_launching

    @property
    def is_leaving(self) -> bool:
        return self.state in (LEAVING, "Terminating:Wait")


@dataclass(frozen=True)
class Group:
    name: str
    desired: int
    members: tuple[Member, ...] = ()
    target_groups: tuple[str, ...] = ()
    classic_balancers: tuple[str, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    has_warm_pool: bool = False
    retains_abandoned: bool = False
    launches_suspended: bool = False
    created_at: float = 0
    is_being_deleted: bool = False
    is_untagged: bool = False  # its open actions finish, and no new one begins
    configuration: tuple[str, ...] = ()  # its launch template versions and instance types
    zones: tuple[str, ...] = ()

    @property
    def is_managed(self) -> bool:
        """EKS drains a managed node group itself."""
        return MANAGED_GROUP_TAG in self.tags

    @property
    def is_bypassed(self) -> bool:
        return self.tags.get(BYPASS_TAG, "").lower() == "true"

    @property
    def is_served(self) -> bool:
        return not (self.is_bypassed or self.is_untagged)

    @property
    def has_attachments(self) -> bool:
        return bool(self.target_groups or self.classic_balancers)

    @property
    def in_service(self) -> int:
        return sum(member.weight for member in self.members if member.is_in_service)

    @property
    def is_short(self) -> bool:
        return self.in_service < self.desired

    def member(self, instance_id: str) -> Member | None:
        return next((member for member in self.members if member.instance_id == instance_id), None)

    def launching(self, besides: str) -> list[str]:
        return [m.instance_id for m in self.members if m.is_launching and m.instance_id != besides]

    def expects_newcomer(self, besides: str) -> bool:
        # A launch that is being withdrawn holds its place, so nothing replaces it yet.
        filled = sum(m.weight for m in self.members if m.is_staying)
        will_launch = filled < self.desired and not self.launches_suspended
        return will_launch or bool(self.launching(besides))

    def objection_to_replacing(self, member: Member) -> str | None:
        """Auto Scaling starts to remove an instance before it launches the replacement."""
        is_alone = self.has_attachments and self.in_service <= member.weight
        objections = (
            (not member.is_in_service, f"it is {member.state}"),
            (not self.is_served, f"Handover is switched off for group {self.name}"),
            (member.protected, "it is protected from scale-in"),
            (self.launches_suspended, f"group {self.name} has its Launch process suspended"),
            (self.is_short, f"group {self.name} is short of instances"),
            (is_alone, "it is the only target of its group's attached load balancers"),
        )
        return next((why for applies, why in objections if applies), None)


@dataclass(frozen=True)
class Refresh:
    id: str
    status: str
    started_at: float
    ended_at: float = 0
    configuration: Sequence[str] = ()  # the desired one, without which it cannot roll back
    names_rollback_alarm: bool = False  # by which it asks to be stopped at its first bad launch
    skips_matching: bool = False
    replaces_protected: bool = False
    bake_seconds: int = 0
    previous: "Refresh | None" = None

    @property
    def is_running(self) -> bool:
        return self.status in RUNNING_REFRESH

    @property
    def is_stopped(self) -> bool:
        return not self.is_running and self.status != "Successful"

    @property
    def is_rolling_back(self) -> bool:
        return self.status == "RollbackInProgress"

    @property
    def is_undone(self) -> bool:
        return self.status.startswith("Rollback")

    def desires(self, template: str) -> bool:
        """It may give its template by name, and then only the version is known."""
        return any(map(template.endswith, self.configuration))

    def was_under_way_at(self, moment: float) -> bool:
        return self.started_at <= moment and (self.status in REFRESHING or moment <= self.ended_at)


@dataclass(frozen=True)
class Hook:
    name: str
    transition: str
    seconds: int  # its heartbeat timeout
    result: str  # when it times out
    metadata: str = ""


@dataclass(frozen=True)
class Machine:
    """An instance, as EC2 sees it."""

    state: str
    private_dns_name: str = ""
    spot_request: str | None = None
    launched_at: float | None = None
    image: str = ""

    @property
    def is_dead(self) -> bool:
        return self.state in ("shutting-down", "terminated", "stopping", "stopped")


@dataclass(frozen=True, order=True)
class ScheduledEvent:
    """EC2 will retire, stop or reboot the instance."""

    at: float
    instance_id: str
    code: str
