"""An evicted pod's address leaves its IP target groups, whether or not the controller acts.

The controller does nothing for up to 20 s after its own leader is evicted, which the same drain may
just have done. So Handover gives it a moment, and then deregisters the address itself. The drain
does not wait out the deregistration delay: the pod's preStop sleep covers that.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from handover.decide.departure import targets
from handover.decide.verdicts import Again, Decision, DeregisterAddresses, Wait, do, remember
from handover.model.action import Action
from handover.model.action_parts import EvictedAddress
from handover.model.balancers import Balancer, Health, Reading, Target, describe
from handover.model.objects import Pod
from handover.settings import Settings

# The VPC CNI keeps a freed address unused for this long. After that it may be another pod's.
COOLDOWN_SECONDS = 30


@dataclass(frozen=True)
class Stopping:
    readings: Mapping[str, Reading]
    still_running: frozenset[str] = frozenset()  # pod UIDs: a webhook can delay an eviction


def groups_of(pod: Pod, balancers: Iterable[Balancer]) -> tuple[str, ...]:
    """Host-network pods share an address, so only their own Service's group is theirs."""
    return tuple(
        balancer.id
        for balancer in balancers
        if pod.address
        and (balancer.service.selects(pod) if balancer.service else not pod.spec.host_network)
    )


def after_eviction(action: Action, pod: Pod, groups: tuple[str, ...], now: float) -> Action:
    in_play = {*groups, *(address.balancer for address in action.drain.evicted_addresses)}
    step_in_at = now + targets.controller_pass_seconds(len(in_play))
    added = (
        EvictedAddress(
            balancer=group, address=pod.address, pod=pod.uid, evicted_at=now, step_in_at=step_in_at
        )
        for group in groups
    )
    return action.but(evicted_addresses=(*action.drain.evicted_addresses, *added))


def step_in(facts: Stopping, action: Action, settings: Settings, now: float) -> Decision | None:
    """Checks each address once, in a reading from after the controller has had its time."""
    undecided: list[EvictedAddress] = []
    registered: dict[str, list[Target]] = defaultdict(list)
    for evicted in action.drain.evicted_addresses:
        reading = facts.readings.get(evicted.balancer)
        if now >= evicted.evicted_at + COOLDOWN_SECONDS or evicted.pod in facts.still_running:
            continue
        if reading is None or reading.read_at < evicted.step_in_at:
            undecided.append(evicted)
        else:
            own = reading.of(evicted.address)
            registered[evicted.balancer] += (t for t in own if t.health is not Health.DRAINING)
    if len(undecided) == len(action.drain.evicted_addresses):
        return None
    writes = (DeregisterAddresses(group, tuple(left)) for group, left in registered.items() if left)
    return do(*writes, remember(evicted_addresses=tuple(undecided)), then=Again())


def waiting(action: Action) -> Wait | None:
    if not action.drain.evicted_addresses:
        return None
    first = min(action.drain.evicted_addresses, key=lambda evicted: evicted.step_in_at)
    reason = f"waiting for the evicted pods' addresses to leave {describe(first.balancer)}"
    return Wait(reason, until=first.step_in_at)
