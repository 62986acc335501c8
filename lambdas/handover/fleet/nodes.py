"""Finds an instance's Node.

A Node with a custom name is found only by listing all Nodes, which read 5 MB for a thousand. A
process keeps that list, and reads it again only for an instance that is not on it.
"""

from dataclasses import dataclass
from functools import partial

from handover.errors import Unavailable
from handover.fleet.cache import Cache
from handover.kube.cluster import Cluster
from handover.model.groups import Machine
from handover.model.objects import Node

# Its readiness and its marks decide who can count on it, so this is far less than any drain takes.
REUSE_SECONDS = 5


@dataclass(frozen=True)
class Nodes:
    _cluster: Cluster
    _cache: Cache

    def named(self, name: str) -> Node | None:
        read = partial(self._cluster.get, Node, "nodes", name)
        return self._cache.brief(f"node/{name}", self._cache.clock() - REUSE_SECONDS, read)

    def again(self, name: str, instance_id: str) -> Node | None:
        """The Node that was found before, unless a later instance has taken its name."""
        node = self._cluster.get(Node, "nodes", name)
        return node if node and node.instance_id in (instance_id, "") else None

    def find(self, instance_id: str, machine: Machine | None, since: float) -> Node | None:
        usual_names = [machine.private_dns_name if machine else "", instance_id]
        for name in filter(None, usual_names):
            if (node := self.again(name, instance_id)) and not _is_leftover(node, machine):
                return node
        for not_before in (0, since):
            listed = self.by_instance(not_before).get(instance_id)
            if listed and (node := self.again(listed.name, instance_id)) and node.provider_id:
                return node
        if machine is None and "" in self.by_instance(0):
            why = "a Node has no providerID, and EC2 does not give the name to compare it with"
            raise Unavailable(f"cannot tell whether {instance_id} has a Node: {why}")
        return None

    def by_instance(self, since: float) -> dict[str, Node]:
        """The API cannot select on providerID."""
        listed = partial(self._cluster.each, Node, "nodes", page=100)
        return self._cache.local("all nodes", since, lambda: {n.instance_id: n for n in listed()})


def _is_leftover(node: Node, machine: Machine | None) -> bool:
    """With no providerID only the name is left, which an earlier instance may have had too."""
    launched_at = machine.launched_at if machine else None
    is_newer = launched_at is not None and node.created_at >= launched_at
    return not node.provider_id and node.has_dead_kubelet and not is_newer
