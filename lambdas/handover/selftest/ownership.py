"""Whether the stack may make a named group's hooks, which it would later delete as its own."""

from collections.abc import Collection, Iterator

from handover.aws.autoscaling import AutoScaling
from handover.decide.groups import hooks
from handover.errors import GroupMissing, Unavailable
from handover.selftest.checks import Fault, Problem, aws_problem
from handover.selftest.probes import INVALID


def foreign_hooks(
    autoscaling: AutoScaling,
    deployment: str,
    groups: Collection[str],
    named_before: Collection[str],
) -> Iterator[Problem]:
    for group in groups:
        try:
            present = autoscaling.our_hooks(group).values()
        except Unavailable as error:
            if isinstance(error, GroupMissing) or error.code in INVALID:
                continue  # the workers report a missing group
            yield aws_problem("autoscaling", error)
            return
        declared = sorted(hook.name for hook in present if hooks.is_declared(hook))
        if other := hooks.other_deployment(present, deployment):
            fix = "Take the group out of that deployment first."
            yield Problem(Fault.SETUP, f"group {group} has the hooks of deployment {other}. {fix}")
        # The stack's own hooks have no mark either, if 0.1.0 made them or a person put them back.
        elif declared and group not in named_before:
            yield Problem(
                Fault.SETUP,
                f"group {group} already has {' and '.join(declared)}, which this stack did not "
                "make. Have the owner remove them while no instance is launching, or tag the "
                "group and set discover_groups instead of naming it.",
            )
