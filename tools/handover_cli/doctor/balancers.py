"""Checks of the load balancers."""

from collections.abc import Iterator

from handover.model.balancers import Kind, Owner
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey

QUICK_ENOUGH_SECONDS = 20


def slow_health_checks(survey: Survey) -> Iterator[Finding]:
    for timed in survey.balancers:
        service = timed.balancer.local_service
        if (
            service
            and not timed.balancer.by_address
            and timed.notices_death_in > QUICK_ENOUGH_SECONDS
        ):
            yield Finding(
                "slow-health-check",
                Severity.NOTE,
                f"{timed.balancer}, for Local Service {service}",
                "When a node loses its pod other than by Handover's drain, it goes on getting "
                f"requests that fail for {timed.notices_death_in} s.",
                "Set the health check's interval to 5 or 10 s, and its unhealthy threshold to 2.",
            )


def local_and_attached(survey: Survey) -> Iterator[Finding]:
    for balancer in (timed.balancer for timed in survey.balancers):
        if balancer.owner is Owner.ATTACHED and balancer.local_service:
            yield Finding(
                "local-on-attached",
                Severity.LOSES_TRAFFIC,
                f"{balancer}, for Local Service {balancer.local_service}",
                "Auto Scaling deregisters nodes before the hook and before their pods have "
                "moved, so it can take the last nodes that serve.",
                "Detach it, and bind it with a TargetGroupBinding or list it in target_group_arns.",
            )


def classic_draining(survey: Survey) -> Iterator[Finding]:
    for timed in survey.balancers:
        if timed.balancer.kind is Kind.CLASSIC and not timed.delay:
            yield Finding(
                "classic-draining-off",
                Severity.LOSES_TRAFFIC,
                str(timed.balancer),
                "Connection draining is off, so deregistering a node cuts its open connections.",
                "Turn it on. On a Service, set the annotation service.beta.kubernetes.io/"
                'aws-load-balancer-connection-draining-enabled: "true".',
            )


def delays_fit(survey: Survey) -> Iterator[Finding]:
    settings = survey.settings
    for timed in survey.balancers:
        balancer = timed.balancer
        if balancer.by_address or balancer.owner is Owner.ATTACHED:
            continue  # neither drains on the hook's time
        apps = [
            app
            for app in survey.drained_apps
            if balancer.local_service and balancer in survey.balancers_of(app)
        ]
        grace = max((app.spec.template.termination_grace_period_seconds for app in apps), default=0)
        needed = max(timed.delay, balancer.propagation(settings.propagation_seconds)) + grace
        if needed >= settings.drain_timeout_seconds:
            yield Finding(
                "delay-too-long",
                Severity.STALLS,
                str(balancer),
                f"Draining it and then stopping its node-local pods takes up to {needed} s, so "
                f"every drain would reach the timeout of {settings.drain_timeout_seconds} s.",
                "Shorten its deregistration delay, or raise drain_timeout_seconds.",
            )


CHECKS = (slow_health_checks, local_and_attached, classic_draining, delays_fit)
