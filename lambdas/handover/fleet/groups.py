"""The Auto Scaling groups that are ours, as all workers see them.

Auto Scaling's rate limit is unpublished, and shared with Cluster Autoscaler. So one worker
describes all our groups in one call, and the others use its reading. A shared reading may confirm
what a message or an action says. Only a fresh one may deny it.

A group is ours if the settings name it, if it is stored among the discovered groups, or if it has
the tag and the sweep has yet to store it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from handover import names
from handover.aws.autoscaling import AutoScaling, as_refresh
from handover.decide.groups import hooks
from handover.errors import GroupMissing, Unavailable
from handover.fleet.cache import Cache, Cached
from handover.fleet.discovered import DiscoveredGroups, Discovery, DiscoveryMode
from handover.fleet.token_bucket import TokenBucket
from handover.model.groups import Group, Hook, Member, Refresh
from handover.settings import Settings, Wiring

# A decision about capacity needs a fresh reading. To confirm a hook or a tag, an older one will do.
FRESH_SECONDS, REUSE_POLLS = 2, 1.5
HOOK_REUSE_SECONDS = 1800
# A burst and a rate, out of the 50 and 10 a second that Auto Scaling is assumed to allow.
COMPLETION_LIMIT = (35, 9)
REFRESH_REUSE_POLLS = 4
TAG_REUSE_SECONDS = 30
# A group that is missing from a reading, and each sweep, reads the discovered groups again.
DISCOVERY_REUSE_SECONDS = 120
# The number goes up when the shape changes, so that releases do not read each other's readings.
KEY = "groups/v5"


@dataclass
class Groups:
    _autoscaling: AutoScaling
    _cache: Cache
    _settings: Settings
    _clock: Callable[[], float]
    discovered: DiscoveredGroups
    _wiring: Wiring

    def __post_init__(self) -> None:
        self._newly_tagged: dict[str, float] = {}  # when each was last seen to have the tag
        table = self._cache.table
        self.completions = TokenBucket("Auto Scaling", *COMPLETION_LIMIT, table, self._clock)
        self._reading: Cached | None = None
        self._groups: dict[str, Group] = {}
        self._members: dict[str, Member] = {}

    def is_ours(self, name: str) -> bool:
        if name in self._settings.auto_scaling_groups or name in self.discovery().groups:
            return True
        since = self._clock() - TAG_REUSE_SECONDS
        return self._settings.discover_groups and self._has_our_tag(name, since)

    def _has_our_tag(self, name: str, since: float) -> bool:
        return self._cache.local(f"tagged/{name}", since, lambda: self._is_newly_tagged(name))

    def names(self) -> tuple[str, ...]:
        """The names of our groups, including those that no longer exist."""
        since = self._clock() - 2 * TAG_REUSE_SECONDS
        newly_tagged = (name for name, seen_at in self._newly_tagged.items() if seen_at >= since)
        discovered = {*self.discovery().groups, *newly_tagged}
        if self._settings.discover_groups and not self._cache.held("discovery"):
            # The table is down, so each tagged group's hooks have to tell whose it is.
            tagged = self._cache.local("tagged groups", since, self.tagged)
            discovered |= {group.name for group in tagged if self._has_our_tag(group.name, since)}
        return tuple(dict.fromkeys((*self._settings.auto_scaling_groups, *sorted(discovered))))

    def tagged(self) -> list[Group]:
        """The groups that are tagged for this cluster. Their members are not read."""
        groups = self._autoscaling.tagged(names.CLUSTER_TAG, self._settings.cluster_name)
        return [group for group in groups if hooks.is_tagged(group, self._settings)]

    def discovery(self, *, fresh: bool = False) -> Discovery:
        not_before = math.inf if fresh else self._clock() - DISCOVERY_REUSE_SECONDS
        try:
            return self._cache.local("discovery", not_before, self.discovered.read)
        except Unavailable:
            if fresh:
                raise
            # A bypass and heartbeats have to work without the table.
            last = self._cache.held("discovery")
            return last.value if last else Discovery()

    def all(self, since: float = 0) -> tuple[Group, ...]:
        """One that does not exist is left out. The sweep raises the alarm for that."""
        not_before = max(since, self._cache.ago(REUSE_POLLS * self._settings.poll_seconds))
        self._adopt(self._cache.shared(KEY, not_before, self._describe))
        return tuple(self._groups.values())

    def fresh(self) -> tuple[Group, ...]:
        return self.all(self._cache.ago(min(FRESH_SECONDS, self._settings.poll_seconds)))

    def get(self, name: str, since: float = 0) -> Group:
        self.all(since)
        if name not in self._groups:
            self.refresh()
        if name not in self._groups:
            raise GroupMissing(name)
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
        self.refresh()
        return self._members.get(instance_id) or self._autoscaling.member(instance_id)

    def latest_refresh(self, name: str, since: float = 0) -> Refresh | None:
        def read() -> list[dict[str, Any]]:
            listed = self._autoscaling.latest_refreshes(name, 2)
            return [vars(as_refresh(r, self._clock(), self._wiring.rollback_alarm)) for r in listed]

        reuse = REFRESH_REUSE_POLLS * self._settings.poll_seconds
        not_before, latest = max(since, self._cache.ago(reuse)), None
        for fields in reversed(self._cache.shared(f"refreshes/v3/{name}", not_before, read).value):
            latest = Refresh(**fields | {"previous": latest})
        return latest

    def hook_timeouts(self, name: str) -> dict[str, int]:
        """The heartbeat timeout of each of our hooks that the group has, by name."""
        present = self.known_hook_timeouts(name)
        return present or {hook.name: hook.seconds for hook in self.read_hooks(name).values()}

    def known_hook_timeouts(self, name: str) -> dict[str, int] | None:
        """The timeouts as the sweep last saw them, or None if that was too long ago."""
        known = self._cache.newest(f"hooks/{name}")
        is_recent = known and known.is_usable(self._clock() - HOOK_REUSE_SECONDS)
        return dict(known.value) if known and is_recent else None

    def read_hooks(self, name: str) -> dict[str, Hook]:
        self.note_hooks(name, present := self._autoscaling.our_hooks(name))
        return present

    def note_hooks(self, name: str, present: dict[str, Hook]) -> None:
        timeouts = {hook.name: hook.seconds for hook in present.values()}
        self._cache.put(f"hooks/{name}", timeouts, self._clock())

    def refresh(self) -> None:
        """Reads the groups afresh, and which they are."""
        if last := self._cache.held("discovery"):
            last.read_at = 0
        now = self._clock()
        self._cache.put(KEY, self._describe(), now)
        self.all(now)

    def _is_newly_tagged(self, name: str) -> bool:
        groups = self._autoscaling.groups([name])
        if not (groups and hooks.is_tagged(groups[0], self._settings)):
            return False
        if hooks.other_deployment(self.read_hooks(name).values(), self._wiring.name):
            return False
        self._newly_tagged[name] = self._clock()
        return True

    def _describe(self) -> list[dict[str, Any]]:
        settings, described = self._settings, self._autoscaling.groups(self.names())
        is_withdrawing = self.discovery().mode is DiscoveryMode.WITHDRAWING

        def is_served(group: Group) -> bool:
            is_named = group.name in settings.auto_scaling_groups
            return not is_withdrawing and (is_named or hooks.is_tagged(group, settings))

        if last := self._cache.held(KEY):
            self._adopt(last)
        dated = (replace(g, members=tuple(map(self._dated, g.members))) for g in described)
        return [_packed(replace(group, is_untagged=not is_served(group))) for group in dated]

    def _dated(self, member: Member) -> Member:
        """Auto Scaling does not say since when an instance has been leaving."""
        last = self._members.get(member.instance_id)
        if not (member.is_leaving and last and self._reading):
            return member
        seen_at = self._reading.read_at if last.is_in_service else last.in_service_at
        return replace(member, in_service_at=seen_at)

    def _adopt(self, reading: Cached) -> None:
        if reading is not self._reading:
            self._reading, groups = reading, list(map(_unpacked, reading.value))
            self._groups = {group.name: group for group in groups}
            self._members = {m.instance_id: m for group in groups for m in group.members}


def _packed(group: Group) -> dict[str, Any]:
    members = [
        (m.instance_id, m.state, m.weight, m.protected, m.zone, m.template, m.in_service_at)
        for m in group.members
    ]
    return vars(group) | {"members": members}


def _unpacked(packed: dict[str, Any]) -> Group:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in packed.items()}
    fields["members"] = tuple(Member(m[0], packed["name"], *m[1:]) for m in packed["members"])
    return Group(**fields)
