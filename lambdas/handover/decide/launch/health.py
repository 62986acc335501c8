"""What each load balancer says against a new node."""

from collections.abc import Mapping
from dataclasses import dataclass

from handover.decide.departure import marks
from handover.decide.launch import fitness
from handover.decide.launch.gate import Objection, Weight
from handover.model.action import Action
from handover.model.balancers import Balancer, Health, Reading
from handover.model.groups import Group
from handover.model.objects import Node, Pod


@dataclass(frozen=True)
class Gating:
    node: Node | None
    pods: tuple[Pod, ...]
    group: Group
    balancers: tuple[Balancer, ...]
    readings: Mapping[str, Reading]
    cluster: frozenset[str] = frozenset()  # the instances known to be in service in this cluster
    ready_nowhere: frozenset[str] = frozenset()  # UIDs of local pods of a revision Ready nowhere
    refreshing: bool = True

    @property
    def peers(self) -> frozenset[str]:
        in_service = frozenset(m.instance_id for m in self.group.members if m.is_in_service)
        return in_service or self.cluster


@dataclass(frozen=True)
class HealthContext:
    balancer: Balancer
    facts: Gating
    own: set[Health]

    @property
    def witnesses(self) -> set[Health]:
        facts, healths = self.facts, self.facts.readings[self.balancer.id].healths
        # Under policy Local a node without a pod is unhealthy, so the peers alone prove nothing.
        others = facts.cluster if self.balancer.local_service else frozenset()
        # A node on its way in or out can show that the group works, though not that it fails.
        passing = healths(*(member.instance_id for member in facts.group.members))
        return healths(*facts.peers, *others) | (passing & {Health.HEALTHY})

    @property
    def is_unregistered(self) -> bool:
        return self.own <= {Health.DRAINING}

    def objection(self) -> Objection:
        weight, why = _blame(self)
        state = min(self.own - {Health.HEALTHY}, default="not registered")
        return Objection(
            weight,
            f"waiting to be healthy in {self.balancer}: {state}",
            f"node {self.facts.node} is not healthy in {self.balancer}: {why}",
        )


def assess(facts: Gating, gates: list[HealthContext]) -> list[Objection]:
    failing = (gate.objection() for gate in gates if gate.own != {Health.HEALTHY})
    return [*(fitness.under_pressure(facts.node) if facts.node else ()), *failing]


def contexts(facts: Gating, action: Action) -> list[HealthContext]:
    gates, own = (b for b in facts.balancers if _gates(b, facts)), action.instance_id
    return [HealthContext(b, facts, facts.readings[b.id].healths(own)) for b in gates]


def is_ours_to_fill(balancer: Balancer) -> bool:
    """A controller registers its Service's node port, and the group's own may lead nowhere."""
    node_ports = balancer.service.node_ports if balancer.service else set()
    return balancer.is_ours and (balancer.port in node_ports or not node_ports)


def could_gate(balancer: Balancer, node: Node, pods: tuple[Pod, ...]) -> bool:
    """Whether the balancer could hold the launch, as far as is known without asking ELB."""
    if balancer.by_address or not balancer.in_use:
        return False
    if balancer.local_service and not local_pods(balancer, pods):
        return False
    return is_ours_to_fill(balancer) or is_selected(node, balancer)


def is_selected(node: Node, balancer: Balancer) -> bool:
    """The balancer's controller should register it."""
    matches = balancer.node_selector is None or balancer.node_selector.matches(node.labels)
    return matches and not (node.is_excluded and node.exclusion not in marks.FALSE_SPELLINGS)


def local_pods(balancer: Balancer, pods: tuple[Pod, ...]) -> list[Pod]:
    service = balancer.local_service
    live = (pod for pod in pods if not (pod.is_deleting or pod.is_finished))
    return [pod for pod in live if service and service.selects(pod)]


def _gates(balancer: Balancer, facts: Gating) -> bool:
    if facts.node is None or not could_gate(balancer, facts.node, facts.pods):
        return False
    alike = facts.peers | {member.instance_id for member in facts.group.members}
    return is_ours_to_fill(balancer) or bool(facts.readings[balancer.id].healths(*alike))


def _blame(context: HealthContext) -> tuple[Weight, str]:
    """Why the node is not healthy there. The first explanation that fits decides."""
    own, witnesses = context.own, context.witnesses
    if own == {Health.UNUSED}:
        return Weight.EXCUSED, "the load balancer does not serve its zone"
    pods = local_pods(context.balancer, context.facts.pods)
    if pods and all(pod.uid in context.facts.ready_nowhere for pod in pods):
        return Weight.UNPROVEN, f"the revision of pod {pods[0]} is Ready nowhere"
    is_controllers = not is_ours_to_fill(context.balancer)
    if is_controllers and Health.HEALTHY not in witnesses:
        # One broken Service must not stop all scaling. Other clusters' targets prove nothing.
        weight = Weight.EXCUSED
        if Health.INITIAL in own | witnesses:
            weight = Weight.UNPROVEN
        elif context.is_unregistered and not witnesses:
            weight = Weight.UNLIKELY  # it may be the first, which the controller is about to add
        return weight, "nor is any of its peers"
    if is_controllers and context.is_unregistered:
        return Weight.UNPROVEN, "the controller has not added it"
    if Health.HEALTHY in witnesses:
        return Weight.UNFIT, "its peers are"
    # It is not let in before it has been registered, or nothing might ever register it.
    if witnesses & {Health.UNHEALTHY, Health.UNHEALTHY_DRAINING} and not context.is_unregistered:
        return Weight.SHARED, "its peers are unhealthy too"
    return Weight.IMPAIRED, "no peer is healthy there to compare it with"
