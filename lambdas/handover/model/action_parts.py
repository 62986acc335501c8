"""The parts of an action. No two share a field's name, since the table holds them flat.

An alias is the name under which a field is stored.
"""

from typing import NamedTuple

from pydantic import Field

from handover.model.stored import Stored

SHORTEST_HEARTBEAT_SECONDS = 300


class Chain(Stored):
    """The messages that carry an action from step to step."""

    revision: int = 0
    ticket: int = 0
    stepped_at: float = 0
    due_at: float = 0
    shrunk_at: float = 0  # when its reason last changed with no entry in the timeline
    leased_until: float = 0
    is_listed: bool = False  # among the open actions


class HookState(Stored):
    """For how long AWS keeps the instance waiting."""

    wait_state: str
    token: str | None = None
    raised_at: float | None = Field(default=None, alias="hooked_at")  # if after the action began
    beat_at: float = 0
    heartbeat_seconds: int = SHORTEST_HEARTBEAT_SECONDS
    misses: int = 0  # how often in a row Auto Scaling has denied that it is open
    reclaim_at: float | None = None  # Spot takes the instance then, drained or not


class LaunchProgress(Stored):
    node_ready_at: float | None = None
    held_since: float | None = None  # it has passed every check, and waits for its refresh
    is_cleared: bool = False  # its refresh's first check has ended
    registered: tuple[str, ...] = ()
    gave_up_at: float | None = None
    is_surplus: bool = False  # it was withdrawn after a stop, and no rollback waits for its place


class Deregistration(Stored):
    """The node's way out of one target group or Classic balancer."""

    balancer: str
    ports: tuple[int, ...]
    delay: float
    propagation: float
    asked_at: float
    look_at: float
    step_in_at: float = 0  # until then it is a controller's to deregister
    # When it was last deregistered, at the latest. Unknown until someone is seen to have done it.
    since: float | None = None
    overdue: bool = False
    drained: bool = False

    @property
    def seconds(self) -> float:
        return max(self.delay, self.propagation)


class Address(NamedTuple):
    """A pod as a target of one IP target group."""

    balancer: str
    id: str
    port: int


class CutOff(Stored):
    """A pod's way out of its traffic."""

    pod: str  # its UID
    name: str
    budget: str = ""  # one of whose disruptions is reserved for it
    addresses: tuple[Address, ...] = ()
    seconds: float = 0  # to wait after their deregistration
    turns_unready: bool = False
    is_one_of_two: bool = False  # that served, so this is called off if the other fails
    stays: bool = False  # it goes down with its node
    is_called_off: bool = False  # stored before anything is undone, so that it cannot resume
    asked_at: dict[str, float] = {}  # when it was last deregistered, by group. 0: it is in doubt.
    due_at: float = 0  # of its next step
    restarts: int = 0
    marks: int = 0
    new_marks: int = 0  # the marks that were tried since its propagation time last began


class DrainProgress(Stored):
    cordoned_at: float | None = None
    marks_reapplied: int = Field(default=0, alias="remarks")
    is_replaced: bool = False  # it has waited for a new instance to take its place
    is_counted: bool = False  # what it takes away is stored in a recovery
    # None until it has a position in the drain queue.
    queued_as_hurried: bool | None = Field(default=None, alias="in_line_as_hurried")
    queued_at: float = 0
    deregistrations: tuple[Deregistration, ...] = Field(default=(), alias="departures")
    surged_at: float | None = None
    forced_at: float | None = None
    has_cut_work_short: bool = False  # it evicted a pod that had had the drain timeout to finish
    late_rounds: int = 0
    asked: tuple[str, ...] = ()  # UIDs of pods that stayed although their eviction was accepted
    cut_offs: tuple[CutOff, ...] = ()
    stopped_daemons: dict[str, str] = {}  # by DaemonSet: the UID of its pod that was told to stop
    no_node_until: dict[str, float] = {}  # by UID: how long a last pod waits for any node
    pods_left_behind: int | None = None  # None until the other pods have been seen to leave
    volumes: tuple[str, ...] = ()  # all that its Node has listed since it began to leave

    @property
    def targets_drained(self) -> bool:
        return all(deregistration.drained for deregistration in self.deregistrations)
