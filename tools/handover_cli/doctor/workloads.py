"""Checks of the workloads that a refresh would evict, and of their budgets."""

import math
from collections.abc import Iterator

from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Budget, Survey

SYSTEM_NAMESPACE = "kube-system"


def impossible_budgets(survey: Survey) -> Iterator[Finding]:
    for budget in survey.budgets:
        apps = [app for app in survey.apps if any(map(budget.covers, app.pods))]
        replicas = sum(app.spec.replicas for app in apps)
        evicted = any(app.is_drained and not survey.surges(app) for app in apps)
        if evicted and _most_unavailable(budget, replicas) < 1:
            yield Finding(
                "impossible-budget",
                Severity.STALLS,
                f"PodDisruptionBudget {budget}",
                f"It allows no eviction even with all {replicas} pod(s) healthy, so their nodes "
                "would wait for the drain deadline.",
                "Set maxUnavailable to 1, or add a replica.",
            )


def _most_unavailable(budget: Budget, replicas: int) -> int:
    def pods(amount: int | str) -> int:
        return math.ceil(int(amount[:-1]) * replicas / 100) if isinstance(amount, str) else amount

    if budget.max_unavailable is not None:
        return pods(budget.max_unavailable)
    return replicas - pods(budget.min_available or 0)


def overlapping_budgets(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        names = max(
            ([str(b) for b in survey.budgets if b.covers(pod)] for pod in app.pods), key=len
        )
        if len(names) > 1:
            yield Finding(
                "overlapping-budgets",
                Severity.STALLS,
                str(app),
                f"Its pods are under {' and '.join(names)}. Kubernetes never evicts such a pod.",
                "Narrow the budgets' selectors until one is left.",
            )


def single_replicas(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        if app.spec.replicas == 1 and not survey.surges(app):
            yield Finding(
                "single-replica",
                Severity.LOSES_TRAFFIC if survey.balancers_of(app) else Severity.NOTE,
                str(app),
                "It has one replica, so it is down while that pod moves.",
                'Run two, or turn on surge and annotate its pods node-handover/surge: "true".',
            )


def stops_too_soon(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        spec = app.spec.template
        has_hook = any(container.pre_stop for container in spec.containers)
        for balancer in survey.balancers_of(app):
            needed = (
                balancer.propagation(survey.settings.propagation_seconds)
                if balancer.by_address
                else 5
            )
            # A command's length cannot be known, so only the grace period bounds it.
            known = min(
                app.pods[0].pre_stop_seconds or needed, spec.termination_grace_period_seconds
            )
            if has_hook and (known >= needed or not balancer.by_address):
                continue
            drained_first = balancer.local_service and not balancer.by_address
            yield Finding(
                "no-prestop",
                Severity.NOTE if drained_first else Severity.LOSES_TRAFFIC,
                str(app),
                f"Its pods get SIGTERM while {balancer} can still send them requests"
                + (", in a rollout though not in Handover's drain." if drained_first else "."),
                f"Add a preStop sleep of {needed} s or more, and a longer grace period.",
            )


def readiness_gates(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        by_address = any(balancer.by_address for balancer in survey.balancers_of(app))
        if by_address and not all(pod.spec.readiness_gates for pod in app.pods):
            yield Finding(
                "no-readiness-gate",
                Severity.NOTE,
                str(app),
                "Its pods count as Ready before their IP targets are healthy, so its budget "
                "can leave fewer serving than it says. Handover keeps only the last one.",
                f"Label namespace {app.spec.namespace} with "
                "elbv2.k8s.aws/pod-readiness-gate-inject=enabled, and restart the pods.",
            )


def resource_requests(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        if not any(container.requests for container in app.pods[0].spec.containers):
            yield Finding(
                "no-requests",
                Severity.NOTE,
                str(app),
                "Its pods request no resources, so evicted ones can pile onto a full node.",
                "Set CPU and memory requests.",
            )


def system_priority(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        if app.spec.namespace == SYSTEM_NAMESPACE and not app.spec.template.priority_class_name:
            yield Finding(
                "no-priority-class",
                Severity.NOTE,
                str(app),
                "It has no priority class, so it is evicted along with the pods that need it.",
                "Set priorityClassName: system-cluster-critical.",
            )


def grace_fits(survey: Survey) -> Iterator[Finding]:
    timeout = survey.settings.drain_timeout_seconds
    for app in survey.drained_apps:
        if (grace := app.spec.template.termination_grace_period_seconds) >= timeout:
            yield Finding(
                "grace-too-long",
                Severity.STALLS,
                str(app),
                f"Its grace period of {grace} s does not fit in the drain timeout of {timeout} s.",
                "Shorten it, or raise drain_timeout_seconds.",
            )


CHECKS = (
    impossible_budgets,
    overlapping_budgets,
    single_replicas,
    stops_too_soon,
    readiness_gates,
    resource_requests,
    system_priority,
    grace_fits,
)
