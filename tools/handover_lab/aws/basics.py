"""What all the simulated services share."""

from dataclasses import dataclass
from typing import Any

ACCOUNT = "123456789012"
REGION = "eu-west-1"
CLUSTER = "shop"
NODE_ROLE = f"arn:aws:iam::{ACCOUNT}:role/nodes"  # Every launch template has this role.

Reply = dict[str, Any]


class AwsError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = status


@dataclass(frozen=True)
class Unknowns:
    """What AWS does not document. Handover has to be right either way."""

    hook_after_abandon: bool = True
    deregisters_after_abandon: bool = False
    registration_restarts_health: bool = False
    refresh_waits_for_hooks: bool = False
    refresh_fails_after_an_hour: bool = True
    # Otherwise the lifecycle policy that counts is the one in force when the hook began.
    late_retain_counts: bool = True


def arn(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def stack_id(name_or_id: str) -> str:
    is_id = name_or_id.startswith("arn:")
    return name_or_id if is_id else arn("cloudformation", f"stack/{name_or_id}/1")


def page(items: list[Any], key: str, token_key: str, token: str | None, size: int) -> Reply:
    start = int(token or 0)
    more = {token_key: str(start + size)} if start + size < len(items) else {}
    return {key: items[start : start + size], **more}
