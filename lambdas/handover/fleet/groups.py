"""The Auto Scaling groups that are ours."""

from collections.abc import Callable
from contextlib import suppress

from handover.aws.autoscaling import AutoScaling
from handover.errors import GroupMissing
from handover.fleet.cache import Memo
from handover.model.groups import Group
from handover.settings import Settings

GROUP_REUSE_SECONDS = 1


class Groups:
    def __init__(
        self, autoscaling: AutoScaling, settings: Settings, clock: Callable[[], float]
    ) -> None:
        self._autoscaling = autoscaling
        self._settings = settings
        self._clock = clock
        self._memo = Memo(clock)

    def is_ours(self, name: str) -> bool:
        return name in self._settings.auto_scaling_groups

    def get(self, name: str, since: float = 0) -> Group:
        not_before = max(since, self._clock() - GROUP_REUSE_SECONDS)
        return self._memo.get(name, not_before, lambda: self._autoscaling.group(name))

    def all(self) -> tuple[Group, ...]:
        found = []
        for name in self._settings.auto_scaling_groups:
            with suppress(GroupMissing):  # the sweep raises the alarm for that
                found.append(self.get(name))
        return tuple(found)
