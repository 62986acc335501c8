"""The record of one instance refresh: what was said against it, and what was decided."""

from enum import StrEnum

from pydantic import Field

from handover.model.stored import Stored

# For this long after pods have failed on a refresh's nodes, stuck pods are moved off them.
BLAME_SECONDS = 72 * 3600
# AWS suspends a group whose launches have all failed for a day, so withdrawals end before that.
KEEP_OUT_SECONDS = 23 * 3600


class Ground(StrEnum):
    """Of a recovery's grounds, the first that applies is the one that it reports."""

    ABANDONED_LAUNCH = "abandoned-launch"
    UNVERIFIED_LAUNCH = "unverified-launch"
    UNCHECKED_LAUNCH = "unchecked-launch"  # an outage has kept Handover from judging it
    STUCK_DRAIN = "stuck-drain"
    LASTING_LOSS = "lasting-loss"  # the first check has found one on an old node
    FAILS_ON_NEW_NODES = "fails-on-new-nodes"
    NOT_RECOVERED = "not-recovered"  # the pods that are missing are on none of its new nodes
    FAILS_ELSEWHERE = "fails-elsewhere"  # on nodes of another refresh, or old ones
    OWN_FAULT = "own-fault"  # the workload's pods would not come back on any node

    @property
    def is_of_new_nodes(self) -> bool:
        is_of_launch = self in (Ground.ABANDONED_LAUNCH, Ground.UNVERIFIED_LAUNCH)
        return is_of_launch or self is Ground.FAILS_ON_NEW_NODES

    @property
    def blames_image(self) -> bool:
        return self.is_of_new_nodes or self is Ground.NOT_RECOVERED


class Objection(Stored):
    ground: Ground
    instance_id: str
    why: str
    at: float
    capacity: int = 0  # its group's desired capacity


class Course(StrEnum):
    GO_ON = "go-on"
    HOLD = "hold"
    CANCEL = "cancel"
    ROLL_BACK = "roll-back"


STOPS = (Course.CANCEL, Course.ROLL_BACK)


class Ruling(Stored):
    course: Course
    why: str = ""
    at: float = 0
    ground: Ground = Ground.STUCK_DRAIN  # of the objection that stopped it


class FirstCheck(Stored):
    """How far the old nodes have been checked for what they would lose."""

    through: str = ""  # the last instance, in the order of their ids
    is_complete: bool = False
    due_at: float = 0  # until then another launch is taking a round
    trouble: str = ""  # what the last round could not read


class RefreshRecord(Stored):
    group: str
    id: str
    first_check: FirstCheck = FirstCheck()
    objections: tuple[Objection, ...] = ()
    passed: tuple[str, ...] = ()  # the launch template versions of the new nodes that it let in
    images: tuple[str, ...] = ()  # and their AMIs, since a version may name one by a parameter
    batches: tuple[float, ...] = ()  # when each of the last few batches began to be let in
    abandoned: tuple[str, ...] = ()  # the instances that were abandoned since the last of those
    left_behind: tuple[str, ...] = ()  # the versions that a stopped refresh before it had let in
    stop: Ruling | None = None  # stored before it is carried out, and never changed
    revision: int = Field(default=0, exclude=True)

    @property
    def is_way_back(self) -> bool:
        return bool(self.left_behind)

    @property
    def blame(self) -> Objection | None:
        """The first finding that pods fail on its new nodes."""
        return next((o for o in self.objections if o.ground is Ground.FAILS_ON_NEW_NODES), None)


class Following(Stored):
    """How far the ends of one group's refreshes have been announced."""

    since: float  # what ended before then is no news
    announced: tuple[str, ...] = ()  # the ids of those that have ended since
    is_due: bool = False  # one that is running, or has just ended, has yet to be announced
