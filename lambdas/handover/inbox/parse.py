"""Reads a queue message, in any of the forms in which AWS sends one."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from handover.errors import MalformedMessage
from handover.model.action import Transition
from handover.model.notice import (
    AWS_TRANSITIONS,
    DETAIL_TYPES,
    INSTANCE_ID,
    MOST_ADMISSION_ATTEMPTS,
    SPOT_WARNING,
    Errand,
    Irrelevant,
    Notice,
    Task,
)
from handover.text import first_problem, printable

LARGEST_MESSAGE_BYTES = 256 * 1024


class _Chain(BaseModel):
    ticket: str | None = Field(default=None, max_length=32)
    attempt: int = Field(default=0, ge=0, le=MOST_ADMISSION_ATTEMPTS)
    failing_since: float | None = Field(default=None, allow_inf_nan=False)
    own_lease: float = Field(default=0, allow_inf_nan=False)
    is_reminder: bool = False


class _Hook(BaseModel):
    transition: str = Field(alias="LifecycleTransition")
    group: str = Field(alias="AutoScalingGroupName", min_length=1, max_length=255)
    hook: str = Field(alias="LifecycleHookName", min_length=1, max_length=255)
    instance_id: str = Field(alias="EC2InstanceId", pattern=INSTANCE_ID)
    token: str | None = Field(default=None, alias="LifecycleActionToken", pattern=r"^[\w-]{36}$")
    destination: str | None = Field(default=None, alias="Destination", max_length=255)


class _Instance(BaseModel):
    instance_id: str = Field(alias="instance-id", pattern=INSTANCE_ID)
    group: str = Field(default="", max_length=255)


def parse(body: str) -> Notice | Irrelevant:
    """Accepts the EventBridge envelope, the flat notification, and either inside SNS's wrapper."""
    message = _load(body)
    if message.get("Type") == "Notification" and isinstance(message.get("Message"), str):
        message = _load(message["Message"])
    try:
        return _interpret(message)
    except ValidationError as error:
        raise MalformedMessage(printable(first_problem(error))) from None


def _load(body: str) -> dict[str, Any]:
    data = body.removeprefix("\ufeff").encode(errors="replace")
    if len(data) > LARGEST_MESSAGE_BYTES:
        raise MalformedMessage(f"{len(data)} bytes, which is over the limit of 256 KB")
    try:
        message = from_json(data)  # Unlike the standard parser, it limits the depth.
    except ValueError as error:
        raise MalformedMessage(f"not JSON: {error}") from None
    if not isinstance(message, dict):
        raise MalformedMessage("not a JSON object")
    return message


def _interpret(message: dict[str, Any]) -> Notice | Irrelevant:
    chain = _Chain.model_validate(message.get("Handover", {}))
    kind, detail = message.get("detail-type"), message.get("detail")
    if message.get("Event") == "autoscaling:TEST_NOTIFICATION":
        return Irrelevant("a test notification")
    if kind == Task.SCAN:
        return Errand(Task.SCAN)
    if isinstance(kind, str) and kind not in (*Task, SPOT_WARNING, *DETAIL_TYPES.values()):
        return Irrelevant(f"an event of type {printable(kind, 100)}")
    if (kind or "detail" in message) and not isinstance(detail, dict):
        raise MalformedMessage("detail: an EventBridge event needs an object here")
    if kind in (Task.RECOVERY_CHECK, Task.LATE_ADMISSION):
        subject = _Instance.model_validate(detail)
        return Errand(Task(kind), subject.instance_id, subject.group, chain.attempt)
    if kind == SPOT_WARNING:
        spot = _Instance.model_validate(detail)
        return Notice(Transition.INTERRUPT, spot.instance_id, **chain.model_dump())
    hook = _Hook.model_validate(message if detail is None else detail)
    for transition, spelling in AWS_TRANSITIONS.items():
        if hook.transition == spelling:
            fields = hook.model_dump(exclude={"transition"}) | chain.model_dump()
            return Notice(transition, **fields, raised_at=_time(message))
    raise MalformedMessage(f"LifecycleTransition: unknown value {printable(hook.transition, 100)}")


def _time(message: dict[str, Any]) -> float | None:
    """A message works without it, so one that cannot be read is no error."""
    try:
        moment = datetime.fromisoformat(message.get("time", message.get("Time", "")))
        return moment.astimezone(UTC).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None
