"""What holds for every action that Handover stores."""

from handover.model.action import (
    TIMELINE_HEAD,
    TIMELINE_TAIL,
    Action,
    Outcome,
    Phase,
    Transition,
)

OF_A_LAUNCH = {
    Outcome.LAUNCHED, Outcome.WARMED, Outcome.UNVERIFIED, Outcome.ABANDONED, Outcome.RECLAIMED,
}  # fmt: skip
OF_A_DEPARTURE = {Outcome.DRAINED, Outcome.FORCED, Outcome.RETAINED, Outcome.INTERRUPTED}
LET_IN = {Outcome.LAUNCHED, Outcome.WARMED, Outcome.UNVERIFIED}
# Only these moments may lie ahead.
FUTURE = ("due_at", "reclaim_at")


def _is_launch(action):
    return action.transition is Transition.LAUNCH


INVARIANTS = {
    "an action that is done has an outcome": lambda a: a.is_open or a.outcome,
    "it has an end time exactly when it is done": lambda a: a.is_open == (a.ended_at is None),
    "it does not end before it starts": lambda a: a.is_open or (a.ended_at or 0) >= a.started_at,
    "an action that is done has no lease": lambda a: a.is_open or not a.chain.leased_until,
    "an open action is listed": lambda a: a.chain.is_listed or not a.is_open,
    "it has a reason": lambda a: a.reason,
    "only a launch is in a launching phase": lambda a: _is_launch(a) or not a.phase.is_launching,
    "it is never forced while launching": lambda a: not (a.phase.is_launching and a.is_forced),
    "it leaves no balancer while launching": lambda a: (
        not (a.phase.is_launching and a.drain.deregistrations)
    ),
    "only a launch is held or given up": (
        lambda a: _is_launch(a) or (a.launch.held_since, a.launch.gave_up_at) == (None, None)
    ),
    "a launch leaves only once it is given up": (
        lambda a: (
            not _is_launch(a)
            or a.phase.is_launching
            or a.phase is Phase.DONE
            or a.launch.gave_up_at
        )
    ),
    "a launch that was given up is not let in": (
        lambda a: a.launch.gave_up_at is None or a.outcome not in LET_IN
    ),
    "its outcome suits its transition": (
        lambda a: a.outcome not in (OF_A_DEPARTURE if _is_launch(a) else OF_A_LAUNCH)
    ),
    "a forced action is not Drained": lambda a: not (a.is_forced and a.outcome is Outcome.DRAINED),
    "a forced action says what it waited for": lambda a: a.fault or not a.is_forced,
    "a Spot drain has a time of reclaim": (
        lambda a: a.hook.reclaim_at or a.transition is not Transition.INTERRUPT
    ),
    "it leaves each balancer once": (
        lambda a: (
            len({departure.balancer for departure in a.drain.deregistrations})
            == len(a.drain.deregistrations)
        )
    ),
    "no warning is repeated": lambda a: len(set(a.warnings)) == len(a.warnings),
    "its timeline is bounded": lambda a: len(a.timeline) <= TIMELINE_HEAD + TIMELINE_TAIL,
}


def action_in(item):
    """The action that a table item holds, if it holds one."""
    is_action = item["pk"]["S"].startswith("i-") and item["sk"]["S"].isdigit()
    return Action.model_validate_json(item["body"]["S"]) if is_action else None


def check(action, now):
    broken = [text for text, holds in INVARIANTS.items() if not holds(action)]
    moments = {k: v for k, v in action.flattened().items() if k.endswith(("_at", "_since"))}
    broken += [
        f"{name} is not in the future"
        for name, moment in moments.items()
        if name not in FUTURE and moment > now
    ]
    assert not broken, f"invariant: {broken[0]}, but not for {action.instance_id} in {action.phase}"
