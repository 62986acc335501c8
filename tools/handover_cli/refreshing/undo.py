"""Reports which nodes a failed refresh left on the new version, and how to undo that."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from handover.errors import Unavailable
from handover.model.groups import REFRESHING, RUNNING_REFRESH, Member
from handover.outside import Outside
from handover_cli import output, templates
from handover_cli.history import GroupHistory
from handover_cli.refreshing import rollback

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef, InstanceRefreshTypeDef

NOT_NEEDED: dict[str, Any] = dict.fromkeys(("new_version", "on_new_version", "way_back"))


@dataclass(frozen=True)
class Invocation:
    """The options that a suggested command must repeat, to reach the same stack and be allowed."""

    deployment: Sequence[str] = ()
    waivers: Sequence[str] = ()

    def stop(self, group: str, flag: str) -> str:
        return shlex.join(["handover", "refresh", group, flag, *self.deployment])

    def start(self, group: str, *options: str) -> str:
        return shlex.join(["handover", "refresh", group, *options, *self.waivers, *self.deployment])


@dataclass(frozen=True)
class UndoAdvice:
    services: Outside
    group: AutoScalingGroupTypeDef  # as it was when the command began
    refresh: InstanceRefreshTypeDef
    history: GroupHistory
    invocation: Invocation

    def facts(self) -> dict[str, Any]:
        desired = rollback.desired_by(self.refresh)
        template_id, new = self._rolled_out(desired or templates.of(self.group))
        old = self._old_version(template_id, new) if new else None
        if new and (desired or old):
            # A launch that the group does not need is withdrawn.
            group = self.history.group
            staying = (
                m for m in group.members if m.is_in_service or (m.is_launching and group.is_short)
            )
            members = [member for member in staying if member.template == f"{template_id}/{new}"]
        else:  # what changed is not the version, but perhaps the AMI behind an SSM parameter
            new, members = None, self.history.membership.new_members
        # A group that is set to the new version launches it, even if no such node is left.
        is_set_to_new = old and (not desired or self.refresh["Status"] == "Successful")
        is_needed = members or is_set_to_new or self.refresh["Status"] in REFRESHING
        return {
            "new_version": new and int(new),
            "on_new_version": [
                {"instance_id": member.instance_id, "node": self._node_name(member)}
                for member in members
            ],
            "way_back": self._steps(old, desired) if is_needed else None,
        }

    def _steps(self, old: str | None, desired: templates.Configuration) -> dict[str, Any]:
        name, status = self.group["AutoScalingGroupName"], self.refresh["Status"]
        if old and (desired or self._takes_a_version()):
            note = None
            again = self.invocation.start(name, "--template-version", old, "--outdated")
        else:
            what = f"version {old}" if old else "the template version or the AMI that it had"
            note, again = (
                f"Before a new refresh, set the group back to {what}.",
                self.invocation.start(name),
            )
        is_reversible = not rollback.obstacle(templates.of(self.group), desired)
        if status == "RollbackInProgress" or (status in RUNNING_REFRESH and is_reversible):
            commands = [self.invocation.stop(name, "--rollback")]
            note = f"{note or ''} If the refresh has ended by then: {again}".lstrip()
        elif status in REFRESHING:
            commands = [self.invocation.stop(name, "--cancel"), again]
        else:
            commands = [again]
        return {"version": old and int(old), "commands": commands, "note": note}

    def _rolled_out(self, configuration: templates.Configuration) -> tuple[str, str | None]:
        """Returns the main template's id and its version number."""
        for main in templates.specifications(configuration)[:1]:
            with suppress(Unavailable, KeyError):  # a refresh may name its template, with no id
                return main["LaunchTemplateId"], templates.number_of(self.services.aws, main)
        return "", None

    def _old_version(self, template_id: str, new: str) -> str | None:
        """Returns the group's version, or that of most of its nodes if the group was
        changed first.
        """
        own = templates.specifications(templates.of(self.group))[:1]
        launched = Counter(member.template for member in self.history.membership.first.members)
        candidates = [
            *(f"{main['LaunchTemplateId']}/{templates.version_of(main)}" for main in own),
            *(template for template, _ in launched.most_common()),
        ]
        versions = (template.removeprefix(f"{template_id}/") for template in candidates)
        return next(
            (version for version in versions if version.isdecimal() and version != new), None
        )

    def _takes_a_version(self) -> bool:
        present = templates.of(self.group)
        with suppress(Unavailable):
            is_by_attributes = templates.chooses_by_attributes(present)
            return not (is_by_attributes or templates.image_parameter(self.services.aws, present))
        return False

    def _node_name(self, member: Member) -> str:
        """Returns the node's name, or its instance id if the table does not have the name."""
        seen = [a for a in self.history.actions if a.instance_id == member.instance_id]
        latest = seen[-1] if seen else None
        if not (latest or self.history.is_behind):
            with suppress(Unavailable):
                latest = self.services.state.latest(member.instance_id)
        return (latest.node if latest else None) or member.instance_id


def show(facts: dict[str, Any]) -> None:
    if not (steps := facts["way_back"]):
        return
    version, nodes = facts["new_version"], facts["on_new_version"]
    what = f"are on version {version}" if version else "were launched by this refresh"
    output.say(f"{len(nodes)} node(s) of {facts['group']} {what}{':' if nodes else '.'}", "yellow")
    for node in nodes:
        output.say(f"  {node['node']}")
    old = steps["version"]
    output.say(f"To go back to version {old}:" if old else "To go back:", "yellow")
    for command in steps["commands"]:
        output.say(f"  {command}")
    if steps["note"]:
        output.say(steps["note"])
