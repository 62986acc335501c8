"""Checks of budgets that are missing, or too slow for a batch."""

from collections.abc import Iterator

from handover.decide.departure.pods import waives_keep_last
from handover.decide.groups import overrides
from handover.kube.workloads import lineage
from handover_cli import output
from handover_cli.doctor import pace
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey
from handover_cli.doctor.views import Budget


def missing_budgets(survey: Survey) -> Iterator[Finding]:
    for app in survey.drained_apps:
        pod = app.pods[0]
        is_kept = lineage(pod) is not None and not waives_keep_last(pod)
        if is_kept or app.is_batch or len(survey.leaving(app)) < max(2, len(app.pods)):
            continue
        if not survey.budgets_of(pod):
            yield Finding(
                "no-budget",
                Severity.LOSES_TRAFFIC if survey.traffic_sources(app) else Severity.NOTE,
                str(app),
                "Nothing keeps its last pod, so all can be evicted together when drains overlap.",
                "Give it a PodDisruptionBudget.",
            )


def batches_fit(survey: Survey) -> Iterator[Finding]:
    for group in survey.groups:
        settings = overrides.settings_for(group, survey.settings)
        if settings.on_drain_timeout == "hold":
            continue  # A queue that moves may outlast the drain timeout.
        timeout = settings.drain_timeout_seconds
        for budget, pods in survey.budgeted:
            queue = pace.queue(survey, group, budget, pods)
            if queue and queue.seconds >= timeout:
                yield Finding(
                    "batch-too-large",
                    Severity.STALLS,
                    _named(budget),
                    f"A batch of {pace.batch_size(survey, group)} node(s) of {group.name} holds "
                    f"{queue.pods} of its pods. At {queue.at_once} every "
                    f"{output.duration(queue.turn_seconds)}, they would outlast the drain timeout.",
                    "Lower --max-healthy, allow more disruptions, or raise drain_timeout_seconds.",
                )


def _named(budget: Budget) -> str:
    return f"PodDisruptionBudget {budget}"


CHECKS = (missing_budgets, batches_fit)
