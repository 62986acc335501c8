"""Removes one of Handover's mechanisms, to show that a scenario depends on it.

The product has no switch for any of this. The lab patches it from outside, in the worker's process.
"""

from dataclasses import replace
from typing import Any
from unittest import mock

from handover import delivery, names, notices, state, sweep
from handover.decide import deregister, drain, launch, pods, readiness, termination
from handover.decide.verdicts import Delete, Next, do
from handover.model.objects import Pod
from handover.model.reservations import Reservations


def _nothing_drains(*arguments: Any, plan: Any = deregister._plan_departures) -> Any:
    planned, ours = plan(*arguments)
    return tuple(departure.but(drained=True) for departure in planned), ours


def _without_addresses(*arguments: Any, is_last: Any = drain._is_last) -> Any:
    return is_last(*arguments[:3], ())


def _no_pods(*arguments: Any, sort: Any = pods.sort) -> Any:
    return replace(sort(*arguments), due=(), later=(), stopping=())


def _only_our_gates(balancer: Any, *arguments: Any, gates: Any = launch._gates) -> Any:
    return balancer.is_ours and gates(balancer, *arguments)


MECHANISMS: dict[str, list[tuple[object, str, object]]] = {
    "local-order": [(pods, "takes_local_traffic", lambda *_: False)],
    "eviction": [(pods, "sort", _no_pods)],
    "drain-wait": [(deregister, "_plan_departures", _nothing_drains)],
    "readiness": [(readiness, "unreadiness", lambda *_: None)],
    "health-gate": [(launch, "_gates", lambda *_: False)],
    "controller-gate": [(launch, "_gates", _only_our_gates)],
    "daemon-gate": [(readiness, "is_lagging", lambda *_: False)],
    "startup-taints": [(readiness, "is_startup_taint", lambda *_: False)],
    "pod-claims": [(Reservations, "pods_of_others", lambda *_: set())],
    "critical-last": [(Pod, "is_critical", False)],
    "last-target": [(deregister, "_is_last", lambda *_: False)],
    "last-pod": [(drain, "_is_last", lambda *_: False)],
    "reservation": [(state.State, "reserve", lambda *_: None)],
    "surge": [(termination, "asks_for_surge", lambda *_: False)],
    "address-health": [(drain, "_is_last", _without_addresses)],
    "replacement-wait": [(termination, "await_replacement", lambda *_: do(then=Next()))],
    "budgets": [(drain, "_remove", lambda pod, *_: Delete(pod, 30))],
    "sweep": [(sweep.Sweep, "run", lambda *_: [])],
    "own-marks": [(names, "FOREIGN_CORDON", names.OUR_CORDON)],
    "state-check": [
        (notices, "mismatch", lambda *_: None),
        (delivery.Delivery, "heartbeat", lambda *_: True),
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
