"""Holds a refresh at its next launch until what it has taken is back.

AWS is documented to wait for launch hooks, and not for termination hooks. A node in `Pending:Wait`
already takes pods and traffic, so holding its hook costs no capacity.

The last batch has no next launch, so a refresh that can roll back is held at the old node's
termination hook.

Once a refresh has been stopped, a launch that its group does not need is withdrawn. If it were let
in, Auto Scaling would terminate an old node in its place. So is one that would add to the group
with an image on which pods have failed, since the next scale-in takes the oldest nodes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from handover.decide.effects import CheckOldNodes, Hold, ObjectToRefresh, remember
from handover.decide.launch import gate
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Next, Wait, do
from handover.model.action import Action, Phase
from handover.model.groups import Group, Refresh
from handover.model.recovery import Recovery
from handover.model.refreshes import KEEP_OUT_SECONDS, STOPS, Course, RefreshRecord, Ruling

# An instance that was still in service this long after a launch began is not why it was launched.
SAME_BATCH_SECONDS = 30
# A pod that is made this long after a launch counts with a later batch. Slow pods that move in
# turn could otherwise hold it for an hour, after which AWS fails a refresh that makes no progress.
LATER_BATCH_SECONDS = 1200
MOST_USUAL_WAITS = 10


@dataclass(frozen=True)
class Stopped:
    refresh: Refresh
    group: Group
    record: RefreshRecord
    recoveries: Sequence[Recovery] = ()  # of this group, read only in a rollback
    image: str = ""  # of the launch
    is_its_own: bool = True  # the launch began during the refresh


def decide(facts: Ruling | Stopped | None, timing: Timing) -> Decision | None:
    """For a launch that has passed every check, now or earlier. None lets it in."""
    is_held = timing.action.launch.held_since is not None
    if isinstance(facts, Stopped) and (withdrawal := withdraw(facts, timing)):
        return withdrawal
    has_time = timing.action.hook.reclaim_at is None and timing.now < timing.last_call
    if isinstance(facts, Ruling) and has_time and (wait := _wait(facts, timing)):
        return wait if is_held else wait.after(Hold(), remember(held_since=timing.now))
    # The node may have changed meanwhile, so it passes its checks again.
    return do(remember(held_since=None), then=Next(Phase.HEALTH)) if is_held else None


def check_first(record: RefreshRecord, now: float) -> Decision | None:
    """Any launch takes the next round, so the check runs while the new nodes boot."""
    if record.first_check.is_complete:
        return do(remember(is_cleared=True), then=Again())
    return do(CheckOldNodes(), then=Again()) if now >= record.first_check.due_at else None


def keep_rollback_possible(ruling: Ruling | None, timing: Timing) -> Decision | None:
    """After the last batch, its departures keep the refresh open. AWS is only reported to wait."""
    return _wait(ruling, timing) if ruling and timing.now < timing.half_time else None


def _wait(ruling: Ruling, timing: Timing) -> Decision | None:
    if ruling.course not in STOPS:
        is_held = ruling.course is Course.HOLD
        return do(then=Wait(f"waiting for recovery: {ruling.why}")) if is_held else None
    reason, now = f"waiting for its refresh to stop: {ruling.why}", timing.now
    if now < ruling.at + timing.durations.for_controller:
        return do(then=Wait(reason))
    # The call to stop it has failed, and whoever objected may have no cause to try again.
    again = ObjectToRefresh(ruling.ground, ruling.why)
    return do(again, then=Wait(reason, until=now + timing.durations.for_controller))


def obstacles(
    group: Group,
    recoveries: Sequence[Recovery],
    launch: Action,
    record: RefreshRecord,
    since: float,
    lost_by: float = 0,
) -> list[str]:
    """What a launch waits for, in a refresh that began at `since`. The longest wait comes first.

    A workload that is short holds it. Pods that are merely starting do so only if they are of the
    first batch or the one before last, so that at most two batches are in doubt. A departure of its
    own batch counts only once something is seen to be missing, or each batch would await itself.
    """
    earlier = [at for at in record.batches if at < launch.started_at]
    due_by = earlier[-1] if len(earlier) > 1 else math.inf
    made_by = min(due_by, launch.started_at + LATER_BATCH_SECONDS)
    leaving = {m.instance_id: m.in_service_at for m in group.members if m.is_leaving}
    same_batch = {key for key, at in leaving.items() if at > launch.started_at + SAME_BATCH_SECONDS}
    own = [each for each in recoveries if each.began_at >= since]
    missing = [
        awaited
        for each in own
        for awaited in each.awaited
        if awaited.is_short
        or (each.needs_check and each.due_at < lost_by)  # It may have turned short since.
        or (awaited.holds_refresh and each.began_at < due_by and awaited.in_doubt_since < made_by)
        if awaited.missing_since or each.instance_id not in same_batch
    ]
    missing.sort(key=lambda a: (not a.is_short, a.missing_since or math.inf, str(a)))
    counted = {each.instance_id for each in recoveries if each.is_counted}
    unbegun = (each for each in leaving if each not in counted and each not in same_batch)
    usual = [awaited.why for awaited in missing if not awaited.is_short]
    usual += (f"instance {instance_id} has yet to begin its drain" for instance_id in unbegun)
    if any(each.watches and each.due_at < lost_by for each in own):
        usual.append("the check for pods that fail on the new nodes is late")
    # Each launch of a batch would store this list at every step. The recoveries have all of it.
    if len(set(usual)) > MOST_USUAL_WAITS:
        usual = ["the pods and targets of the nodes that left before are still moving"]
    on_trial = (why for each in own for why in each.on_trial.values())
    return [*(awaited.why for awaited in missing if awaited.is_short), *on_trial, *usual]


def is_surplus(launch: Action, group: Group) -> bool:
    """The instances in service, and the launches ahead of this one, already fill the group."""
    ahead = (m for m in group.members if m.is_launching and m.instance_id < launch.instance_id)
    return group.in_service + sum(member.weight for member in ahead) >= group.desired


def withdraw(facts: Stopped, timing: Timing) -> Decision | None:
    refresh, group, stop, action = facts.refresh, facts.group, facts.record.stop, timing.action
    member = group.member(action.instance_id)
    if refresh.is_undone and member and member.template in group.configuration:
        return None  # The rollback itself has launched it.
    if not (facts.is_its_own and (is_surplus(action, group) or _is_in_the_way(facts, action))):
        return _keep_out(facts, timing)
    why = "because its refresh was stopped" + (f": {stop.why}" if stop else "")
    return gate.withdraw(why, timing).after(remember(is_surplus=not refresh.is_rolling_back))


def _keep_out(facts: Stopped, timing: Timing) -> Decision | None:
    """A group that has shrunk needs the node, and one with no good node has none to trade."""
    record, group, blame = facts.record, facts.group, facts.record.blame
    member = group.member(timing.action.instance_id)
    is_alike = facts.image in record.images or not record.images  # EC2 may have named none.
    if not (blame and member and member.template in record.passed and is_alike):
        return None
    has_good_node = any(m.is_in_service and m.template not in record.passed for m in group.members)
    is_recent = timing.now < blame.at + KEEP_OUT_SECONDS
    if has_good_node and group.in_service >= blame.capacity and is_recent:
        return gate.withdraw(f"because pods fail on its image: {blame.why}", timing)
    return None


def _is_in_the_way(facts: Stopped, action: Action) -> bool:
    """A rollback launches no good node while the group is full, and a last pod may await one."""
    refresh, group = facts.refresh, facts.group
    own = (record for record in facts.recoveries if record.began_at >= refresh.started_at)
    lacks_pods = any(not awaited.balancer for record in own for awaited in record.overdue)
    others = group.launching(besides=action.instance_id)
    is_last = all(other < action.instance_id for other in others)
    has_room = any(
        m.is_leaving if refresh.desires(m.template) else m.instance_id in others
        for m in group.members
    )
    return lacks_pods and is_last and bool(others or group.in_service) and not has_room
