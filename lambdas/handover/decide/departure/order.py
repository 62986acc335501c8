"""The order in which a node's pods leave: the lowest number first."""

import math
import reprlib
from contextlib import suppress

from handover import names
from handover.model.action import Action
from handover.model.objects import Pod

ORDINARY, SYSTEM_CRITICAL, AFTER_ALL_OTHERS = 0, 1000, math.inf
DAEMON_EVICTION_ANNOTATION = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"


def of(pod: Pod) -> float:
    if (number := chosen(pod)) is not None:
        return number
    return SYSTEM_CRITICAL if pod.is_critical else ORDINARY


def chosen(pod: Pod) -> float | None:
    """The number that the pod's own annotations ask for, if any."""
    with suppress(KeyError, ValueError):
        return int(pod.annotations[names.DRAIN_ORDER_ANNOTATION])
    asks_to_stop = pod.says(DAEMON_EVICTION_ANNOTATION) == "true"
    return AFTER_ALL_OTHERS if pod.is_daemon and asks_to_stop else None


def mistake(pod: Pod) -> str | None:
    text = pod.annotations.get(names.DRAIN_ORDER_ANNOTATION, "0")
    with suppress(ValueError):
        int(text)
        return None
    what = f"{names.DRAIN_ORDER_ANNOTATION} is {reprlib.repr(text)}, not an integer"
    return f"pod {pod} keeps its usual place in the drain order: {what}"


def takes_part(pod: Pod, action: Action) -> bool:
    """A DaemonSet replaces its pod at once, even on a cordoned node, so only one is stopped."""
    if pod.is_daemon and chosen(pod) is not None:
        return action.drain.stopped_daemons.get(daemon_set_of(pod), pod.uid) == pod.uid
    return not pod.stays_with_node


def daemon_set_of(pod: Pod) -> str:
    assert pod.controller
    return f"{pod.namespace}/{pod.controller.name}"
