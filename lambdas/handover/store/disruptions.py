"""The disruptions of each budget that are reserved for pods which are leaving their traffic."""

import json
from collections.abc import Callable

from handover.store.table_store import TableStore, despite_conflicts


class Disruptions(TableStore):
    def reserve_disruption(
        self, budget: str, uid: str, until: float, allowed: Callable[[], float]
    ) -> bool:
        """The budget is read second, so that it already counts each pod that was released."""

        def attempt() -> bool:
            others, revision = self._reserved(budget, besides=uid)
            if is_free := len(others) < allowed():
                self._put(f"budget/{budget}", "-", json.dumps(others | {uid: until}), revision)
            return is_free

        return despite_conflicts(attempt)

    def release_disruption(self, budget: str, uid: str) -> None:
        def attempt() -> None:
            others, revision = self._reserved(budget, besides=uid)
            self._put(f"budget/{budget}", "-", json.dumps(others), revision)

        despite_conflicts(attempt)

    def _reserved(self, budget: str, besides: str) -> tuple[dict[str, float], int]:
        item, now = self._get(f"budget/{budget}", "-"), self._clock()
        stored = json.loads(item.body or "{}").items()
        return {uid: at for uid, at in stored if at > now and uid != besides}, item.revision
