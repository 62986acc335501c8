"""Gives tagged groups their hooks, and takes them back once the tag has gone.

A group is stored among the discovered groups before it gets a hook, and stays there for as long as
it has one under our names. So no hook is ever left with nothing to answer it. Once a group is no
longer served, its open actions finish, its new hooks are completed at once, and ours are deleted
when no instance is near one.

AWS cannot check for launches and delete a hook in one call. An instance that reaches its hook in
the second between the two is abandoned, and its group launches another.
"""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from handover import names
from handover.decide.groups import hooks
from handover.errors import GroupMissing, Unavailable, try_all
from handover.fleet.groups import MODE
from handover.model.action import Action
from handover.model.groups import Group
from handover.outside import Outside
from handover.selftest.checks import Fault, Problem
from handover.settings import DiscoveryMode

# Each takes three of Auto Scaling's calls. Throttling ends the round sooner.
MOST_GROUPS_A_ROUND = 130


@dataclass
class HookReconciler:
    outside: Outside
    problems: list[str] = field(default_factory=list)
    busy: list[str] = field(default_factory=list)  # unserved groups that cannot be left yet
    declaring: list[str] = field(default_factory=list)  # unserved groups with hooks of their own

    def add(self, due: Collection[str]) -> None:
        """Hooks are read only for a group that has changed, or is `due` for a check."""
        outside = self.outside
        if not outside.settings.discover_groups:
            return
        discovery = outside.groups.discovery(fresh=True)
        may_add = discovery.mode is DiscoveryMode.DISCOVERING
        stale = [
            group
            for group in outside.groups.tagged()
            if group.name not in outside.settings.auto_scaling_groups
            if group.name in due
            or discovery.groups.get(group.name) != self._hook_fingerprint(group, may_add)
        ]
        # In another order each time, so that groups which keep failing cannot starve the rest.
        for group in outside.rng.sample(stale, min(len(stale), MOST_GROUPS_A_ROUND)):
            # A round takes most of a minute, and the stack does not wait for it to end.
            if may_add and outside.groups.discovery(fresh=True).mode is not discovery.mode:
                return
            try:
                self._put_hooks(group, discovery.groups.get(group.name), may_add)
            except Unavailable as error:
                if error.is_throttling:
                    return
                self.problems.append(f"cannot give group {group.name} its hooks: {error}")

    def remove(self, open_actions: Collection[Action]) -> None:
        groups = self.outside.groups
        discovery = groups.discovery().groups
        if not discovery.keys() <= {group.name for group in groups.all()}:
            groups.refresh()  # a shared reading may date from before a group was stored
        served = {group.name for group in groups.all() if not group.is_untagged}
        active = {action.group for action in open_actions}
        self.busy += (name for name in discovery if name in active - served)
        try_all(partial(self._leave, name) for name in discovery if name not in active | served)

    def _hook_fingerprint(self, group: Group, may_add: bool) -> str:
        wanted = hooks.wanted(group, self.outside.settings) if may_add else ()
        # A group that is made again under its old name has no hooks.
        return str([group.created_at, *((hook.seconds, hook.result) for hook in wanted)])

    def _put_hooks(self, group: Group, known: str | None, may_add: bool) -> None:
        outside, fingerprint = self.outside, self._hook_fingerprint(group, may_add)
        present = outside.groups.read_hooks(group.name)
        if other := hooks.other_deployment(present.values(), outside.wiring.name):
            self.problems.append(f"group {group.name} still has the hooks of deployment {other}")
            return
        if known is None:
            outside.groups.remember(group.name, "")
        wanted = hooks.wanted(group, outside.settings, self._mark)
        for hook in wanted if may_add and not group.is_being_deleted else ():
            old = present.get(hook.name)
            # Only a change on our side rewrites one, so that we fight nobody who has edited it.
            if old is None or (old.metadata == self._mark and old != hook and fingerprint != known):
                outside.autoscaling.put_hook(group.name, hook)
                present[hook.name] = hook
                outside.groups.note_hooks(group.name, present)
                outside.log(logging.INFO, f"sweep: set hook {hook.name}", group=group.name)
        if fingerprint != known:
            outside.groups.remember(group.name, fingerprint)

    def _leave(self, name: str) -> None:
        outside, groups, autoscaling = self.outside, self.outside.groups, self.outside.autoscaling
        try:
            group = autoscaling.group(name)
            present = groups.read_hooks(name).values()
            added = [hook.name for hook in present if hook.metadata == self._mark]
            # Read again, since an instance that reaches a hook after this is abandoned.
            members = autoscaling.members(autoscaling.group(name)) if added else ()
            if any(map(hooks.is_near_a_hook, members)):
                self.busy.append(name)
                return
        except GroupMissing:
            groups.forget(name)
            return
        for hook in sorted(added):
            autoscaling.delete_hook(name, hook)
            outside.log(logging.INFO, f"sweep: deleted hook {hook}", group=name)
        if any(map(hooks.is_declared, present)) and not hooks.is_anothers(group, outside.settings):
            self.declaring.append(name)
        else:
            groups.forget(name)

    @property
    def _mark(self) -> str:
        return hooks.mark(self.outside.wiring.name, hooks.BY_SWEEP)


def set_mode(outside: Outside, mode: DiscoveryMode) -> list[Problem]:
    """When the stack is deployed or deleted. Says what depends on the parts that are to go."""
    outside.groups.remember(MODE, mode)
    reconciler = HookReconciler(outside)
    if mode is DiscoveryMode.DISCOVERING:
        return []
    reconciler.add(due=())  # one that was tagged a moment ago may have declared hooks
    unserved = {group.name for group in outside.groups.refresh() if group.is_untagged}
    actions = list(outside.state.open_actions())
    reconciler.remove(actions)
    busy = {*reconciler.busy, *(action.group for action in actions if action.group in unserved)}
    return [*map(_busy, sorted(busy)), *map(_stranded, reconciler.declaring)]


def _busy(group: str) -> Problem:
    return Problem(
        Fault.IN_USE,
        f"group {group} has instances that are launching or draining. Try again once `handover "
        "status` shows none, or end them with `handover release --all`.",
    )


def _stranded(group: str) -> Problem:
    return Problem(
        Fault.STRANDED,
        f"group {group} declares Handover's hooks itself, and nothing would answer them. Delete "
        f"{names.LAUNCH_HOOK} and {names.TERMINATE_HOOK} from it while no instance is launching, "
        "and try again.",
    )
