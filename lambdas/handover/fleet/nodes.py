"""Finds an instance's Node."""

from collections.abc import Callable

from handover.fleet.cache import Memo
from handover.kube.cluster import Cluster
from handover.model.groups import Machine
from handover.model.objects import Node


class Nodes:
    def __init__(self, cluster: Cluster, clock: Callable[[], float]) -> None:
        self._cluster = cluster
        self._memo = Memo(clock)

    def find(self, instance_id: str, machine: Machine | None, since: float) -> Node | None:
        """A custom name is found only by listing every Node. That is done again only on a miss."""
        usual_names = [machine.private_dns_name if machine else "", instance_id]
        for name in filter(None, usual_names):
            if node := self._cluster.node(name, instance_id):
                return node
        for not_before in (0, since):
            names = self._memo.get("names", not_before, self._cluster.node_names)
            if instance_id in names and (
                node := self._cluster.node(names[instance_id], instance_id)
            ):
                return node
        return None
