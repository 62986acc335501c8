"""What leaving nodes tell each other: their queue positions, and which is being forced out."""

import json
from dataclasses import replace

from handover.aws.table import Item
from handover.model.drain_queue import ForcedNode, QueuePosition
from handover.store.table_store import PAGE, TableStore, despite_conflicts

DRAIN_QUEUE, FORCED = "leaving", "reservations"


class DrainQueue(TableStore):
    def drain_queue(self) -> list[QueuePosition]:
        return [position for position in self._positions() if position.expires_at > self._clock()]

    def enqueue(self, position: QueuePosition) -> None:
        """Each node writes only its own item, so none of this can conflict."""
        self.put_position(position)
        highest = max((other.rank or 0 for other in self.drain_queue()), default=0)
        self.put_position(position.model_copy(update={"rank": highest + 1}))

    def put_position(self, position: QueuePosition) -> None:
        body = position.model_dump_json(exclude_defaults=True)
        self._table.overwrite(Item(DRAIN_QUEUE, position.instance_id, body), position.expires_at)

    def prune_drain_queue(self) -> None:
        """DynamoDB takes days to remove what has expired, and every read would pay for it."""
        for position in (
            position for position in self._positions() if position.expires_at < self._clock()
        ):
            self._table.delete(DRAIN_QUEUE, position.instance_id, if_expired_by=self._clock())

    def _positions(self) -> list[QueuePosition]:
        items = self._table.newest_first(DRAIN_QUEUE, page=PAGE)
        return [QueuePosition.model_validate_json(item.body) for item in items if not item.is_newer]

    def forced_node(self) -> ForcedNode:
        item = self._shared(FORCED)
        claims = json.loads(item.body or "{}").get("claims", {})
        turns = [claim | {"instance_id": key} for key, claim in claims.items() if claim.get("turn")]
        nodes = map(ForcedNode.model_validate, turns)
        last = max(nodes, key=lambda forced: forced.expires_at, default=ForcedNode())
        return last.but(revision=item.revision)

    def take_turn(self, forced: ForcedNode) -> None:
        claim = {"node": forced.node, "expires_at": forced.expires_at, "turn": True}
        body = json.dumps({"claims": {forced.instance_id: claim}})
        self._put(replace(self._shared(FORCED), body=body, revision=forced.revision))

    def end_turn(self, instance_id: str, at: float) -> None:
        def attempt() -> None:
            forced = self.forced_node()
            if forced.instance_id == instance_id and forced.expires_at > at:
                self.take_turn(forced.but(expires_at=at))

        despite_conflicts(attempt)
