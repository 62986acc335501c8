"""What would be lost if a node left now.

A refresh's first check, the drain, scheduled maintenance and the commands all ask `of`, so they
cannot disagree. A loss is lasting unless it may clear by itself. Operators move their pods once a
node is cordoned, so what an operator manages is never lasting. What is lost already is no loss.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from handover import names
from handover.decide.departure import pods, surge
from handover.model.losses import Contents, Disk, Loss, LossKind, Resident
from handover.model.objects import Pod
from handover.model.recovery import Awaited
from handover.settings import Settings

SYSTEM_DIRECTORIES = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/tmp"),
    *("/usr", "/var/log", "/var/run", "/var/tmp"),
    *("/var/lib/containerd", "/var/lib/docker", "/var/lib/kubelet"),
)
IGNORE_DATA = f"{names.IGNORE_CHECKS}: {LossKind.DATA}"
LET_GO = f'annotate the pod {names.LET_FINISH_ANNOTATION}: "false"'
ACCEPT_GAP = f'annotate the pod {names.KEEP_LAST_ANNOTATION}: "false"'


def of(contents: Contents, settings: Settings, now: float) -> list[Loss]:
    """Without those that the settings, a tag or an annotation have waived."""
    found = [loss for disk in contents.disks if (loss := _disk(disk, contents))]
    for resident in (r for r in contents.residents if not r.pod.stays_with_node):
        pod, losses = resident.pod, [_host_path(resident.pod, contents)]
        if not (pod.is_finished or pod.is_deleting or contents.node.has_dead_kubelet):
            losses.append(_zone(resident, contents))
            losses += (rule(resident, settings, now) for rule in RULES)
        marks = pod, *filter(None, [resident.owner])
        found += (replace(x, waivable_on=x.waivable_on + marks) for x in filter(None, losses))
    return [loss for loss in found if not _is_waived(loss, contents, settings)]


def of_pod(kind: LossKind, pod: Pod, text: str, remedy: str, *, is_lasting: bool = True) -> Loss:
    return Loss(pod, text, remedy, is_lasting, kind=kind, subject=f"pod {pod}", pod=pod)


def of_short_workload(pod: Pod, short: Awaited) -> Loss:
    """A refresh takes no more pods of a workload whose replacements are not coming up."""
    remedy = f"mend those pods, or {ACCEPT_GAP}"
    return of_pod(LossKind.LAST_POD, pod, short.reason, remedy, is_lasting=False)


def is_accepted(kind: LossKind, settings: Settings, ignored: Iterable[str]) -> bool:
    is_kept = settings.keeps_what_would_be_lost or kind is LossKind.DATA
    return is_listed(kind, ignored) or not is_kept


def is_listed(kind: LossKind, ignored: Iterable[str]) -> bool:
    """`ignored` are lists of check ids, as people write them."""
    return any(kind in text.lower().replace(",", " ").split() for text in ignored)


def is_broken(pod: Pod, settings: Settings, now: float) -> bool:
    """It has failed, or found no node, for so long that waiting is unlikely to mend it."""
    since = now - settings.durations.until_pod_is_broken
    is_down = not (pod.is_ready or pod.is_deleting or pod.is_finished)
    is_failing = bool(pod.scheduler_refusal) or pod.has_failed_since(since)
    # A pod with no readiness probe is Ready for a moment between two crashes.
    is_looping = any(status.waiting_reason == "CrashLoopBackOff" for status in pod.statuses)
    return is_down and is_failing and (pod.created_at if is_looping else pod.unready_since) <= since


def _is_waived(loss: Loss, contents: Contents, settings: Settings) -> bool:
    marks = (contents.group.tags, *(each.annotations for each in loss.waivable_on))
    ignored = (mark.get(names.IGNORE_CHECKS, "") for mark in marks)
    return contents.group.is_being_deleted or is_accepted(loss.kind, settings, ignored)


def _disk(disk: Disk, contents: Contents) -> Loss | None:
    claim = disk.claim
    neighbours = (each for each in contents.residents if each.pod.namespace == claim.namespace)
    users = [each for each in neighbours if claim.name in each.pod.claims]
    # A DaemonSet's state and an ephemeral volume are meant to end with their node or their pod.
    named = all(claim.name in (v.claim for v in user.pod.spec.volumes) for user in users)
    is_scratch = not named or any(owner.kind == "Pod" for owner in claim.owners)
    if is_scratch or (users and all(user.pod.stays_with_node for user in users)):
        return None
    marks = (each for user in users for each in (user.pod, user.owner) if each)
    return Loss(
        claim,
        f"its PersistentVolume {disk.volume} is on the disk of node {contents.node}",
        f"move the data and delete the claim, or annotate the claim {IGNORE_DATA}",
        is_lasting=True,
        kind=LossKind.DATA,
        subject=f"PersistentVolumeClaim {claim}",
        pod=next((user.pod for user in users if not user.pod.is_finished), None),
        waivable_on=(claim, *disk.related, *marks),
    )


def _host_path(pod: Pod, contents: Contents) -> Loss | None:
    if not (pod.controller and pod.controller.kind == "StatefulSet" and pod.has_run):
        return None
    written = {m.name for c in pod.spec.containers for m in c.volume_mounts if not m.read_only}
    for volume in (volume for volume in pod.spec.volumes if volume.name in written):
        path = PurePosixPath(volume.host_path or "/")
        is_directory = volume.host_path_type in ("", "Directory", "DirectoryOrCreate")
        if is_directory and path.name and not any(map(path.is_relative_to, SYSTEM_DIRECTORIES)):
            text = f"pod {pod} keeps data in {path} on the disk of node {contents.node}"
            remedy = f"move the data to a network volume, or annotate the StatefulSet {IGNORE_DATA}"
            subject = f"StatefulSet {pod.namespace}/{pod.controller.name}"
            return replace(of_pod(LossKind.DATA, pod, text, remedy), subject=subject)
    return None


def _zone(resident: Resident, contents: Contents) -> Loss | None:
    pod, volume, zone = resident.pod, resident.stranded_volume, contents.node.zone
    # Whoever empties a group means its pods to stop, and the volume is there when it grows again.
    if not (volume and contents.group.desired) or pods.waives_keep_last(pod):
        return None
    text = f"its PersistentVolume {volume} is in zone {zone}, where no other node suits it"
    remedy, zones = f"add a node in {zone}, or {ACCEPT_GAP}", contents.group.zones
    return of_pod(LossKind.ZONE, pod, text, remedy, is_lasting=bool(zones) and zone not in zones)


def _budget(resident: Resident, settings: Settings, now: float) -> Loss | None:
    pod, budgets = resident.pod, resident.budgets
    if not budgets or pod.phase != "Running":  # Kubernetes evicts a Pending pod regardless.
        return None
    if len(budgets) > 1:
        text = f"it is under {' and '.join(map(str, budgets))}, so Kubernetes never evicts it"
        remedy = "narrow the budgets' selectors until one is left"
        loss = of_pod(LossKind.OVERLAPPING_BUDGETS, pod, text, remedy)
    elif budgets[0].is_shut and (shut := _shut_budget(resident, settings, now)):
        loss = replace(shut, holder=budgets[0], subject=f"PodDisruptionBudget {budgets[0]}")
    else:
        return None
    template = resident.owner.template_labels if resident.owner else pod.labels
    # A label that the template lacks, such as a primary's, is set and moved by an operator.
    is_moved = (b.owners or not (b.selector and b.selector.matches(template)) for b in budgets)
    is_operated = _is_operated(resident) or any(is_moved)
    return replace(loss, is_lasting=not is_operated, waivable_on=budgets)


def _shut_budget(resident: Resident, settings: Settings, now: float) -> Loss | None:
    pod, budget = resident.pod, resident.budgets[0]
    long_ago = now - settings.durations.until_drain_alarm
    live = [other for other in resident.budgeted if not (other.is_finished or other.is_deleting)]
    down = [
        other
        for other in live
        if is_broken(other, settings, now)
        or (not (other.is_ready or other.is_starting(now)) and other.unready_since <= long_ago)
    ]
    if not pod.is_ready:
        is_held = budget.holds_unready_pods and pod.uid in (other.uid for other in down)
        text = f"it refuses the eviction of pod {pod}, although that pod serves nothing"
        remedy = "set its unhealthyPodEvictionPolicy to AlwaysAllow, or mend the pod"
        return of_pod(LossKind.UNHEALTHY_POD, pod, text, remedy) if is_held else None
    finished = sum(other.is_finished for other in resident.budgeted)
    spare = max(len(live), budget.expected_pods - finished) - budget.desired_healthy
    text = f"it allows no eviction even with all {len(live)} pod(s) healthy"
    if not budget.expected_pods:
        remedy = "give minAvailable as a number, since Kubernetes cannot count these replicas"
        return of_pod(LossKind.IMPOSSIBLE_BUDGET, pod, text, remedy)
    if spare <= 0 and surge.obstacle(pod, resident.owner, resident.claims, settings):
        remedy = "set maxUnavailable to 1, or add a replica"
        return of_pod(LossKind.IMPOSSIBLE_BUDGET, pod, text, remedy)
    if not 0 < spare <= len(down):
        return None
    text = f"it allows no eviction while pod {down[0]} is down"
    return of_pod(LossKind.EXHAUSTED_BUDGET, pod, text, "mend that pod, or change the budget")


def _last_pod(resident: Resident, settings: Settings, now: float) -> Loss | None:
    pod, siblings = resident.pod, resident.siblings
    # A rollout that is stuck on its new revision still replaces the pods of its old one.
    alike = [p for p in siblings if p.revision == pod.revision and is_broken(p, settings, now)]
    is_last = pod.is_serving and not any(other.is_serving for other in siblings)
    if not (is_last and alike) or pods.waives_keep_last(pod):
        return None
    text = f"it is the last of its workload that serves, and pod {alike[0]} cannot start"
    is_lasting = not all(other.scheduler_refusal for other in alike)  # A new node may take it.
    remedy = f"mend that pod, or {ACCEPT_GAP}"
    return of_pod(LossKind.LAST_POD, pod, text, remedy, is_lasting=is_lasting)


def _work(resident: Resident, settings: Settings, now: float) -> Loss | None:
    pod, job = resident.pod, resident.owner
    has_asked = pods.runs_to_completion(pod) and pods.asks_to_finish(pod, now)
    is_retried = pod.owners and (not pod.is_of_job or (job and job.retries_eviction))
    if not pods.may_finish(pod, settings, now) or (is_retried and not has_asked):
        return None
    text = "it still runs, and nothing would retry it"
    text = "it has asked to finish, and still runs" if has_asked else text
    return of_pod(LossKind.WORK, pod, text, f"let it end, or {LET_GO}", is_lasting=False)


def _stays(resident: Resident, settings: Settings, now: float) -> Loss | None:
    pod = resident.pod
    is_lost = is_broken(pod, settings, now) or not pod.has_run
    if is_lost or pods.runs_to_completion(pod) or pods.waives_finishing(pod):
        return None
    if (until := pods.protected_until(pod)) > now:
        is_lasting = until == float("inf") and not _is_operated(resident)
        text, remedy = f"it has {pods.KARPENTER_ANNOTATION}", f"remove that, or {LET_GO}"
        return of_pod(LossKind.ASKED_TO_STAY, pod, text, remedy, is_lasting=is_lasting)
    if pod.owners or pod.surged_from or pods.is_safe_to_evict(pod):
        return None
    text = "it has no controller, so nothing would replace it"
    return of_pod(LossKind.UNOWNED, pod, text, f"delete it, or {LET_GO}")


def _is_operated(resident: Resident) -> bool:
    if resident.owner:
        # These only make pods, as a Deployment does, and pay no heed to a cordon.
        return any(owner.kind not in ("CronJob", "Rollout") for owner in resident.owner.owners)
    return bool(resident.pod.owners)


RULES = (_budget, _last_pod, _work, _stays)
