"""What stands behind a pod: its workload, its siblings, room for a replacement, its volumes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from handover import names
from handover.kube.cluster import Cluster
from handover.model import placement
from handover.model.controllers import Controller
from handover.model.objects import REVISION_LABELS, Node, Pod
from handover.model.recovery import WorkloadKey
from handover.model.selectors import Requirement, Selector
from handover.model.volumes import PersistentVolume, VolumeClaim

# One serving sibling is enough. A few more allow for those whose address is not healthy yet.
ENOUGH_SIBLINGS = 4
SMALL_PAGE = 8
# If this many nodes are schedulable, assume that one of the rest fits.
MOST_NODES_TRIED = 200
# Kubernetes copies the last from the node when it binds a pod, so a Pending twin has none.
PER_POD_LABELS = ("statefulset.kubernetes.io/", "apps.kubernetes.io/", "topology.kubernetes.io/")
# By convention these name the application, and not one pod or one revision of it.
APPLICATION_LABELS = ("app", "k8s-app", "app.kubernetes.io/name", "app.kubernetes.io/instance")
ROLE = re.compile("role|leader|primary|master|active")
RESOURCES = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}
READABLE = RESOURCES | {"Deployment": "deployments"}
MOST_KNOWN_SELECTORS = 10_000
RUNNING, PENDING = "status.phase=Running", "status.phase=Pending"


def owner_key(pod: Pod) -> tuple[str, str, str] | None:
    if pod.surged_from:
        return "ReplicaSet", pod.namespace, pod.surged_from
    owner = pod.controller
    # Operators borrow these names for kinds of their own.
    is_built_in = owner and owner.kind in RESOURCES and owner.api_version.startswith("apps/")
    return (owner.kind, pod.namespace, owner.name) if owner and is_built_in else None


def top_owner(cluster: Cluster, pod: Pod) -> Controller | None:
    """Its workload. For a Rollout, that is the pod's own ReplicaSet."""
    key = owner_key(pod)
    for kind, namespace, name in dict.fromkeys((lineage(pod) or key, key)) if key else ():
        if kind in READABLE and (owner := cluster.get(Controller, READABLE[kind], name, namespace)):
            return owner
    return None


def replicas(cluster: Cluster, workload: WorkloadKey) -> int | None:
    """How many pods it wants. None if Handover may not read it: a Rollout, or an operator's."""
    kind, namespace, name = workload
    if not (resource := READABLE.get(kind)):
        return None
    owner = cluster.get(Controller, resource, name, namespace)
    return owner.replicas if owner and not owner.is_being_deleted else 0


def lineage(pod: Pod) -> WorkloadKey | None:
    """Its workload, as far as the pod itself tells. None if nothing would start it elsewhere."""
    key, owner = owner_key(pod), pod.controller
    if not key and owner and pod.restart_policy == "Always" and not pod.stays_with_node:
        is_namesake = owner.kind in READABLE
        group = f".{owner.api_version.partition('/')[0]}" if is_namesake else ""
        return owner.kind + group, pod.namespace, owner.name
    if key and key[0] == "ReplicaSet" and key[2].endswith(suffix := f"-{pod.revision}"):
        kind = "Rollout" if names.ROLLOUT_HASH_LABEL in pod.labels else "Deployment"
        return kind, pod.namespace, key[2].removesuffix(suffix)
    return key


def twin_selector(pod: Pod) -> Selector:
    """Selects the pods that came from the same template, without a read of their owner."""
    labels = pod.labels.items()
    return Selector(match_labels={k: v for k, v in labels if not k.startswith(PER_POD_LABELS)})


def selector_of(cluster: Cluster, pod: Pod) -> Selector:
    """Selects every pod of its workload, of any revision, and perhaps those of others.

    An owner's selector cannot change, so a process reads it once.
    """
    key, known = owner_key(pod), cluster.selectors
    if key in known and known[key].matches(pod.labels):  # else the owner was made anew
        return known[key]
    if not (key and (owner := top_owner(cluster, pod))):
        return _selector_from_labels(pod)
    if len(known) >= MOST_KNOWN_SELECTORS:
        known.clear()
    # Argo makes a ReplicaSet's selector from the Rollout's, by adding the hash.
    labels = {k: v for k, v in owner.selector.match_labels.items() if k not in REVISION_LABELS}
    known[key] = owner.selector.model_copy(update={"match_labels": labels})
    return known[key]


def _selector_from_labels(pod: Pod) -> Selector:
    """An operator's pods differ in role, index and revision, so only what names them all counts."""
    labels = twin_selector(pod).match_labels
    owner = pod.controller.name if pod.controller else None
    if naming := {k: v for k, v in labels.items() if v == owner or k in APPLICATION_LABELS}:
        return Selector(match_labels=naming)
    # Whatever its value, a label is on all of them, unless it is given later with a role.
    keys = sorted(key for key in labels if not ROLE.search(key))
    rules = tuple(Requirement(key=key, operator="Exists") for key in keys[:1])
    return Selector(match_expressions=rules)


def serves_elsewhere(cluster: Cluster, pod: Pod, leaving: set[str]) -> bool:
    listed = cluster.pods(pod.namespace, selector_of(cluster, pod), RUNNING, SMALL_PAGE)
    own = (other for other in listed if lineage(other) == lineage(pod))
    return any(other.is_serving and other.spec.node_name not in leaving for other in own)


def sample(pods: Iterable[Pod], leaving: set[str], enough: float = ENOUGH_SIBLINGS) -> list[Pod]:
    """All of them, or enough that serve on nodes which are not `leaving`."""
    taken, staying = [], 0
    for pod in pods:
        taken.append(pod)
        staying += pod.is_serving and pod.spec.node_name not in leaving
        if staying >= enough:
            break
    return taken


def schedulable(cluster: Cluster, labels: str = "") -> Iterator[Node]:
    selectors = {"fieldSelector": "spec.unschedulable=false", "labelSelector": labels}
    return cluster.each(Node, "nodes", "", SMALL_PAGE, **selectors)


def has_room(
    cluster: Cluster,
    pod: Pod,
    counts: Callable[[Node], bool] | None = None,
    volumes: Sequence[PersistentVolume] | None = None,
) -> bool:
    """Some other node could run it now. Unless given, its volumes are those that outlive it."""
    if volumes is None:
        lasting = {volume.claim for volume in pod.spec.volumes}
        volumes = [volume for volume in volumes_of(cluster, pod) if volume.claim_name in lasting]
    candidates = schedulable(cluster, str(Selector(match_labels=pod.spec.node_selector)))
    # A volume's zone is too narrow a need to assume that some node meets it.
    most = None if any(volume.node_terms for volume in volumes) else MOST_NODES_TRIED
    for tried, node in enumerate(filter(counts, candidates), 1):
        is_open = node.name != pod.spec.node_name and node.is_ready
        if tried == most or (is_open and placement.can_run(pod.spec, node, volumes)):
            return True
    return False


def claims_of(cluster: Cluster, pod: Pod) -> tuple[VolumeClaim, ...]:
    get = partial(cluster.get, VolumeClaim, "persistentvolumeclaims", namespace=pod.namespace)
    return tuple(filter(None, map(get, pod.claims)))


def volumes_of(cluster: Cluster, pod: Pod) -> list[PersistentVolume]:
    bound = (claim.volume for claim in claims_of(cluster, pod) if claim.volume)
    volumes = (cluster.get(PersistentVolume, "persistentvolumes", name) for name in bound)
    return [volume for volume in volumes if volume]
