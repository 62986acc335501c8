"""The Auto Scaling groups that are ours, as all workers see them.

Auto Scaling's rate limit is unpublished, and shared with Cluster Autoscaler. So one worker
describes all our groups in one call, and the others use its reading. A shared reading may confirm
what a message or an action says. Only a fresh one may deny it.

A group is ours if the settings name it, if it is stored among the discovered groups, or if it has
the tag and the sweep has yet to store it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from handover import names
from handover.aws.autoscaling import AutoScaling, as_refresh
from handover.aws.table import Item, Table
from handover.decide.groups import hooks
from handover.errors import GroupMissing, Unavailable
from handover.fleet.cache import Cache
from handover.fleet.token_bucket import TokenBucket
from handover.model.groups import Group, Hook, Member, Refresh
from handover.settings import DiscoveryMode, Settings, Wiring

# A decision about capacity needs a fresh reading. To confirm a hook or a tag, an older one will do.
FRESH_SECONDS, REUSE_POLLS = 2, 1.5
HOOK_REUSE_SECONDS = 1800
# A burst and a rate, out of the 50 and 10 a second that Auto Scaling is assumed to allow.
COMPLETION_LIMIT = (35, 9)
REFRESH_REUSE_POLLS = 4
TAG_REUSE_SECONDS = 30
# A group that is missing from a reading, and each sweep, reads the discovered groups again.
DISCOVERY_REUSE_SECONDS = 120
GROUPS, HOOKS = tuple[Group, ...], dict[str, Hook]
# The keys of the discovered groups, and of the mode among them. No group's name has a colon.
DISCOVERED, MODE = "roster", ":stance"
# A group that is forgotten keeps its hooks, so those items must outlive any deployment.
FOR_GOOD_SECONDS = 50 * 365 * 24 * 3600


@dataclass(frozen=True)
class Discovery:
    mode: DiscoveryMode
    groups: Mapping[str, str]  # what their hooks were last set for. They outlast their tags.


@dataclass
class Groups:
    _autoscaling: AutoScaling
    _cache: Cache
    _settings: Settings
    _table: Table
    _wiring: Wiring

    def __post_init__(self) -> None:
        self._newly_tagged: dict[str, float] = {}  # when each was last seen to have the tag
        self.completions = TokenBucket("Auto Scaling", *COMPLETION_LIMIT, self._cache.table)

    def is_ours(self, name: str) -> bool:
        if name in self._settings.auto_scaling_groups or name in self.discovery().groups:
            return True
        since = self._cache.clock() - TAG_REUSE_SECONDS
        return self._settings.discover_groups and self._has_our_tag(name, since)

    def _has_our_tag(self, name: str, since: float) -> bool:
        return self._cache.local(f"tagged/{name}", since, lambda: self._is_newly_tagged(name))

    def names(self) -> tuple[str, ...]:
        """The names of our groups, including those that no longer exist."""
        since = self._cache.clock() - 2 * TAG_REUSE_SECONDS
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
        not_before = math.inf if fresh else self._cache.clock() - DISCOVERY_REUSE_SECONDS
        try:
            return self._cache.local("discovery", not_before, self._read_discovery)
        except Unavailable:
            if fresh:
                raise
            # A bypass and heartbeats have to work without the table.
            last = self._cache.held("discovery")
            return last.value if last else Discovery(DiscoveryMode.NAMED, {})

    def _read_discovery(self) -> Discovery:
        # `doctor` also runs before there is a table.
        items = self._table.newest_first(DISCOVERED) if self._wiring.table else ()
        bodies = {item.sk: item.body for item in items}
        return Discovery(DiscoveryMode(bodies.pop(MODE, "") or DiscoveryMode.NAMED), bodies)

    def remember(self, name: str, text: str) -> None:
        """A discovered group with the fingerprint of its hooks, or `MODE` with the mode."""
        expires_at = self._cache.clock() + FOR_GOOD_SECONDS
        self._table.overwrite(Item(DISCOVERED, name, text, 0, expires_at))

    def forget(self, name: str) -> None:
        self._table.delete(DISCOVERED, name)

    def all(self, since: float = 0) -> tuple[Group, ...]:
        """One that does not exist is left out. The sweep raises the alarm for that."""
        not_before = max(since, self._cache.ago(REUSE_POLLS * self._settings.poll_seconds))
        return self._cache.shared("groups", not_before, self._describe, GROUPS)

    def fresh(self) -> tuple[Group, ...]:
        return self.all(self._cache.ago(min(FRESH_SECONDS, self._settings.poll_seconds)))

    def refresh(self) -> tuple[Group, ...]:
        """Reads the groups afresh, and which they are."""
        if last := self._cache.held("discovery"):
            last.read_at = 0
        self._cache.put("groups", self._cache.clock(), groups := self._describe(), GROUPS)
        return groups

    def get(self, name: str, since: float = 0) -> Group:
        for read in (partial(self.all, since), self.refresh):
            for group in (group for group in read() if group.name == name):
                return group
        raise GroupMissing(name)

    def member(self, instance_id: str, confirms: Callable[[Member], bool]) -> Member | None:
        member = _member_of(self.all(), instance_id)
        if member and confirms(member):
            return member
        if member is None:
            # It has gone, or is in a warm pool, which a group does not list. Or else it is new.
            member = self._autoscaling.member(instance_id)
            if member is None or member.state.startswith("Warmed:"):
                return member
        return _member_of(self.refresh(), instance_id) or self._autoscaling.member(instance_id)

    def latest_refresh(self, name: str, since: float = 0) -> Refresh | None:
        def read() -> Refresh | None:
            latest, alarm = None, self._wiring.rollback_alarm
            for raw in reversed(self._autoscaling.latest_refreshes(name, 2)):
                latest = replace(as_refresh(raw, self._cache.clock(), alarm), previous=latest)
            return latest

        not_before = max(since, self._cache.ago(REFRESH_REUSE_POLLS * self._settings.poll_seconds))
        return self._cache.shared(f"refresh/{name}", not_before, read, Refresh | None)

    def known_hooks(self, name: str) -> dict[str, Hook] | None:
        """Those with our names, as the sweep last saw them. None if that was too long ago."""
        known = self._cache.newest(f"hooks/{name}", HOOKS)
        oldest = self._cache.clock() - HOOK_REUSE_SECONDS
        return known.value if known and known.read_at > oldest else None

    def read_hooks(self, name: str) -> dict[str, Hook]:
        self.note_hooks(name, present := self._autoscaling.our_hooks(name))
        return present

    def note_hooks(self, name: str, present: dict[str, Hook]) -> None:
        self._cache.put(f"hooks/{name}", self._cache.clock(), present, HOOKS)

    def _is_newly_tagged(self, name: str) -> bool:
        groups = self._autoscaling.groups([name])
        if not (groups and hooks.is_tagged(groups[0], self._settings)):
            return False
        if hooks.other_deployment(self.read_hooks(name).values(), self._wiring.name):
            return False
        self._newly_tagged[name] = self._cache.clock()
        return True

    def _describe(self) -> tuple[Group, ...]:
        settings, described = self._settings, self._autoscaling.groups(self.names())
        is_withdrawing = self.discovery().mode is DiscoveryMode.WITHDRAWING

        def as_seen(group: Group) -> Group:
            is_named = group.name in settings.auto_scaling_groups
            is_wanted = is_named or hooks.is_tagged(group, settings)
            members = tuple(self._dated(m) if m.is_leaving else m for m in group.members)
            return replace(group, members=members, is_untagged=is_withdrawing or not is_wanted)

        return tuple(map(as_seen, described))

    def _dated(self, leaving: Member) -> Member:
        """Auto Scaling does not say since when an instance has been leaving."""
        reading = self._cache.held("groups")
        if not (reading and (last := _member_of(reading.value, leaving.instance_id))):
            return leaving
        seen_at = reading.read_at if last.is_in_service else last.in_service_at
        return replace(leaving, in_service_at=seen_at)


def _member_of(groups: tuple[Group, ...], instance_id: str) -> Member | None:
    return next(filter(None, (group.member(instance_id) for group in groups)), None)
