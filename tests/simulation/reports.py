"""Promise 12: the outcome that an action records is what happened in the world."""

import re

from handover.model.action import Outcome
from handover.names import LAUNCH_HOOK, TERMINATE_HOOK
from tests.simulation.endings import Completion

# These outcomes say that Handover ended the hook, and with which result.
RESULTS = {
    Outcome.LAUNCHED: "CONTINUE",
    Outcome.WARMED: "CONTINUE",
    Outcome.UNVERIFIED: "CONTINUE",
    Outcome.DRAINED: "CONTINUE",
    Outcome.FORCED: "CONTINUE",
    Outcome.ABANDONED: "ABANDON",
    Outcome.RECLAIMED: "ABANDON",
    Outcome.RETAINED: "ABANDON",
}
HOOKS = {"launch": LAUNCH_HOOK, "terminate": TERMINATE_HOOK}
CLAIMS_A_DRAIN = re.compile(r"^drained|have left")


class Reports:
    def __init__(self, world, endings):
        self.world, self._endings = world, endings

    def untruths(self, action):
        """Of an action that has just been stored as done."""
        if action.instance_id in self.world.autoscaling.group_of:
            for fact in self._contradictions(action):
                yield f"{action.instance_id} is recorded as {action.outcome}, but {fact}"

    def _contradictions(self, action):
        world, outcome, hook = self.world, action.outcome, self._hook_of(action)
        completion = hook and self._endings.completions.get(hook.token)
        if outcome in (Outcome.DRAINED, Outcome.FORCED) and self._could_not_end(action, hook):
            completion = Completion(self._endings.last_seen(action.instance_id), None)
        elif outcome in RESULTS:
            if not completion:
                yield "Handover did not end its hook"
                return
            if hook.result != RESULTS[outcome] and not self._was_not_retained(action, hook):
                yield f"its hook ended with {hook.result}"
        if outcome is Outcome.LAUNCHED and completion.lack:
            yield f"it was let in before {completion.lack}"
        elif outcome is Outcome.DRAINED:
            yield from self._against_a_drain(action, completion.remains)
        elif outcome is Outcome.RETAINED and not self._is_retained(action.instance_id, hook):
            yield "Auto Scaling did not retain it"
        elif outcome is Outcome.INTERRUPTED:
            yield from self._against_a_spot_drain(action)
        elif outcome is Outcome.TAKEN and hook and not hook.result:
            if action.group in world.autoscaling.groups:
                yield "its hook is open"
        elif outcome is Outcome.TAKEN and completion:
            yield "Handover ended its hook"

    def _is_retained(self, instance_id, hook):
        """Auto Scaling has retained it since the hook ended."""
        world = self.world
        return any(
            moved == instance_id and at >= hook.ended_at and state.endswith(":Retained")
            for at, moved, state in world.autoscaling.history
        )

    def _was_not_retained(self, action, hook):
        """The hook was abandoned to keep the instance, and the group's policy terminated it."""
        return action.outcome is Outcome.FORCED and not self._is_retained(action.instance_id, hook)

    def _could_not_end(self, action, hook):
        """Termination hooks are best effort, and one times out while Auto Scaling takes no calls.

        What counts then is the node when it stopped.
        """
        if hook:
            return hook.timed_out and self.world.promises.trouble.explains_timeout(hook)
        member = self.world.member(action.instance_id)
        return not member or member.state.endswith(":Proceed")

    def _against_a_drain(self, action, remains):
        death = self._endings.deaths.get(action.instance_id)
        if self._endings.deleted_at.get(action.instance_id, 0) >= action.started_at:
            yield "a pod was deleted by force"
        if death and death.at <= remains.at:
            if death.at > action.started_at and death.pods:
                yield "it died with pods on it"
            if remains.registered:
                yield f"it was still registered with {remains.registered[0]}"
            return
        if remains.pods:
            yield f"pod {remains.pods[0]} was still there"
        if remains.targets:
            yield f"{remains.targets[0]} could still reach it"

    def _against_a_spot_drain(self, action):
        remains = self._endings.last_seen(action.instance_id)
        if self.world.ec2.instances[action.instance_id].marked_at is None:
            yield "Spot gave no warning"
        if CLAIMS_A_DRAIN.search(action.reason):
            if remains.unwarned:
                yield f"it says {action.reason!r} and {remains.unwarned[0]} was never stopped"
            if remains.registered:
                yield f"it says {action.reason!r} and it never left {remains.registered[0]}"

    def _hook_of(self, action):
        """An action that began on sight, or by the sweep, has no token."""
        hooks = [h for h in self.world.autoscaling.actions if h.instance_id == action.instance_id]
        if named := [hook for hook in hooks if hook.token == action.hook.token]:
            return named[0]
        ours = [hook for hook in hooks if hook.hook.name == HOOKS.get(action.transition)]
        # It is the first that had not ended when the action began, allowing for a late reading.
        open_then = [hook for hook in ours if not hook.result or hook.ended_at >= action.started_at]
        return open_then[0] if open_then else next(reversed(ours), None)
