"""The life of an action: the order of its phases, and every transition.

An action is one instance's launch or departure. It advances in steps, and a step never waits.

    launch      JOIN -> ADMIT -> HEALTH -> DONE
                  |       |        |
                  +-------+--------+  given up
                  v
    departure   CORDON -> REPLACEMENT -> SURGE -> DEREGISTER -> DRAIN -> VOLUMES -> DONE

Each phase has one or more stages. A stage observes some facts and hands them to a pure rule, which
answers with effects and a verdict: go on, look again, wait, or finish. Three things can overrule
it. `redirect` notices that the action is in the wrong phase, `decide.escalation` that a wait has
lasted too long, and `without_hook` that the hook is no longer open.

A departure is one thing, whatever began it. Its cause is data, in `departure.causes`. A hook or a
hard deadline that comes later attaches to the same action, so nothing it has done is forgotten.

A launch's own rules know whose fault a wait is, so they are what gives it up: see `launch.gate`. If
the policy is to let it in all the same, they send it through ADMIT once more.

A launch that has passed its checks is held while its refresh waits for pods and targets to come
back: see `refresh_hold`. A departure counts those before it takes any: see `decide.recovery`.

Every function here returns a new action or a decision. The driver stores and performs them.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from handover import observe
from handover.decide import deadlines, escalation, recovery, refresh_hold
from handover.decide.departure import (
    addresses,
    deregister,
    drain,
    marks,
    queueing,
    targets,
    termination,
    volumes,
)
from handover.decide.launch import admission, gate
from handover.decide.verdicts import (
    Decision,
    Finish,
    Next,
    Wait,
    WaitKind,
    do,
    remember,
)
from handover.model.action import Action, Outcome, Phase, Transition
from handover.model.action_parts import HookState
from handover.model.groups import LEAVING, WARMING, Member
from handover.model.notice import Notice
from handover.observe.step import Step
from handover.settings import Settings

# Auto Scaling's answers lag, and "No active Lifecycle Action" has been seen for an open one.
MOST_MISSES = 3
MOST_WARNINGS, MOST_UNLISTED_WARNINGS = 50, 1000

Facts = TypeVar("Facts")


@dataclass(frozen=True)
class Stage(Generic[Facts]):
    phase: Phase
    observe: Callable[[Step], Facts]
    rule: Callable[[Facts, Action, Settings, float], Decision | None]  # None: ask the next stage


LAUNCH: tuple[Stage[Any], ...] = (
    Stage(Phase.JOIN, observe.launch.joining, admission.join),
    Stage(Phase.ADMIT, observe.launch.admitting, admission.enter_balancers),
    Stage(Phase.HEALTH, observe.launch.gating, admission.await_targets),
)
DEPARTURE: tuple[Stage[Any], ...] = (
    Stage(Phase.CORDON, observe.departure.node, volumes.note),
    Stage(Phase.CORDON, observe.departure.node, termination.mark_leaving),
    Stage(Phase.REPLACEMENT, observe.departure.marked, marks.keep),
    Stage(Phase.REPLACEMENT, observe.departure.group_of_node, termination.await_replacement),
    Stage(Phase.SURGE, observe.departure.preparing, termination.prepare),
    Stage(Phase.DEREGISTER, observe.departure.marked, marks.keep),
    Stage(Phase.DEREGISTER, observe.departure.stopping_addresses, addresses.step_in),
    Stage(Phase.DEREGISTER, observe.departure.node_name, queueing.enqueue),
    Stage(Phase.DEREGISTER, observe.recovery.counting, recovery.count),
    Stage(Phase.DEREGISTER, observe.departure.leaving, deregister.decide),
    Stage(Phase.DRAIN, observe.departure.marked, marks.keep),
    Stage(Phase.DRAIN, observe.departure.stopping_addresses, addresses.step_in),
    Stage(Phase.DRAIN, observe.departure.node_name, queueing.enqueue),
    Stage(Phase.DRAIN, observe.recovery.counting, recovery.count),
    Stage(Phase.DRAIN, observe.departure.due_readings, drain.watch_targets),
    Stage(Phase.DRAIN, observe.departure.node, volumes.note),
    Stage(Phase.DRAIN, observe.departure.pods_on_node, drain.move_pods),
    Stage(Phase.VOLUMES, observe.departure.marked, marks.keep),
    Stage(Phase.VOLUMES, observe.departure.node, volumes.note),
    Stage(Phase.VOLUMES, observe.recovery.of_last_batch, refresh_hold.keep_rollback_possible),
    Stage(Phase.VOLUMES, observe.volumes.detaching, volumes.await_detach),
)
ORDER = (*dict.fromkeys(stage.phase for stage in LAUNCH + DEPARTURE), Phase.DONE)


# How an action begins.


def begin(notice: Notice, member: Member, sequence: int, now: float) -> Action:
    stages = LAUNCH if notice.transition is Transition.LAUNCH else DEPARTURE
    return Action(
        instance_id=notice.instance_id,
        sequence=sequence,
        transition=notice.transition,
        group=member.group,
        started_at=now,
        phase=stages[0].phase,
        phase_started_at=now,
        hook=HookState(
            wait_state=member.state,
            # Until Auto Scaling shows the hook, a token may be that of the instance's earlier one.
            token=None if member.state == LEAVING else notice.token,
            beat_at=min(now, notice.raised_at or now),
        ),
    ).noting(f"started in {member.state}", now)


def attach(incoming: Action, current: Action) -> Action | None:
    """The open action with `incoming` merged in, or None if that is an action of its own."""
    if incoming.hook.reclaim_at is not None:
        return current.but(reclaim_at=incoming.hook.reclaim_at)
    if incoming.transition is Transition.TERMINATE and not current.has_hook:
        timed = current.but(
            token=incoming.hook.token, heartbeat_seconds=incoming.hook.heartbeat_seconds
        )
        return terminating(timed, incoming.hook.wait_state, incoming.started_at)
    return None


def terminating(action: Action, state: str, now: float) -> Action:
    """Auto Scaling has caught up with a departure that began without it."""
    # The hook may have been raised at any time since the last step.
    moved = action.but(
        transition=Transition.TERMINATE, wait_state=state, beat_at=action.chain.stepped_at
    )
    return moved.but(raised_at=now, lost_seconds=0).noting(f"the instance is now {state}", now)


def overtaken(current: Action, incoming: Action) -> Finish:
    if current.outcome:
        return Finish(current.outcome, current.reason)
    return Finish(Outcome.SUPERSEDED, f"overtaken by a {incoming.transition}")


def inherit_from(incoming: Action, last: Action) -> Action:
    """What the last action did to the node, and has not undone, still holds for the next."""
    if last.transition is Transition.LAUNCH and last.outcome is not Outcome.LAUNCHED:
        incoming = incoming.but(registered=last.launch.registered)
    same_deadline = last.hook.reclaim_at is not None and incoming.started_at < last.hook.reclaim_at
    if same_deadline:
        incoming = incoming.but(
            reclaim_at=incoming.hook.reclaim_at or last.hook.reclaim_at,
            deregistrations=last.drain.deregistrations,
        )
    was_cut_short = last.is_open or last.outcome is Outcome.SUPERSEDED
    if (same_deadline or was_cut_short) and not incoming.phase.is_launching:
        incoming = incoming.but(
            cordoned_at=last.drain.cordoned_at,
            surged_at=last.drain.surged_at,
            volumes=last.drain.volumes,
            stopped_daemons=last.drain.stopped_daemons,
            pods_left_behind=last.drain.pods_left_behind,
        )
    return incoming


# How it moves from phase to phase.


def decide(step: Step) -> Decision:
    if decision := redirect(step):
        return decision
    decision = ask_stages(step.action.phase, step)
    is_launched = isinstance(decision.then, Finish) and decision.then.outcome is Outcome.LAUNCHED
    if is_launched and (hold := _hold(step)):
        decision = do(*decision.effects, *hold.effects, then=hold.then)
    if step.action.phase.is_launching and isinstance(decision.then, Wait):
        return admission.keep_from_scale_down(
            decision, step.node, step.action, step.settings, step.now
        )
    return decision


def evict_meanwhile(step: Step) -> Decision:
    return drain.move_pods(
        observe.departure.pods_on_node(step), step.action, step.settings, step.now
    )


def _hold(step: Step) -> Decision | None:
    return refresh_hold.decide(observe.recovery.holding(step), step.action, step.settings, step.now)


def ask_stages(phase: Phase, step: Step) -> Decision:
    for stage in (stage for stage in LAUNCH + DEPARTURE if stage.phase is phase):
        facts = stage.observe(step)
        if decision := stage.rule(facts, step.action, step.settings, step.now):
            return decision
    return do(then=Next())


def redirect(step: Step) -> Decision | None:
    action = step.action
    if action.phase.is_launching:
        if action.launch.held_since is not None:
            return _hold(step)
        if action.hook.reclaim_at is not None:
            return gate.withdraw("because Spot is reclaiming the instance", step.now)
        return admission.enter_warm_pool() if action.hook.wait_state == WARMING else None
    if action.is_forced_unseen and step.node:
        return escalation.unforce(action)
    # A Node can join after its instance has begun to leave. It then starts from the top.
    if action.phase is not Phase.CORDON and action.drain.cordoned_at is None and step.node:
        return do(remember(queued_as_hurried=None, is_counted=False), then=Next(Phase.CORDON))
    # A mark had to be set again, so pods or traffic may have come back.
    was_marked_again = (
        action.drain.cordoned_at or 0
    ) > action.phase_started_at or not action.drain.targets_drained
    if action.phase is Phase.VOLUMES and was_marked_again and step.node:
        return do(remember(pods_left_behind=None), then=Next(Phase.DRAIN))
    if action.phase is Phase.DRAIN and step.is_dead:
        return do(then=Next())
    return None


def enter(action: Action, phase: Phase | None, now: float) -> Action:
    return action.but(phase=phase or ORDER[ORDER.index(action.phase) + 1], phase_started_at=now)


# What it notes on the way.


def resumed(action: Action, settings: Settings, now: float) -> Action:
    """Gives back the time since the last step in which Handover could not act."""
    if not (lost := deadlines.lost_since_last_step(action, settings, now)):
        return action
    return action.but(
        lost_seconds=action.lost_seconds + lost,
        blocked_since=action.blocked_since and action.blocked_since + lost,
        stranded_since=action.stranded_since and action.stranded_since + lost,
        # A worker that dies must not have the same time given back twice.
        stepped_at=now,
        due_at=now,
    )


def warned(action: Action, text: str, now: float) -> Action | None:
    """None if it has warned of this before."""
    checksum, unlisted = zlib.crc32(text.encode()), action.unlisted_warnings
    if text in action.warnings or checksum in unlisted or len(unlisted) >= MOST_UNLISTED_WARNINGS:
        return None
    if len(action.warnings) < MOST_WARNINGS:
        action = action.but(warnings=(*action.warnings, text))
    else:
        action = action.but(unlisted_warnings=(*unlisted, checksum))
    return action.noting(f"warning: {text}", now)


def deregistered(action: Action, balancer_id: str, now: float) -> Action:
    stamped = tuple(
        targets.after_deregistering(departure, now)
        if departure.balancer == balancer_id
        else departure
        for departure in action.drain.deregistrations
    )
    return action.but(deregistrations=stamped)


def waiting(action: Action, wait: Wait, now: float) -> Action:
    if wait.reason != action.reason:
        action = action.but(reason=wait.reason).noting(wait.reason, now)
    action = action.but(
        failing_since=(action.failing_since or now) if wait.kind is WaitKind.OUTAGE else None,
        is_rate_limited=wait.kind is WaitKind.RATE_LIMITED,
    )
    if wait.is_undecided:
        return action
    is_stranded = wait.kind is WaitKind.STRANDED
    return action.but(
        blocked_since=max(action.blocked_since or now, wait.moved_at) if wait.blocked else None,
        stranded_since=(action.stranded_since or now) if is_stranded else None,
    )


def paused(action: Action, seconds: int, now: float) -> Action:
    """The new ticket makes every earlier message of the chain lapse."""
    return action.but(
        ticket=action.chain.ticket + 1, stepped_at=now, due_at=now + seconds, leased_until=0
    )


# How it ends.


def without_hook(action: Action, member: Member | None) -> tuple[Action, Wait | Finish]:
    """Auto Scaling says that the hook is not open. That is believed only in the end."""
    has_moved_on = member is not None and member.state != action.hook.wait_state
    if action.hook.misses < MOST_MISSES and not (action.outcome and has_moved_on):
        return action.but(misses=action.hook.misses + 1), Wait(action.reason)
    # We ended it, and died before saying so. A lost node may be the work of whoever did instead.
    if action.outcome and action.outcome is not Outcome.SUPERSEDED:
        return action, Finish(action.outcome, action.reason)
    state = member.state if member else "gone"
    was_overtaken = action.transition is Transition.LAUNCH and state.startswith("Terminating")
    if was_overtaken or action.awaits_hook:
        return action, Finish(Outcome.SUPERSEDED, f"the instance is {state}; was {action.reason}")
    link = "and" if action.outcome else "while"
    return action, Finish(Outcome.TAKEN, f"the hook ended without Handover {link} {action.reason}")


def ended(action: Action, finish: Finish, now: float) -> Action:
    done = enter(action, Phase.DONE, now).but(
        outcome=finish.outcome,
        reason=finish.reason,
        ended_at=now,
        blocked_since=None,
        leased_until=0,
    )
    return done.noting(f"{finish.outcome}: {finish.reason}", now)
