"""Which groups are to have our hooks, what those say, and whose a hook under our names is."""

from collections.abc import Iterable

from handover import names
from handover.decide.groups import overrides
from handover.model.action import Transition
from handover.model.action_parts import SHORTEST_HEARTBEAT_SECONDS
from handover.model.groups import HOOKS, Group, Hook, Member
from handover.model.notice import AWS_TRANSITIONS
from handover.settings import Settings

MARK = "node-handover"
# Who made the hook, and so will remove it.
BY_SWEEP, BY_STACK = "sweep", "stack"
# Long enough to outlast a backlog or an outage of the workers.
HEARTBEAT_SECONDS = 1800


def mark(deployment: str, maker: str) -> str:
    """The text for a hook's metadata. A tag would not do, since the group's owner may remove it."""
    return f"{MARK} {maker} {deployment}"


def is_declared(hook: Hook) -> bool:
    """Whether the group's owner made the hook, as with Terraform's `initial_lifecycle_hook`."""
    return not hook.metadata.startswith(f"{MARK} ")


def other_deployment(hooks: Iterable[Hook], deployment: str) -> str | None:
    owners = (hook.metadata.split(" ", 2)[-1] for hook in hooks if not is_declared(hook))
    return next((owner for owner in owners if owner != deployment), None)


def is_tagged(group: Group, settings: Settings) -> bool:
    is_for_us = group.tags.get(names.CLUSTER_TAG) == settings.cluster_name
    return settings.discover_groups and is_for_us and not group.is_managed


def is_anothers(group: Group, settings: Settings) -> bool:
    cluster = group.tags.get(names.CLUSTER_TAG, settings.cluster_name)
    return cluster != settings.cluster_name and group.name not in settings.auto_scaling_groups


def wanted(group: Group, settings: Settings, metadata: str = "") -> list[Hook]:
    """The launch hook comes last, since no node may be let in that could not be drained."""
    own = overrides.settings_for(group, settings)
    results = {
        Transition.TERMINATE: "ABANDON" if own.on_drain_timeout == "retain" else "CONTINUE",
        Transition.LAUNCH: "ABANDON" if own.on_launch_timeout == "abandon" else "CONTINUE",
    }
    seconds = HEARTBEAT_SECONDS
    if group.is_bypassed:
        # The tag needs a Lambda to read it. These work without one.
        results, seconds = dict.fromkeys(results, "CONTINUE"), SHORTEST_HEARTBEAT_SECONDS
    return [
        Hook(HOOKS[transition], AWS_TRANSITIONS[transition], seconds, result, metadata)
        for transition, result in results.items()
    ]


def is_near_a_hook(member: Member) -> bool:
    """Deleting a hook abandons the launches that wait on it, and cuts drains short."""
    return member.state.endswith((":Wait", "Pending"))
