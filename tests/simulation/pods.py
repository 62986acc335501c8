"""A pod of the simulated cluster, and what can be asked of one."""


class Pod(dict):
    """A manifest that is indexed. Alter it by `set_ready`, `Cluster.change` or `Cluster.move`."""

    __slots__ = ("reindex",)


def ready(manifest):
    return manifest["status"]["conditions"][0]["status"] == "True"


def set_ready(manifest, status):
    manifest["status"]["conditions"] = [{"type": "Ready", "status": str(status)}]
    if isinstance(manifest, Pod):
        manifest.pop("overwritten", None)
        manifest.reindex(manifest)


def own_condition(pod):
    """`Ready` as its kubelet has it, whatever someone else has written in its status."""
    return pod["overwritten"].condition if "overwritten" in pod else pod["status"]["conditions"][0]


def works(pod):
    return own_condition(pod)["status"] == "True"


def is_orphan(pod):
    """Its ReplicaSet has released it."""
    return "released" in pod


def deleting(pod):
    return "deletionTimestamp" in pod["metadata"]


def app_of(pod):
    return pod["app"]


def address_of(pod):
    """As an IP target."""
    return pod["addresses"][-1]
