"""What runs in the simulated cluster."""

from dataclasses import dataclass, field

NAMESPACE = "shop"
REVISION = "abc"
CRITICAL = {"priorityClassName": "system-cluster-critical", "priority": 2_000_000_000}


@dataclass
class App:
    """A Deployment, and its PodDisruptionBudget."""

    name: str
    replicas: int
    min_available: int = 0
    start_seconds: float = 6
    stop_seconds: float = 8
    has_volume: bool = False
    pinned_to: str = ""  # a node name in the pod template, which gets past any cordon
    metadata: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    spreads_over_zones: bool = False

    kind = "ReplicaSet"  # of its pods' owner
    revision_label = "pod-template-hash"

    @property
    def is_critical(self):
        return self.spec.get("priority", 0) >= CRITICAL["priority"]

    @property
    def owner_name(self):
        return f"{self.name}-{REVISION}"

    def tolerates(self, node):
        keys = {toleration.get("key") for toleration in self.spec.get("tolerations", ())}
        return None in keys or all(taint["key"] in keys for taint in node["spec"].get("taints", ()))

    def manifest(self):
        labels = {"app": self.name}
        template = {"metadata": {"labels": labels}, "spec": self.spec}
        return {
            "metadata": {"name": self.name, "namespace": NAMESPACE},
            "spec": {
                "replicas": self.replicas,
                "selector": {"matchLabels": labels},
                "template": template,
            },
        }

    def replica_set(self):
        manifest = self.manifest()
        parent = {"kind": "Deployment", "name": self.name, "controller": True}
        manifest["metadata"] |= {"name": self.owner_name, "ownerReferences": [parent]}
        # The selector and the template share these labels.
        manifest["spec"]["selector"]["matchLabels"][self.revision_label] = REVISION
        return manifest

    def pod(self, number, now):
        name = f"{self.name}-{number}"
        return {
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "uid": name,
                "resourceVersion": "0",
                "creationTimestamp": int(now),
                "labels": {"app": self.name, self.revision_label: REVISION},
                "ownerReferences": [
                    {"kind": self.kind, "name": self.owner_name, "controller": True}
                ],
            },
            "spec": {"nodeName": "", **self.spec},
            "status": {
                "phase": "Pending",
                "podIP": f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}",
                "conditions": [{"type": "Ready", "status": "False"}],
            },
        }


@dataclass
class DaemonSet(App):
    """One pod on each Ready node whose taints it tolerates."""

    replicas: int = 0
    removes_taint: str = ""  # nodes register with this startup taint, and its pod takes it off
    taint_seconds: float = 0  # so long after it has turned Ready

    kind = "DaemonSet"
    revision_label = "controller-revision-hash"

    @property
    def owner_name(self):
        return self.name
