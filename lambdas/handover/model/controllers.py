"""Views of what runs pods, and of the budgets that limit their disruption."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from handover.model.objects import Condition, Moment, Object, Pod, PodSpec, Service
from handover.model.selectors import Selector, at


class Controller(Object):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    replicas: int = at("spec.replicas", 1)
    selector: Selector = at("spec.selector", Selector())
    template_labels: dict[str, str] = at("spec.template.metadata.labels", {})
    template: PodSpec = at("spec.template.spec", PodSpec())
    strategy: str = at("spec.strategy.type", "RollingUpdate")
    max_surge: int | str = at("spec.strategy.rollingUpdate.maxSurge", "25%")
    deleted_at: Moment | None = at("metadata.deletionTimestamp", None)
    backoff_limit: int = at("spec.backoffLimit", 6)
    backoff_limit_per_index: int | None = at("spec.backoffLimitPerIndex", None)
    failed: int = at("status.failed", 0)
    failure_rules: tuple[dict[str, Any], ...] = at("spec.podFailurePolicy.rules", ())

    @property
    def may_run_extra_pod(self) -> bool:
        """Kubernetes rounds a percentage up."""
        return self.strategy != "Recreate" and bool(str(self.max_surge).strip("0%"))

    @property
    def retries_eviction(self) -> bool:
        """A Job counts an evicted pod as a failure, unless its policy says otherwise."""
        for rule in self.failure_rules:
            types = {condition.get("type") for condition in rule.get("onPodConditions") or ()}
            if "DisruptionTarget" in types and rule.get("action") != "Count":
                return rule.get("action") == "Ignore"
        return self.failed < self.backoff_limit and self.backoff_limit_per_index != 0

    @property
    def is_being_deleted(self) -> bool:
        return self.deleted_at is not None


class DisruptionBudget(Object):
    selector: Selector | None = at("spec.selector", None)
    desired_healthy: int = at("status.desiredHealthy", 0)
    expected_pods: int = at("status.expectedPods", 0)
    current_healthy: int = at("status.currentHealthy", 0)
    allowed: int = at("status.disruptionsAllowed", 0)
    conditions: tuple[Condition, ...] = at("status.conditions", ())
    unready_policy: str = at("spec.unhealthyPodEvictionPolicy", "IfHealthyBudget")

    @property
    def is_shut(self) -> bool:
        """One that its controller has yet to look at has no status, which says nothing."""
        return not self.allowed and bool(self.conditions or self.expected_pods)

    @property
    def holds_unready_pods(self) -> bool:
        is_healthy = 0 < self.desired_healthy <= self.current_healthy
        return self.is_shut and self.unready_policy != "AlwaysAllow" and not is_healthy

    def selects(self, pod: Pod) -> bool:
        selected = self.selector is not None and self.selector.matches(pod.labels)
        return selected and pod.namespace == self.namespace


T = TypeVar("T", bound=Service | DisruptionBudget)


class Selecting(Generic[T]):
    """Services or budgets, by one label that each asks for, since there may be thousands."""

    def __init__(self, objects: Iterable[T]) -> None:
        self.all = tuple(objects)
        self._by_label: dict[object, list[T]] = defaultdict(list)
        for each in self.all:
            selector = each.selector or {}
            labels = selector.match_labels if isinstance(selector, Selector) else selector
            self._by_label[each.namespace, max(labels.items(), default=None)].append(each)

    def of(self, *pods: Pod) -> tuple[T, ...]:
        found = {
            id(each): each
            for pod in pods
            for label in (None, *pod.labels.items())
            for each in self._by_label.get((pod.namespace, label), ())
            if each.selects(pod)
        }
        return tuple(found.values())
