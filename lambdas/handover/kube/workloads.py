"""What stands behind a pod: its workload, its siblings, room for a replacement, its volumes."""

from collections.abc import Callable, Iterable
from itertools import islice

from handover import names
from handover.kube.cluster import Cluster
from handover.model.controllers import Controller
from handover.model.objects import Node, Pod
from handover.model.recovery import WorkloadKey
from handover.model.selectors import Selector
from handover.model.volumes import PersistentVolume, VolumeClaim

# One serving sibling is enough. A few more allow for those whose address is not healthy yet.
ENOUGH_SIBLINGS = 4
SMALL_PAGE = 8
# If this many nodes are schedulable, assume that one of the rest fits.
MOST_NODES_TRIED = 200
PER_POD_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "topology.kubernetes.io/zone",
)
# A workload keeps these through its rollouts, and all of its pods share them.
IDENTITY_LABELS = ("app", "k8s-app", "app.kubernetes.io/name", "app.kubernetes.io/instance")
RESOURCES = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}


def owner_key(pod: Pod) -> tuple[str, str, str] | None:
    if pod.surged_from:
        return "ReplicaSet", pod.namespace, pod.surged_from
    owner = pod.controller
    # Operators borrow these names for kinds of their own.
    is_built_in = owner and owner.kind in RESOURCES and owner.api_version.startswith("apps/")
    return (owner.kind, pod.namespace, owner.name) if owner and is_built_in else None


def top_owner(cluster: Cluster, pod: Pod) -> tuple[str, Controller] | None:
    """The kind and object of the workload, looking through a Deployment's ReplicaSet."""
    if not (key := owner_key(pod)):
        return None
    kind, namespace, name = key
    owner = cluster.get(Controller, RESOURCES[kind], name, namespace)
    parent = owner.controller if owner else None
    if parent and parent.kind == "Deployment":
        kind, owner = parent.kind, cluster.get(Controller, "deployments", parent.name, namespace)
    return (kind, owner) if owner else None


def replicas(cluster: Cluster, workload: WorkloadKey) -> int | None:
    """How many pods it wants. None for an operator's, whose object Handover may not read."""
    kind, namespace, name = workload
    if not (resource := (RESOURCES | {"Deployment": "deployments"}).get(kind)):
        return None
    owner = cluster.get(Controller, resource, name, namespace)
    return owner.replicas if owner and not owner.is_being_deleted else 0


def lineage(pod: Pod) -> WorkloadKey | None:
    """Its workload, as far as the pod itself tells. None if nothing would start it elsewhere."""
    key, owner = owner_key(pod), pod.controller
    if not key and owner and pod.restart_policy == "Always" and not pod.stays_with_node:
        is_namesake = owner.kind in (*RESOURCES, "Deployment")
        group = f".{owner.api_version.partition('/')[0]}" if is_namesake else ""
        return owner.kind + group, pod.namespace, owner.name
    revision = pod.labels.get(names.TEMPLATE_HASH_LABEL) or pod.annotations.get(
        names.SURGED_HASH_ANNOTATION
    )
    if key and key[0] == "ReplicaSet" and key[2].endswith(f"-{revision}"):
        return "Deployment", pod.namespace, key[2].removesuffix(f"-{revision}")
    return key


def twin_selector(pod: Pod) -> Selector:
    """Selects the pods that came from the same template, without a read of their owner."""
    shared = {key: value for key, value in pod.labels.items() if key not in PER_POD_LABELS}
    return Selector(match_labels=shared)


def identity_selector(pod: Pod) -> Selector:
    """Selects every pod of its workload, of any revision, and perhaps those of others."""
    return Selector(match_labels={k: v for k, v in pod.labels.items() if k in IDENTITY_LABELS})


def sample(
    cluster: Cluster,
    namespace: str,
    selector: Selector,
    leaving: set[str],
    *,
    running_only: bool = False,
    enough: float = ENOUGH_SIBLINGS,
    counts: Callable[[Pod], bool] = lambda pod: True,
) -> list[Pod]:
    """Matching pods: all of them, or enough that serve on nodes which are not `leaving`."""
    pods, staying = [], 0
    selectors = {"labelSelector": str(selector)}
    if running_only:
        selectors["fieldSelector"] = "status.phase=Running"
    for pod in filter(counts, cluster.each(Pod, "pods", namespace, SMALL_PAGE, **selectors)):
        pods.append(pod)
        staying += pod.is_serving and pod.spec.node_name not in leaving
        if staying >= enough:
            break
    return pods


def pending(cluster: Cluster, namespace: str, selector: Selector) -> Iterable[Pod]:
    """A few of the matching pods that are Pending."""
    selectors = {"labelSelector": str(selector), "fieldSelector": "status.phase=Pending"}
    return islice(cluster.each(Pod, "pods", namespace, SMALL_PAGE, **selectors), SMALL_PAGE)


def has_room(cluster: Cluster, pod: Pod, counts: Callable[[Node], bool] | None = None) -> bool:
    """Some other schedulable node suits the pod's selectors and tolerations."""
    candidates = cluster.each(
        Node, "nodes", page=SMALL_PAGE, fieldSelector="spec.unschedulable=false",
        labelSelector=str(Selector(match_labels=pod.spec.node_selector)),
    )  # fmt: skip
    tried = 0
    for tried, node in enumerate(islice(filter(counts, candidates), MOST_NODES_TRIED), 1):  # noqa: B007
        if node.name != pod.spec.node_name and node.is_ready and pod.spec.fits(node):
            return True
    return tried == MOST_NODES_TRIED


def claims_of(cluster: Cluster, pod: Pod) -> tuple[VolumeClaim, ...]:
    return tuple(_claims(cluster, pod.namespace, pod.claims))


def bound_to(cluster: Cluster, namespace: str, claims: Iterable[str]) -> list[PersistentVolume]:
    bound = (claim.volume for claim in _claims(cluster, namespace, claims) if claim.volume)
    volumes = (cluster.get(PersistentVolume, "persistentvolumes", name) for name in bound)
    return [volume for volume in volumes if volume]


def volume_handles(cluster: Cluster, pods: Iterable[Pod]) -> set[str]:
    """How the pods' volumes end their names in a Node's list of attached volumes."""
    volumes = (volume for pod in pods for volume in bound_to(cluster, pod.namespace, pod.claims))
    return {volume.csi_handle or volume.ebs_id.rpartition("/")[2] for volume in volumes} - {""}


def _claims(cluster: Cluster, namespace: str, claims: Iterable[str]) -> Iterable[VolumeClaim]:
    read = (cluster.get(VolumeClaim, "persistentvolumeclaims", name, namespace) for name in claims)
    return filter(None, read)
