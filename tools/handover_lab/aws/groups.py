"""The state of a simulated Auto Scaling group."""

import math
from collections import Counter
from dataclasses import dataclass, field

from handover_lab.aws.basics import REGION, Reply, arn

LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING"
TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"


@dataclass
class Hook:
    name: str
    transition: str
    heartbeat: int = 3600
    default_result: str = "ABANDON"
    metadata: str = ""

    @property
    def global_timeout(self) -> int:
        return min(172_800, 100 * self.heartbeat)


@dataclass
class LifecycleAction:
    instance_id: str
    hook: Hook
    token: str
    event: Reply
    started_at: float
    heartbeat_at: float
    result: str | None = None
    ended_at: float = 0
    timed_out: bool = False


@dataclass
class Member:
    id: str
    state: str
    since: float
    generation: int
    origin: str = "EC2"
    destination: str = "AutoScalingGroup"
    protected: bool = False
    abandoned: bool = False
    actions: list[LifecycleAction] = field(default_factory=list)
    zone: str = f"{REGION}a"
    version: str = "1"  # This is the launch template's version.
    activity: "Activity | None" = None  # This is the latest that concerns it.
    began_under_retain: bool = False  # This was the group's policy when its last hook began.

    @property
    def in_pool(self) -> bool:
        return self.state.startswith("Warmed:")

    @property
    def is_retained(self) -> bool:
        return self.state.endswith(":Retained")

    @property
    def counts(self) -> bool:
        """Toward the desired capacity."""
        return self.state.startswith(("Pending", "InService", "Replacing"))


@dataclass
class Activity:
    description: str
    started_at: float
    ended_at: float | None = None
    status: str = "InProgress"


@dataclass(frozen=True)
class Rollback:
    """How a refresh stood when it turned back."""

    reason: str
    started_at: float
    percentage: int
    remaining: int


@dataclass
class Refresh:
    id: str
    preferences: Reply
    generation: int
    total: int
    progressed_at: float
    status: str = "InProgress"
    remaining: int = 0
    desired_configuration: Reply | None = None
    version: str | None = None  # A desired configuration names this version of the launch template.
    started_at: float = 0
    ended_at: float | None = None
    reason: str = ""
    checkpoints_passed: int = 0
    paused_at: float | None = None
    has_started: bool = True  # Until it has, `started_at` is when it is due to.
    percentage: int = 0
    rollback: Rollback | None = None

    @property
    def spared(self) -> int:
        """How many old instances stay until after the next checkpoint."""
        ahead = self.preferences.get("CheckpointPercentages", [])[self.checkpoints_passed :]
        if not ahead or self.status != "InProgress":
            return 0
        return self.total - math.ceil(self.total * int(ahead[0]) / 100)

    @property
    def is_replacing(self) -> bool:
        return self.status in ("InProgress", "RollbackInProgress")


@dataclass
class AutoScalingGroup:
    name: str
    desired: int = 0
    attached: list[str] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    boot_seconds: float = 0.2
    warmup_seconds: float = 1
    spot: bool = False
    retains: bool = False
    reuses_instances: bool = False
    launches_suspended: bool = False
    maintenance_policy: Reply | None = None
    template_version: str = "1"
    hooks: dict[str, Hook] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    refreshes: list[Refresh] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)
    generation: int = 0
    zones: tuple[str, ...] = (f"{REGION}a",)
    created_at: float = 0
    is_being_deleted: bool = False
    latest_version: str = "1"
    template_id: str = "lt-0123"
    overrides: list[Reply] | None = None  # With these, the group has a mixed instances policy.
    has_image_parameter: bool = False  # Its image comes from SSM.
    rebalances: bool = False
    default_version: str | None = None  # Unless one is given, the default is the latest.
    image_parameter_from: int | None = None  # This is the first version whose image comes from SSM.
    # These suit the real-time lab. AWS takes about 40 s over a termination, and 9 s to start
    # a refresh.
    launch_proceed_seconds: float = 0.05
    terminate_proceed_seconds: float = 0.2
    refresh_pending_seconds: float = 0.2

    @property
    def arn(self) -> str:
        uuid = "0a1b2c3d-0000-4000-8000-000000000002"
        return arn("autoscaling", f"autoScalingGroup:{uuid}:autoScalingGroupName/{self.name}")

    @property
    def refresh(self) -> Refresh | None:
        unended = ("Pending", "Cancelling", "Baking")
        return next((r for r in self.refreshes if r.is_replacing or r.status in unended), None)

    @property
    def launch_version(self) -> str:
        refresh = self.refresh
        if refresh and refresh.version and refresh.status in ("InProgress", "Baking"):
            return refresh.version
        return self.version_number(self.template_version)

    def version_number(self, version: str) -> str:
        default = self.default_version or self.latest_version
        return {"$Latest": self.latest_version, "$Default": default}.get(version, version)

    def uses_image_parameter(self, version: str) -> bool:
        first = self.image_parameter_from or math.inf
        return self.has_image_parameter or int(self.version_number(version)) >= first

    @property
    def emptiest_zone(self) -> str:
        taken = Counter(member.zone for member in self.members.values() if member.counts)
        return min(self.zones, key=lambda zone: taken[zone])

    def having(self, *states: str) -> list[Member]:
        return [member for member in self.members.values() if member.state in states]

    @property
    def in_transition(self) -> list[Member]:
        at_rest = ("InService", "Standby", "Warmed:Stopped")
        return [m for m in self.members.values() if not (m.state in at_rest or m.is_retained)]
