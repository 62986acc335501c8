"""What a queue message says. It is only a hint: nothing in it is trusted until AWS agrees."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

from handover.model.action import Action, Transition
from handover.model.groups import HOOKS

INSTANCE_ID = r"^i-[0-9a-f]{8,32}$"
# Even with the shortest pause between them, these last for over two days.
MOST_ADMISSION_ATTEMPTS = 20_000

SPOT_WARNING = "EC2 Spot Instance Interruption Warning"
DETAIL_TYPES = {
    Transition.LAUNCH: "EC2 Instance-launch Lifecycle Action",
    Transition.TERMINATE: "EC2 Instance-terminate Lifecycle Action",
}
AWS_TRANSITIONS = {
    Transition.LAUNCH: "autoscaling:EC2_INSTANCE_LAUNCHING",
    Transition.TERMINATE: "autoscaling:EC2_INSTANCE_TERMINATING",
}


@dataclass(frozen=True)
class Notice:
    transition: Transition
    instance_id: str
    group: str = ""  # a Spot warning names none
    hook: str = ""
    token: str | None = None
    destination: str | None = None
    ticket: str | None = None  # marks the one message that carries an action's chain
    attempt: int = 0  # how often it has come back without reaching an action
    raised_at: float | None = field(default=None, compare=False)  # by the event's own word
    failing_since: float | None = field(default=None, compare=False)  # since then it has met errors
    own_lease: float = field(default=0, compare=False)  # the end of one that its failed step held
    is_reminder: bool = field(default=False, compare=False)  # the sweep sends another each minute

    @classmethod
    def of(cls, action: Action) -> Self:
        hook = HOOKS.get(action.transition, "")
        return cls(action.transition, action.instance_id, action.group, hook, action.hook.token)

    @property
    def about(self) -> dict[str, str]:
        return {"instance_id": self.instance_id, "group": self.group, "transition": self.transition}

    def to_json(self) -> str:
        """A message in AWS's own form, plus the chain's fields."""
        message: dict[str, Any]
        if self.transition is Transition.INTERRUPT:
            message = {"detail-type": SPOT_WARNING, "detail": {"instance-id": self.instance_id}}
        else:
            message = {
                "LifecycleTransition": AWS_TRANSITIONS[self.transition],
                "AutoScalingGroupName": self.group,
                "LifecycleHookName": self.hook,
                "EC2InstanceId": self.instance_id,
                "LifecycleActionToken": self.token,
                "Destination": self.destination,
            }
        message["Handover"] = {"ticket": self.ticket, "attempt": self.attempt}
        extras = {key: getattr(self, key) for key in ("failing_since", "own_lease", "is_reminder")}
        message["Handover"] |= {key: value for key, value in extras.items() if value}
        if self.raised_at is not None:
            message["Time"] = datetime.fromtimestamp(self.raised_at, UTC).isoformat()
        return json.dumps({key: value for key, value in message.items() if value is not None})


@dataclass(frozen=True)
class Irrelevant:
    """A well-formed message that asks for nothing."""

    why: str


class Task(StrEnum):
    """What Handover asks of itself. The values are the messages' detail types."""

    SCAN = "Handover Look"  # for instances that have begun to leave
    RECOVERY_CHECK = "Handover Recovery Check"  # on what one departure took
    LATE_ADMISSION = "Handover Late Admission"  # of a node that was let in unverified


@dataclass(frozen=True)
class Errand(Irrelevant):
    """A message that is about no hook."""

    why: Task
    instance_id: str = ""
    group: str = ""
    attempt: int = 0

    @property
    def transition(self) -> Transition:
        """Whose queue it takes. A scan must not wait behind a backlog of launches."""
        return Transition.TERMINATE if self.why is Task.SCAN else Transition.LAUNCH

    def to_json(self) -> str:
        about = {"instance-id": self.instance_id, "group": self.group}
        detail, chain = {k: v for k, v in about.items() if v}, {"attempt": self.attempt}
        return json.dumps({"detail-type": self.why, "detail": detail, "Handover": chain})
