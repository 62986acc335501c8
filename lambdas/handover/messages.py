"""What a worker does with the body of one queue message."""

import logging

from handover import events
from handover.errors import MalformedMessage
from handover.intake import Intake
from handover.model.action import Transition
from handover.services import Services


def receive(
    services: Services, body: str, role: Transition, seconds_left: float, *, has_time: bool = True
) -> None:
    """Returns once the message can be deleted. Raises if SQS should deliver it again."""
    try:
        notice = events.parse(body)
    except MalformedMessage as error:
        services.telemetry.log(logging.ERROR, f"malformed message: {error}", cause=str(error))
        services.queues.dead_letter(body, str(error))
        return
    if isinstance(notice, events.Irrelevant):
        services.telemetry.log(logging.INFO, f"ignored: {notice.why}")
    elif has_time and services.queues.url_for(notice.transition) == services.queues.url_for(role):
        Intake(services, notice, seconds_left).handle()
    else:
        # It is in the other worker's queue, or the rest of its batch has used up the invocation.
        services.queues.send(notice)
