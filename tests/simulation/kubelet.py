"""The status that a kubelet writes for a pod that is starting, failing or serving."""

from enum import Enum, auto
from zlib import crc32

SYNC_SECONDS = 10  # This often, a kubelet puts right what others wrote in its pods' status.
RUN_SECONDS = 10  # A container that crashes runs for this long.
FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 10, 300


class Failure(Enum):
    """Why a pod is not Ready."""

    READINESS = auto()
    CRASH_LOOP = auto()
    SIDECAR_CRASH_LOOP = auto()
    ARCHITECTURE = auto()
    PULL = auto()
    NO_ADDRESS = auto()


CRASHES = (Failure.CRASH_LOOP, Failure.SIDECAR_CRASH_LOOP, Failure.ARCHITECTURE)


def grace_of(pod):
    return pod["spec"].get("terminationGracePeriodSeconds", 30)


def next_sync(node_name, now):
    """Each kubelet keeps its own time."""
    phase = crc32(node_name.encode()) % SYNC_SECONDS
    return now + SYNC_SECONDS - (now - phase) % SYNC_SECONDS


def image_failure(image, app, pod, node, now):
    """What a node's image does to the pod by now, if anything."""
    is_early = image["fails_after"] and now < pod.get("starts_at", now) + image["fails_after"]
    return not is_early and image["strikes"](pod, node) and image["failure"](app)


def note_lapse(pod, now):
    """A pod that was Ready fails. If it crashes, the run that it is in ends now."""
    pod["lapsed_at"], pod["last_served"] = now, _containers(pod)


def report_serving(pod, app, now):
    status = pod["status"]
    status["phase"], status["podIP"] = "Running", pod["addresses"][0]
    status["podIPs"] = [{"ip": address} for address in pod["addresses"]]
    status["containerStatuses"] = [_running("app", pod, now, is_ready=True)]
    if app.has_sidecar:
        status["initContainerStatuses"] = [_running("proxy", pod, now, is_ready=True)]


def report_unready(pod, app, failure, now):
    """With no failure the pod is starting, or is a standby."""
    status, since = pod["status"], pod["status"]["startTime"]
    has_started = not app.startup_probe_seconds or now >= pod.get("starts_at", since)
    main = _running("app", pod, now, has_started=has_started)
    sidecar = app.has_sidecar and _running("proxy", pod, now, is_ready=True)
    if failure is Failure.PULL:
        main = _waiting("app", "ImagePullBackOff", f'Back-off pulling image "{app.image}"')
    elif failure is Failure.NO_ADDRESS:
        reason = "PodInitializing" if app.has_sidecar else "ContainerCreating"
        main, sidecar = _waiting("app", reason), _waiting("proxy", reason)
    elif failure is Failure.SIDECAR_CRASH_LOOP:
        main, sidecar = _running("app", pod, now, is_ready=True), _crashing("proxy", pod, now)
    elif failure is Failure.CRASH_LOOP:
        main = _crashing("app", pod, now)
    elif failure is Failure.ARCHITECTURE:
        main = _crashing("app", pod, now, run_seconds=0, exit_code=255)
    status["phase"] = "Pending" if failure in (Failure.PULL, Failure.NO_ADDRESS) else "Running"
    status["containerStatuses"] = [main]
    if app.has_sidecar:
        status["initContainerStatuses"] = [sidecar]
    if failure is Failure.NO_ADDRESS:
        status.pop("podIP", None)
        status.pop("podIPs", None)
    unready = [c["name"] for c in (sidecar, main)[not app.has_sidecar :] if not c["ready"]]
    message = f"containers with unready status: [{' '.join(unready)}]"
    status["conditions"][0] |= {"reason": "ContainersNotReady", "message": message}


def _containers(pod):
    status = pod["status"]
    listed = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return {container["name"]: container for container in listed}


def _running(name, pod, now, **flags):
    """It runs on, or is started now. Its restarts stay on record."""
    if not (before := _containers(pod).get(name)):
        return _started(name, pod["status"]["startTime"], **flags)
    run, last = before["state"].get("running"), before.get("lastState")
    past = {"restartCount": before["restartCount"] + (not run), "lastState": last} if last else {}
    return _started(name, run["startedAt"] if run else int(now), **flags) | past


def _started(name, since, *, is_ready=False, has_started=True):
    state = {"running": {"startedAt": since}}
    return {
        "name": name,
        "ready": is_ready,
        "started": has_started,
        "restartCount": 0,
        "state": state,
    }


def _waiting(name, reason, message=None):
    state = {"waiting": {"reason": reason} | ({"message": message} if message else {})}
    return {"name": name, "ready": False, "started": False, "restartCount": 0, "state": state}


def _crashing(name, pod, now, run_seconds=RUN_SECONDS, exit_code=1):
    """It runs, exits, and is started again after a back-off that doubles."""
    started_at, back_off, restarts, last = pod["status"]["startTime"], FIRST_BACK_OFF_SECONDS, 0, {}
    finished_at = started_at + run_seconds
    if served := pod.get("last_served", {}).get(name):
        started_at, restarts = served["state"]["running"]["startedAt"], served["restartCount"]
        finished_at = int(pod["lapsed_at"])
    while now >= finished_at:
        ending = {"exitCode": exit_code, "reason": "Error"}
        last = {"terminated": ending | {"startedAt": started_at, "finishedAt": finished_at}}
        if now < finished_at + back_off:
            message = (
                f"back-off {_duration(back_off)} restarting failed container={name} "
                f"pod={pod['metadata']['name']}_{pod['metadata']['namespace']}"
                f"({pod['metadata']['uid']})"
            )
            waiting = _waiting(name, "CrashLoopBackOff", message)
            return waiting | {"restartCount": restarts, "lastState": last}
        started_at, restarts = finished_at + back_off, restarts + 1
        finished_at, back_off = (
            started_at + run_seconds,
            min(2 * back_off, LONGEST_BACK_OFF_SECONDS),
        )
    return _started(name, started_at) | {"restartCount": restarts, "lastState": last}


def _duration(seconds):
    return f"{seconds // 60}m{seconds % 60}s".removeprefix("0m")
