"""What the sweep does when the stack is deployed or deleted."""

from handover import names
from handover.fleet.discovered import DiscoveryMode
from handover.outside import Outside
from handover.selftest.checks import Fault, Problem
from handover.sweep.hooks import HookReconciler


def set_mode(outside: Outside, mode: DiscoveryMode) -> list[Problem]:
    """Says what still depends on the parts of the stack that are about to go."""
    outside.groups.discovered.set_mode(mode)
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
