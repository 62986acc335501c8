"""What leaving nodes have claimed, so that no two of them count on each other."""

from typing import Self, TypedDict

from handover.model.stored import Stored


class ClaimChanges(TypedDict, total=False):
    expires_at: float
    node: str | None
    targets: bool
    pods: tuple[str, ...]
    turn: bool


class Claim(Stored):
    expires_at: float
    node: str | None = None
    targets: bool = False  # all of the instance's targets count as gone
    pods: tuple[str, ...] = ()  # UIDs about to be evicted
    turn: bool = False  # this is the one node being forced out


class Reservations(Stored):
    """One table item. Writing it back on condition of its revision is the lock."""

    revision: int = 0
    claims: dict[str, Claim] = {}

    def current(self, now: float) -> Self:
        return self.but(claims={k: c for k, c in self.claims.items() if c.expires_at > now})

    def with_claim(self, instance_id: str, claim: Claim | None) -> Self:
        others = self.others(instance_id)
        return self.but(claims=others if claim is None else others | {instance_id: claim})

    def others(self, instance_id: str) -> dict[str, Claim]:
        return {owner: claim for owner, claim in self.claims.items() if owner != instance_id}

    def pods_of(self, instance_id: str) -> tuple[str, ...]:
        return self.claims[instance_id].pods if instance_id in self.claims else ()

    def pods_of_others(self, instance_id: str) -> set[str]:
        return {uid for claim in self.others(instance_id).values() for uid in claim.pods}

    @property
    def leaving_instances(self) -> set[str]:
        return {owner for owner, claim in self.claims.items() if claim.targets}

    @property
    def leaving_nodes(self) -> set[str]:
        return {claim.node for claim in self.claims.values() if claim.targets and claim.node}
