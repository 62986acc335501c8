"""A refresh's versions, the nodes that it has left on the new one, and how to undo or finish it."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from handover.aws.autoscaling import as_group
from handover.errors import Unavailable
from handover.model.groups import REFRESHING, RUNNING_REFRESH, Member
from handover.model.refreshes import RefreshRecord
from handover.outside import Outside
from handover_cli import rollback, templates
from handover_cli.history import GroupHistory
from handover_cli.report import cause

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef


def version_number(template: str) -> int | None:
    version = template.rpartition("/")[2]
    return int(version) if version.isdecimal() else None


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
class WayBack:
    services: Outside
    refresh: InstanceRefreshTypeDef
    history: GroupHistory
    invocation: Invocation
    record: RefreshRecord | None

    def facts(self, *, is_superseded: bool) -> dict[str, Any]:
        desired, group = rollback.desired_by(self.refresh), as_group(self.history.described)
        new = self._rolled_out(desired, is_superseded)
        old = self._old_version(new, is_superseded)
        membership = self.history.membership
        # The old nodes had another template, or left no record of theirs.
        is_old_unknown = new in membership.new_templates and new not in membership.old_templates
        is_new_version = bool(new and (desired or old or is_old_unknown))
        if is_new_version:
            # A launch that the group does not need is withdrawn.
            staying = (
                m for m in group.members if m.is_in_service or (m.is_launching and group.is_short)
            )
            members = [member for member in staying if member.template == new]
        else:  # what changed is not the version, but perhaps the AMI behind an SSM parameter
            members = [
                m for m in self.history.membership.new_members if group.member(m.instance_id)
            ]
        # A group that is set to the new version launches it, even if no such node is left.
        is_set_to_new = old and (not desired or self.refresh["Status"] == "Successful")
        has_changed = members and (old or self.history.membership.new_members)
        is_needed = has_changed or is_set_to_new or self.refresh["Status"] in REFRESHING
        has_failed = not is_superseded and self._has_failed(new, old)
        is_needed = is_needed and not (is_superseded or has_failed)
        return {
            "old_version_failed": has_failed,
            "old_version": old or (None if is_old_unknown else version_number(new)),
            "new_version": version_number(new) if is_new_version else None,
            "on_new_version": [
                {"instance_id": member.instance_id, "node": self._node_name(member)}
                for member in members
            ],
            "way_back": self._steps(old, desired) if is_needed else None,
            "way_on": None
            if is_superseded
            else self._way_on(version_number(new) if desired else None),
        }

    @property
    def _present(self) -> templates.Configuration:
        return templates.of(self.history.described)

    def _has_failed(self, new: str, old: int | None) -> bool:
        """The refresh that mends a bad image must not offer that image as its way back."""
        name, refresh_id = self.history.group.name, self.refresh["InstanceRefreshId"]
        with suppress(Unavailable):
            failed = cause.failed_before(self.services, name, refresh_id) if old else set()
            return f"{new.partition('/')[0]}/{old}" in failed
        return False

    def _steps(self, old: int | None, desired: templates.Configuration) -> dict[str, Any]:
        name, status = self.history.group.name, self.refresh["Status"]
        if old and (desired or self._takes_a_version()):
            note = None
            again = self.invocation.start(name, "--template-version", str(old), "--outdated")
        else:
            what = f"version {old}" if old else "the template version or the AMI that it had"
            note, again = (
                f"Before you start a refresh, set the group back to {what}.",
                self.invocation.start(name),
            )
        is_reversible = not rollback.obstacle(self._present, desired)
        if status == "RollbackInProgress" or (status in RUNNING_REFRESH and is_reversible):
            commands = [self.invocation.stop(name, "--rollback")]
            note = f"{note or ''} If the refresh has ended by then: {again}".lstrip()
        elif status in REFRESHING:
            commands = [self.invocation.stop(name, "--cancel"), again]
        else:
            commands = [again]
        return {"version": old, "commands": commands, "note": note}

    def _way_on(self, version: int | None) -> str | None:
        """Only where Handover has stopped it, and knows that the image was not the cause."""
        record = self.record
        is_known = record and record.stop and record.objections
        if not is_known or cause.blames_image(record) or self.refresh["Status"] != "Cancelled":
            return None
        options = ["--template-version", str(version)] if version else []
        # Without a change of version, no node would count as outdated.
        differs = version or templates.outdated(self.services.aws, self.history.described)
        options += ["--outdated"] if version or (differs and self._takes_a_version()) else []
        return self.invocation.start(self.history.group.name, *options)

    def _rolled_out(self, desired: templates.Configuration, is_superseded: bool) -> str:
        """The main template and its version. The group may have been changed again since."""
        launched = self.history.membership.new_templates
        for main in templates.specifications(desired or self._present)[:1]:
            with suppress(Unavailable, KeyError):  # a refresh may name its template, with no id
                template_id = main["LaunchTemplateId"]
                if seen := [each for each in launched if each.startswith(f"{template_id}/")]:
                    is_exact = desired and templates.version_of(main).isdecimal()
                    return f"{template_id}/{main['Version']}" if is_exact else seen[0]
                if desired or not is_superseded:
                    return f"{template_id}/{templates.number_of(self.services.aws, main)}"
        return launched[0] if launched else ""

    def _old_version(self, new: str, is_superseded: bool) -> int | None:
        """That of most of the old nodes, or else the group's own."""
        own = () if is_superseded else templates.specifications(self._present)[:1]
        candidates = [
            *(
                template
                for template, _ in Counter(self.history.membership.old_templates).most_common()
            ),
            *(f"{main['LaunchTemplateId']}/{templates.version_of(main)}" for main in own),
        ]
        same_template = (
            each for each in candidates if each.startswith(new.partition("/")[0] + "/")
        )
        return next(
            filter(None, (version_number(each) for each in same_template if each != new)), None
        )

    def _takes_a_version(self) -> bool:
        present = self._present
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
