"""What departures have taken away, and the launches that are held until it is back."""

import json

from handover.aws.table import Item, compressed, decompressed
from handover.model.recovery import Awaited, Recovery, WorkloadKey
from handover.store.table_store import TableStore, despite_conflicts

RECOVERY, COUNT, SHORT, HELD = "recovery", "count", "short", "held"
COUNTED = {"before", "workload", "selector", "revisions", "address_groups", "took"}


class Recoveries(TableStore):
    def recoveries(self, *, prunes: bool = False) -> list[Recovery]:
        stored = map(_recovery, self._prune(RECOVERY) if prunes else self._items(RECOVERY))
        return [recovery for recovery in stored if recovery.expires_at > self._clock()]

    def recovery(self, instance_id: str) -> Recovery | None:
        item = self._get(RECOVERY, instance_id)
        return _recovery(item) if item.body else None

    def save_recovery(self, recovery: Recovery) -> Recovery:
        # All of them share one partition, whose throughput DynamoDB counts in kilobytes.
        body = compressed(recovery.model_dump_json(exclude={"revision"}, exclude_defaults=True))
        key = RECOVERY, recovery.instance_id
        return recovery.but(revision=self._put(*key, body, recovery.revision, recovery.expires_at))

    def first_count(self, refresh_id: str, workload: WorkloadKey) -> Awaited | None:
        body = self._get(f"{COUNT}/{refresh_id}", "/".join(workload)).body
        return Awaited.model_validate_json(body) if body else None

    def note_count(self, refresh_id: str, awaited: Awaited) -> Awaited | None:
        """Keeps the highest, and returns the one that it had before."""

        def attempt() -> Awaited | None:
            item = self._get(*(key := (f"{COUNT}/{refresh_id}", "/".join(awaited.workload))))
            first = Awaited.model_validate_json(item.body) if item.body else None
            if first is None or first.before < awaited.before:
                self._put(*key, awaited.model_dump_json(include=COUNTED), item.revision)
            return first

        return despite_conflicts(attempt)

    def counts(self, refresh_id: str) -> list[Awaited]:
        items = self._items(f"{COUNT}/{refresh_id}")
        return [Awaited.model_validate_json(item.body) for item in items]

    def note_shortfall(self, refresh_id: str, awaited: Awaited) -> None:
        """For the report, since a recovery forgets what has come back."""
        self._write(f"{SHORT}/{refresh_id}", str(awaited), awaited.reason)

    def shortfalls(self, refresh_id: str) -> dict[str, str]:
        return {item.sk: json.loads(item.body) for item in self._items(f"{SHORT}/{refresh_id}")}

    def held_launches(self, group: str) -> set[str]:
        return {item.sk for item in self._items(f"{HELD}/{group}")}

    def note_held(self, group: str, instance_id: str) -> None:
        self._write(f"{HELD}/{group}", instance_id, None)

    def forget_held(self, group: str, instance_id: str) -> None:
        self._table.delete(f"{HELD}/{group}", instance_id)


def _recovery(item: Item) -> Recovery:
    return Recovery.model_validate_json(decompressed(item.body)).but(revision=item.revision)
