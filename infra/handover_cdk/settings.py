"""The settings that only the stack needs, and the checks that can be made at synth."""

import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Literal, Self, TypedDict

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from handover.errors import SettingsError
from handover.settings import LIST, Names, Settings, region_mistake
from handover.text import shortened

TOPIC = r"arn:[\w-]+:sns:[\w-]+:\d{12}:[\w-]+"
SHAPES = {
    "cluster_name": r"[0-9A-Za-z][\w-]{0,99}",
    "auto_scaling_groups": r"[ -9;-~]{1,255}",
    "target_group_arns": r"arn:[\w-]+:elasticloadbalancing:[\w-]+:\d{12}:targetgroup/[\w-]+/\w+",
    "ignore_target_groups": r"[\w-]+|arn:[\w-]+:elasticloadbalancing:.+:targetgroup/.+",
    "startup_taints": r"([a-z0-9.-]+/)?[\w.-]*",
    "ignore_daemon_sets": r"[a-z0-9-]+/[a-z0-9.-]+",
    "ignore_resources": r"[a-z0-9.-]+/[\w.-]+",
    "vpc_id": r"vpc-\w+",
    "subnet_ids": r"subnet-\w+",
    "security_group_ids": r"sg-\w+",
    "alarm_topic_arn": TOPIC,
    "notification_topic_arn": TOPIC,
    "kms_key_arn": r"arn:[\w-]+:kms:[\w-]+:\d{12}:key/[\w-]+",
}
LONGEST_QUOTE = 300
REGIONAL = ("alarm_topic_arn", "kms_key_arn", "notification_topic_arn")
# CloudWatch Logs takes no others.
RETENTION_DAYS = (
    1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922,
    3288, 3653,
)  # fmt: skip


def is_token(value: str) -> bool:
    """A token's value is known only at deploy time, when the self-test checks it."""
    return "{Token[" in value


def quoted(value: object) -> str:
    """For an error. The built-in `repr` fails on a deeply nested list."""
    limits = reprlib.Repr()
    limits.maxstring = limits.maxother = limits.maxlist = limits.maxtuple = LONGEST_QUOTE
    return shortened(limits.repr(value), LONGEST_QUOTE)


class SettingKeywords(TypedDict, total=False):
    """`StackSettings` as the construct's keywords. Each also takes the text that `-c` would."""

    cluster_name: str
    discover_groups: bool | str
    target_group_arns: Sequence[str] | str
    ignore_target_groups: Sequence[str] | str
    poll_seconds: int | str
    propagation_seconds: int | str | None
    launch_timeout_seconds: int | str
    on_launch_timeout: Literal["abandon", "continue"]
    strict_launches: bool | str
    startup_taints: Sequence[str] | str
    ignore_daemon_sets: Sequence[str] | str
    ignore_resources: Sequence[str] | str
    drain_timeout_seconds: int | str
    on_drain_timeout: Literal["hold", "retain", "terminate"]
    recovery_timeout_seconds: int | str
    wait_for_jobs: Literal["annotated", "all", "none"]
    stop_refresh_on_failure: bool | str
    surge: bool | str
    spot_interruptions: bool | str
    scheduled_events: bool | str
    notification_topic_arn: str | None
    kms_key_arn: str | None
    tagged_writes_only: bool | str
    dry_run: bool | str
    vpc_id: str | None
    subnet_ids: Sequence[str] | str
    security_group_ids: Sequence[str] | str
    architecture: Literal["arm64", "x86_64"]
    rbac: Literal["install", "manual"]
    alarm_topic_arn: str | None
    log_retention_days: int | str


class StackSettings(Settings):
    vpc_id: str | None = Field(default=None, description="the id of the cluster's VPC")
    subnet_ids: Names = Field(default=(), description=f"ids of private subnets, {LIST}")
    security_group_ids: Names = Field(default=(), description=f"security group ids, {LIST}")
    architecture: Literal["arm64", "x86_64"] = Field(default="arm64", description="arm64 or x86_64")
    rbac: Literal["install", "manual"] = Field(default="install", description="install or manual")
    alarm_topic_arn: str | None = Field(default=None, description="the ARN of an SNS topic")
    log_retention_days: int = Field(
        default=90, description=f"one of {', '.join(map(str, RETENTION_DAYS))}"
    )

    @field_validator("log_retention_days", mode="wrap")
    @classmethod
    def _offered(cls, given: object, as_number: Callable[[object], int]) -> int:
        if isinstance(given, bool) or as_number(given) not in RETENTION_DAYS:
            raise ValueError("not offered")
        return as_number(given)

    @field_validator(*SHAPES)
    @classmethod
    def _well_formed(cls, given: str | tuple[str, ...] | None, info: ValidationInfo) -> object:
        for value in [given] if isinstance(given, str) else given or ():
            if not is_token(value) and not re.fullmatch(SHAPES[str(info.field_name)], value):
                raise ValueError("malformed")
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        network = {"vpc_id": self.vpc_id, "subnet_ids": self.subnet_ids}
        if any(network.values()) or self.security_group_ids:
            for key in (key for key, value in network.items() if not value):
                raise ValueError(f"The setting {key} is missing: a private endpoint needs it too.")
        if any(name.startswith("#{Token[") for name in self.auto_scaling_groups):
            raise ValueError(
                "The setting auto_scaling_groups cannot be a list token: give each group by "
                "itself, since each gets hooks of its own."
            )
        for arn in set(self.target_group_arns) & set(self.ignore_target_groups):
            raise ValueError(
                f"{arn} is in both target_group_arns and ignore_target_groups: keep it in one."
            )
        return self

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise SettingsError(cls._explain(error, values)) from None

    @classmethod
    def _explain(cls, error: ValidationError, values: Mapping[str, object]) -> str:
        # A misspelt key also makes the right one look missing, so report it first.
        problem = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        if not problem["loc"]:
            return problem["msg"].removeprefix("Value error, ")
        key = str(problem["loc"][0])
        if key not in cls.model_fields:
            guess = cls.nearest_key(key)
            fix = f"write {guess} instead" if guess else "remove it"
            return f"There is no setting {quoted(key)}: {fix}."
        expected = cls.model_fields[key].description
        if problem["type"] == "missing":
            return f"The setting {key} is missing: set it to {expected}."
        return f"The setting {key} cannot be {quoted(values[key])}: set it to {expected}."

    @classmethod
    def nearest_key(cls, key: str) -> str | None:
        # People leave a name's unit or kind off, so each is also known without it.
        known = {re.sub("_(seconds|arns?|days)$", "", name): name for name in cls.model_fields}
        known |= {name: name for name in cls.model_fields}
        matches = get_close_matches(key.lower().replace("-", "_"), known, 1, 0.7)
        return known[matches[0]] if matches else None

    def check_region(self, region: str) -> None:
        for key in () if is_token(region) else REGIONAL:
            arn = getattr(self, key)
            if arn and not is_token(arn) and (mistake := region_mistake(key, arn, region)):
                raise SettingsError(mistake)

    def for_workers(self) -> dict[str, object]:
        # The groups are sorted, so that reordering them changes nothing in the stack.
        shown = self.model_dump(mode="json", include=set(Settings.model_fields))
        return shown | {"auto_scaling_groups": self.sorted_groups}

    def for_environment(self) -> dict[str, object]:
        """Returns only the settings that differ from their defaults, to fit a Lambda's 4 KB."""
        changed = self.model_dump(exclude_defaults=True)
        return {key: value for key, value in self.for_workers().items() if key in changed}

    @property
    def sorted_groups(self) -> list[str]:
        return sorted(self.auto_scaling_groups, key=lambda name: "~" if is_token(name) else name)
