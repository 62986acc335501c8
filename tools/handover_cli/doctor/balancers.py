"""Checks of the load balancers."""

from collections.abc import Iterator

from handover import names
from handover.decide.groups import overrides
from handover.decide.launch import health
from handover.decide.launch.gate import Weight
from handover.model.balancers import Health, Kind, Owner
from handover_cli.doctor import pace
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
    timeouts = (
        overrides.settings_for(g, survey.settings).drain_timeout_seconds for g in survey.groups
    )
    timeout = min(timeouts, default=survey.settings.drain_timeout_seconds)
    for timed in survey.balancers:
        balancer = timed.balancer
        if balancer.by_address or balancer.owner is Owner.ATTACHED:
            continue  # neither drains on the hook's time
        apps = survey.behind(balancer.local_service)
        grace = max((app.grace_seconds for app in apps if app.is_drained), default=0)
        if (needed := pace.draining_seconds(survey, timed) + grace) >= timeout:
            yield Finding(
                "delay-too-long",
                Severity.STALLS,
                str(balancer),
                f"Draining it and then stopping its node-local pods takes up to {needed} s, so "
                f"every drain would reach the timeout of {timeout} s.",
                "Shorten its deregistration delay, or raise drain_timeout_seconds.",
            )


def unhealthy_targets(survey: Survey) -> Iterator[Finding]:
    """Predicts a new node's health from its peers, and judges that by the launch's own rules."""
    for timed in survey.balancers:
        balancer, reading = timed.balancer, timed.reading
        if balancer.by_address or balancer.local_service:
            continue  # there a node without a pod is unhealthy by design
        for group in survey.groups:
            is_attached = balancer.id in (*group.target_groups, *group.classic_balancers)
            facts = health.Gating(None, (), group, (balancer,), {balancer.id: reading})
            failing = facts.peers & reading.having(Health.UNHEALTHY)
            if not failing or (balancer.owner is Owner.ATTACHED and not is_attached):
                continue
            context = health.HealthContext(balancer, facts, {Health.UNHEALTHY})
            stalls = context.objection().weight is Weight.SHARED
            yield Finding(
                "unhealthy-targets",
                Severity.STALLS if stalls else Severity.NOTE,
                str(balancer),
                f"{len(failing)} of the {len(facts.peers)} in-service node(s) of {group.name} are "
                f"unhealthy in it, such as {min(failing)}."
                + (" If new ones are too, the refresh abandons them." if stalls else ""),
                "Mend what it checks, or list it in ignore_target_groups.",
            )


def unread_balancers(survey: Survey) -> Iterator[Finding]:
    for source in survey.unread_balancers:
        yield Finding(
            "unread-balancer",
            Severity.UNKNOWN,
            f"Service {source.service}",
            f"It is behind {source.name}, which Handover does not read. No drain waits for its "
            "targets.",
            "Check that it has IP targets, and that the pods serve until those have drained.",
        )


def out_of_reach(survey: Survey) -> Iterator[Finding]:
    settings = survey.settings
    writable = {*survey.tagged, *settings.target_group_arns}
    for balancer in (timed.balancer for timed in survey.balancers):
        if not settings.tagged_writes_only or balancer.id in writable:
            continue
        if balancer.by_address:
            severity, effect = Severity.NOTE, "cannot step in when its controller is slow"
        elif health.is_ours_to_fill(balancer):
            severity, effect = Severity.STALLS, "cannot register new nodes, so launches stall"
        else:
            severity, effect = Severity.STALLS, "stalls a drain if its controller is slow or down"
        tag = f"{names.PROVIDER_CLUSTER_TAG_PREFIX}{settings.cluster_name}=shared"
        yield Finding(
            "untagged-balancer",
            severity,
            str(balancer),
            f"With tagged_writes_only, Handover may not change it, and so {effect}.",
            f"Tag it {tag}.",
        )


CHECKS = (
    out_of_reach,
    unread_balancers,
    slow_health_checks,
    local_and_attached,
    classic_draining,
    delays_fit,
    unhealthy_targets,
)
