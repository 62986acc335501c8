"""The cluster's pods, gathered by what owns them, whatever kind that is."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain

from handover.decide.departure import pods as pod_rules
from handover.decide.departure import surge
from handover.kube import workloads
from handover.kube.cluster import Cluster
from handover.model.controllers import Controller
from handover.model.objects import Pod
from handover.settings import Settings
from handover_cli.doctor.views import WholePod

KINDS = {"deployments": "Deployment", "statefulsets": "StatefulSet", "daemonsets": "DaemonSet"}
# These only replace a pod that has gone. Any other owner may also move one itself.
PLAIN_KINDS = (*KINDS.values(), "ReplicaSet", "ReplicationController", "Rollout", "Job", "Pod")

Key = tuple[str, str, str]  # kind, namespace and name


@dataclass(frozen=True)
class App:
    kind: str
    spec: Controller
    pods: tuple[WholePod, ...]
    is_drained: bool  # a refresh of the surveyed groups would evict some of its pods
    surges: bool = False
    surge_obstacle: str | None = None  # if it needs to surge, and may not

    def __str__(self) -> str:
        return f"{self.kind} {self.spec}"

    @property
    def has_operator(self) -> bool:
        return self.kind not in PLAIN_KINDS

    @property
    def is_batch(self) -> bool:
        return any(map(pod_rules.runs_to_completion, self.pods))

    @property
    def is_stateful_set(self) -> bool:
        """True for a built-in StatefulSet, and for an operator's kind of the same name."""
        return self.kind.partition(".")[0] == "StatefulSet"

    @property
    def is_instance_manager(self) -> bool:
        """True for Longhorn's pod on each node, which looks like a Job's but never finishes."""
        owner = self.pods[0].controller
        is_longhorns = owner is not None and owner.api_version.startswith("longhorn.io/")
        return is_longhorns and self.kind == "InstanceManager"

    @property
    def grace_seconds(self) -> int:
        return max((pod.spec.termination_grace_period_seconds for pod in self.pods), default=0)


def gather(
    cluster: Cluster, nodes: Collection[str], settings: Settings, jobs: Iterable[Controller]
) -> tuple[tuple[App, ...], list[WholePod]]:
    """Returns the apps, and the pods that have ended but may have left data on one of `nodes`.

    `nodes` are those that the refresh would replace.
    """
    ended = []
    by_owner: dict[Key, list[WholePod]] = defaultdict(list)
    for pod in cluster.each(WholePod, "pods"):
        if not (pod.is_finished or pod.is_deleting):
            siblings = by_owner[_owner(pod)]
            siblings.append(pod.compacted(siblings[-1] if siblings else None))
        elif pod.spec.node_name in nodes and (
            pod.claims or any(volume.host_path for volume in pod.spec.volumes)
        ):
            ended.append(pod.compacted(None))

    listed = (
        (kind, spec)
        for resource, kind in KINDS.items()
        for spec in cluster.each(Controller, resource)
    )
    specs = {}
    for kind, spec in chain(listed, (("Job", job) for job in jobs)):
        if pods := by_owner.get(key := (kind, spec.namespace, spec.name), []):
            # A running pod includes what webhooks added to the template, and is held already.
            specs[key] = spec.model_copy(update={"template": pods[0].spec})

    apps = []
    for key, pods in by_owner.items():
        is_drained = any(pod.spec.node_name in nodes and not pod.stays_with_node for pod in pods)
        spec = specs.get(key) or _spec_from(pods, key)
        app = App(key[0], spec, tuple(pods), is_drained)
        needing = (pod for pod in pods if surge.is_needed(pod, spec.replicas <= 1, ()))
        if is_drained and (needy := next(needing, None)):
            claims = workloads.claims_of(cluster, needy) if app.kind == "Deployment" else ()
            obstacle = surge.obstacle(needy, specs.get(key), claims, settings)
            app = replace(app, surges=not obstacle, surge_obstacle=obstacle)
        apps.append(app)
    return tuple(apps), ended


def _owner(pod: Pod) -> Key:
    if known := workloads.lineage(pod):
        return known
    if (owner := pod.controller) and owner.kind != "Node":  # A Node owns its mirror pods.
        return owner.kind, pod.namespace, owner.name
    return "Pod", pod.namespace, pod.name


def _spec_from(pods: list[WholePod], key: Key) -> Controller:
    return Controller.model_construct(
        name=key[2], namespace=key[1], replicas=len(pods), template=pods[0].spec
    )
