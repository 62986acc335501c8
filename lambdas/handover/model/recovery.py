"""What a departure takes away, and whether it has come back.

A recovery outlives its hook, since some replacements can start only once the old Node has gone.
"""

from typing import NamedTuple

from handover.model.balancers import describe
from handover.model.clock import Clock
from handover.model.stored import Stored

WorkloadKey = tuple[str, str, str]  # its kind, namespace and name


class Replica(NamedTuple):
    """All that a recovery needs to know of one pod. A large workload's are shared as JSON."""

    name: str
    node: str  # empty until it is scheduled
    address: str
    revision: str
    since: float  # when it was scheduled or, until then, made
    is_serving: bool
    is_stopping: bool = False
    is_starting: bool = False  # within its startup probe's allowance
    may_need_node_gone: bool = False  # the scheduler refuses it for the places of other pods
    why_unready: str = ""


class Awaited(Stored):
    """A workload's Ready pods, or a target group's healthy targets."""

    before: int  # how many there were before the departure took any
    balancer: str = ""
    workload: WorkloadKey = ("", "", "")
    selector: str = ""  # narrows the search for its pods, and may match others too
    revisions: tuple[str, ...] = ()  # those that had a Ready pod
    address_groups: tuple[
        str, ...
    ] = ()  # the IP target groups in which its pods have to be healthy

    short_since: float | None = None  # since then the replacements could have started
    unreplaced_since: float | None = None  # since then its owner has made no missing pod
    reason: str = ""  # names it, the new node and Kubernetes' own reason
    is_proven: bool = False  # it serves on a new node
    needs_node_gone: bool = False  # a replacement may be kept out by the leaving Node
    holds_refresh: bool = True
    is_overdue: bool = False
    fails_on_new_node: bool = False
    was_rescheduled: bool = False  # its Pending pods have been made anew, which is done once

    def __str__(self) -> str:
        kind, namespace, name = self.workload
        return describe(self.balancer) if self.balancer else f"{kind} {namespace}/{name}"


class Recovery(Stored):
    """One for each departure. What has come back is dropped from `awaited`."""

    instance_id: str
    sequence: int  # of its action
    group: str
    began_at: float
    expires_at: float
    node: str | None = None
    node_created_at: float = 0
    template: str = ""  # the launch template and version of the instance that left
    is_replaced: bool = False  # its group was short of instances when it began to leave
    awaited: tuple[Awaited, ...] = ()
    broken: tuple[WorkloadKey, ...] = ()  # they had long been failing on the node that left
    is_counted: bool = False  # `awaited` is complete

    is_followed: bool = True  # false for a scale-in, after which nobody checks again
    refresh_id: str | None = None
    new_since: float | None = None  # Nodes made since then are new. None until the first check.
    warnings: tuple[str, ...] = ()
    failed_at: float | None = None  # when something was first overdue
    is_reported: bool = False
    due_at: float = 0  # of its next check
    clock: Clock | None = None  # None until the first check
    revision: int = 0

    @property
    def is_settled(self) -> bool:
        """Nothing more is awaited."""
        return self.is_counted and not (self.awaited and self.is_followed)

    @property
    def needs_check(self) -> bool:
        return self.is_counted and not self.is_settled

    @property
    def overdue(self) -> list[Awaited]:
        return [awaited for awaited in self.awaited if awaited.is_overdue]
