"""When a target has drained.

A target has drained once ELB no longer lists it, and the propagation time has passed since it was
last deregistered. The whole account shares ELB's rate limits, so targets are not polled: each
deregistration says when it is next worth reading.
"""

from collections.abc import Mapping

from handover.decide.effects import Deregister, remember
from handover.decide.timing import Timing
from handover.decide.verdicts import Again, Decision, Wait, do
from handover.model.action import Action
from handover.model.action_parts import Deregistration
from handover.model.balancers import Health, Reading, describe, is_classic
from handover.text import joined

# How late a target may leave before we suspect that it was registered again in between.
LATENESS_SECONDS = 10
# A controller takes about this long to deregister. SQS's whole seconds add as much again.
REACTION_SECONDS = 0.5


def left_to_controller(departure: Deregistration, groups: int, now: float) -> Deregistration:
    """Lets the controller deregister first, since it takes many nodes out in one call.

    ELB refills four writes a second, so one pass over its groups takes a while, and it makes
    several when many nodes leave. Stepping in early would only take those writes from it.
    """
    one_pass = max(2.0, groups / 2)
    return departure.but(look_at=now + one_pass, step_in_at=now + max(one_pass, 2 * groups - 4))


def reopened(departure: Deregistration, now: float) -> Deregistration:
    """Marks the target as not drained, since a controller may have registered it again."""
    since = departure.since if departure.drained else None
    return left_to_controller(departure.but(drained=False, since=since), 1, now)


def after_deregistering(action: Action, balancer: str, now: float) -> Action:
    stamped = (
        d.but(since=now, look_at=now + d.seconds, overdue=False) if d.balancer == balancer else d
        for d in action.drain.deregistrations
    )
    return action.but(deregistrations=tuple(stamped))


def review(
    departure: Deregistration, reading: Reading | None, timing: Timing
) -> tuple[Deregistration, Deregister | None]:
    if reading is None or departure.drained or reading.read_at < departure.look_at:
        return departure, None
    targets = reading.of(timing.action.instance_id)
    # Before anyone is known to have deregistered it, `unhealthy.draining` may be registered still.
    leaving = {Health.DRAINING, Health.UNHEALTHY_DRAINING} if departure.since else {Health.DRAINING}
    if ports := tuple(target.port for target in targets if target.health not in leaving):
        if departure.since is None and timing.now < departure.step_in_at:
            next_look = timing.now + timing.durations.between_target_looks
            return departure.but(look_at=min(departure.step_in_at, next_look)), None
        return departure.but(ports=ports), Deregister(departure.balancer, ports)
    if targets:
        return _still_draining(departure, reading.read_at, timing), None

    since = departure.since
    if since is None or departure.overdue:
        # Gone now, so it was deregistered at least one delay ago.
        since = max(since or 0, reading.read_at - departure.delay)
    quiet_at = since + departure.propagation
    drained = reading.read_at >= quiet_at
    return departure.but(since=since, look_at=quiet_at, overdue=False, drained=drained), None


def _still_draining(departure: Deregistration, read_at: float, timing: Timing) -> Deregistration:
    if departure.since is None:
        # A controller that reacted at all most likely did so at once.
        gone_at = departure.asked_at + REACTION_SECONDS + departure.delay
        return departure.but(since=read_at, look_at=max(gone_at, read_at + departure.propagation))
    late = read_at - departure.since - departure.delay
    if late < 0:
        return departure.but(look_at=departure.since + departure.delay)
    # Classic drains for as long as it has connections, so lateness says nothing there.
    overdue = late > LATENESS_SECONDS and not is_classic(departure.balancer)
    pause = min(max(1, late / 2), timing.durations.longest_backoff)
    return departure.but(overdue=overdue, look_at=timing.now + pause)


def watch(readings: Mapping[str, Reading], timing: Timing) -> Decision | None:
    """Takes in fresh readings, and steps in where the node is still registered."""
    before = timing.action.drain.deregistrations
    reviews = [review(each, readings.get(each.balancer), timing) for each in before]
    after, again = tuple(pair[0] for pair in reviews), [pair[1] for pair in reviews if pair[1]]
    is_news = again or after != before
    return do(remember(deregistrations=after), *again, then=Again()) if is_news else None


def waiting(departures: tuple[Deregistration, ...]) -> Wait | None:
    pending = [departure for departure in departures if not departure.drained]
    reason = joined(f"waiting for {describe(each.balancer)} to drain" for each in pending)
    return Wait(reason, until=min(each.look_at for each in pending)) if pending else None
