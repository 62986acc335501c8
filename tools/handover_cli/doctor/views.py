"""Views of Kubernetes objects, with the fields that only `doctor` reads.

`doctor` holds every pod of the cluster at once, so these keep as little as they can.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import BeforeValidator

from handover.model.controllers import DisruptionBudget
from handover.model.objects import Pod, Service
from handover.model.selectors import Selector, View, at

V = TypeVar("V", bound=View)


def _as_text(container: dict[str, Any]) -> str:
    """A container's image, command line and environment, which checks only search."""
    variables = (f"{entry['name']}={entry.get('value')}" for entry in container.get("env", ()))
    words = (*container.get("command", ()), *container.get("args", ()), *variables)
    return " ".join([container.get("image", ""), *words])


Invocation = Annotated[str, BeforeValidator(_as_text)]


class Spread(View):
    """A topology spread constraint."""

    topology_key: str
    max_skew: int
    when_unsatisfiable: str
    label_selector: Selector | None = None
    node_taints_policy: str = "Ignore"


class WholePod(Pod):
    """A pod with its containers as they run, including injected ones."""

    invocations: tuple[Invocation, ...] = at("spec.containers", ())
    requests: dict[str, str] = at("spec.resources.requests", {})  # for the pod as a whole
    spreads: tuple[Spread, ...] = at("spec.topologySpreadConstraints", ())

    @property
    def has_requests(self) -> bool:
        return bool(self.requests) or any(container.requests for container in self.spec.containers)

    def required_spread(self, topology_key: str) -> Spread | None:
        """The constraint that the scheduler may not break, if it counts the pod's own kind."""
        for spread in self.spreads:
            is_required = spread.when_unsatisfiable == "DoNotSchedule"
            counts_itself = spread.label_selector and spread.label_selector.matches(self.labels)
            if spread.topology_key == topology_key and is_required and counts_itself:
                return spread
        return None

    def compacted(self, sibling: Self | None) -> Self:
        """Returns a copy that drops what no check reads and shares equal fields with its
        sibling.
        """
        volumes = (
            v
            for v in self.spec.volumes
            if v.claim or v.ephemeral is not None or v.host_path or v.empty_dir is not None
        )
        spec = self.spec.model_copy(update={"volumes": tuple(volumes)})
        conditions = (c for c in self.conditions if c.type == "Ready" or c.status != "True")
        changes = {
            "spec": _sharing(spec, sibling.spec) if sibling else spec,
            "conditions": tuple(conditions),
        }
        if self.is_ready:  # the statuses only explain why a pod is not
            changes |= {"containers": (), "init_containers": ()}
        pod = self.model_copy(update=changes)
        return _sharing(pod, sibling) if sibling else pod


def _sharing(view: V, other: V) -> V:
    theirs = vars(other)
    equal = {name: theirs[name] for name, value in vars(view).items() if value == theirs[name]}
    # Each view would otherwise have its own set of field names, which is larger than its fields.
    construct: Callable[..., Any] = view.model_construct
    return cast(V, construct(other.model_fields_set, **vars(view) | equal))


class BalancedService(Service):
    service_type: str = at("spec.type", "ClusterIP")
    balancer_class: str = at("spec.loadBalancerClass", "")
    addresses: tuple[dict[str, Any], ...] = at("status.loadBalancer.ingress", ())

    @property
    def has_balancer(self) -> bool:
        return self.service_type == "LoadBalancer" and bool(self.balancer_class or self.addresses)


class Budget(DisruptionBudget):
    min_available: int | str | None = at("spec.minAvailable", None)
    max_unavailable: int | str | None = at("spec.maxUnavailable", None)
    generation: int = at("metadata.generation", 1)
    observed_generation: int = at("status.observedGeneration", 0)

    @property
    def cannot_count(self) -> bool:
        """True if Kubernetes cannot count the replicas, as when their owner has no scale
        subresource.
        """
        return any(condition.reason == "SyncFailed" for condition in self.conditions)

    @property
    def is_observed(self) -> bool:
        return self.observed_generation >= self.generation

    def spare_pods(self, pods: int) -> int:
        """Returns how many pods may be down. The status is preferred, as it counts every owner."""
        if self.cannot_count:
            return 0
        if self.is_observed:
            # For a plain number Kubernetes expects every pod that matches, finished ones too.
            expected = pods if isinstance(self.min_available, int) else self.expected_pods
            return max(self.allowed, min(expected, self.expected_pods) - self.desired_healthy)
        amount = self.min_available or 0 if self.max_unavailable is None else self.max_unavailable
        count = math.ceil(int(amount[:-1]) * pods / 100) if isinstance(amount, str) else amount
        return pods - count if self.max_unavailable is None else count
