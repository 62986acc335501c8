"""The settings that the Lambdas act on, and the time limits that follow from them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import from_json

from handover.durations import Durations
from handover.text import shortened

AWS_HOOK_LIMIT_SECONDS = 48 * 3600
# Room after a deadline in which to take the node out gracefully all the same.
OVERTIME_SECONDS = 3600
LONGEST_TIMEOUT_SECONDS = AWS_HOOK_LIMIT_SECONDS - OVERTIME_SECONDS


def _as_names(value: object) -> object:
    if isinstance(value, str):
        # Unlike the standard parser, this one refuses deep nesting with a ValueError.
        value = from_json(value) if value.lstrip().startswith("[") else value.split(",")
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return tuple(dict.fromkeys(name.strip() for name in value if name.strip()))
    return value


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("not a number")
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Seconds = Annotated[int, Field(ge=1, le=LONGEST_TIMEOUT_SECONDS), BeforeValidator(_not_a_flag)]
DURATION = f"whole seconds from 1 to {LONGEST_TIMEOUT_SECONDS}"
LIST = "as a JSON list or separated by commas"
FLAG = "true or false"


class Settings(BaseModel):
    """Each description completes the sentence "set it to ..." in an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    cluster_name: str = Field(min_length=1, description="the name of the EKS cluster")
    auto_scaling_groups: Names = Field(
        default=(), description=f"the names of the cluster's Auto Scaling groups, {LIST}"
    )
    discover_groups: bool = Field(default=False, description=FLAG)
    target_group_arns: Names = Field(default=(), description=f"target group ARNs, {LIST}")
    ignore_target_groups: Names = Field(default=(), description=f"names or ARNs, {LIST}")
    poll_seconds: Seconds = Field(default=5, description=DURATION)
    propagation_seconds: Seconds | None = Field(default=None, description=DURATION)
    launch_timeout_seconds: Seconds = Field(default=900, description=DURATION)
    on_launch_timeout: Literal["abandon", "continue"] = Field(
        default="abandon", description="abandon or continue"
    )
    strict_launches: bool = Field(default=False, description=FLAG)
    startup_taints: Names = Field(
        default=(), description=f"taint keys, or prefixes ending in /, {LIST}"
    )
    ignore_daemon_sets: Names = Field(default=(), description=f"namespace/name pairs, {LIST}")
    ignore_resources: Names = Field(
        default=(), description=f"extended resources such as nvidia.com/gpu, {LIST}"
    )
    drain_timeout_seconds: Seconds = Field(default=3600, description=DURATION)
    on_drain_timeout: Literal["hold", "retain", "terminate"] = Field(
        default="hold", description="hold, retain or terminate"
    )
    recovery_timeout_seconds: Seconds = Field(default=600, description=DURATION)
    wait_for_jobs: Literal["annotated", "all", "none"] = Field(
        default="all", description="all, annotated or none"
    )
    stop_refresh_on_failure: bool = Field(default=True, description=FLAG)
    surge: bool = Field(default=True, description=FLAG)
    spot_interruptions: bool = Field(default=True, description=FLAG)
    scheduled_events: bool = Field(default=True, description=FLAG)
    notification_topic_arn: str | None = Field(default=None, description="the ARN of an SNS topic")
    kms_key_arn: str | None = Field(
        default=None, description="the ARN of a KMS key, not of an alias"
    )
    tagged_writes_only: bool = Field(default=False, description=FLAG)
    dry_run: bool = Field(default=False, description=FLAG)

    @model_validator(mode="after")
    def _has_groups(self) -> Self:
        if not (self.auto_scaling_groups or self.discover_groups):
            raise ValueError(
                "The setting auto_scaling_groups is missing: list the cluster's groups there, "
                "or tag them and set discover_groups."
            )
        return self

    def overridden(self, values: Mapping[str, object]) -> Self:
        """With values that have been checked already."""
        return self.model_copy(update=values) if values else self

    @property
    def durations(self) -> Durations:
        timeouts = {"launch": self.launch_timeout_seconds, "drain": self.drain_timeout_seconds}
        return Durations(**timeouts, recovery=self.recovery_timeout_seconds, poll=self.poll_seconds)

    @property
    def keeps_what_would_be_lost(self) -> bool:
        """Data is kept in any case."""
        return self.on_drain_timeout != "terminate"


def region_mistake(key: str, arn: str, region: str) -> str | None:
    if arn.split(":")[3:4] == [region]:
        return None
    fix = f"set it to one in the stack's Region, {region}"
    return f"The setting {key} cannot be {shortened(arn)!r}: {fix}."


class Wiring(BaseModel):
    """Where one deployment's own resources are."""

    model_config = ConfigDict(frozen=True)

    name: str  # the metrics' dimension
    rbac_name: str
    arn_template: str  # how this account's ARNs start, with {} for the service
    rollback_alarm: str
    table: str
    launch_queue: str
    terminate_queue: str
    dead_letter_queue: str
    alarm_topic: str = ""  # its ARN

    @property
    def region(self) -> str:
        return self.arn_template.split(":")[3]

    @property
    def account(self) -> str:
        return self.arn_template.split(":")[4]


# How the stack speaks to its Lambdas: by their environment, and by two events.
SETTINGS_VARIABLE = "HANDOVER_SETTINGS"
WIRING_VARIABLE = "HANDOVER_WIRING"
RBAC_NAME_VARIABLE = "HANDOVER_RBAC_NAME"
RBAC_MODE_VARIABLE = "HANDOVER_RBAC_MODE"
LOG_GROUP_VARIABLE = "HANDOVER_LOG_GROUP"
SELF_TEST = {"handover": "self-test"}
SELF_TEST_ALIAS = "self-test"  # the only name by which people and CI jobs may invoke a worker
DISCOVERY_MODE = "stance"  # the key of the event by which the stack tells the sweep what to serve


class DiscoveryMode(StrEnum):
    """Set by the stack, and only once the self-test has passed."""

    NAMED = "named"  # it adds no hooks
    DISCOVERING = "discovering"
    WITHDRAWING = "withdrawing"  # the stack is being deleted
