"""What a departure takes away, and whether it has come back.

A recovery outlives its hook, since some replacements can start only once the old Node has gone.
"""

from typing import NamedTuple

from pydantic import Field

from handover.model.balancers import describe
from handover.model.clock import Clock
from handover.model.refreshes import Ground
from handover.model.stored import Stored

WorkloadKey = tuple[str, str, str]  # its kind, namespace and name


class Replica(NamedTuple):
    """All that a recovery needs to know of one pod. A large workload's are shared as JSON."""

    name: str
    node: str  # empty until it is scheduled
    addresses: str  # separated by spaces
    revision: str
    made_at: float
    since: float  # from then on it could have been Ready or, if it is stopping, gone
    is_serving: bool = False
    took: float = 0  # from its start until it was Ready
    is_stopping: bool = False
    is_starting: bool = False  # within its startup probe's allowance
    is_crashing: bool = False  # or its image cannot be pulled
    was_ready: bool = False
    may_need_node_gone: bool = False  # the scheduler refuses it for the places of other pods
    why_unready: str = ""


class Awaited(Stored):
    """A workload's Ready pods, or a target group's healthy targets."""

    before: int  # how many there were before its refresh, or else its departure, took any
    ever_ready: int = 0  # with the pods that had been Ready, which are thus no standbys
    balancer: str = ""
    workload: WorkloadKey = ("", "", "")
    selector: str = ""  # narrows the search for its pods, and may match others too
    revisions: tuple[str, ...] = ()  # those that had a Ready pod
    address_groups: tuple[str, ...] = ()  # the IP target groups that its pods have to be healthy in
    took: float = 0  # how long its pods had taken to turn Ready

    is_on_record: bool = False  # `before` is its refresh's count
    seen_off_at: float | None = None  # when the leaving node was first seen without its pods
    missing_since: float | None = Field(default=None, alias="short_since")
    unreplaced_since: float | None = None  # since then its owner has made no missing pod
    reason: str = ""  # names it, the new node and Kubernetes' own reason
    needs_node_gone: bool = False  # a replacement may be kept out by a leaving Node
    holds_refresh: bool = True  # until the batch after next
    in_doubt_since: float = 0  # if later than its departure's start, it counts with a later batch
    is_short: bool = False  # a replacement is failing, refused, unschedulable or late
    is_overdue: bool = False
    is_crashing: bool = False
    ground: Ground = Ground.NOT_RECOVERED  # whose fault it is, once it is overdue
    was_rescheduled: bool = False  # its Pending pods have been made anew, which is done once

    def __str__(self) -> str:
        kind, namespace, name = self.workload
        return describe(self.balancer) if self.balancer else f"{kind} {namespace}/{name}"

    @property
    def why(self) -> str:
        return self.reason or f"{self} has yet to move"

    @property
    def has_failed_pod(self) -> bool:
        """When it was counted."""
        return self.is_crashing or self.ever_ready > self.before

    @property
    def gravity(self) -> int:
        return self.is_short + self.is_overdue


class Recovery(Stored):
    """One for each departure. What has come back is dropped from `awaited`."""

    instance_id: str
    sequence: int  # of its action
    group: str
    began_at: float
    expires_at: float
    node: str | None = None
    is_replaced: bool = False  # its group was short of instances when it began to leave
    awaited: tuple[Awaited, ...] = ()
    is_counted: bool = False  # `awaited` is complete

    is_followed: bool = True  # false for a scale-in, after which nobody checks again
    refresh_id: str | None = None
    new_since: float | None = None  # Nodes made since then are new. None until the first check.
    watches: bool = False  # it looks out for pods that fail later, on behalf of its whole refresh
    baking_since: float | None = None
    warnings: tuple[str, ...] = ()  # only in what an earlier release has stored
    failed_at: float | None = None  # when something was first overdue
    on_trial: dict[str, str] = {}  # the workloads that are being tried on old nodes, with why
    is_reported: bool = False
    due_at: float = 0  # of its next check
    clock: Clock | None = None  # None until the first check
    revision: int = Field(default=0, exclude=True)

    @property
    def is_settled(self) -> bool:
        """Nothing more is awaited."""
        return self.is_counted and not (self.awaited and self.is_followed)

    @property
    def needs_check(self) -> bool:
        return self.is_counted and bool(self.watches or self.on_trial or not self.is_settled)

    @property
    def overdue(self) -> list[Awaited]:
        return [awaited for awaited in self.awaited if awaited.is_overdue]
