"""The Kubernetes objects that scenarios are made of."""

from typing import Any
from uuid import uuid4

from handover_lab.cluster.admin import Manifest

# These pod annotations tell the stand-in kubelet how the pod behaves.
START_SECONDS = "lab/start-seconds"
STOP_SECONDS = "lab/stop-seconds"
NEVER_READY = "lab/never-ready"

ZONE_LABEL = "topology.kubernetes.io/zone"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def template(
    name: str, pre_stop: int = 1, annotations: dict[str, str] | None = None, **spec: Any
) -> Manifest:
    container: Manifest = {
        "name": "app",
        "image": "stand-in",
        "resources": {"requests": {"cpu": "100m"}},
    }
    if pre_stop:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": pre_stop}}}
    return {
        "metadata": {"labels": {"app": name}, "annotations": annotations or {}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": pre_stop + 10, **spec},
    }


def pod(name: str, **options: Any) -> Manifest:
    """Nothing would replace it, so it says that it may go."""
    made = template(name, **options)
    notes = {SAFE_TO_EVICT: "true"} | (made["metadata"].get("annotations") or {})
    made["metadata"] |= {"name": name, "annotations": notes}
    return {"apiVersion": "v1", "kind": "Pod", **made}


def deployment(name: str, replicas: int, **options: Any) -> Manifest:
    made: Manifest = daemon_set(name, **options) | {"kind": "Deployment"}
    made["spec"]["replicas"] = replicas
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname"}
    made["spec"]["template"]["spec"]["topologySpreadConstraints"] = [
        spread | {"whenUnsatisfiable": "ScheduleAnyway", "labelSelector": made["spec"]["selector"]}
    ]
    return made


def daemon_set(name: str, namespace: str = "default", **options: Any) -> Manifest:
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template(name, **options)},
    }


def job(name: str, **options: Any) -> Manifest:
    """It fails for good if its one pod is disturbed."""
    spec = {"backoffLimit": 0, "template": template(name, restartPolicy="Never", **options)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def disk(name: str) -> tuple[Manifest, Manifest]:
    """A ReadWriteOnce CSI volume, and the claim of the same name."""
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    # The attach-detach controller outlives a lab, and remembers volumes by their handle.
    source = {"driver": "lab", "volumeHandle": f"{name}-{uuid4().hex[:8]}"}
    volume = storage | {"capacity": {"storage": "1Gi"}, "csi": source}
    claim = storage | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    return (
        {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
        {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": claim},
    )


def mounts(*claims: str) -> list[Manifest]:
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]


def budget(app: str, name: str = "", **rule: int | str) -> Manifest:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app},
        "spec": {"selector": {"matchLabels": {"app": app}}, **rule},
    }


def service(app: str, node_port: int, *, local: bool = False, name: str = "") -> Manifest:
    """A Local Service answers health checks on the port after its node port."""
    spec = {
        "type": "LoadBalancer" if local else "NodePort",
        "selector": {"app": app},
        "ports": [{"port": 80, "nodePort": node_port}],
    }
    policy = {"externalTrafficPolicy": "Local", "healthCheckNodePort": node_port + 1}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name or app},
        "spec": spec | (policy if local else {}),
    }


def cluster_ip_service(app: str) -> Manifest:
    spec = {"selector": {"app": app}, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec}


def binding(name: str, arn: str, service_name: str, node_labels: dict[str, str]) -> Manifest:
    selector = {"nodeSelector": {"matchLabels": node_labels}} if node_labels else {}
    return {
        "apiVersion": "elbv2.k8s.aws/v1beta1",
        "kind": "TargetGroupBinding",
        "metadata": {"name": name},
        "spec": {"targetGroupARN": arn, "serviceRef": {"name": service_name, "port": 80}}
        | selector,
    }


def binding_definition() -> Manifest:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "targetgroupbindings.elbv2.k8s.aws"},
        "spec": {
            "group": "elbv2.k8s.aws",
            "scope": "Namespaced",
            "names": {"plural": "targetgroupbindings", "kind": "TargetGroupBinding"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }


def node(name: str, provider_id: str, labels: dict[str, str], **spec: Any) -> Manifest:
    room = {"cpu": "8", "memory": "32Gi", "pods": "110"}
    notes = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, **labels},
            "annotations": notes,
        },
        "spec": {"providerID": provider_id, **spec},
        "status": {"capacity": room, "allocatable": room} | readiness("False"),
    }


def readiness(status: str) -> Manifest:
    return {"conditions": [{"type": "Ready", "status": status}]}
