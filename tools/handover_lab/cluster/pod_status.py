"""The status that a kubelet reports for a pod whose containers are running."""

from datetime import UTC, datetime

from handover_lab.cluster.admin import Manifest


def running(pod: Manifest, addresses: list[str], *, is_ready: bool) -> Manifest:
    """A pod that is not ready fails its readiness probe, and is never restarted for that."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    containers = pod["spec"]["containers"]
    readiness = {"status": str(is_ready), "lastTransitionTime": now}
    if not is_ready:
        names = " ".join(container["name"] for container in containers)
        readiness["reason"] = "ContainersNotReady"
        readiness["message"] = f"containers with unready status: [{names}]"
    return {
        "phase": "Running",
        "startTime": now,
        "podIP": addresses[0],
        "podIPs": [{"ip": address} for address in addresses],
        "conditions": [
            {"type": "Initialized", "status": "True", "lastTransitionTime": now},
            {"type": "Ready", **readiness},
            {"type": "ContainersReady", **readiness},
        ],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "restartCount": 0,
                "ready": is_ready,
                "started": True,
                "state": {"running": {"startedAt": now}},
            }
            for container in containers
        ],
    }
