"""Checks of the workloads that a refresh would evict."""

from collections.abc import Iterator

from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey

SYSTEM_NAMESPACE = "kube-system"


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
        if not app.pods[0].has_requests:
            yield Finding(
                "no-requests",
                Severity.NOTE,
                str(app),
                "Its pods request no resources, so evicted ones can pile onto a full node.",
                "Set CPU and memory requests.",
            )


def system_priority(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        if app.spec.namespace == SYSTEM_NAMESPACE and not app.pods[0].spec.priority_class_name:
            yield Finding(
                "no-priority-class",
                Severity.NOTE,
                str(app),
                "It has no priority class, so it is evicted along with the pods that need it.",
                "Set priorityClassName: system-cluster-critical.",
            )


def daemon_set_priority(survey: Survey) -> Iterator[Finding]:
    for app in (app for app in survey.apps if app.kind == "DaemonSet"):
        if any(pod.spec.priority <= 0 for pod in survey.leaving(app)):
            yield Finding(
                "daemon-set-priority",
                Severity.NOTE,
                str(app),
                "It has no priority, so evicted pods can fill a new node before its own pod fits.",
                "Set priorityClassName: system-node-critical.",
            )


def grace_fits(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        pods = survey.leaving(app) or app.pods
        timeout = min(survey.settings_on(pod).drain_timeout_seconds for pod in pods)
        if (grace := app.grace_seconds) >= timeout:
            yield Finding(
                "grace-too-long",
                Severity.STALLS,
                str(app),
                f"Its grace period of {grace} s does not fit in the drain timeout of {timeout} s.",
                "Shorten it, or raise drain_timeout_seconds.",
            )


CHECKS = (
    readiness_gates,
    resource_requests,
    system_priority,
    daemon_set_priority,
    grace_fits,
)
