"""When things are due: an action's alarm, its deadline, and AWS's limit.

The first two are read off its clock, so they move while Handover cannot act. AWS's limit does not.
It is the end of the hook, or a Spot reclaim.
"""

import math
from dataclasses import dataclass

from handover.decide.verdicts import Wait, WaitKind
from handover.durations import LONGEST_PAUSE_SECONDS, Durations
from handover.model.action import Action, Phase
from handover.model.clock import StallKind
from handover.settings import AWS_HOOK_LIMIT_SECONDS, OVERTIME_SECONDS, Settings

WITHDRAWAL_SECONDS = 300
# The last seconds before AWS's limit go to stopping whatever is still there.
STOPPING_SECONDS = 45
HARD_MARGIN_SECONDS = 5
# The last call comes this share of a limit before it, and half an hour at most.
LAST_CALL_SHARE, LAST_CALL_SECONDS = 1 / 6, 1800
LONGEST_DEREGISTRATION_SECONDS = 3600
# AWS ends a hook after this many heartbeat timeouts.
MOST_HEARTBEATS = 100
# Two heartbeats in a row can fail before the hook times out.
HEARTBEATS_PER_TIMEOUT = 3


@dataclass(frozen=True)
class Timing:
    """An action at one moment, under its group's settings. Every rule judges by this."""

    action: Action
    settings: Settings
    now: float

    @property
    def durations(self) -> Durations:
        return self.settings.durations

    def by_the_wall(self) -> "Timing":
        """As if its clock had not stopped, for what has to happen in the middle of an outage."""
        clock = self.action.clock.but(runs_until=None)
        return Timing(self.action.but(clock=clock), self.settings, self.now)

    def during(self, wait: Wait) -> "Timing":
        """An outage stops the clock, and people have to hear of it all the same."""
        return self.by_the_wall() if wait.kind is WaitKind.OUTAGE else self

    def stalled_for(self, kind: StallKind | None) -> float:
        return self.action.clock.stalled_for(kind, self.now)

    def waited(self, *, is_blocked: bool) -> float:
        in_phase = self.now - self.action.phase_started_at
        return self.stalled_for(StallKind.BLOCKED) if is_blocked else in_phase

    @property
    def timed_from(self) -> float:
        return self.action.clock.timed_from(self.now) + self._until_hook

    @property
    def _until_hook(self) -> float:
        """The drain timeout runs from the hook, even if the drain began before it."""
        return LONGEST_DEREGISTRATION_SECONDS if self.action.awaits_hook else 0

    @property
    def patience(self) -> float:
        """The end of the wait for a node or a pod that may never come."""
        return self.timed_from + self.durations.for_replacement

    @property
    def is_early(self) -> bool:
        return self.now < self.patience

    @property
    def half_time(self) -> float:
        return min(self.timed_from + self.durations.until_drain_alarm, self.deadline)

    @property
    def deadline(self) -> float:
        action, settings, due = self.action, self.settings, self.timed_from
        if action.launch.held_since is not None:
            due = math.inf
        elif action.phase.is_launching:
            due += settings.launch_timeout_seconds
            if action.phase is Phase.HEALTH:
                # A node that was admitted late still gets its checks.
                due = max(due, action.phase_started_at + self.durations.for_health_check)
        elif (gave_up_at := action.launch.gave_up_at) and not action.launch.is_surplus:
            # Node-local pods cannot start to leave before the targets have drained.
            drained = (each.asked_at + each.seconds for each in action.drain.deregistrations)
            due += max([gave_up_at, *drained]) - gave_up_at
            due += min(WITHDRAWAL_SECONDS, settings.launch_timeout_seconds)
        else:
            due += settings.drain_timeout_seconds
        return min(due, self.last_call)

    @property
    def is_overdue(self) -> bool:
        return self.now >= self.deadline

    def before_hook_ends(self, share: float) -> float:
        """AWS ends a hook whatever its heartbeats. The share is of the last call's notice."""
        hook = self.action.hook
        seconds = min(AWS_HOOK_LIMIT_SECONDS, MOST_HEARTBEATS * hook.heartbeat_seconds)
        ends_at = (hook.raised_at or self.action.started_at) + self._until_hook + seconds
        return ends_at - share * min(LAST_CALL_SECONDS, seconds * LAST_CALL_SHARE)

    @property
    def outlasting_any_hook(self) -> float:
        """An expiry for items that must outlast the drain, however far its deadline moves."""
        return self.action.started_at + LONGEST_DEREGISTRATION_SECONDS + AWS_HOOK_LIMIT_SECONDS

    @property
    def last_call(self) -> float:
        """AWS's limit is so near that nothing can be waited for any more."""
        action, stall = self.action, self.action.clock.stall
        calls = [self.before_hook_ends(1), (action.hook.reclaim_at or math.inf) - STOPPING_SECONDS]
        # The sweep's heartbeats are not stored, so an old one says nothing unless AWS is down.
        if stall and stall.kind is StallKind.AWS_DOWN and action.is_planned:
            calls.append(self.unheard_for(1 - LAST_CALL_SHARE))
        return min(calls)

    def unheard_for(self, share: float) -> float:
        """When this share of the hook's heartbeat timeout will have passed with no heartbeat."""
        hook = self.action.hook
        return hook.beat_at + share * hook.heartbeat_seconds if self.action.has_hook else math.inf

    @property
    def needs_heartbeat(self) -> bool:
        return self.now >= self.unheard_for(1 / HEARTBEATS_PER_TIMEOUT)

    @property
    def is_step_lost(self) -> bool:
        """A step should have ended by now, so a message was lost or a worker died."""
        due_at = max(self.action.chain.due_at, self.action.started_at)
        return self.now > due_at + self.durations.until_lost

    @property
    def final_limit(self) -> float:
        """The hook ends then, drained or not."""
        overtime = self.timed_from + OVERTIME_SECONDS if self.action.is_forced else math.inf
        reclaim = (self.action.hook.reclaim_at or math.inf) - HARD_MARGIN_SECONDS
        return min(self.before_hook_ends(1 / 3), overtime, reclaim)

    @property
    def last_seconds(self) -> float:
        """From then on every pod has to be stopping, in whatever order."""
        return self.final_limit - (STOPPING_SECONDS - HARD_MARGIN_SECONDS)

    @property
    def is_out_of_time(self) -> bool:
        return self.action.is_forced and self.now >= self.last_seconds

    @property
    def stranded_limit(self) -> float:
        """Until then an autoscaler may bring a node for pods that have none to go to."""
        lasted = self.stalled_for(StallKind.STRANDED)
        return self.now - lasted + self.durations.for_autoscaler if lasted else math.inf

    @property
    def may_sound_alarm(self) -> bool:
        return self.action.is_routine and not self.action.alarmed and self.now >= self.half_time

    def is_blocked(self, wait: Wait) -> bool:
        """Whether the wait is stuck. A single error does not count, nor does a queue that moves."""
        stuck_for = min(self.stalled_for(wait.stall), self.now - wait.moved_at)
        return wait.blocked and stuck_for >= self.durations.until_blocked

    def has_lasted(self, outage: StallKind | None) -> bool:
        """One failed call is no outage."""
        return self.stalled_for(outage) >= self.durations.until_outage

    @property
    def goes_on_without_cluster(self) -> bool:
        return self.action.is_forced and self.has_lasted(StallKind.CLUSTER_DOWN)

    @property
    def next_limit(self) -> float:
        limits = [self.half_time, self.deadline, self.last_seconds, self.final_limit]
        limits += [self.stranded_limit, *(each.due_at for each in self.action.drain.cut_offs)]
        return min((limit for limit in limits if limit > self.now), default=math.inf)

    def pause(self, wait: Wait, jitter: float) -> int:
        action, backoff = self.action, self.durations.backoff
        if wait.until is not None:
            seconds = wait.until - self.now
        elif wait.blocked and not action.is_hurried:
            seconds = round(backoff(self.stalled_for(wait.stall)) * jitter)
        elif action.phase is Phase.DEREGISTER and not (action.is_hurried or wait.is_undecided):
            seconds = backoff(self.now - action.phase_started_at)
        else:
            seconds = self.settings.poll_seconds
        seconds = math.ceil(min(seconds, self.by_the_wall().next_limit - self.now))
        between_heartbeats = action.hook.heartbeat_seconds // HEARTBEATS_PER_TIMEOUT
        return max(1, min(seconds, LONGEST_PAUSE_SECONDS, between_heartbeats))
