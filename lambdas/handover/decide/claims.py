"""Builds an action's claim in the shared reservations."""

from typing import Unpack

from handover.decide.verdicts import Reserve
from handover.model.action import Action
from handover.model.reservations import Claim, ClaimChanges, Reservations
from handover.settings import Settings

# ELB's answers lag, so a finished node's targets go on counting as gone for a while.
LINGER_SECONDS = 120
# After a forced drain, its pods get this many polls to start elsewhere before the next one.
SETTLING_POLLS = 12


def claim(
    reservations: Reservations, action: Action, settings: Settings, **taken: Unpack[ClaimChanges]
) -> Reserve:
    expires_at = action.started_at + settings.hook_limit_seconds
    held = reservations.claims.get(action.instance_id) or Claim(expires_at=expires_at)
    wanted = held.but(node=action.node, expires_at=expires_at).but(**taken)
    return Reserve(reservations.with_claim(action.instance_id, wanted))


def released(
    reservations: Reservations, action: Action, settings: Settings, now: float
) -> Reservations:
    held = reservations.claims.get(action.instance_id)
    if held is None:
        return reservations
    linger = SETTLING_POLLS * settings.poll_seconds if held.turn else LINGER_SECONDS
    ended = held.but(pods=(), expires_at=min(held.expires_at, now + linger))
    return reservations.with_claim(action.instance_id, ended)


def awaits_surge(action: Action, settings: Settings, now: float) -> bool:
    started = action.surged_at
    return started is not None and now < started + settings.drain_timeout_seconds / 3
