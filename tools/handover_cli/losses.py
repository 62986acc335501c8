"""Asks the drain's own rules what nodes would lose, so that no command can disagree with them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from handover import names
from handover.decide import losses
from handover.decide.groups import overrides
from handover.model.groups import Group, Member
from handover.model.losses import Loss, LossKind
from handover.model.objects import Node, Pod
from handover.observe.losses import Inspector
from handover.outside import Outside
from handover.settings import AWS_HOOK_LIMIT_SECONDS, OVERTIME_SECONDS

CHECK_IDS = frozenset(map(str, LossKind))


@dataclass(frozen=True)
class Foreseen:
    loss: Loss
    node: Node
    is_kept: bool  # the drain would hold the node for it, rather than give way at its deadline
    blocks: bool  # and waiting would not help


def foresee(
    services: Outside,
    group: Group,
    nodes: Collection[Node],
    pods: Mapping[str, Iterable[Pod]] | None = None,
) -> Iterator[Foreseen]:
    """`pods` are by the name of their node. A read that fails is raised."""
    settings = overrides.settings_for(group, services.settings)
    # What on_drain_timeout=terminate accepts still costs the drain timeout, so it is looked for.
    holding = replace(group, tags={**group.tags, f"{names.PREFIX}on_drain_timeout": "hold"})
    leaving = frozenset(node.name for node in nodes)
    inspector = Inspector(services, holding, leaving.__contains__, services.clock())
    for node in nodes:
        for loss in inspector.losses_on(node, None if pods is None else pods.get(node.name, ())):
            is_kept = not losses.is_accepted(loss.kind, settings, ())
            yield Foreseen(loss, node, is_kept, blocks=is_kept and loss.is_lasting)


def node_of(services: Outside, member: Member) -> Node | None:
    return services.node_of(member.instance_id, services.clock())


def on_instance(services: Outside, member: Member) -> list[Foreseen]:
    node = node_of(services, member)
    return list(foresee(services, services.group(member.group), [node])) if node else []


def describe(loss: Loss) -> str:
    return f"{loss.subject}: {loss.text} ({loss.kind}: {loss.remedy})"


def acceptance(checks: Iterable[str]) -> list[str]:
    ids = ", ".join(sorted(CHECK_IDS.intersection(checks)))
    return [f"Its drains will accept every loss of these kinds: {ids}."] if ids else []


def waive(services: Outside, group: str, refresh_or_instance: str, checks: Iterable[str]) -> None:
    """Tells the Lambdas of those checks that they make too, and keeps what they were told."""
    if accepted := CHECK_IDS.intersection(checks):
        waivers = services.state.waivers.of(group)
        checks = sorted(accepted.union(waivers.all().get(refresh_or_instance, ())))
        # An instance's id can come back from a warm pool, so its waiver outlasts one hook only.
        until = services.clock() + AWS_HOOK_LIMIT_SECONDS + OVERTIME_SECONDS
        waivers.put(
            refresh_or_instance, checks, until if refresh_or_instance.startswith("i-") else 0
        )
