"""What Handover keeps in its table, for 14 days unless it says otherwise.

`actions` has the actions. The readings that workers share are under `cache/`, and safe to lose. The
groups that were found by their tag are under `roster`.

Prefer a new optional field to a new format, and store no new value of an enum, since an earlier
release could not read it. After a rollback, a drain starts again in an item beside the newer one.
To change the format, raise `FORMAT` in `aws/table.py` and add a sample to
`tests/simulation/stored/`.
"""

from collections.abc import Callable
from typing import Any

from handover.aws.table import Table
from handover.model.drain_queue import ForcedNode, QueuePosition
from handover.model.notifications import Notification
from handover.model.recovery import Awaited, Recovery
from handover.model.refreshes import Course, Following, RefreshRecord, Ruling
from handover.store.actions import Actions
from handover.store.partition import Partition

FORCED = "reservations"
STALE_NEWS_SECONDS = 24 * 3600


class State(Actions):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        # By instance: its position in the drain queue, until five minutes after its action.
        self.drain_queue = Partition(table, "leaving", QueuePosition)
        # By instance: what its departure took that is not back.
        self.recoveries = Partition(table, "recovery", Recovery, is_packed=True)
        # By instance: when an operator ended its hook.
        self.releases = Partition(table, "released", float)
        # Of a group, by instance: a launch that has passed its checks, and waits for its refresh.
        self.held = Partition(table, "held", type(None))
        # Of a group, by refresh: its record. Auto Scaling itself keeps no reason for a stop.
        self.refreshes = Partition(table, "refresh", RefreshRecord)
        # Of a group, by refresh or instance: the checks that a command has waived.
        self.waivers = Partition(table, "waived", list[str])
        # Of a refresh, by workload: the most Ready pods that it had, and why it was last short.
        self.counts = Partition(table, "count", Awaited)
        self.shortfalls = Partition(table, "short", str)
        # Of a budget: until when each pod that is leaving its traffic has a disruption reserved.
        self.disruptions = Partition(table, "budget", dict[str, float])
        # Of a node's name: the instance that left under it, which nothing else tells afterwards.
        self.departures = Partition(table, "node", str)
        # By group: when its lifecycle policy was switched to `retain`.
        self.retentions = Partition(table, "retention", float)
        # By group: which of its refreshes have had their end announced.
        self.following = Partition(table, "following", Following)
        # The notifications that are yet to be sent. Under `told`, when each matter last was.
        self.outbox = Partition(table, "news", Notification)
        self.sent = Partition(table, "shared", dict[str, float])
        # Under `maintenance`: the last instance that was replaced for it, its group, and when.
        self.replaced = Partition(table, "shared", tuple[str, str, float])
        self._forced = Partition(table, "shared", dict[str, Any])
        self._stopped = Partition(table, "stopped", str)

    def enqueue(self, position: QueuePosition) -> None:
        """Each node writes only its own item, so none of this can conflict."""
        self.drain_queue.put(position.instance_id, position, position.expires_at)
        rank = 1 + max((other.rank or 0 for other in self.drain_queue.all().values()), default=0)
        self.drain_queue.put(position.instance_id, position.but(rank=rank), position.expires_at)

    def forced_node(self) -> ForcedNode:
        stored, revision = self._forced.read(FORCED)
        claims = (stored or {}).get("claims", {})
        turns = [ForcedNode(instance_id=key, **c) for key, c in claims.items() if c.get("turn")]
        last = max(turns, key=lambda forced: forced.expires_at, default=ForcedNode())
        return last.but(revision=revision)

    def take_turn(self, forced: ForcedNode) -> None:
        claim = {"node": forced.node, "expires_at": forced.expires_at, "turn": True}
        self._forced.save(FORCED, {"claims": {forced.instance_id: claim}}, forced.revision)

    def save_recovery(self, recovery: Recovery) -> Recovery:
        key, until = recovery.instance_id, recovery.expires_at
        return recovery.but(revision=self.recoveries.save(key, recovery, recovery.revision, until))

    def refresh(self, group: str, refresh_id: str) -> RefreshRecord | None:
        record = self.refreshes.of(group).get(refresh_id)
        # Up to 0.3.0 only the reason was stored, and not which nodes had been let in.
        if record or not (why := self._stopped.of(group).get(refresh_id)):
            return record
        stop = Ruling(course=Course.CANCEL, why=why)
        return RefreshRecord(group=group, id=refresh_id, passed=("",), stop=stop)

    def reserve_disruption(
        self, budget: str, uid: str, until: float, allowed: Callable[[], float] = lambda: 0
    ) -> bool:
        """The budget is read second, so that it already counts each pod that was released."""

        def stands(pod: str, lapses_at: float) -> bool:
            return lapses_at > self._table.clock() or any(
                each.pod == pod for action in self.open_actions() for each in action.drain.cut_offs
            )

        def change(stored: dict[str, float] | None) -> dict[str, float]:
            others = {p: at for p, at in (stored or {}).items() if p != uid and stands(p, at)}
            return others | {uid: until} if len(others) < allowed() else others

        return uid in self.disruptions.of(budget).update("-", change)

    def release_disruption(self, budget: str, uid: str) -> None:
        self.reserve_disruption(budget, uid, until=0)

    def post(self, notification: Notification) -> None:
        self.outbox.put(notification.key, notification, notification.at + STALE_NEWS_SECONDS)
