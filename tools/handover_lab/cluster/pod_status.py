"""The status that a kubelet reports for a pod."""

from datetime import UTC, datetime

from handover_lab.cluster.admin import Manifest

KILLED = 137


def running(pod: Manifest, addresses: list[str], *, is_ready: bool) -> Manifest:
    """A pod that is not ready fails its readiness probe, and is never restarted for that."""
    names = " ".join(container["name"] for container in pod["spec"]["containers"])
    unready = "ContainersNotReady", f"containers with unready status: [{names}]"
    return {
        "phase": "Running",
        "startTime": _now(),
        "podIP": addresses[0],
        "podIPs": [{"ip": address} for address in addresses],
        "conditions": [
            {"type": "Initialized", "status": "True", "lastTransitionTime": _now()},
            *(_readiness("True") if is_ready else _readiness("False", *unready)),
        ],
        "containerStatuses": _containers(
            pod, ready=is_ready, started=True, state={"running": {"startedAt": _now()}}
        ),
    }


def stopped(pod: Manifest, *, was_killed: bool) -> Manifest:
    """A deleted pod stays Ready until its containers have ended, and is then a finished pod."""
    ending = {"exitCode": KILLED if was_killed else 0, "finishedAt": _now()}
    return {
        "phase": "Failed" if was_killed else "Succeeded",
        "conditions": _readiness("False", "PodFailed" if was_killed else "PodCompleted"),
        "containerStatuses": _containers(
            pod, ready=False, started=False, state={"terminated": ending}
        ),
    }


def _readiness(
    status: str, reason: str | None = None, message: str | None = None
) -> list[Manifest]:
    """In a patch, None removes what another writer has left there."""
    fields = {"status": status, "reason": reason, "message": message, "lastTransitionTime": _now()}
    return [{"type": kind, **fields} for kind in ("Ready", "ContainersReady")]


def _containers(pod: Manifest, **fields: object) -> list[Manifest]:
    return [
        {"name": each["name"], "image": each["image"], "imageID": "", "restartCount": 0, **fields}
        for each in pod["spec"]["containers"]
    ]


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
