"""Whether a leaving node has to wait for its replacement, going by the world's own state.

Handover looks only now and then, so a wait counts as over once it has been over for a moment.
"""

from tests.simulation.manual import terms
from tests.simulation.pods import ready


class Waits:
    def __init__(self, world):
        self.world = world
        self._replaced = set()  # The hooks with these tokens need not wait for a replacement.
        self._replaced_early = set()  # These instances left a full group, before any hook.

    def review(self):
        world = self.world
        for group in world.groups:
            leavers = group.having("Terminating:Wait")
            is_short = bool(leavers) and self._expects_replacement(group)
            for member in leavers:
                if not (is_short and self._may_wait(member)):
                    self._replaced.update(action.token for action in member.actions)
            # A drain can begin before its hook, and another node may be lost in between.
            early = group.having("Terminating")
            if early and len(group.having("InService")) >= group.desired:
                self._replaced_early.update(member.id for member in early)

    def awaits_replacement(self, instance_id):
        member, group = self.world.member(instance_id), self.world.group_of(instance_id)
        return self._may_wait(member) and self._expects_replacement(group)

    def _expects_replacement(self, group):
        """A node that could be let in already takes pods and traffic, even if it is held back."""
        launching = group.having("Pending", "Pending:Wait", "Pending:Proceed")
        serving = sum(self.world.promises.faults.has_served(member.id) for member in launching)
        return len(group.having("InService")) + serving < group.desired and serving < len(launching)

    def _may_wait(self, member):
        world = self.world
        if not (member and member.state == "Terminating:Wait" and member.actions):
            return False
        hook, node = member.actions[0], world.node_of(member.id)
        pods = world.cluster.movable_pods_on(world.node_name(member.id))
        return (
            (node is None or ready(node) or any(map(ready, pods)))
            and hook.token not in self._replaced
            and member.id not in self._replaced_early
            and world.now < hook.started_at + terms(world, member.id).replacement_wait
        )
