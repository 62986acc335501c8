"""Reads CDK context into the stacks to deploy: one, or one for each entry of `clusters`."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from handover.errors import SettingsError
from handover_cdk.deployment import DEFAULT_STACK
from handover_cdk.settings import StackSettings, quoted

CLUSTERS = "clusters"
# These place a stack. They are not keywords of the construct, which is given its stack.
PLACING = {
    "stack_name": (
        r"[A-Za-z][A-Za-z0-9-]{0,127}",
        "letters, digits and hyphens, beginning with a letter",
    ),
    "account": (r"[0-9]{12}", "the AWS account's 12 digits, in quotes"),
    "region": (r"[a-z]+(-[a-z]+)+-[0-9]+", "a Region, such as eu-west-1"),
}
ENTRY = "an object with cluster_name, account and region"

Context = Mapping[str, object]


@dataclass(frozen=True)
class Target:
    id: str  # CDK's commands know the stack by this, and CloudFormation by its name.
    name: str
    account: str | None
    region: str | None
    settings: StackSettings | None
    entry: str = ""  # This is how an error names it.


def read(context: Context, *, needs_settings: bool = True) -> list[Target]:
    if CLUSTERS not in context:
        name, given = _placing(context, "stack_name") or DEFAULT_STACK, _settings_in(context)
        settings = StackSettings.parse(given) if given or needs_settings else None
        account, region = _placing(context, "account"), _placing(context, "region")
        return [Target(name, name, account, region, settings)]
    if "cluster_name" in context:
        name = _placing(context, "stack_name") or DEFAULT_STACK
        raise SettingsError(
            f"Both cluster_name and {CLUSTERS} are set: move cluster_name into an entry. If that "
            f'cluster has Handover already, add "stack_name": "{name}" there to keep its stack.'
        )
    shared = {key: value for key, value in context.items() if key != CLUSTERS}
    entries = enumerate(_entries(context[CLUSTERS]), 1)
    targets = [_target(shared, entry, number) for number, entry in entries]
    _refuse_sharing(targets)
    uses = Counter(target.name for target in targets)
    return [
        replace(t, id=f"{t.name}-{t.account}-{t.region}") if uses[t.name] > 1 else t
        for t in targets
    ]


@contextmanager
def blaming(entry: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        if not entry:
            raise
        raise SettingsError(f"{entry}: {error}") from None


def _entries(given: object) -> list[object]:
    try:
        entries = json.loads(given) if isinstance(given, str) else given  # -c gives text
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"The setting {CLUSTERS} is not JSON: {error}.") from None
    if not entries or not isinstance(entries, list):
        raise SettingsError(
            f"The setting {CLUSTERS} cannot be {quoted(given)}: set it to a list that has, for "
            f"each cluster, {ENTRY}."
        )
    return entries


def _target(shared: Context, entry: object, number: int) -> Target:
    label = f"Entry {number} of {CLUSTERS}"
    if not isinstance(entry, dict):
        raise SettingsError(f"{label} cannot be {quoted(entry)}: make it {ENTRY}.")
    if cluster := entry.get("cluster_name"):
        label += f" ({quoted(cluster)})"
    # An entry's null takes a shared setting back to its default.
    given = {key: value for key, value in {**shared, **entry}.items() if value is not None}
    with blaming(label):
        account, region = _required(given, "account"), _required(given, "region")
        settings = StackSettings.parse(_settings_in(given))
        settings.check_region(region)
        own_name = f"{DEFAULT_STACK}-{settings.cluster_name.replace('_', '-')}"
        name = _placing(given, "stack_name") or own_name
    return Target(name, name, account, region, settings, label)


def _refuse_sharing(targets: list[Target]) -> None:
    first: dict[tuple[str | None, ...], Target] = {}
    for target in targets:
        other = first.setdefault((target.name, target.account, target.region), target)
        if other is not target:
            raise SettingsError(
                f"{target.entry}: Stack {target.name} in {target.account}/{target.region} is also "
                f"that of entry {targets.index(other) + 1}: remove one, or give it another "
                "stack_name."
            )


def _settings_in(context: Context) -> dict[str, object]:
    return {key: value for key, value in context.items() if key not in PLACING}


def _required(context: Context, key: str) -> str:
    if not (value := _placing(context, key)):
        raise SettingsError(f"The setting {key} is missing: set it to {PLACING[key][1]}.")
    return value


def _placing(context: Context, key: str) -> str | None:
    if context.get(key) is None:
        return None
    value, (shape, expected) = str(context[key]).strip(), PLACING[key]
    if key == "account":
        value = value.replace("-", "")  # The console shows it as 1234-5678-9012.
    if not re.fullmatch(shape, value):
        raise SettingsError(
            f"The setting {key} cannot be {quoted(context[key])}: set it to {expected}."
        )
    return value
