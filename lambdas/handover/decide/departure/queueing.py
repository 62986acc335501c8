"""A leaving node's position in the drain queue."""

from handover.decide import deadlines
from handover.decide.effects import Share, remember
from handover.decide.verdicts import Again, Decision, do
from handover.model.action import Action
from handover.model.drain_queue import QueuePosition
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
    return do(Share(position), remember(queued_as_hurried=action.is_hurried), then=Again())


def final_position(action: Action, now: float) -> QueuePosition:
    """The position of an action that has ended. A launch clears that of an earlier departure."""
    lingers = 0 if action.phase.is_launching else LINGER_SECONDS
    return QueuePosition(instance_id=action.instance_id, node=action.node, expires_at=now + lingers)
