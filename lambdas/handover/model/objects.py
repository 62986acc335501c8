"""Small views of Kubernetes objects.

A kubelet's or scheduler's message can quote a pod's secrets, so only its reason leaves a view.
"""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator

from handover import names
from handover.model.selectors import AnnotationValue, Selector, Taint, Text, Toleration, View, at

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
CONTROLLER_EXCLUSION_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
REVISION_LABELS = (names.TEMPLATE_HASH_LABEL, names.ROLLOUT_HASH_LABEL, "controller-revision-hash")
HOSTNAME_LABEL = "kubernetes.io/hostname"
LEGACY_EXCLUSION_LABEL = "alpha.service-controller.kubernetes.io/exclude-balancer"
TARGET_NODES_ANNOTATION = "service.beta.kubernetes.io/aws-load-balancer-target-node-labels"
SCHEDULING_CAUSES = (
    *("Insufficient cpu", "Insufficient memory", "Too many pods", "untolerated taint"),
    *("node affinity", "pod affinity", "pod anti-affinity", "topology spread"),
)


def _epoch(value: object) -> object:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value


Moment = Annotated[float, BeforeValidator(_epoch)]


class Condition(View):
    type: str
    status: str
    last_transition_time: Moment | None = None
    reason: Text = ""
    message: Text = ""


NO_CONDITION = Condition(type="", status="")


class OwnerReference(View):
    kind: Text
    name: Text
    controller: bool = False
    api_version: Text = "apps/v1"


class Object(View):
    name: str = at("metadata.name")
    namespace: str = at("metadata.namespace", "")
    uid: str = at("metadata.uid", "")
    version: str = at("metadata.resourceVersion", "")
    labels: dict[str, str] = at("metadata.labels", {})
    annotations: dict[str, AnnotationValue] = at("metadata.annotations", {})
    owners: tuple[OwnerReference, ...] = at("metadata.ownerReferences", ())
    created_at: Moment = at("metadata.creationTimestamp", 0.0)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}".removeprefix("/")

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owners if owner.controller), None)

    def says(self, annotation: str) -> str:
        """As people type it, in any case and with spaces."""
        return self.annotations.get(annotation, "").strip().lower()


class Conditioned(Object):
    conditions: tuple[Condition, ...] = at("status.conditions", ())

    def condition(self, kind: str) -> Condition:
        return next((each for each in self.conditions if each.type == kind), NO_CONDITION)

    @property
    def is_ready(self) -> bool:
        return self.condition("Ready").status == "True"


class AttachedVolume(View):
    name: str


class Node(Conditioned):
    provider_id: str = at("spec.providerID", "")
    allocatable: dict[str, str] = at("status.allocatable", {})
    unschedulable: bool = at("spec.unschedulable", False)
    taints: tuple[Taint, ...] = at("spec.taints", ())
    volumes: tuple[AttachedVolume, ...] = at("status.volumesAttached", ())
    volumes_in_use: tuple[str, ...] = at("status.volumesInUse", ())

    @property
    def instance_id(self) -> str:
        return self.provider_id.rpartition("/")[2]

    @property
    def aliases(self) -> set[str]:
        """What volumes and their drivers call it."""
        return {self.name, self.labels.get(HOSTNAME_LABEL, ""), self.instance_id} - {""}

    @property
    def instance_type(self) -> str:
        return self.labels.get(INSTANCE_TYPE_LABEL, "")

    @property
    def extended_resources(self) -> set[str]:
        """What device plugins offer here, such as GPUs."""
        return {name for name, amount in self.allocatable.items() if "/" in name and amount != "0"}

    @property
    def zone(self) -> str:
        from_provider = self.provider_id.rpartition("/")[0].rpartition("/")[2]
        return self.labels.get("topology.kubernetes.io/zone", from_provider)

    @property
    def is_fargate(self) -> bool:
        """It runs the one pod that it was made for."""
        return self.labels.get("eks.amazonaws.com/compute-type") == "fargate"

    @property
    def exclusion(self) -> str | None:
        return self.labels.get(names.EXCLUSION_LABEL)

    @property
    def is_excluded(self) -> bool:
        """Load balancer controllers leave this node out."""
        tainted = any(taint.key in CONTROLLER_EXCLUSION_TAINTS for taint in self.taints)
        return tainted or self.exclusion is not None or LEGACY_EXCLUSION_LABEL in self.labels

    @property
    def is_marked_leaving(self) -> bool:
        return names.LEAVING_LABEL in self.labels

    @property
    def has_dead_kubelet(self) -> bool:
        return self.condition("Ready").status == "Unknown"


class ContainerPort(View):
    host_port: int = 0


class Probe(View):
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    failure_threshold: int = 3

    @property
    def allowance(self) -> int:
        """How long it may fail before the kubelet restarts the container."""
        return self.initial_delay_seconds + self.period_seconds * self.failure_threshold


class VolumeMount(View):
    name: str
    read_only: bool = False


class Container(View):
    name: str = ""
    volume_mounts: tuple[VolumeMount, ...] = ()
    startup_probe: Probe | None = None
    readiness_probe: Probe = Probe()
    ports: tuple[ContainerPort, ...] = ()
    requests: dict[str, str] = at("resources.requests", {})
    pre_stop_sleep: int = at("lifecycle.preStop.sleep.seconds", 0)


class Volume(View):
    name: str
    claim: str | None = at("persistentVolumeClaim.claimName", None)
    ephemeral: dict[str, Any] | None = None
    empty_dir: dict[str, Any] | None = None
    host_path: Text = at("hostPath.path", "")
    host_path_type: str = at("hostPath.type", "")


class PodSpec(View):
    node_name: str = ""
    node_selector: dict[str, str] = at("nodeSelector", {})
    node_terms: tuple[Selector, ...] = at(
        "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms", ()
    )
    tolerations: tuple[Toleration, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    readiness_gates: tuple[dict[str, str], ...] = ()
    host_network: bool = False
    priority: int = 0
    priority_class_name: str = ""
    termination_grace_period_seconds: int = 30


class ContainerStatus(View):
    name: str = ""
    started: bool = True  # false while it is restarting, or its startup probe has not passed
    restart_count: int = 0
    running_since: Moment | None = at("state.running.startedAt", None)
    waiting_reason: Text = at("state.waiting.reason", "")
    exit_code: int = at("state.terminated.exitCode", 0)

    @property
    def failure(self) -> str:
        """The kubelet's reason. Empty unless it is failing at this moment."""
        if self.waiting_reason not in ("", "ContainerCreating", "PodInitializing"):
            return self.waiting_reason
        return f"container {self.name} exited with {self.exit_code}" if self.exit_code else ""


class Pod(Conditioned):
    spec: PodSpec = PodSpec()
    phase: str = at("status.phase", "Pending")
    address: str = at("status.podIP", "")
    ips: tuple[dict[str, str], ...] = at("status.podIPs", ())
    # When its grace period ends, not when the deletion was asked for.
    deletion_due: Moment | None = at("metadata.deletionTimestamp", None)
    deletion_grace: int = at("metadata.deletionGracePeriodSeconds", 0)
    finalizers: tuple[str, ...] = at("metadata.finalizers", ())
    restart_policy: str = at("spec.restartPolicy", "Always")
    affinities: tuple[dict[str, Any], ...] = at(
        "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution", ()
    )
    started_at: Moment | None = at("status.startTime", None)
    containers: tuple[ContainerStatus, ...] = at("status.containerStatuses", ())
    init_containers: tuple[ContainerStatus, ...] = at("status.initContainerStatuses", ())

    @property
    def revision(self) -> str:
        hashes = (self.labels.get(label) for label in REVISION_LABELS)
        return next(filter(None, hashes), self.annotations.get(names.SURGED_HASH_ANNOTATION, ""))

    @property
    def statuses(self) -> tuple[ContainerStatus, ...]:
        return self.init_containers + self.containers

    @property
    def scheduler_refusal(self) -> str:
        said = self.condition("PodScheduled")
        causes = ", ".join(cause for cause in SCHEDULING_CAUSES if cause in said.message)
        return f"{said.reason}: {causes}".removesuffix(": ") if said.status == "False" else ""

    @property
    def why_unready(self) -> str:
        """Kubernetes' own reason, the most telling one first."""
        reasons = (
            self.scheduler_refusal,
            *(status.failure for status in self.statuses),
            *(status.waiting_reason for status in self.statuses),
            self.condition("Ready").reason,
        )
        return next(filter(None, reasons), f"{self.phase} and not Ready")

    def is_starting(self, now: float) -> bool:
        """A container of it is on its first run, and within its startup probe's allowance."""
        containers = self.spec.init_containers + self.spec.containers
        allowances = {c.name: c.startup_probe.allowance for c in containers if c.startup_probe}
        return any(
            now < status.running_since + allowances.get(status.name, 0)
            for status in self.statuses
            if status.running_since and not (status.started or status.restart_count)
        )

    @property
    def first_probed_at(self) -> float:
        """Pulls and init containers come first, and then its readiness probes' delay."""
        begun = (status.running_since or 0 for status in self.statuses)
        delays = (c.readiness_probe.initial_delay_seconds for c in self.spec.containers)
        return max([self.started_at or self.created_at, *begun]) + max(delays, default=0)

    def has_failed_since(self, moment: float) -> bool:
        """Between two crashes a container reads as running, so its last restart counts too."""
        return any(
            status.failure or (status.restart_count and (status.running_since or moment) >= moment)
            for status in self.statuses
        )

    @property
    def unready_since(self) -> float:
        return self.condition("Ready").last_transition_time or self.created_at

    @property
    def is_deleting(self) -> bool:
        return self.deletion_due is not None

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def has_run(self) -> bool:
        return self.phase != "Pending"

    @property
    def is_of_job(self) -> bool:
        owner = self.controller
        return owner is not None and (owner.kind, owner.api_version) == ("Job", "batch/v1")

    @property
    def is_serving(self) -> bool:
        return self.is_ready and not self.is_deleting

    @property
    def is_daemon(self) -> bool:
        return self.controller is not None and self.controller.kind == "DaemonSet"

    @property
    def stays_with_node(self) -> bool:
        return self.is_daemon or "kubernetes.io/config.mirror" in self.annotations

    @property
    def is_critical(self) -> bool:
        return self.spec.priority >= SYSTEM_CRITICAL_PRIORITY

    @property
    def surged_from(self) -> str | None:
        return self.annotations.get(names.SURGED_FROM_ANNOTATION)

    @property
    def pre_stop_seconds(self) -> int:
        return max((container.pre_stop_sleep for container in self.spec.containers), default=0)

    @property
    def shutdown_delay(self) -> int:
        """For this long after its eviction, all of its containers are sure to run."""
        least = min((container.pre_stop_sleep for container in self.spec.containers), default=0)
        return min(least, self.spec.termination_grace_period_seconds)

    @property
    def addresses(self) -> set[str]:
        """A dual-stack pod has two."""
        return {self.address, *(entry.get("ip", "") for entry in self.ips)} - {""}

    @property
    def claims(self) -> list[str]:
        volumes = [volume for volume in self.spec.volumes if volume.claim or volume.ephemeral]
        return [volume.claim or f"{self.name}-{volume.name}" for volume in volumes]


class ServicePort(View):
    node_port: int = 0
    port: int = 0


class Service(Object):
    selector: dict[str, str] = at("spec.selector", {})
    ports: tuple[ServicePort, ...] = at("spec.ports", ())
    traffic_policy: str = at("spec.externalTrafficPolicy", "Cluster")

    @property
    def is_local(self) -> bool:
        return self.traffic_policy == "Local"

    @property
    def node_ports(self) -> set[int]:
        return {port.node_port for port in self.ports}

    @property
    def target_nodes(self) -> Selector | None:
        pairs = self.annotations.get(TARGET_NODES_ANNOTATION, "").split(",")
        rules = [
            {"key": key, "operator": "In" if value else "Exists", "values": [value]}
            for key, _, value in (pair.strip().partition("=") for pair in pairs if pair.strip())
        ]
        return Selector.model_validate({"matchExpressions": rules}) if rules else None

    def selects(self, pod: Pod) -> bool:
        is_near = pod.namespace == self.namespace and bool(self.selector)
        return is_near and self.selector.items() <= pod.labels.items()


class Binding(Object):
    """The AWS Load Balancer Controller's TargetGroupBinding."""

    arn: Text = at("spec.targetGroupARN", "")
    service: Text = at("spec.serviceRef.name", "")
    node_selector: Selector | None = at("spec.nodeSelector", None)
    other_account_role: str = at("spec.iamRoleArnToAssume", "")


class Lease(Object):
    renewed_at: Moment = at("spec.renewTime", 0.0)
