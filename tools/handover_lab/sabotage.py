"""Removes one of Handover's mechanisms, to show that a scenario depends on it.

The product has no switch for any of this. The lab patches it from outside, in the worker's process.
"""

from typing import Any
from unittest import mock

from handover import names, sweep
from handover.aws.autoscaling import AutoScaling
from handover.decide import refresh_hold, timing
from handover.decide.departure import (
    cut_off,
    deregister,
    drain,
    evictions,
    marks,
    pods,
    replacement,
    surge,
)
from handover.decide.departure.leaving import TargetContext
from handover.decide.effects import Evict
from handover.decide.groups import overrides
from handover.decide.launch import fitness, gate, health
from handover.decide.timing import Timing
from handover.inbox import verify
from handover.model import placement
from handover.model.action import Action
from handover.model.drain_queue import Ahead, ahead_of
from handover.model.objects import Pod
from handover.observe import launch, step
from handover.store import State


def _nothing_drains(*arguments: Any, plan: Any = deregister._plan) -> Any:
    planned, ours = plan(*arguments)
    return tuple(departure.but(drained=True) for departure in planned), ours


def _without_addresses(*arguments: Any, is_last: Any = replacement.is_last) -> Any:
    return is_last(*arguments[:3], ())


def _only_our_gates(balancer: Any, *arguments: Any, gates: Any = health._gates) -> Any:
    return balancer.is_ours and gates(balancer, *arguments)


def _only_targets_ahead(*arguments: Any) -> Ahead:
    return Ahead(instances=ahead_of(*arguments).instances)


def _without_overtime(at: Timing, final_limit: Any = Timing.final_limit) -> Any:
    """A forced drain loses the hour that it has after its deadline."""
    return final_limit.fget(at) - 3600


MECHANISMS: dict[str, list[tuple[object, str, object]]] = {
    "local-order": [(pods, "takes_local_traffic", lambda *_: False)],
    "eviction": [(evictions, "judge", lambda *_: ())],
    "drain-wait": [(deregister, "_plan", _nothing_drains)],
    "readiness": [(fitness, "unreadiness", lambda *_: None)],
    "health-gate": [(health, "_gates", lambda *_: False)],
    "controller-gate": [(health, "_gates", _only_our_gates)],
    "daemon-gate": [(fitness, "is_lagging", lambda *_: False)],
    "startup-taints": [
        (placement, "is_startup_taint", lambda *_: False),
        (launch, "refused_by", lambda *_: ()),
    ],
    "pod-claims": [(step, "ahead_of", _only_targets_ahead)],
    "critical-last": [(Pod, "is_critical", False)],
    "last-target": [(TargetContext, "is_last", False)],
    "zone-floor": [(TargetContext, "is_last_in_zone", False)],
    "local-budget": [(deregister, "keep_budget", lambda *_: None)],
    "last-pod": [(replacement, "is_last", lambda *_: False)],
    "shared-fault": [(health, "_blame", lambda _: (gate.Weight.UNFIT, ""))],
    "reservation": [(step.Step, "drain_queue", lambda *_: [])],
    "surge": [(surge, "is_needed", lambda *_: False)],
    "address-health": [(replacement, "is_last", _without_addresses)],
    "address-deregistration": [(cut_off, "is_behind", lambda *_: False)],
    "cut-off": [(cut_off, "ENDPOINT_SECONDS", 0)],
    "budget-claims": [(State, "reserve_disruption", lambda *_: True)],
    "daemon-address": [(cut_off, "before_the_end", lambda decision, *_: decision)],
    "replacement-wait": [(Action, "gives_up_place", False)],
    "budgets": [(drain, "removal", lambda pod, *_: Evict(pod, grace_seconds=30))],
    "scale-down-disabled": [(marks, "_disabling_scale_down", lambda _: {})],
    "sweep": [(sweep.Sweep, "run", lambda *_: [])],
    "own-marks": [(names, "FOREIGN_CORDON", names.OUR_CORDON)],
    "standby": [(replacement, "_starts_by", lambda _, case: case.timing.now + 1)],
    "recovery": [
        (State, "save_recovery", lambda _, recovery: recovery),
        (refresh_hold, "decide", lambda *_: None),
    ],
    "placement": [(launch, "refused_by", lambda *_: ())],
    "lasting-trouble": [(Timing, "is_blocked", lambda *_: True)],
    "overtime": [(Timing, "final_limit", property(_without_overtime))],
    "spot-budgets": [(timing, "STOPPING_SECONDS", 119)],
    "group-tags": [(overrides, "of", lambda *_: overrides.Overrides())],
    "state-check": [
        (verify, "mismatch", lambda *_: None),
        (AutoScaling, "heartbeat", lambda *_: True),
    ],
}


class removing:
    """A context manager; or call `start` to keep the mechanism out for good."""

    def __init__(self, mechanism: str) -> None:
        self._patches = [mock.patch.object(*patch) for patch in MECHANISMS[mechanism]]

    def start(self) -> None:
        for patch in self._patches:
            patch.start()

    __enter__ = start

    def __exit__(self, *_: object) -> None:
        for patch in self._patches:
            patch.stop()
