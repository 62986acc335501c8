"""What cannot come back once a node has left, and what is read to find that out."""

from dataclasses import dataclass
from enum import StrEnum

from handover.model.controllers import Controller, DisruptionBudget
from handover.model.groups import Group
from handover.model.objects import Node, Object, Pod
from handover.model.volumes import PersistentVolume, VolumeClaim


class LossKind(StrEnum):
    """The values are the ids by which `doctor`, `--ignore` and the annotation name them."""

    DATA = "local-volume"
    ZONE = "volume-zone"
    IMPOSSIBLE_BUDGET = "impossible-budget"
    EXHAUSTED_BUDGET = "exhausted-budget"
    OVERLAPPING_BUDGETS = "overlapping-budgets"
    UNHEALTHY_POD = "unhealthy-pod"
    LAST_POD = "last-pod-held"
    WORK = "job-too-long"
    ASKED_TO_STAY = "do-not-disrupt"
    UNOWNED = "bare-pod"


@dataclass(frozen=True)
class Obstacle:
    """What a team has to hear about one of its objects."""

    holder: Object
    text: str  # what is in the way, or would be lost, as a clause
    remedy: str  # an imperative
    is_lasting: bool = False  # waiting cannot cure it


@dataclass(frozen=True, kw_only=True)
class Loss(Obstacle):
    kind: LossKind
    subject: str  # a kind and a name, such as "PersistentVolumeClaim shop/data"
    pod: Pod | None = None  # the one that has to stay
    waivable_on: tuple[Object, ...] = ()

    def __str__(self) -> str:
        return f"blocked by {self.subject}: {self.text} (to go on, {self.remedy})"


@dataclass(frozen=True)
class Resident:
    """A pod on the node."""

    pod: Pod
    owner: Controller | None = None  # its workload or its Job, read only if something is at stake
    stranded_volume: PersistentVolume | None = None  # no node that stays could use it for this pod
    budgets: tuple[DisruptionBudget, ...] = ()
    budgeted: tuple[Pod, ...] = ()  # all under its budget, read only if that allows no eviction
    siblings: tuple[Pod, ...] = ()  # read only if one of them is known to be broken
    claims: tuple[VolumeClaim, ...] = ()  # read with its owner


@dataclass(frozen=True)
class Disk:
    """A bound PersistentVolume that is stored on the node."""

    volume: PersistentVolume
    claim: VolumeClaim
    related: tuple[Object, ...] = ()  # its StorageClass and its StatefulSet


@dataclass(frozen=True)
class Contents:
    node: Node
    group: Group
    residents: tuple[Resident, ...] = ()
    disks: tuple[Disk, ...] = ()
