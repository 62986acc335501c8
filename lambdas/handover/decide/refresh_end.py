"""What to announce of a refresh that AWS has ended.

AWS may call a refresh a success before its last nodes have drained and their pods are back. So a
success is announced only once they have, or once it is plain that they will not.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from handover.model.action import Action
from handover.model.groups import Group, Refresh
from handover.model.notifications import Kind
from handover.model.recovery import Recovery
from handover.model.refreshes import Ground, RefreshRecord
from handover.text import brief, joined

# A departure whose event was lost begins up to this long after its refresh has ended.
LATE_START_SECONDS = 120
LONGEST_WAIT_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Ended:
    refresh: Refresh
    aws_reason: str
    record: RefreshRecord | None
    group: Group
    open_actions: Sequence[Action]  # of its group
    recoveries: Sequence[Recovery]  # of its group

    def includes(self, began_at: float) -> bool:
        return self.refresh.started_at <= began_at <= self.refresh.ended_at + LATE_START_SECONDS


def announcement(ended: Ended, now: float) -> tuple[Kind, str] | None:
    """None while it is too early to say."""
    stop = ended.record.stop if ended.record else None
    match ended.refresh.status:
        case "Successful":
            return _of_success(ended, now)
        case "Cancelled" if stop:
            return Kind.REFRESH_STOPPED, stop.why
        case "Cancelled":
            return Kind.REFRESH_CANCELLED, ended.aws_reason
        case "RollbackSuccessful":
            return Kind.REFRESH_ROLLED_BACK, stop.why if stop else ended.aws_reason
    kind = Kind.ROLLBACK_FAILED if ended.refresh.is_undone else Kind.REFRESH_FAILED
    return kind, ended.aws_reason


def _of_success(ended: Ended, now: float) -> tuple[Kind, str] | None:
    waited = now - ended.refresh.ended_at
    actions = [action for action in ended.open_actions if ended.includes(action.started_at)]
    recoveries = [r for r in ended.recoveries if ended.includes(r.began_at) and r.is_followed]
    objections = ended.record.objections if ended.record else ()
    known = {action.instance_id for action in ended.open_actions}
    trouble = [
        # Auto Scaling has replaced an abandoned launch with one that passed.
        *(o.why for o in objections if o.ground is not Ground.ABANDONED_LAUNCH),
        *(awaited.reason for r in recoveries if r.is_reported for awaited in r.overdue),
        *(action.reason for action in actions if action.alarmed),
    ]
    leaving = (m.instance_id for m in ended.group.members if m.is_leaving)
    pending = [f"{action.instance_id} is not done: {action.reason}" for action in actions]
    pending += (f"{each} is not back" for r in recoveries if r.is_counted for each in r.awaited)
    pending += (f"{each} is still leaving" for each in leaving if each not in known)
    if trouble or (pending and waited > LONGEST_WAIT_SECONDS):
        reasons = joined(trouble or pending)
        return Kind.REFRESH_TROUBLED, f"AWS calls it a success, but: {brief(reasons)}"
    if pending or waited <= LATE_START_SECONDS:
        return None
    why = "bypass is on, so this is AWS's word alone" if ended.group.is_bypassed else ""
    return Kind.REFRESH_SUCCEEDED, why
