"""Carries out a decision's effects, in order. Every write that a phase makes is in this file."""

import logging
from contextlib import suppress

from handover.decide import departures, pods
from handover.decide.verdicts import (
    Delete,
    Deregister,
    Effect,
    Evict,
    PatchNode,
    Register,
    Remember,
    Reserve,
    StopRefresh,
    Surge,
    Warn,
)
from handover.errors import Unavailable
from handover.model.action import Action, Transition
from handover.phases.step import Step
from handover.services import Services
from handover.telemetry import Metric
from handover.text import printable

MOST_WARNINGS = 50


class OutOfTime(Exception):
    """The invocation is nearly over. What is left goes to the next step."""


def perform(step: Step, effects: tuple[Effect, ...]) -> None:
    unsaved = False
    late_rounds = step.action.late_rounds
    for effect in effects:
        if isinstance(effect, Remember):
            step.action = step.action.but(**effect.changes)
            unsaved = True
            continue
        if step.now > step.stop_by and not isinstance(effect, Reserve | Warn | StopRefresh):
            raise OutOfTime
        if unsaved:
            step.action, unsaved = step.services.state.save(step.action), False
        _perform(step, effect)
        if isinstance(effect, Evict | Delete) and _chased(step, effect):
            step.action = step.action.but(late_rounds=late_rounds + 1)


def _chased(step: Step, effect: Evict | Delete) -> bool:
    return effect.pod.uid not in step.refusals and pods.arrived_late(effect.pod, step.action)


def _perform(step: Step, effect: Effect) -> None:
    services, instance_id = step.services, step.action.instance_id
    match effect:
        case Reserve(reservations):
            services.state.reserve(reservations)
            return
        case Warn(text):
            warn(step, text)
            return
        case PatchNode(node, patch):
            step.forget_reads()
            services.cluster.patch("nodes", node, patch)
        case Register(balancer):
            services.balancers.adapter(balancer.id).register(balancer.id, instance_id)
        case Deregister(balancer_id, ports):
            services.balancers.adapter(balancer_id).deregister(balancer_id, instance_id, ports)
            _note_deregistration(step, balancer_id)
        case Evict(pod) | Delete(pod):
            step.forget_pods()
            cluster = services.cluster
            if isinstance(effect, Delete):
                refusal = cluster.delete(pod, effect.grace_seconds)
            else:
                refusal = cluster.evict(pod)
            if refusal:
                step.refusals[pod.uid] = refusal
                return
        case Surge(pod):
            step.forget_pods()
            services.cluster.surge(pod)
        case StopRefresh(why, last_try):
            services.telemetry.measure(Metric.BLOCKED_DRAIN)
            stop_refresh(services, step.action, why, last_try=last_try)
            return
    log(services, step.action, logging.INFO, f"done: {effect}")


def _note_deregistration(step: Step, balancer_id: str) -> None:
    # Timed after the call, since throttling can make the call itself take seconds.
    stamped = tuple(
        departures.after_deregistering(found, step.now) if found.balancer == balancer_id else found
        for found in step.action.departures
    )
    step.action = step.action.but(departures=stamped)


def stop_refresh(services: Services, action: Action, why: str, *, last_try: bool = False) -> None:
    # Bad launches raise the rollback alarm, and cancelling would forestall the rollback.
    alarm = services.wiring.rollback_alarm if action.transition is Transition.LAUNCH else None
    try:
        wanted = services.settings.stop_refresh_on_failure
        stopped = wanted and services.autoscaling.stop_refresh(
            action.group, unless_rolled_back_by=alarm
        )
    except Unavailable as error:
        if not (last_try or error.code.startswith("AccessDenied")):
            raise
        log(services, action, logging.ERROR, f"cannot stop the instance refresh: {error}")
        return
    if stopped:
        services.telemetry.measure(Metric.REFRESH_STOPPED)
        log(services, action, logging.WARNING, f"stopped the instance refresh: {why}")


def warn(step: Step, text: str) -> None:
    """Once per action, however many steps decide it."""
    text = printable(text, 500)
    if text not in step.action.warnings:
        warnings = (*step.action.warnings, text)[-MOST_WARNINGS:]
        step.action = step.action.but(warnings=warnings).noting(f"warning: {text}", step.now)
        log(step.services, step.action, logging.WARNING, text)
        record_event(step, text, warning=True)


def record_event(step: Step, text: str, *, warning: bool = False) -> None:
    """Best effort: an Event is never worth a failed step, nor a wait for a cluster that is down."""
    action = step.action
    if action.node and action.cluster_down_since is None:
        with suppress(Unavailable):
            reason = f"Handover{action.phase.capitalize()}"
            step.services.cluster.record_event(action.node, reason, text, warning, step.now)


def log(services: Services, action: Action, level: int, text: str, **more: object) -> None:
    services.telemetry.log(
        level, text, instance_id=action.instance_id, group=action.group,
        transition=action.transition, phase=action.phase, node=action.node, **more,
    )  # fmt: skip
