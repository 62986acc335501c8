"""A refresh's first check: would any of its old nodes lose something that waiting cannot cure?

No launch is let in before it has ended, so a launch-first refresh that it stops has cost no node.
It goes one node at a time, in short rounds, and the refresh's record says how far it has come.
"""

from collections.abc import Iterator

from handover import observe
from handover.decide.escalation import OUTAGE_IN_REFRESH_SECONDS
from handover.engine import refresh_owner
from handover.engine.report import Reporter, tell_teams
from handover.errors import OutOfTime, Unavailable
from handover.model.groups import Refresh
from handover.model.losses import Loss, LossKind
from handover.model.notifications import Kind
from handover.model.objects import Node
from handover.model.refreshes import FirstCheck, Ground
from handover.observe.losses import Inspector
from handover.observe.step import Step
from handover.text import joined, printable

ROUND_SECONDS = 20
# The way back from a stopped refresh is not stopped for the pods that that one broke.
NEVER_BROKEN = (LossKind.DATA, LossKind.ZONE, LossKind.ASKED_TO_STAY, LossKind.UNOWNED)

Found = list[tuple[Node, Loss]]


def take_round(step: Step) -> None:
    refresh = step.refresh()
    assert refresh
    record = observe.refresh.record_of(step, refresh)
    if step.now < record.first_check.due_at:
        return
    claimed = record.but(first_check=record.first_check.but(due_at=step.now + ROUND_SECONDS))
    step.outside.state.refreshes.of(record.group).save(record.id, claimed, record.revision)
    check, found = _round(step, refresh, record.first_check.through)
    found = [each for each in found if each[1].kind in NEVER_BROKEN or not record.is_way_back]
    if lasting := [loss for _, loss in found]:
        why, old = joined([str(loss) for loss in lasting]), found[0][0]
        Reporter(step).raise_alarm(Kind.LOSS_AHEAD, why, instance_id=old.instance_id, node=old.name)
        refresh_owner.object_to(step, Ground.LASTING_LOSS, why)
    elif check.trouble and step.now > refresh.started_at + OUTAGE_IN_REFRESH_SECONDS:
        why = f"the old nodes cannot be checked for what they would lose: {check.trouble}"
        refresh_owner.object_to(step, Ground.UNCHECKED_LAUNCH, why)
    refresh_owner.note(step, refresh, lambda record: record.but(first_check=check))
    with step.in_time():
        tell_teams(step.outside, lasting, f"the nodes of group {step.action.group}")


def _round(step: Step, refresh: Refresh, through: str) -> tuple[FirstCheck, Found]:
    found: Found = []
    until = min(step.now + ROUND_SECONDS, (step.now + step.stop_by) / 2)
    try:
        with step.in_time():
            old = dict(_old_nodes(step, refresh))
            is_leaving = {node.name for node in old.values()}.__contains__
            inspector = Inspector(step.outside, step.group(), is_leaving, refresh.started_at)
            waived = step.outside.state.waivers.of(step.action.group).get(refresh.id) or ()
            for instance_id in sorted(each for each in old if each > through):
                losses = inspector.losses_on(node := old[instance_id])
                found += ((node, x) for x in losses if x.is_lasting and x.kind not in waived)
                through = instance_id
                if step.now > until:
                    raise OutOfTime
    except OutOfTime:
        return FirstCheck(through=through), found
    except Unavailable as error:
        retry_at = step.now + step.settings.poll_seconds
        return FirstCheck(through=through, due_at=retry_at, trouble=printable(str(error))), found
    return FirstCheck(is_complete=True), found


def _old_nodes(step: Step, refresh: Refresh) -> Iterator[tuple[str, Node]]:
    nodes, group = step.outside.nodes.by_instance(refresh.started_at), step.group()
    own = group.member(step.action.instance_id)
    for member in (member for member in group.members if member.is_in_service):
        is_skipped = refresh.skips_matching and own and member.template == own.template
        if is_skipped or (member.protected and not refresh.replaces_protected):
            continue
        node = nodes.get(member.instance_id)
        if node is None and "" in nodes:  # A Node with no providerID is found by its name.
            node = step.outside.node_of(member.instance_id)
        if node and node.created_at < refresh.started_at:
            yield member.instance_id, node
