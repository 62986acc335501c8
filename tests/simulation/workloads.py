"""What runs in the simulated cluster."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

NAMESPACE = "shop"
REVISION = "abc"
TYPE_LABEL = "node.kubernetes.io/instance-type"
GPU = "nvidia.com/gpu"
CRITICAL = {"priorityClassName": "system-cluster-critical", "priority": 2_000_000_000}
HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RECREATE = {"type": "Recreate"}
NO_SURGE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


def _on_the_host_of(app):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME_LABEL}


def together(app):
    return {"affinity": {"podAffinity": {REQUIRED: [_on_the_host_of(app)]}}}


def apart(app):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [_on_the_host_of(app)]}}}


def spread_over_hosts(app):
    constraint = _on_the_host_of(app) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint]}


def marked(key, value="true"):
    """The metadata of a pod that has this one annotation."""
    return {"annotations": {key: value}}


def mounting(source, *, read_only=False):
    """The spec of a pod that has this one volume."""
    mount = {"name": "files", "mountPath": "/files"} | ({"readOnly": True} if read_only else {})
    containers = [{"name": "app", "volumeMounts": [mount]}]
    return {"volumes": [{"name": "files", **source}], "containers": containers}


@dataclass
class App:
    """A Deployment, and its PodDisruptionBudget."""

    name: str
    replicas: int
    min_available: int = 0
    start_seconds: float = 6
    stop_seconds: float = 8
    pre_stop_seconds: int = 0  # A pod that is told to stop serves on for this long.
    strategy: dict | None = None  # By default, a rolling update may run a quarter more pods.
    has_service: bool = False  # A ClusterIP Service selects its pods.
    is_dual_stack: bool = False  # Its pods' second addresses are IPv6, and are the IP targets.
    has_volume: bool = False
    # Its volume can be used only where this label is as on the pod's first node.
    volume_tied_by: str = ""
    has_data_on_host: bool = False  # What it writes to its hostPath exists nowhere else.
    pinned_to: str = ""  # The pod template names this node, which gets past any cordon.
    metadata: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)  # These are on the workload, not on its pods.
    spec: dict = field(default_factory=dict)
    spreads_over_zones: bool = False
    # This is its selector, if that is more than its name.
    labels: dict = field(default_factory=dict)
    revision: str = REVISION  # New pods get this revision.
    rollout_of: str = ""  # The app is only a newer ReplicaSet of this Deployment.
    # A pod for which this returns True or a `Failure` never turns Ready.
    fails: Callable = lambda pod: False
    fails_once_ready: bool = False  # With this, `fails` also turns a Ready pod unready.
    quota: float = math.inf  # No pod is admitted beyond this many. A refusing webhook is 0.
    rollout: object = None  # This controller divides the workload's replicas among ReplicaSets.
    elects_leader: bool = False  # A pod turns Ready only once no other is.
    eviction_delay: float = 0  # A webhook makes an eviction a dry run, and deletes the pod later.
    millicores: int = 0  # Each pod requests this much CPU.
    has_sidecar: bool = False  # The sidecar is a native one: an init container that keeps running.
    startup_probe_seconds: int = 0  # Its startup probe lets it take this long.
    evicts_unready: bool = True  # Its budget has `unhealthyPodEvictionPolicy: AlwaysAllow`.
    is_deleted: bool = False

    kind = "ReplicaSet"  # This is the kind of its pods' owner.
    api_version = "apps/v1"
    parent_kind = "Deployment"  # This is the kind of that owner's owner.
    revision_label = "pod-template-hash"
    restart_policy = "Always"
    replaces_pods = True

    @property
    def is_critical(self):
        return self.spec.get("priority", 0) >= CRITICAL["priority"]

    @property
    def allows_extra_pod(self):
        return self.strategy not in (RECREATE, NO_SURGE)

    @property
    def owner_name(self):
        return f"{self.rollout_of or self.name}-{self.revision}"

    @property
    def selector(self):
        return {"app": self.rollout_of or self.name} | self.labels

    @property
    def constraints(self):
        """Apps with equal constraints fit the same nodes."""
        return repr(self.spec), self.millicores, "affinity" in self.spec and self.name

    @property
    def image(self):
        return f"registry.example.com/{self.rollout_of or self.name}:{self.revision}"

    @property
    def follows_itself(self):
        """Its pods have a required affinity to each other."""
        terms = self.spec.get("affinity", {}).get("podAffinity", {}).get(REQUIRED, ())
        return any(map(self.is_selected_by, terms))

    def is_selected_by(self, term):
        return term["labelSelector"]["matchLabels"].items() <= self.selector.items()

    def fits(self, node):
        return self.selects(node) and not self.untolerated(node)

    def selects(self, node):
        return self.spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()

    def untolerated(self, node):
        """The keys of the node's taints that keep the app's pods away."""
        if not (taints := node["spec"].get("taints")):
            return []
        keys = {toleration.get("key") for toleration in self.spec.get("tolerations", ())}
        return [] if None in keys else [t["key"] for t in taints if t["key"] not in keys]

    def manifest(self):
        labels = self.selector
        template = {"metadata": {"labels": labels}, "spec": self._containers() | self.spec}
        notes = {"annotations": self.annotations} if self.annotations else {}
        return {
            "metadata": {"name": self.name, "namespace": NAMESPACE, **notes},
            "spec": {
                "replicas": self.replicas,
                "selector": {"matchLabels": labels},
                "template": template,
                **({"strategy": self.strategy} if self.strategy else {}),
            },
        }

    def service(self):
        spec = {"type": "ClusterIP", "selector": self.selector, "ports": [{"port": 80}]}
        return {"metadata": {"name": self.name, "namespace": NAMESPACE}, "spec": spec}

    def reference(self):
        """To its pods' owner."""
        kind = {"apiVersion": self.api_version, "kind": self.kind}
        return kind | {"name": self.owner_name, "controller": True}

    def replica_set(self):
        manifest = self.manifest()
        manifest["spec"].pop("strategy", None)
        parent = {
            "kind": self.parent_kind,
            "name": self.rollout_of or self.name,
            "controller": True,
        }
        manifest["metadata"] |= {"name": self.owner_name, "ownerReferences": [parent]}
        # The selector and the template share these labels.
        manifest["spec"]["selector"]["matchLabels"][self.revision_label] = self.revision
        return manifest

    def budget(self, healthy):
        policy = "AlwaysAllow" if self.evicts_unready else "IfHealthyBudget"
        return {
            "metadata": {
                "name": self.name,
                "namespace": NAMESPACE,
                "uid": f"budget-{self.name}",
                "generation": 1,
            },
            "spec": {
                "selector": {"matchLabels": self.selector},
                "minAvailable": self.min_available,
                "unhealthyPodEvictionPolicy": policy,
            },
            "status": {
                "observedGeneration": 1,
                "currentHealthy": healthy,
                "desiredHealthy": self.min_available,
                "expectedPods": self.replicas,
                "disruptionsAllowed": max(0, healthy - self.min_available),
            },
        }

    def _containers(self):
        main = {"name": "app"}
        if self.millicores:
            main["resources"] = {"requests": {"cpu": f"{self.millicores}m"}}
        if self.pre_stop_seconds:
            main["lifecycle"] = {"preStop": {"sleep": {"seconds": self.pre_stop_seconds}}}
        if self.startup_probe_seconds:
            attempts = self.startup_probe_seconds // 10
            main["startupProbe"] = {"periodSeconds": 10, "failureThreshold": attempts}
        sidecars = {"initContainers": [{"name": "proxy", "restartPolicy": "Always"}]}
        return {"containers": [main]} | (sidecars if self.has_sidecar else {})

    def claim_of(self, pod_name):
        """A claim that outlives its pod is named as by a StatefulSet's template."""
        return f"data-{pod_name}" if self.volume_tied_by else pod_name

    def pod(self, number, now, name=None):
        uid = f"{self.name}-{number}"
        name, address = name or uid, f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"
        addresses = [address, *([f"2001:db8::{number:x}"] if self.is_dual_stack else [])]
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": self.claim_of(name)}}
        volumes = {"volumes": [volume]} if self.has_volume else {}
        return {
            "app": self.name,
            "addresses": addresses,
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "uid": uid,
                "resourceVersion": "0",
                "creationTimestamp": int(now),
                "labels": self.selector | {self.revision_label: self.revision},
                "ownerReferences": [self.reference()],
            },
            "spec": {
                "nodeName": "",
                "restartPolicy": self.restart_policy,
                **volumes,
                **self._containers(),
                **self.spec,
            },
            "status": {
                "phase": "Pending",
                "podIP": address,
                "podIPs": [{"ip": each} for each in addresses],
                "conditions": [{"type": "Ready", "status": "False"}],
            },
        }


@dataclass
class Rollout(App):
    """Argo's, which owns ReplicaSets as a Deployment does."""

    revision_label = "rollouts-pod-template-hash"
    parent_kind = "Rollout"


@dataclass
class StatefulSet(App):
    """A replacement has the name of the old pod, so it comes only once that has gone."""

    kind = "StatefulSet"
    revision_label = "controller-revision-hash"
    name_label = "statefulset.kubernetes.io/pod-name"
    is_ordered = True  # A pod is made only once those before it are Ready.

    @property
    def owner_name(self):
        return self.name

    @property
    def pod_names(self):
        return [f"{self.name}-{ordinal}" for ordinal in range(self.replicas)]

    def pod(self, number, now, name=None):
        pod = super().pod(number, now, name)
        pod["metadata"]["labels"][self.name_label] = name
        return pod


@dataclass
class Operated(StatefulSet):
    """An operator's pods. Their owner is a custom resource that Handover may not read."""

    kind = "DatabaseCluster"
    api_version = "db.example.com/v1"
    revision_label = "db.example.com/revision"
    name_label = "db.example.com/instance"
    is_ordered = False

    def budget(self, healthy):
        budget = super().budget(healthy)
        budget["metadata"]["ownerReferences"] = [self.reference()]
        return budget


@dataclass
class BarePod(App):
    replicas: int = 1

    kind = ""
    replaces_pods = False

    def pod(self, number, now, name=None):
        pod = super().pod(number, now, name)
        del pod["metadata"]["ownerReferences"]
        return pod


@dataclass
class DaemonSet(App):
    """One pod on each Ready node that it fits."""

    replicas: int = 0
    # Nodes register with this startup taint, and its pod takes the taint off.
    removes_taint: str = ""
    taint_seconds: float = 0  # The pod does so this long after it has turned Ready.
    has_priority: bool = True  # Without priority, its pod gets only the room that other pods leave.

    kind = "DaemonSet"
    revision_label = "controller-revision-hash"

    @property
    def owner_name(self):
        return self.name

    def affinity_for(self, node_name):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
        return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}

    def untolerated(self, node):
        return [key for key in super().untolerated(node) if not key.endswith("-pressure")]


@dataclass
class Job(App):
    """One pod that runs to completion. A retry starts from the beginning."""

    replicas: int = 1
    run_seconds: float = 600
    backoff_limit: int = 0
    failures: int = 0
    result: str = ""  # It ends as "Complete" or "Failed".

    kind = "Job"
    api_version = "batch/v1"
    revision_label = "batch.kubernetes.io/controller-uid"
    restart_policy = "Never"
    replaces_pods = False

    @property
    def owner_name(self):
        return self.name

    def end(self, result):
        self.result, self.replicas = self.result or result, 0

    @property
    def would_retry(self):
        return self.failures < self.backoff_limit

    def lose_pod(self):
        if not self.would_retry:
            self.end("Failed")
        self.failures += self.result != "Complete"

    def manifest(self):
        manifest = super().manifest()
        del manifest["spec"]["replicas"]
        manifest["spec"]["backoffLimit"] = self.backoff_limit
        manifest["status"] = {"failed": self.failures} if self.failures else {}
        return manifest
