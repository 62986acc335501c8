"""What a leaving node tells the others: its queue position, and that it is being forced out."""

from typing import Unpack

from handover.decide import deadlines, durations
from handover.decide.verdicts import Again, Decision, Enqueue, Reserve, do, remember
from handover.model.action import Action
from handover.model.drain_queue import QueuePosition
from handover.model.reservations import Claim, ClaimChanges, Reservations
from handover.settings import Settings

# Readings of ELB are reused, so a finished node's targets go on counting as gone for a while.
LINGER_SECONDS = 300


def enqueue(
    node_name: str | None, action: Action, settings: Settings, now: float
) -> Decision | None:
    """Joins the drain queue, and joins again once hurried, as others can then not count on it."""
    if action.drain.queued_as_hurried == action.is_hurried:
        return None
    position = QueuePosition(
        instance_id=action.instance_id,
        node=node_name,
        hurried=action.is_hurried,
        expires_at=deadlines.outlasting_any_hook(action),
    )
    return do(Enqueue(position), remember(queued_as_hurried=action.is_hurried), then=Again())


def final_position(action: Action, now: float) -> QueuePosition:
    """The position of an action that has ended. A launch clears that of an earlier departure."""
    lingers = 0 if action.phase.is_launching else LINGER_SECONDS
    return QueuePosition(instance_id=action.instance_id, node=action.node, expires_at=now + lingers)


def claim(
    reservations: Reservations, action: Action, settings: Settings, **taken: Unpack[ClaimChanges]
) -> Reserve:
    expires_at = deadlines.hook_limit(action, settings)
    held = reservations.claims.get(action.instance_id) or Claim(expires_at=expires_at)
    wanted = held.but(node=action.node, expires_at=expires_at).but(**taken)
    return Reserve(reservations.with_claim(action.instance_id, wanted))


def after_action(
    reservations: Reservations, action: Action, settings: Settings, now: float
) -> Reservations:
    held = reservations.claims.get(action.instance_id)
    if held is None:
        return reservations
    linger = durations.between_forced_drains(settings) if held.turn else LINGER_SECONDS
    ended = held.but(pods=(), expires_at=min(held.expires_at, now + linger))
    return reservations.with_claim(action.instance_id, ended)
