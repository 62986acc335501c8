"""Checks of whether enough of a workload's pods go on serving while the others move."""

from collections.abc import Iterator

from handover.model.losses import LossKind
from handover.model.objects import Pod, Service
from handover_cli.doctor import pace
from handover_cli.doctor.apps import App
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey


def single_replicas(survey: Survey) -> Iterator[Finding]:
    kept = {
        each.loss.pod.uid
        for each in survey.losses
        if each.is_kept
        and each.loss.pod
        and each.loss.kind in (LossKind.LAST_POD, LossKind.UNOWNED)
    }
    for app in survey.drained_apps:
        pod = _only_working_pod(survey, app)
        if not pod or pod.uid in kept or _stays_available(survey, app):
            continue
        cause, fix = "It has one replica, so it is down while that pod moves.", _advice(app)
        if app.kind == "Pod":
            cause = "It has no controller, so nothing replaces it."
        elif app.spec.replicas > 1:
            cause = "Only one of its replicas works, so it is down while that pod moves."
            fix = f"Mend pod {_broken(survey, app)[0]}."
        elif app.surge_obstacle:
            cause += f" It cannot surge: {app.surge_obstacle}."
        down = {
            str(service): service
            for service in survey.services_of(app)
            if not any(_stays_available(survey, other) for other in survey.behind(service))
        }
        severity = Severity.UNKNOWN if down else Severity.NOTE
        is_exposed = any(str(source.service) in down for source in survey.traffic_sources(app))
        if is_exposed or any(map(_is_cluster_dns, down.values())):
            severity = Severity.LOSES_TRAFFIC
        elif down:
            cause += f" Whatever calls Service {min(down)} meanwhile fails."
        yield Finding("single-replica", severity, str(app), cause, fix, tuple(down))


def _broken(survey: Survey, app: App) -> list[Pod]:
    return [pod for pod in app.pods if pace.is_broken(pod, survey.now)]


def _only_working_pod(survey: Survey, app: App) -> Pod | None:
    """Returns the app's only working pod, if it has just one and the refresh would evict it."""
    if app.is_batch or app.spec.replicas - len(_broken(survey, app)) != 1:
        return None
    return next((pod for pod in survey.leaving(app) if not pace.is_broken(pod, survey.now)), None)


def _stays_available(survey: Survey, app: App) -> bool:
    """True if some pod of the app serves throughout, as stable pods do beside a canary."""
    if app.surges and app.spec.replicas == 1:
        return True
    is_alive = not app.is_batch and len(_broken(survey, app)) < len(app.pods)
    return is_alive and not (app.is_drained and _only_working_pod(survey, app))


def _is_cluster_dns(service: Service) -> bool:
    return service.labels.get("k8s-app") == "kube-dns"


def _advice(app: App) -> str:
    pod = app.pods[0]
    has_scratch = any(volume.empty_dir is not None for volume in pod.spec.volumes)
    if app.is_stateful_set or app.has_operator or pod.claims or has_scratch:
        return (
            "A second replica would not share its data. Add one only if the program replicates "
            "or keeps its state elsewhere. Otherwise accept the gap and waive this check."
        )
    if app.kind != "Deployment":
        return "Run two replicas."
    return "If two copies may run at once, let it surge. Otherwise waive this check."


CHECKS = (single_replicas,)
