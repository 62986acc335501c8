"""The life of an action: the order of its phases, and every transition.

An action is one instance's launch or departure. It advances in steps, and a step never waits.

    launch      JOIN -> ADMIT -> HEALTH -> DONE
                  |       |        |
                  +-------+--------+  given up
                  v
    departure   CORDON -> REPLACEMENT -> DEREGISTER -> DRAIN -> VOLUMES -> DONE

Each phase has one or more stages. A stage observes some facts and hands them to a pure rule, which
answers with effects and a verdict: go on, look again, wait, or finish. Three things can overrule
it. `redirect` notices that the action is in the wrong phase, `decide.escalation` that a wait has
lasted too long, and `without_hook` that the hook is no longer open.

A departure is one thing, whatever began it. A hook or a hard deadline that comes later attaches to
the same action, so nothing it has done is forgotten.

A launch's own rules know whose fault a wait is, so they are what gives it up: see `launch.gate`. If
the policy is to let it in all the same, they send it through ADMIT once more.

A launch that has passed its checks is held while its refresh waits for pods and targets to come
back: see `refresh_hold`. A departure counts those before it takes any: see `decide.recovery`.
An action never stops a refresh. It objects, and `decide.refresh` rules.

Every function here returns a new action or a decision. The driver stores and performs them.
"""

import zlib
from collections.abc import Callable
from typing import TypeVar

from handover import observe
from handover.decide import recovery, refresh_hold
from handover.decide.departure import cut_off, deregister, drain, marks, targets, termination
from handover.decide.effects import remember
from handover.decide.launch import admission, gate
from handover.decide.launch.admission import Admitting
from handover.decide.refresh_hold import check_first
from handover.decide.timing import Timing
from handover.decide.verdicts import Decision, Finish, Next, Wait, do
from handover.model.action import Action, Outcome, Phase, Transition
from handover.model.action_parts import HookState
from handover.model.clock import Clock
from handover.model.groups import LEAVING, WARMING, Member
from handover.model.notice import Notice
from handover.observe.step import Step
from handover.settings import Settings
from handover.text import LONGEST_STORED, is_news

# Auto Scaling's answers lag, and "No active Lifecycle Action" has been seen for an open one.
MOST_MISSES = 3
MOST_WARNINGS, MOST_UNLISTED_WARNINGS = 50, 1000
DONE_TO_NODE = ("cordoned_at", "surged_at", "volumes", "stopped_daemons", "pods_left_behind")

Facts = TypeVar("Facts")
Stage = Callable[[Step], Decision | None]  # None: ask the next stage


def stage(read: Callable[[Step], Facts], rule: Callable[[Facts, Timing], Decision | None]) -> Stage:
    return lambda step: rule(read(step), step.timing)


KEEP_MARKS = stage(lambda step: marks.Marked(step.node, frozenset(step.tried)), marks.keep)
NOTE_VOLUMES = stage(lambda step: step.node, termination.note_volumes)
ENQUEUE = stage(lambda step: step.node_name, termination.enqueue)
COUNT = stage(observe.recovery.counting, recovery.count)
ADMIT = stage(lambda step: Admitting(step.node, step.balancers()), admission.enter_balancers)
AWAIT_NODE = stage(observe.departure.group_of_node, termination.await_replacement)
DEREGISTER = stage(observe.departure.leaving, deregister.decide)
WATCH_TARGETS = stage(observe.departure.due_readings, targets.watch)
MOVE_PODS = stage(observe.departure.pods_on_node, drain.move_pods)
KEEP_ROLLBACK = stage(observe.refresh.of_last_batch, refresh_hold.keep_rollback_possible)
DETACH = stage(observe.departure.detaching, termination.await_detach)
HOLD = stage(observe.refresh.before_letting_in, refresh_hold.decide)
STAGES: dict[Phase, tuple[Stage, ...]] = {
    Phase.JOIN: (stage(observe.launch.joining, admission.join),),
    Phase.ADMIT: (ADMIT,),
    Phase.HEALTH: (stage(observe.launch.gating, admission.await_targets),),
    Phase.CORDON: (NOTE_VOLUMES, stage(lambda step: step.node, termination.mark_leaving)),
    Phase.REPLACEMENT: (KEEP_MARKS, AWAIT_NODE),
    Phase.DEREGISTER: (KEEP_MARKS, ENQUEUE, COUNT, DEREGISTER),
    Phase.DRAIN: (KEEP_MARKS, ENQUEUE, COUNT, WATCH_TARGETS, NOTE_VOLUMES, MOVE_PODS),
    Phase.VOLUMES: (KEEP_MARKS, NOTE_VOLUMES, KEEP_ROLLBACK, DETACH),
}


# How an action begins.


def begin(notice: Notice, member: Member, sequence: int, now: float) -> Action:
    return Action(
        instance_id=notice.instance_id,
        sequence=sequence,
        transition=notice.transition,
        group=member.group,
        template=member.template,
        started_at=now,
        phase=Phase.JOIN if notice.transition is Transition.LAUNCH else Phase.CORDON,
        phase_started_at=now,
        clock=Clock(started_at=now, runs_until=now),
        hook=HookState(
            wait_state=member.state,
            # Until Auto Scaling shows the hook, a token may be that of the instance's earlier one.
            token=None if member.state == LEAVING else notice.token,
            beat_at=min(now, notice.raised_at or now),
        ),
    ).noting(f"started in {member.state}", now)


def attach(incoming: Action, current: Action) -> Action | None:
    """The open action with `incoming` merged in, or None if that is an action of its own."""
    hook = incoming.hook
    if hook.reclaim_at is not None:
        return current.but(reclaim_at=hook.reclaim_at)
    if incoming.transition is Transition.TERMINATE and not current.has_hook:
        timed = current.but(token=hook.token, heartbeat_seconds=hook.heartbeat_seconds)
        return terminating(timed, hook.wait_state, incoming.started_at)
    return None


def terminating(action: Action, state: str, now: float) -> Action:
    """Auto Scaling has caught up with a departure that began without it."""
    # The hook may have been raised at any time since the last step, if there was one.
    beat_at = max(action.chain.stepped_at, action.started_at)
    moved = action.but(transition=Transition.TERMINATE, wait_state=state, beat_at=beat_at)
    clock = action.clock.restarted(now)
    return moved.but(raised_at=now, clock=clock).noting(f"the instance is now {state}", now)


def inherit_from(incoming: Action, last: Action) -> Action:
    """What the last action did to the node, and has not undone, still holds for the next."""
    if last.transition is Transition.LAUNCH and last.outcome is not Outcome.LAUNCHED:
        incoming = incoming.but(registered=last.launch.registered)
    same_deadline = last.hook.reclaim_at is not None and incoming.started_at < last.hook.reclaim_at
    if same_deadline:
        reclaim_at = incoming.hook.reclaim_at or last.hook.reclaim_at
        incoming = incoming.but(reclaim_at=reclaim_at, deregistrations=last.drain.deregistrations)
    if last.outcome is Outcome.RETAINED and incoming.transition is Transition.TERMINATE:
        # Only a person ends a retained instance, and it would be retained again for ever.
        incoming = incoming.but(forced_at=incoming.started_at, fault=last.fault or last.reason)
    if last.outcome is not Outcome.RETAINED and not incoming.phase.is_launching:
        incoming = incoming.but(cut_offs=last.drain.cut_offs)
    was_cut_short = last.is_open or last.outcome is Outcome.SUPERSEDED
    if (same_deadline or was_cut_short) and not incoming.phase.is_launching:
        incoming = incoming.but(**{field: getattr(last.drain, field) for field in DONE_TO_NODE})
    return incoming


# How it moves from phase to phase.


def decide(step: Step) -> Decision:
    if decision := redirect(step):
        return decision
    decision = ask(step, *STAGES.get(step.action.phase, ()))
    is_launched = isinstance(decision.then, Finish) and decision.then.outcome is Outcome.LAUNCHED
    if is_launched and (hold := HOLD(step)):
        decision = hold.after(*decision.effects)
    if step.action.phase.is_launching and isinstance(decision.then, Wait):
        return admission.keep_from_scale_down(decision, step.node, step.timing)
    return decision


def ask(step: Step, *stages: Stage) -> Decision:
    """Whichever rule removes a pod, that pod leaves its traffic first."""
    if decision := cut_off.carry_on(observe.cut_off.progress(step), step.timing):
        return decision
    decision = next(filter(None, (each(step) for each in stages)), do(then=Next()))
    traffic = observe.cut_off.traffic(step, cut_off.would_stop(decision, step.timing))
    decision = cut_off.before_evictions(decision, traffic, step.settings)
    return cut_off.before_the_end(decision, observe.cut_off.daemons(step, decision), step.timing)


def redirect(step: Step) -> Decision | None:
    action = step.action
    # An older reading has confirmed the hook, and someone else may just have ended it.
    is_decisive = action.phase in (Phase.ADMIT, Phase.HEALTH) or step.is_dead
    if is_decisive and action.has_hook:
        member, state = step.group().member(action.instance_id), action.hook.wait_state
        # A group does not list its warm pool.
        if not (member.state == state if member else state.startswith("Warmed:")):
            return do(then=Wait(action.reason))
    if action.phase.is_launching:
        refresh = step.checks_old_nodes and not action.launch.is_cleared and step.running_refresh()
        if refresh and (check := check_first(observe.refresh.record_of(step, refresh), step.now)):
            return check
        if action.launch.held_since is not None:
            return HOLD(step)
        if action.hook.reclaim_at is not None:
            return gate.withdraw("because Spot is reclaiming the instance", step.timing)
        if action.hook.wait_state == WARMING:
            return do(then=Finish(Outcome.WARMED, "entering the warm pool, not service"))
        stopped = observe.refresh.stopped(step)
        return refresh_hold.withdraw(stopped, step.timing) if stopped else None
    # A Node can join after its instance has begun to leave. It then starts from the top.
    if action.phase is not Phase.CORDON and action.drain.cordoned_at is None and step.node:
        return do(remember(queued_as_hurried=None, is_counted=False), then=Next(Phase.CORDON))
    # A mark had to be set again, so pods or traffic may have come back.
    was_cordoned_again = (action.drain.cordoned_at or 0) > action.phase_started_at
    was_marked_again = was_cordoned_again or not action.drain.targets_drained
    if action.phase is Phase.VOLUMES and was_marked_again and step.node:
        return do(remember(pods_left_behind=None), then=Next(Phase.DRAIN))
    if action.phase is Phase.DRAIN and step.is_dead:
        return do(then=Next())
    return None


# What it notes on the way.


def leased(timing: Timing, until: float) -> Action:
    """A clock that has not stopped runs on while the step works."""
    action, clock, now = timing.action, timing.action.clock, timing.now
    if timing.is_step_lost:
        clock = clock.unwatched(action.chain.due_at, now)
    clock = clock if clock.lost(now) else clock.wound(now, until)
    return action.but(clock=clock, leased_until=until)


def warned(action: Action, text: str, now: float) -> Action | None:
    """None if it has warned of this before."""
    checksum, unlisted = zlib.crc32(text.encode()), action.unlisted_warnings
    if text in action.warnings or checksum in unlisted or len(unlisted) >= MOST_UNLISTED_WARNINGS:
        return None
    size = len("".join(action.warnings).encode())
    if len(action.warnings) < MOST_WARNINGS and size < 2 * LONGEST_STORED:
        action = action.but(warnings=(*action.warnings, text))
    else:
        action = action.but(unlisted_warnings=(*unlisted, checksum))
    return action.noting(f"warning: {text}", now)


def waiting(action: Action, wait: Wait, now: float) -> Action:
    if is_news(wait.reason, action.reason):
        action = action.but(reason=wait.reason).noting(wait.reason, now)
    elif wait.reason != action.reason:
        action = action.but(reason=wait.reason, shrunk_at=now)
    clock = action.clock
    if not wait.stops_clock:
        return action.but(clock=clock.wound(now, now).stalled(wait.stall, now, wait.moved_at))
    # One error, or a rate limit, does not make a drain forget for how long it has been blocked.
    is_blip = not (wait.stall and clock.lost(now))
    if not (clock.stall and is_blip and not clock.stall.kind.is_outage):
        clock = clock.stalled(wait.stall, now)
    return action.but(clock=clock.stopped(now))


def paused(action: Action, wait: Wait, seconds: int, settings: Settings, now: float) -> Action:
    """The new ticket makes every earlier message of the chain lapse."""
    if not wait.stops_clock:
        overdue_at = now + seconds + settings.durations.until_lost
        action = action.but(clock=action.clock.wound(now, overdue_at))
    ticket = action.chain.ticket + 1
    return action.but(ticket=ticket, stepped_at=now, due_at=now + seconds, leased_until=0)


# How it ends.


def without_hook(action: Action, member: Member | None) -> tuple[Action, Wait | Finish]:
    """Auto Scaling says that the hook is not open. That is believed only in the end."""
    if action.outcome is Outcome.RETAINED:
        return _after_abandoning(action, member)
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


def _after_abandoning(action: Action, member: Member | None) -> tuple[Action, Wait | Finish]:
    """The group's policy decides what becomes of the instance, and may have changed."""
    if member and member.state.endswith(":Retained"):
        return action, Finish(Outcome.RETAINED, action.reason)
    if member and member.state.endswith((":Wait", ":Proceed")):
        return action.but(misses=1), Wait(action.reason)
    lost = f"lost, since Auto Scaling did not retain it: {action.reason}"
    return action, Finish(Outcome.FORCED, lost)


def ended(action: Action, finish: Finish, now: float) -> Action:
    done = action.but(phase=Phase.DONE, phase_started_at=now, ended_at=now, leased_until=0)
    done = done.but(outcome=finish.outcome, reason=finish.reason)
    return done.noting(f"{finish.outcome}: {finish.reason}", now)
