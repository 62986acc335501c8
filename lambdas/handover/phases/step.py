"""One worker's turn at one action, and the reads that all phases share."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from handover.errors import Unavailable
from handover.model.action import Action
from handover.model.balancers import Balancer
from handover.model.groups import MISSING_GROUP, Group, Machine
from handover.model.objects import Node, Pod
from handover.services import Services
from handover.settings import Settings

# A node with a custom name is found by reading every Node, so a launch does that less often.
NODE_SCAN_POLLS = 3


@dataclass
class Step:
    services: Services
    action: Action
    stop_by: float = float("inf")
    without_cluster: bool = False
    refusals: dict[str, str] = field(default_factory=dict)  # why each pod would not leave, by UID

    @property
    def settings(self) -> Settings:
        return self.services.settings

    @property
    def now(self) -> float:
        return self.services.clock()

    def forget_reads(self) -> None:
        self.__dict__.pop("node", None)
        self.forget_pods()

    def forget_pods(self) -> None:
        self.__dict__.pop("pods", None)

    @cached_property
    def machine(self) -> Machine | None:
        """None if EC2 will not say, and then the instance counts as alive."""
        with suppress(Unavailable):
            return self.services.ec2.machine(self.action.instance_id)
        return None

    @property
    def is_dead(self) -> bool:
        return not self.action.phase.is_launching and bool(self.machine and self.machine.is_dead)

    @cached_property
    def node(self) -> Node | None:
        if self.without_cluster or self.is_dead:
            return None
        cluster, instance_id = self.services.cluster, self.action.instance_id
        if self.action.node:
            node = cluster.node(self.action.node, instance_id)
            if node or not self.action.phase.is_launching:
                return node
        node = self._find_node()
        self.action = self.action.but(node=node.name if node else None)
        return node

    @cached_property
    def pods(self) -> tuple[Pod, ...]:
        return self.services.cluster.pods_on(self.node) if self.node else ()

    def group(self) -> Group:
        return self.services.group(self.action.group, self.action.started_at)

    def groups(self) -> tuple[Group, ...]:
        found = [self.group()]
        for name in self.settings.auto_scaling_groups:
            try:
                found += [self.services.group(name)] if name != self.action.group else []
            except Unavailable as error:
                if error.code != MISSING_GROUP:  # the sweep raises the alarm for that
                    raise
        return tuple(found)

    def balancers(self, *, by_address: bool = False) -> tuple[Balancer, ...]:
        found = self.services.balancers.of(
            self.group(),
            self.action.started_at,
            ask_cluster=not (self.without_cluster or self.is_dead),
        )
        return tuple(balancer for balancer in found if balancer.by_address == by_address)

    def _find_node(self) -> Node | None:
        cluster, instance_id = self.services.cluster, self.action.instance_id
        usual_names = [self.machine.private_dns_name if self.machine else "", instance_id]
        for name in filter(None, usual_names):
            if node := cluster.node(name, instance_id):
                return node
        age = NODE_SCAN_POLLS * self.settings.poll_seconds if self.action.phase.is_launching else 0
        names = self.services.memo.get("node names", self.now - age, cluster.node_names)
        return cluster.node(names[instance_id], instance_id) if instance_id in names else None
