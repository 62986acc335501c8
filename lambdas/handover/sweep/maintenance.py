"""Replaces instances that EC2 has scheduled an event for, one at a time, as soon as it says so."""

import logging

from handover.engine.report import tell_teams
from handover.model.groups import HOOKS, REFRESHING, Group, Member
from handover.model.notifications import Kind, Notification
from handover.observe.losses import Inspector
from handover.outside import Outside
from handover.text import summary

# Auto Scaling's answers lag, so a replacement that has just begun may not show yet.
SETTLING_SECONDS = 120
# A group that cannot launch must not leave the others to their retirement.
LONGEST_WAIT_SECONDS = 3600


def replace_one(outside: Outside) -> None:
    if not outside.settings.scheduled_events:
        return
    ours = {m.instance_id: m.group for group in outside.groups.all() for m in group.members}
    due = [event for event in outside.ec2.scheduled_events() if event.instance_id in ours]
    if not due:
        return
    last, revision = outside.state.replaced.read("maintenance")
    if last and _is_under_way(outside, *last):
        return
    for event in due:
        group = outside.group(ours[event.instance_id], since=outside.clock() - 1)
        member = group.member(event.instance_id)
        if not (member and member.is_in_service):
            continue
        if why_not := _objection(outside, member, group):
            text = f"sweep: cannot replace it ahead of its {event.code} yet: {why_not}"
            outside.log(logging.WARNING, text, instance_id=event.instance_id, group=group.name)
            continue
        replaced = member.instance_id, group.name, outside.clock()
        outside.state.replaced.save("maintenance", replaced, revision)
        outside.autoscaling.replace(member.instance_id)
        text = f"sweep: replacing it ahead of its {event.code}"
        outside.log(logging.INFO, text, instance_id=event.instance_id, group=group.name)
        return


def _is_under_way(outside: Outside, instance_id: str, name: str, at: float) -> bool:
    if outside.clock() < at + SETTLING_SECONDS:
        return True
    group = next((group for group in outside.groups.all() if group.name == name), None)
    is_leaving = bool(group and (member := group.member(instance_id)) and member.is_leaving)
    is_awaited = bool(group and group.is_short and group.expects_newcomer(instance_id))
    return is_leaving or (is_awaited and outside.clock() < at + LONGEST_WAIT_SECONDS)


def _objection(outside: Outside, member: Member, group: Group) -> str | None:
    if outside.settings.dry_run:
        return "this is a dry run"
    if why_not := group.objection_to_replacing(member):
        return why_not
    if not set(HOOKS.values()) <= set(outside.groups.read_hooks(group.name)):
        return f"group {group.name} lacks a hook"
    refresh = outside.autoscaling.latest_refresh(group.name)
    if refresh and refresh["Status"] in REFRESHING:
        return f"group {group.name} is being refreshed"
    return _lasting_loss(outside, member, group)


def _lasting_loss(outside: Outside, member: Member, group: Group) -> str | None:
    """The event may do less harm than a replacement, as a reboot does to a node's disk."""
    now, instance_id = outside.clock(), member.instance_id
    if not (node := outside.node_of(instance_id, now)):
        return None
    losses = Inspector(outside, group, lambda name: name == node.name, now).losses_on(node)
    lasting = [loss for loss in losses if loss.is_lasting]
    tell_teams(outside, lasting, f"node {node}")
    if (why := summary(list(map(str, lasting)))) and outside.topic:
        text = f"EC2 has scheduled an event for it, and its replacement is {why}"
        news = Notification(Kind.LOSS_AHEAD, group.name, instance_id, node.name, text, now)
        outside.state.post(news)
    return why
