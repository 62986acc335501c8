"""What would be lost if a node left now.

A refresh's first check, the drain, scheduled maintenance and the commands all ask `of`, so they
cannot disagree. A loss is lasting unless it may clear by itself. Operators move their pods once a
node is cordoned, so what an operator manages is never lasting. What is lost already is no loss.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from handover import names
from handover.decide.departure import pods, surge
from handover.model.losses import Budgeted, Contents, Disk, Loss, LossKind, Resident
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

Rule = Callable[[Resident, Contents, Settings, float], Loss | None]


def of(contents: Contents, settings: Settings, now: float) -> list[Loss]:
    """Without those that the settings, a tag or an annotation have waived."""
    found = [loss for disk in contents.disks if (loss := _disk(disk, contents))]
    for resident in (r for r in contents.residents if not r.pod.stays_with_node):
        pod = resident.pod
        is_gone = pod.is_finished or pod.is_deleting or contents.node.has_dead_kubelet
        for rule in (_host_path,) if is_gone else RULES:
            if loss := rule(resident, contents, settings, now):
                marks = (*loss.waivable_on, pod, *filter(None, [resident.owner]))
                found.append(replace(loss, pod=pod, waivable_on=marks))
    return [loss for loss in found if not _is_waived(loss, contents, settings)]


def of_short_workload(pod: Pod, short: Awaited) -> Loss:
    """A refresh takes no more pods of a workload whose replacements are not coming up."""
    remedy = f"mend those pods, or {ACCEPT_GAP}"
    return Loss(LossKind.LAST_POD, f"pod {pod}", short.reason, remedy, pod, is_lasting=False)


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
    users = [
        resident
        for resident in contents.residents
        if resident.pod.namespace == claim.namespace and claim.name in resident.pod.claims
    ]
    # A DaemonSet's state and an ephemeral volume are meant to end with their node or their pod.
    is_scratch = any(owner.kind == "Pod" for owner in claim.owners) or any(
        claim.name not in (volume.claim for volume in user.pod.spec.volumes) for user in users
    )
    if is_scratch or (users and all(user.pod.stays_with_node for user in users)):
        return None
    marks = (each for user in users for each in (user.pod, user.owner) if each)
    return Loss(
        LossKind.DATA,
        f"PersistentVolumeClaim {claim}",
        f"its PersistentVolume {disk.volume} is on the disk of node {contents.node}",
        f"move the data and delete the claim, or annotate the claim {IGNORE_DATA}",
        pod=next((user.pod for user in users if not user.pod.is_finished), None),
        waivable_on=(claim, *disk.related, *marks),
        holder=claim,
    )


def _host_path(resident: Resident, contents: Contents, _: Settings, __: float) -> Loss | None:
    pod = resident.pod
    if not (pod.controller and pod.controller.kind == "StatefulSet" and pod.has_run):
        return None
    if not (path := next(_own_directories(pod), None)):
        return None
    return Loss(
        LossKind.DATA,
        f"StatefulSet {pod.namespace}/{pod.controller.name}",
        f"pod {pod} keeps data in {path} on the disk of node {contents.node}",
        f"move the data to a network volume, or annotate the StatefulSet {IGNORE_DATA}",
    )


def _own_directories(pod: Pod) -> Iterator[PurePosixPath]:
    written = {m.name for c in pod.spec.containers for m in c.volume_mounts if not m.read_only}
    for volume in (volume for volume in pod.spec.volumes if volume.name in written):
        path = PurePosixPath(volume.host_path or "/")
        is_directory = volume.host_path_type in ("", "Directory", "DirectoryOrCreate")
        if is_directory and path.name and not any(map(path.is_relative_to, SYSTEM_DIRECTORIES)):
            yield path


def _zone(resident: Resident, contents: Contents, _: Settings, __: float) -> Loss | None:
    pod, zone, group = resident.pod, contents.node.zone, contents.group
    # Whoever empties a group means its pods to stop, and the volume is there when it grows again.
    if not (resident.stranded_volume and group.desired) or pods.waives_keep_last(pod):
        return None
    return Loss(
        LossKind.ZONE,
        f"pod {pod}",
        f"its PersistentVolume {resident.stranded_volume} is in zone {zone}, "
        "where no other node suits it",
        f"add a node in {zone}, or {ACCEPT_GAP}",
        is_lasting=bool(group.zones) and zone not in group.zones,
    )


def _budget(resident: Resident, _: Contents, settings: Settings, now: float) -> Loss | None:
    pod, budgets = resident.pod, tuple(each.budget for each in resident.budgets)
    if not budgets or pod.phase != "Running":  # Kubernetes evicts a Pending pod regardless.
        return None
    if len(budgets) > 1:
        text = f"it is under {' and '.join(map(str, budgets))}, so Kubernetes never evicts it"
        remedy = "narrow the budgets' selectors until one is left"
        loss: Loss | None = Loss(LossKind.OVERLAPPING_BUDGETS, f"pod {pod}", text, remedy)
    else:
        loss = _shut_budget(pod, resident.budgets[0], settings, now)
        loss = loss and replace(loss, holder=budgets[0])
    is_impossible = loss and loss.kind is LossKind.IMPOSSIBLE_BUDGET and budgets[0].expected_pods
    if is_impossible and not surge.obstacle(pod, resident.owner, resident.claims, settings):
        return None
    template = resident.owner.template_labels if resident.owner else pod.labels
    # A label that the template lacks, such as a primary's, is set and moved by an operator.
    is_operated = _is_operated(resident) or any(
        budget.owners or not (budget.selector and budget.selector.matches(template))
        for budget in budgets
    )
    return loss and replace(loss, is_lasting=not is_operated, waivable_on=budgets)


def _shut_budget(pod: Pod, budgeted: Budgeted, settings: Settings, now: float) -> Loss | None:
    budget, subject = budgeted.budget, f"PodDisruptionBudget {budgeted.budget}"
    if not budget.is_shut:
        return None
    long_ago = now - settings.durations.until_drain_alarm
    live = [other for other in budgeted.pods if not (other.is_finished or other.is_deleting)]
    down = [
        other
        for other in live
        if is_broken(other, settings, now)
        or (not (other.is_ready or other.is_starting(now)) and other.unready_since <= long_ago)
    ]
    if not pod.is_ready:
        if pod.uid not in (other.uid for other in down) or not budget.holds_unready_pods:
            return None
        text = f"it refuses the eviction of pod {pod}, although that pod serves nothing"
        remedy = "set its unhealthyPodEvictionPolicy to AlwaysAllow, or mend the pod"
        return Loss(LossKind.UNHEALTHY_POD, subject, text, remedy)
    finished = sum(other.is_finished for other in budgeted.pods)
    spare = max(len(live), budget.expected_pods - finished) - budget.desired_healthy
    if spare <= 0 or not budget.expected_pods:
        text = f"it allows no eviction even with all {len(live)} pod(s) healthy"
        remedy = "set maxUnavailable to 1, or add a replica"
        if not budget.expected_pods:
            remedy = "give minAvailable as a number, since Kubernetes cannot count these replicas"
        return Loss(LossKind.IMPOSSIBLE_BUDGET, subject, text, remedy)
    if spare > len(down):
        return None
    text = f"it allows no eviction while pod {down[0]} is down"
    return Loss(LossKind.EXHAUSTED_BUDGET, subject, text, "mend that pod, or change the budget")


def _last_pod(resident: Resident, _: Contents, settings: Settings, now: float) -> Loss | None:
    pod = resident.pod
    broken = [other for other in resident.siblings if is_broken(other, settings, now)]
    # A rollout that is stuck on its new revision still replaces the pods of its old one.
    alike = [other for other in broken if other.revision == pod.revision]
    is_last = pod.is_serving and not any(other.is_serving for other in resident.siblings)
    if not (is_last and alike) or pods.waives_keep_last(pod):
        return None
    return Loss(
        LossKind.LAST_POD,
        f"pod {pod}",
        f"it is the last of its workload that serves, and pod {alike[0]} cannot start",
        f"mend that pod, or {ACCEPT_GAP}",
        is_lasting=not all(other.scheduler_refusal for other in alike),  # a new node may take it
    )


def _work(resident: Resident, _: Contents, settings: Settings, now: float) -> Loss | None:
    pod, job = resident.pod, resident.owner
    if not pods.may_finish(pod, settings, now):
        return None
    if pods.asks_to_finish(pod, now):
        text = "it has asked to finish, and still runs"
    elif not pod.owners or (pod.is_of_job and not (job and job.retries_eviction)):
        text = "it still runs, and nothing would retry it"
    else:
        return None
    return Loss(LossKind.WORK, f"pod {pod}", text, f"let it end, or {LET_GO}", is_lasting=False)


def _stays(resident: Resident, _: Contents, settings: Settings, now: float) -> Loss | None:
    pod = resident.pod
    is_lost = is_broken(pod, settings, now) or not pod.has_run
    if is_lost or pods.runs_to_completion(pod) or pods.waives_finishing(pod):
        return None
    if (until := pods.protected_until(pod)) > now:
        is_lasting = until == float("inf") and not _is_operated(resident)
        text, remedy = f"it has {pods.KARPENTER_ANNOTATION}", f"remove that, or {LET_GO}"
        return Loss(LossKind.ASKED_TO_STAY, f"pod {pod}", text, remedy, is_lasting=is_lasting)
    if pod.owners or pod.surged_from or pods.is_safe_to_evict(pod):
        return None
    text = "it has no controller, so nothing would replace it"
    return Loss(LossKind.UNOWNED, f"pod {pod}", text, f"delete it, or {LET_GO}")


def _is_operated(resident: Resident) -> bool:
    if resident.owner:
        # These only make pods, as a Deployment does, and pay no heed to a cordon.
        return any(owner.kind not in ("CronJob", "Rollout") for owner in resident.owner.owners)
    return bool(resident.pod.owners)


RULES: tuple[Rule, ...] = (_host_path, _zone, _budget, _last_pod, _work, _stays)
