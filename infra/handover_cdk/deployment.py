"""What the stack, the command and the lab must agree on about a deployment.

It loads without CDK, so that the command needs neither that nor Node.js.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, field_validator

from handover.model.action import Transition
from handover.model.groups import HOOKS
from handover.model.notice import DETAIL_TYPES, SPOT_WARNING
from handover.settings import Settings, Wiring

DEFAULT_STACK = "NodeHandover"
STACK_DESCRIPTION = "Replaces EKS nodes in Auto Scaling groups without failing a request"
# Output keys depend on where the construct sits, so the command looks for this description.
OUTPUT_DESCRIPTION = "node-handover deployment, as read by the handover command"

WORKERS = {name: f"handover.handlers.worker.{name}" for name in ("launch", "terminate", "sweep")}
GATE = "handover.handlers.gate.on_event"
INSTALLER = "handover.handlers.installer.on_request"
# CPU comes with memory, and a step is mostly imports and TLS.
MEMORY_MB = 1024
# A step can take seconds, and in a batch other nodes would wait behind it while workers are idle.
BATCH = 1
# The limit is for each queue. Workers share their reads of ELB and Auto Scaling, so more of them
# make no more calls.
MOST_WORKERS = 50
MOST_RECEIVES = 10
SPOT_PATTERN: dict[str, Any] = {"source": ["aws.ec2"], "detail-type": [SPOT_WARNING]}


class Deployment(BaseModel):
    settings: Settings
    wiring: Wiring
    workers: dict[str, str]  # the names to invoke them by: since 0.4.0, with the self-test's alias

    @field_validator("settings", mode="before")
    @classmethod
    def _known_only(cls, settings: object) -> object:
        """An older command must still be able to release a newer stack's hooks."""
        if isinstance(settings, dict):
            return {key: value for key, value in settings.items() if key in Settings.model_fields}
        return settings


def event_pattern(transition: Transition, groups: Sequence[str]) -> dict[str, Any]:
    """With no groups, it matches our hook on any."""
    named = {"AutoScalingGroupName": [*groups]} if groups else {}
    return {
        "source": ["aws.autoscaling"],
        "detail-type": [DETAIL_TYPES[transition]],
        "detail": named | {"LifecycleHookName": [HOOKS[transition]]},
    }
