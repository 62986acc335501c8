"""Finds instances that have begun to leave. No event says so.

Auto Scaling drains attached load balancers for a whole deregistration delay before it raises the
hook. A departure that starts on sight overlaps with that, instead of following it.
"""

from handover.model.action import Transition
from handover.model.groups import HOOKS, LEAVING, Group
from handover.model.notice import Errand, Notice, Task
from handover.outside import Outside

# The sweep looks at the start of each minute, and sends a message for each of these.
SCAN_AFTER_SECONDS = (10, 20, 30, 40, 50)
KNOWN_SECONDS = 300


def begin_minute(outside: Outside) -> None:
    if _watched(outside):
        outside.queues.send_all([Errand(Task.SCAN)] * len(SCAN_AFTER_SECONDS), SCAN_AFTER_SECONDS)
        scan(outside)


def _watched(outside: Outside) -> list[Group]:
    groups = () if outside.settings.dry_run else outside.groups.fresh()
    return [group for group in groups if group.has_attachments and group.is_served]


def scan(outside: Outside) -> None:
    members = [m for group in _watched(outside) for m in group.members if m.state == LEAVING]
    last = outside.cache.held("departing")
    is_known = last and last.value.issuperset(member.instance_id for member in members)
    not_before = outside.clock() - (KNOWN_SECONDS if is_known else 0)
    read = outside.state.departing_instances
    known = outside.cache.brief("departing", not_before, read) if members else set()
    hook = HOOKS[Transition.TERMINATE]
    outside.queues.send_all(
        Notice(Transition.TERMINATE, member.instance_id, member.group, hook, is_reminder=True)
        for member in members
        if member.instance_id not in known
    )
