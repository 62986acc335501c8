"""What leaving nodes tell each other: their queue positions, and which is being forced out."""

import json

from handover.model.drain_queue import ForcedNode, QueuePosition
from handover.store.table_store import SHARED, TableStore, despite_conflicts

DRAIN_QUEUE, FORCED = "leaving", "reservations"


class DrainQueue(TableStore):
    def drain_queue(self) -> list[QueuePosition]:
        stored = (QueuePosition.model_validate_json(item.body) for item in self._items(DRAIN_QUEUE))
        return [position for position in stored if position.expires_at > self._clock()]

    def enqueue(self, position: QueuePosition) -> None:
        """Each node writes only its own item, so none of this can conflict."""
        self.put_position(position)
        highest = max((other.rank or 0 for other in self.drain_queue()), default=0)
        self.put_position(position.but(rank=highest + 1))

    def put_position(self, position: QueuePosition) -> None:
        body = position.model_dump(exclude_defaults=True)
        self._write(DRAIN_QUEUE, position.instance_id, body, position.expires_at)

    def prune_drain_queue(self) -> None:
        self._prune(DRAIN_QUEUE)

    def forced_node(self) -> ForcedNode:
        item = self._get(SHARED, FORCED)
        claims = json.loads(item.body or "{}").get("claims", {})
        turns = [ForcedNode(instance_id=key, **c) for key, c in claims.items() if c.get("turn")]
        last = max(turns, key=lambda forced: forced.expires_at, default=ForcedNode())
        return last.but(revision=item.revision)

    def take_turn(self, forced: ForcedNode) -> None:
        claim = {"node": forced.node, "expires_at": forced.expires_at, "turn": True}
        body = json.dumps({"claims": {forced.instance_id: claim}})
        self._put(SHARED, FORCED, body, forced.revision)

    def end_turn(self, instance_id: str, at: float) -> None:
        def attempt() -> None:
            forced = self.forced_node()
            if forced.instance_id == instance_id and forced.expires_at > at:
                self.take_turn(forced.but(expires_at=at))

        despite_conflicts(attempt)
