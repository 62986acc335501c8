"""Everything that the workers may do in the cluster, and why.

Kubernetes lets only the holder of a permission grant it, so the installer needs cluster admin.
Without the right to get VolumeAttachments, a drain warns and ends when the detach starts.
"""

from dataclasses import dataclass
from typing import Any

DEFAULT_NAME = "node-handover"
RBAC_API, ADMISSION_API = "rbac.authorization.k8s.io", "admissionregistration.k8s.io"
# The policy that confines the patches below, and its binding. The stack puts both in the bundle.
POLICY_RESOURCES = ("validatingadmissionpolicies", "validatingadmissionpolicybindings")
POLICY_FILE, NAME_IN_POLICY_FILE = "admission-policy.json", "RBAC_NAME"


@dataclass(frozen=True)
class Rule:
    api_group: str
    resources: tuple[str, ...]
    verbs: tuple[str, ...]


RULES = (
    # Find the node, cordon it and label it.
    Rule("", ("nodes",), ("get", "list", "patch")),
    # Delete is used only at the drain deadline.
    Rule("", ("pods",), ("list", "delete")),
    Rule("", ("pods/eviction", "events"), ("create",)),
    # Mark a pod unready, so that its traffic leaves before it stops.
    Rule("", ("pods/status",), ("patch",)),
    # Which pods take node-local traffic, and through which target groups.
    Rule("", ("services",), ("list",)),
    Rule("elbv2.k8s.aws", ("targetgroupbindings",), ("list",)),
    # How many of those pods may be cut off from their traffic at once.
    Rule("policy", ("poddisruptionbudgets",), ("get", "list")),
    # Which volumes stay attached, and which forbid a surge.
    Rule("", ("persistentvolumeclaims", "persistentvolumes"), ("get",)),
    # Which volumes are on a node's disk, even with no pod, and whether their class waives the loss.
    Rule("", ("persistentvolumes",), ("list",)),
    Rule("storage.k8s.io", ("storageclasses",), ("get",)),
    # Whether a Job would retry its pod.
    Rule("batch", ("jobs",), ("get",)),
    # Whether a volume has finished detaching.
    Rule("storage.k8s.io", ("volumeattachments",), ("get",)),
    # A pod's workload, and the DaemonSets that a new node must run.
    Rule("apps", ("deployments", "replicasets", "statefulsets"), ("get",)),
    Rule("apps", ("daemonsets",), ("list",)),
    # Whether the kubelet of a node that comes back is running again.
    Rule("coordination.k8s.io", ("leases",), ("get",)),
    # The self-test looks for the policy.
    Rule(ADMISSION_API, POLICY_RESOURCES, ("get",)),
)
SURGE_RULE = Rule("", ("pods",), ("patch",))


def rules(surge: bool) -> tuple[Rule, ...]:
    return (*RULES, SURGE_RULE) if surge else RULES


def manifests(name: str = DEFAULT_NAME, *, surge: bool = False) -> list[dict[str, Any]]:
    return granting(name, rules(surge))


def granting(name: str, allowed: tuple[Rule, ...]) -> list[dict[str, Any]]:
    """A ClusterRole, and its binding to the group of the same name."""
    granted = [
        {"apiGroups": [rule.api_group], "resources": [*rule.resources], "verbs": [*rule.verbs]}
        for rule in allowed
    ]
    reference = {"apiGroup": RBAC_API, "name": name}
    role, group = reference | {"kind": "ClusterRole"}, reference | {"kind": "Group"}
    binding = manifest(RBAC_API, "ClusterRoleBinding", name, roleRef=role, subjects=[group])
    return [manifest(RBAC_API, "ClusterRole", name, rules=granted), binding]


def manifest(api_group: str, kind: str, name: str, **fields: Any) -> dict[str, Any]:
    metadata = {"name": name, "labels": {"app.kubernetes.io/name": "node-handover"}}
    return {"apiVersion": f"{api_group}/v1", "kind": kind, "metadata": metadata, **fields}
