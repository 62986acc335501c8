"""The drain queue, which keeps two leaving nodes from counting on each other.

A node may count on the pods and targets of nodes that are not in the queue, or are behind it, and
never on those ahead. So whoever is last keeps the last pod, and nobody needs a lock.

Ranks are drawn as in Lamport's bakery. A node stores its position with no rank, reads the queue,
and stores the highest rank plus one. Only then does it read who is ahead. Any node that it does not
see has yet to read the queue, and will rank behind it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from handover.model.objects import Pod
from handover.model.stored import Stored


class QueuePosition(Stored):
    instance_id: str
    expires_at: float
    node: str | None = None
    rank: int | None = None  # None while it is being drawn, and once the node has left
    hurried: bool = False  # it will not keep a pod or a target for anyone

    def can_count_on(self, other: "QueuePosition") -> bool:
        if self.rank is None or other.rank is None or (other.hurried and not self.hurried):
            return False
        return (other.rank, other.instance_id) > (self.rank, self.instance_id)


class ForcedNode(Stored):
    """The one node that is being forced out. Storing it on condition of its revision is a lock."""

    instance_id: str = ""
    node: str | None = None
    expires_at: float = 0
    revision: int = 0


@dataclass(frozen=True)
class Ahead:
    """The other nodes that one leaving node must count as gone."""

    instances: frozenset[str] = frozenset()
    nodes: frozenset[str] = frozenset()
    nodes_behind: frozenset[str | None] = frozenset()  # these leave too, but keep what it needs


def behind(pods_ahead: Iterable[Pod]) -> str:
    """The end of a reason for waiting, which names a node that has to go first."""
    node = min((pod.spec.node_name for pod in pods_ahead), default=None)
    return f": behind node {node}" if node else ""


def ahead_of(instance_id: str, queue: Iterable[QueuePosition]) -> Ahead:
    others = {position.instance_id: position for position in queue}
    own = others.pop(instance_id, None)
    gone = [position for position in others.values() if not (own and own.can_count_on(position))]
    nodes = frozenset(position.node for position in gone if position.node)
    later = frozenset(position.node for position in others.values()) - nodes
    return Ahead(frozenset(position.instance_id for position in gone), nodes, later)
