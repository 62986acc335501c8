"""Whether a workload's last Ready pod waits for a sibling. The count before is the evidence.

A workload that is short of the Ready pods that it had has shown that it can run more, so its last
pod stays. So does one whose sibling cannot start. Any other may never run more, as with a standby,
so its last pod waits only for a while.
"""

from collections.abc import Iterable
from enum import IntEnum

from handover.decide import deadlines, durations
from handover.decide.departure import pods
from handover.model.action import Action
from handover.model.objects import Pod
from handover.model.selectors import Selector
from handover.model.workloads import Shortfall
from handover.settings import Settings


class Prospect(IntEnum):
    """How likely an unready sibling is to serve while the last pod stays."""

    NONE = 0
    POSSIBLE = 1  # the wait ends by itself
    EXPECTED = 2  # a wait that lasts is a blocked drain


def prospect(
    sibling: Pod, last: Pod, shortfall: Shortfall, action: Action, settings: Settings, now: float
) -> Prospect:
    if sibling.is_starting(now):
        return Prospect.POSSIBLE
    if _is_kept_out(sibling, last, shortfall):
        awaited_until = sibling.created_at + durations.for_controller(settings)
    elif shortfall.is_short or (shortfall.is_kept and _cannot_start(sibling, last, settings, now)):
        return Prospect.EXPECTED
    else:
        awaited_until = deadlines.timed_from(action, now) + durations.for_replacement(settings)
        # A sibling that keeps failing gives no hope that the last pod's replacement would start.
        if not sibling.has_failed_since(now - durations.for_replacement(settings)):
            to_start = min(settings.recovery_timeout_seconds, durations.for_replacement(settings))
            awaited_until = min(awaited_until, sibling.unready_since + to_start)
    return Prospect.POSSIBLE if now < awaited_until else Prospect.NONE


def may_get_a_node(
    siblings: Iterable[Pod], shortfall: Shortfall, action: Action, settings: Settings, now: float
) -> bool:
    """No node that suits them is in sight, but a Pending pod can make an autoscaler bring one."""
    if shortfall.is_short and shortfall.in_refresh:
        return True  # a rollback would
    pending_since = min((pod.created_at for pod in siblings if not pod.spec.node_name), default=now)
    is_recent = now < pending_since + durations.for_autoscaler(settings)
    return is_recent and pods.is_early(action, settings, now)


def _cannot_start(sibling: Pod, last: Pod, settings: Settings, now: float) -> bool:
    """Nor could the last pod's replacement, unless it would be of another revision."""
    is_failing = sibling.has_failed_since(now - durations.for_replacement(settings))
    return sibling.revision == last.revision and (is_failing or bool(sibling.scheduler_refusal))


def _is_kept_out(sibling: Pod, last: Pod, shortfall: Shortfall) -> bool:
    """Whether the sibling has to run beside the last pod, which is on a cordoned node."""
    if sibling.spec.node_name:
        return sibling.phase == "Pending" and bool(shortfall.exclusive_claims & {*sibling.claims})
    selectors = (Selector.model_validate(t.get("labelSelector") or {}) for t in sibling.affinities)
    is_drawn_to_it = any(selector.matches(last.labels) for selector in selectors)
    return is_drawn_to_it and "pod affinity" in sibling.scheduler_refusal
