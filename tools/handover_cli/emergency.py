"""Implements `release` and `bypass`, which need only the stack's outputs and Auto Scaling."""

import time
from collections.abc import Sequence
from dataclasses import replace

from handover.decide.groups import hooks
from handover.errors import HandoverError, Unavailable
from handover.model.groups import HOOKS, REFRESHING, WAIT_STATES, Group, Hook, Member
from handover.model.notice import Notice
from handover.names import BYPASS_TAG, CLUSTER_TAG
from handover.text import summary
from handover_cli import losses, output
from handover_cli.connection import Connection

COMPLETION_TRIES = 3
RETAINED = ":Retained"


def release(
    connection: Connection,
    instance: str | None,
    chosen: list[str] | None,
    *,
    yes: bool,
    as_json: bool,
) -> None:
    if instance:
        members = [connection.member(instance)]
        if members[0].state.endswith(RETAINED):
            _end_retained(connection, members[0], yes=yes, as_json=as_json)
            return
        if not _hooks_of(members[0]):
            raise HandoverError(f"Instance {instance} is {members[0].state}, so no hook holds it.")
    else:
        groups = _existing(connection, chosen)
        members = _waiting(connection, groups + ([] if chosen else _untagged(connection, groups)))
        for member in (m for group in groups for m in group.members if m.state.endswith(RETAINED)):
            output.tell(f"{member.instance_id} is retained, and is released only by its name.")
    if members:
        output.confirm(list(map(_consequence, members)), yes)
    results = _complete(connection, members)
    _record_releases(
        connection, [instance_id for instance_id, result in results.items() if result == "released"]
    )
    _report({"instances": results}, results or {"": "No instance is waiting."}, as_json=as_json)


def _end_retained(connection: Connection, member: Member, *, yes: bool, as_json: bool) -> None:
    """This raises a new termination hook, which the Lambdas force through."""
    connection.groups([member.group])
    change = f"Terminate {member.instance_id} ({member.state}), and lose what is still on it."
    output.confirm([change, *(f"  {line}" for line in _contents(connection, member))], yes)
    connection.autoscaling.replace(member.instance_id)
    results = {member.instance_id: "released"}
    _report({"instances": results}, results, as_json=as_json)


def _contents(connection: Connection, member: Member) -> list[str]:
    try:
        services = connection.services()
        if not (node := losses.node_of(services, member)):
            return ["It has no Node in the cluster, so what its disks hold is unknown."]
        pods = services.cluster.pods_on(node)
        found = losses.foresee(services, services.group(member.group), [node], {node.name: pods})
        lines = [f"{each.loss.subject}: {each.loss.text}" for each in found]
    except Unavailable as error:
        return [f"What that is could not be read ({error})."]
    running = [str(pod) for pod in pods if not (pod.stays_with_node or pod.is_finished)]
    return [*lines, f"Pods: {summary(running, 10) or 'none but those of DaemonSets'}"]


def bypass(
    connection: Connection, on: bool, chosen: list[str] | None, *, yes: bool, as_json: bool
) -> None:
    groups = _existing(connection, chosen)
    names = ", ".join(group.name for group in groups)
    refreshing = _being_refreshed(connection, groups) if on else []
    if on:
        effect = "hooks complete at once, and one that times out continues"
        waiting = map(_consequence, _waiting(connection, groups))
        unprotected = (
            f"The refresh of {name} goes on unprotected, and replaces nodes without draining them. "
            f"To stop it: handover refresh {name} --cancel"
            for name in refreshing
        )
        output.confirm([f"Stop protecting {names}: {effect}.", *waiting, *unprotected], yes)
    else:
        output.confirm([f"Protect {names} again, with the hooks' deployed default results."], yes)

    switched, failed = [], []
    for group in groups:
        try:
            _switch(connection, group, on)
            switched.append(group.name)
        except Unavailable as error:  # one group must not stop the others being switched
            failed.append(f"{group.name} ({error})")
    # The groups are read again, since a hook that began earlier may keep its old default result.
    fresh = connection.autoscaling.groups(switched) if on else []
    released = _complete(connection, _waiting(connection, fresh))
    facts = {"bypass": on, "groups": switched, "instances": released, "refreshing": refreshing}
    ending = f"Bypass is {'on' if on else 'off'} for {', '.join(switched) or 'no group'}."
    _report(facts, released | {"": ending}, as_json=as_json)
    if failed:
        raise HandoverError(f"Could not switch {summary(failed)}: run this again.")


def _being_refreshed(connection: Connection, groups: Sequence[Group]) -> list[str]:
    names = []
    try:
        for group in groups:
            refresh = connection.autoscaling.latest_refresh(group.name)
            if refresh and refresh["Status"] in REFRESHING:
                names.append(group.name)
    except Unavailable as error:  # a warning must not stop the bypass
        output.complain(
            f"Cannot tell if a refresh is running. One would go on unprotected ({error})."
        )
    return names


def _switch(connection: Connection, group: Group, on: bool) -> None:
    as_tagged = replace(group, tags={**group.tags, BYPASS_TAG: str(on)})
    wanted = hooks.wanted(as_tagged, connection.deployment.settings)
    _set_default_results(connection, group.name, wanted)
    tag = {"ResourceId": group.name, "ResourceType": "auto-scaling-group", "Key": BYPASS_TAG}
    if on:
        tags = [tag | {"Value": "true", "PropagateAtLaunch": False}]
        connection.aws.call("autoscaling", "CreateOrUpdateTags", Tags=tags)
    elif BYPASS_TAG in group.tags:
        connection.aws.call("autoscaling", "DeleteTags", Tags=[tag])


def _existing(connection: Connection, chosen: list[str] | None) -> list[Group]:
    names = connection.groups(chosen)
    by_name = {group.name: group for group in connection.autoscaling.groups(names)}
    for name in (name for name in names if name not in by_name):
        output.complain(f"Skipping group {name}, which does not exist.")
    return [by_name[name] for name in names if name in by_name]


def _untagged(connection: Connection, known: list[Group]) -> list[Group]:
    """Finds groups that lost their tag. Their actions go on, and only the table lists them."""
    if not connection.deployment.settings.discover_groups:
        return []
    try:
        discovery = connection.services().groups.discovery().groups
    except Unavailable as error:
        output.complain(f"Skipping any group whose tag has gone ({error}).")
        return []
    groups = connection.autoscaling.groups(sorted({*discovery} - {group.name for group in known}))
    return [group for group in groups if CLUSTER_TAG not in group.tags]


def _waiting(connection: Connection, groups: Sequence[Group]) -> list[Member]:
    members = [member for group in groups for member in connection.autoscaling.members(group)]
    return [member for member in members if _hooks_of(member)]


def _hooks_of(member: Member) -> list[Notice]:
    waits = (transition for transition in HOOKS if member.state in WAIT_STATES[transition])
    return [Notice(each, member.instance_id, member.group, HOOKS[each]) for each in waits]


def _consequence(member: Member) -> str:
    effect = "enters service unchecked" if member.is_launching else "goes on without being drained"
    return f"Release {member.instance_id} ({member.state}): it {effect}."


def _complete(connection: Connection, members: list[Member]) -> dict[str, str]:
    results: dict[str, str] = {}
    pending = members
    for attempt in range(COMPLETION_TRIES):
        if attempt and pending:
            time.sleep(1)  # AWS has been seen to deny, once, that an open action exists
        for member in pending:
            try:
                done = any(map(connection.autoscaling.complete, _hooks_of(member)))
                results[member.instance_id] = "released" if done else "not held by Handover's hooks"
            except Unavailable as error:
                results[member.instance_id] = f"failed: {error}"
        pending = [member for member in pending if results[member.instance_id] != "released"]
    return results


def _record_releases(connection: Connection, instance_ids: list[str]) -> None:
    """Records releases in the table. This comes last, so that a table outage delays no hook."""
    try:
        for instance_id in instance_ids:
            services = connection.services()
            services.state.releases.put(instance_id, services.clock())
    except Unavailable as error:
        output.complain(f"Expect the alarm CompletedElsewhere: the table was not told ({error}).")


def _set_default_results(connection: Connection, group: str, wanted: list[Hook]) -> None:
    present = connection.autoscaling.our_hooks(group)
    for hook in (hook for hook in wanted if hook.name in present):
        if (changed := replace(hook, metadata=present[hook.name].metadata)) != present[hook.name]:
            connection.autoscaling.put_hook(group, changed)


def _report(facts: object, lines: dict[str, str], *, as_json: bool) -> None:
    if as_json:
        output.print_json(facts)
    else:
        for instance_id, result in lines.items():
            output.say(f"{instance_id} {result}".strip())
    if failed := [name for name, result in lines.items() if result.startswith("failed")]:
        raise HandoverError(f"Could not release {', '.join(failed)}: run this again.")
