"""A leaving node as the target of its load balancers, and who else they can count on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from handover.decide.departure import termination
from handover.decide.departure.replacement import Workload
from handover.decide.timing import Timing
from handover.model.balancers import Balancer, Health, Owner, Reading
from handover.model.controllers import DisruptionBudget
from handover.model.drain_queue import Ahead
from handover.model.groups import Group
from handover.model.losses import Loss
from handover.model.objects import Node, Pod, Service


@dataclass(frozen=True)
class LocalEndpoints:
    """The pods behind a Local Service, which decide where its targets can be healthy."""

    here: tuple[Pod, ...] = ()  # serving on the leaving node
    workload: Workload = field(default_factory=lambda: Workload("", 0))  # with all that it selects
    serving_instances: frozenset[str] = frozenset()
    hosts: Mapping[str, Node] = field(default_factory=dict)  # those that were read, by name
    budget: DisruptionBudget | None = None
    budgeted: tuple[Pod, ...] = ()  # all that serve under that budget
    selects_replacements: bool = True  # false for a Service that is for one pod alone

    @property
    def spare(self) -> Pod | None:
        """A pod to move first. With all of them here, no other target can turn healthy."""
        first = self.here[0]
        others = [pod for pod in self.workload.pods if pod.uid != first.uid]
        if any(pod.is_deleting or pod.spec.node_name != first.spec.node_name for pod in others):
            return None
        return min(others, key=lambda pod: pod.is_serving, default=None)


@dataclass(frozen=True)
class Leaving:
    node: Node | None
    groups: tuple[Group, ...]
    balancers: tuple[Balancer, ...]
    readings: Mapping[str, Reading]
    delays: Mapping[str, float]  # of the balancers that the node must leave
    # The endpoints of each balancer's Local Service, by balancer id.
    endpoints: Mapping[str, LocalEndpoints] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)  # by pod UID, in this step
    ahead: Ahead = field(default_factory=Ahead)
    zonal: frozenset[str] = frozenset()  # balancers with cross-zone off, where that matters
    can_surge: frozenset[str] = frozenset()  # pod UIDs
    unrecovered: frozenset[str] = frozenset()  # balancers that a refresh has left short
    losses: tuple[Loss, ...] = ()
    services: tuple[Service, ...] = ()
    pods: tuple[Pod, ...] = ()  # the node's, if it is a last target that has to outlast them
    skips_target_waits: bool = False  # a rehearsal looks past a wait once it has noted it


@dataclass(frozen=True)
class TargetContext:
    """The node in one balancer."""

    balancer: Balancer
    facts: Leaving
    timing: Timing

    @property
    def reading(self) -> Reading:
        return self.facts.readings[self.balancer.id]

    @property
    def endpoints(self) -> LocalEndpoints:
        return self.facts.endpoints.get(self.balancer.id, LocalEndpoints())

    @property
    def serves(self) -> bool:
        has_pod = self.balancer.id not in self.facts.endpoints or bool(self.endpoints.here)
        return has_pod and Health.HEALTHY in self.reading.healths(self.timing.action.instance_id)

    @cached_property
    def others(self) -> set[str]:
        """The targets that this node can count on."""
        others, local = self._staying(Health.HEALTHY), self.facts.endpoints.get(self.balancer.id)
        # A slow health check still says "healthy" long after the node's pod has gone.
        return others & local.serving_instances if local else others

    @property
    def is_last(self) -> bool:
        return not self.others

    @property
    def is_last_in_zone(self) -> bool:
        zone = self.facts.node.zone if self.facts.node else ""
        return bool(zone and self.serves and self.others) and not self._any_in(zone, self.others)

    @cached_property
    def zone(self) -> str:
        """Empty unless this is the last target of its zone, and that matters."""
        is_zonal = self.balancer.id in self.facts.zonal and self.is_last_in_zone
        return self.facts.node.zone if self.facts.node and is_zonal else ""

    def __str__(self) -> str:
        return f"zone {self.zone} of {self.balancer}" if self.zone else str(self.balancer)

    @property
    def can_surge(self) -> bool:
        return any(pod.uid in self.facts.can_surge for pod in self.endpoints.here[:1])

    @property
    def awaits_new_targets(self) -> bool:
        """A refresh's new nodes have yet to show up in the balancer."""
        return not self.zone and self.balancer.id in self.facts.unrecovered

    @property
    def has_starting_target(self) -> bool:
        return self._any_in(self.zone, self._staying(Health.INITIAL))

    def is_launching(self, instance_id: str) -> bool:
        own = self.timing.action.instance_id
        return any(instance_id in group.launching(besides=own) for group in self.facts.groups)

    def is_bringing_target(self, group: Group) -> bool:
        """The group is bringing a node that would join this balancer, as far as is known."""
        coming = set(group.launching(besides=self.timing.action.instance_id))
        is_elsewhere = coming and not self._any_in(self.zone, coming)
        if is_elsewhere or not termination.is_supplying(group, self.timing):
            return False
        if group.name == self.timing.action.group:
            return True
        if self.balancer.owner is Owner.ATTACHED:
            return self.balancer.id in (*group.target_groups, *group.classic_balancers)
        serving = [member.instance_id for member in group.members if member.is_in_service]
        return not serving or bool(self.reading.healths(*serving))

    def _staying(self, health: Health) -> set[str]:
        """Some instances cannot be counted on, whatever ELB still says of them."""
        going = {self.timing.action.instance_id, *self.facts.ahead.instances}
        if self.balancer.owner is Owner.ATTACHED:
            members = (member for group in self.facts.groups for member in group.members)
            going |= {m.instance_id for m in members if not m.is_staying}
        return self.reading.having(health) - going

    def _any_in(self, zone: str, instances: set[str]) -> bool:
        """ELB does not give a target's zone. One that is not known may be this one."""
        zones = {m.instance_id: m.zone for group in self.facts.groups for m in group.members}
        zones |= {host.instance_id: host.zone for host in self.endpoints.hosts.values()}
        return any(not zone or zones.get(each, "") in (zone, "") for each in instances)
