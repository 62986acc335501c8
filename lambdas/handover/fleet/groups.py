"""The Auto Scaling groups that are ours, as all workers see them.

Auto Scaling's rate limit is unpublished, and shared with Cluster Autoscaler. So one worker
describes all our groups in one call, and the others use its reading. A shared reading may confirm
what a message or an action says. Only a fresh one may deny it.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from handover.aws.autoscaling import RUNNING_REFRESH, AutoScaling
from handover.errors import GroupMissing
from handover.fleet.cache import Cached, SharedCache
from handover.fleet.ration import Ration
from handover.model.groups import Group, Member
from handover.settings import Settings

GROUP_REUSE_SECONDS = 2
HOOK_REUSE_SECONDS = 1800
# A burst and a rate, out of the 50 and 10 a second that Auto Scaling is assumed to allow.
COMPLETION_RATION = (35, 7)
REFRESH_REUSE_SECONDS = 10
# One that is being cancelled or rolled back is still replacing instances.
REFRESHING = (*RUNNING_REFRESH, "Cancelling", "RollbackInProgress")
# Named after its shape, so that releases which differ in that do not read each other's.
KEY = f"groups/{len(fields(Group))}.{len(fields(Member))}"


class Groups:
    def __init__(
        self,
        autoscaling: AutoScaling,
        cache: SharedCache,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self._autoscaling = autoscaling
        self.cache = cache
        self._settings = settings
        self._clock = clock
        self.completions = Ration("Auto Scaling", *COMPLETION_RATION, cache.table, clock)
        self._reading: Cached[Any] | None = None
        self._groups: dict[str, Group] = {}
        self._members: dict[str, Member] = {}

    def is_ours(self, name: str) -> bool:
        return name in self._settings.auto_scaling_groups

    def all(self) -> tuple[Group, ...]:
        """One that does not exist is left out. The sweep raises the alarm for that."""
        self._adopt(self.cache.get_in_turns(KEY, GROUP_REUSE_SECONDS, self._describe))
        return tuple(self._groups.values())

    def get(self, name: str, since: float = 0) -> Group:
        self.all()
        if name not in self._groups or (self._reading and self._reading.read_at < since):
            self._refresh()
        if name not in self._groups:
            raise GroupMissing(f"Auto Scaling reports no group named {name}")
        return self._groups[name]

    def member(self, instance_id: str, confirms: Callable[[Member], bool]) -> Member | None:
        self.all()
        member = self._members.get(instance_id)
        if member and confirms(member):
            return member
        if member is None:
            # It has gone, or is in a warm pool, which a group does not list. Or else it is new.
            member = self._autoscaling.member(instance_id)
            if member is None or member.state.startswith("Warmed:"):
                return member
        self._refresh()
        return self._members.get(instance_id) or self._autoscaling.member(instance_id)

    def is_refreshing(self, name: str) -> bool:
        def read() -> bool:
            refresh = self._autoscaling.latest_refresh(name)
            return refresh is not None and refresh["Status"] in REFRESHING

        return bool(
            self.cache.get_in_turns(f"refreshing/{name}", REFRESH_REUSE_SECONDS, read).value
        )

    def hook_timeouts(self, name: str) -> dict[str, int]:
        """The heartbeat timeout of each of the group's hooks, by name."""
        return self.known_hook_timeouts(name) or self.read_hook_timeouts(name)

    def known_hook_timeouts(self, name: str) -> dict[str, int] | None:
        """As the sweep last saw them."""
        known = self.cache.newest(f"hooks/{name}")
        is_recent = known and known.read_at >= self._clock() - HOOK_REUSE_SECONDS
        return dict(known.value) if known and is_recent else None

    def read_hook_timeouts(self, name: str) -> dict[str, int]:
        now, hooks = self._clock(), self._autoscaling.hooks(name)
        timeouts = {found: hook["HeartbeatTimeout"] for found, hook in hooks.items()}
        self.cache.put(f"hooks/{name}", timeouts, now)
        return timeouts

    def _refresh(self) -> None:
        now = self._clock()
        self._adopt(self.cache.put(KEY, self._describe(), now))

    def _describe(self) -> list[dict[str, Any]]:
        return list(map(_packed, self._autoscaling.groups(self._settings.auto_scaling_groups)))

    def _adopt(self, reading: Cached[Any]) -> None:
        if reading is not self._reading:
            self._reading, groups = reading, list(map(_unpacked, reading.value))
            self._groups = {group.name: group for group in groups}
            self._members = {m.instance_id: m for group in groups for m in group.members}


def _packed(group: Group) -> dict[str, Any]:
    members = [(m.instance_id, m.state, m.weight, m.protected, m.zone) for m in group.members]
    return vars(group) | {"members": members}


def _unpacked(packed: dict[str, Any]) -> Group:
    given: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in packed.items()}
    given["members"] = tuple(Member(m[0], packed["name"], *m[1:]) for m in packed["members"])
    return Group(**given)
