"""The settings that a group's tags override, for that group."""

from dataclasses import dataclass, field

from handover import names
from handover.errors import SettingsError
from handover.model.groups import Group
from handover.settings import Settings

KEYS = (
    "launch_timeout_seconds",
    "on_launch_timeout",
    "drain_timeout_seconds",
    "on_drain_timeout",
    "recovery_timeout_seconds",
    "wait_for_jobs",
)
NOT_SETTINGS = (names.BYPASS_TAG, names.CLUSTER_TAG, names.IGNORE_CHECKS)


@dataclass
class Overrides:
    values: dict[str, int | str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def of(group: Group, settings: Settings) -> Overrides:
    overrides = Overrides()
    for tag, text in group.tags.items():
        if tag.lower().startswith(names.PREFIX) and tag not in NOT_SETTINGS:
            key = tag.lower().removeprefix(names.PREFIX).strip().replace("-", "_")
            try:
                overrides.values[key] = _value(key, text.strip().lower(), group, settings)
            except SettingsError as error:
                problem = f"tag {tag}={text} of group {group.name} is ignored: {error}"
                overrides.problems.append(problem)
    if group.is_being_deleted:  # That is the user's word that everything may go.
        overrides.values["on_drain_timeout"] = "terminate"
    return overrides


def settings_for(group: Group, settings: Settings) -> Settings:
    return settings.overridden(of(group, settings).values)


def _value(key: str, text: str, group: Group, settings: Settings) -> int | str:
    if key not in KEYS:
        raise SettingsError(f"a tag can set only {', '.join(KEYS)}")
    try:
        value: int | str = getattr(settings.model_validate(dict(settings) | {key: text}), key)
    except ValueError:
        raise SettingsError(f"set it to {Settings.model_fields[key].description}") from None
    if value == "retain" and not group.retains_abandoned:
        raise SettingsError("the group's InstanceLifecyclePolicy does not retain")
    return value
