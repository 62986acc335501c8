"""One lifecycle action, as it is stored between steps."""

from enum import StrEnum
from typing import Any, Self

from pydantic import model_validator

from handover.model.action_parts import Chain, DrainProgress, HookState, LaunchProgress
from handover.model.clock import Clock
from handover.model.stored import Stored
from handover.text import fitted

TIMELINE_HEAD, TIMELINE_TAIL = 10, 30
PARTS: dict[str, type[Stored]] = {
    "chain": Chain,
    "hook": HookState,
    "launch": LaunchProgress,
    "drain": DrainProgress,
}
PART_OF = {field: name for name, part in PARTS.items() for field in part.model_fields}


class Transition(StrEnum):
    LAUNCH = "launch"
    TERMINATE = "terminate"
    INTERRUPT = "interrupt"  # a Spot warning, which has no hook


class Phase(StrEnum):
    """The stored names. `engine.lifecycle` says what happens in each."""

    JOIN = "join"
    ADMIT = "admit"
    HEALTH = "health"
    CORDON = "cordon"
    REPLACEMENT = "replacement"
    SURGE = "surge"  # only in what an earlier release has stored
    DEREGISTER = "deregister"
    DRAIN = "drain"
    VOLUMES = "volumes"
    DONE = "done"

    @property
    def following(self) -> "Phase":
        later = list(Phase)[list(Phase).index(self) + 1 :]
        return next(phase for phase in later if phase is not Phase.SURGE)

    @property
    def is_launching(self) -> bool:
        return self in (Phase.JOIN, Phase.ADMIT, Phase.HEALTH)


class Outcome(StrEnum):
    """How an action ended. The values are also the names of the outcome metrics."""

    LAUNCHED = "Launched"
    WARMED = "Warmed"
    UNVERIFIED = "UnverifiedLaunch"
    ABANDONED = "AbandonedLaunch"
    RECLAIMED = "ReclaimedLaunch"
    DRAINED = "Drained"
    FORCED = "ForcedDrain"
    RETAINED = "Retained"
    INTERRUPTED = "SpotDrain"
    SUPERSEDED = "Superseded"
    BYPASSED = "Bypassed"
    TAKEN = "CompletedElsewhere"

    @property
    def hook_result(self) -> str:
        abandons = (Outcome.ABANDONED, Outcome.RECLAIMED, Outcome.RETAINED)
        return "ABANDON" if self in abandons else "CONTINUE"


class Entry(Stored):
    at: float
    phase: Phase
    text: str


class Action(Stored):
    instance_id: str
    sequence: int  # instance ids come back, so each action of an instance gets the next number
    transition: Transition
    group: str
    started_at: float
    phase: Phase
    phase_started_at: float
    node: str | None = None
    template: str = ""  # its launch template and version, which nothing tells once it has gone
    overrides: dict[str, int | str] = {}  # of the settings, by its group's tags as last read

    clock: Clock  # it starts again when a hook comes, a launch is given up or a drain is forced
    hook: HookState
    chain: Chain = Chain()
    launch: LaunchProgress = LaunchProgress()
    drain: DrainProgress = DrainProgress()

    reason: str = "starting"
    timeline: tuple[Entry, ...] = ()
    warnings: tuple[str, ...] = ()
    unlisted_warnings: tuple[int, ...] = ()  # checksums of those that did not fit in the list
    alarmed: bool = False
    fault: str = ""  # why it was given up, forced or let in unverified, in words
    outcome: Outcome | None = None  # set just before the hook is completed
    ended_at: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_flat(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Each part picks its own fields, and ignores the others."""
        if "clock" not in fields:
            if fields.get("is_forced_unseen"):  # Its budgets have not had their chance yet.
                fields = fields | {"forced_at": None}
            fields = fields | {"clock": Clock.of_release_0_3(fields)}
        return dict.fromkeys(PARTS, fields) | fields

    def flattened(self) -> dict[str, Any]:
        """As the table holds it. The revision is an attribute of the item."""
        fields = self.model_dump(exclude={"chain": {"revision"}}, exclude_defaults=True)
        for name in PARTS:
            fields |= fields.pop(name, {})
        return fields

    def but(self, **changes: object) -> Self:
        """It takes the fields of the parts too, so that two changes to one part can follow."""
        for field in changes.keys() & PART_OF.keys():
            name = PART_OF[field]
            part: Any = changes.get(name, getattr(self, name))
            changes[name] = part.but(**{field: changes.pop(field)})
        return super().but(**changes)

    @property
    def has_hook(self) -> bool:
        return self.transition is not Transition.INTERRUPT and not self.awaits_hook

    @property
    def awaits_hook(self) -> bool:
        """It began on sight, while Auto Scaling was still draining attached load balancers."""
        is_waiting = self.hook.wait_state.endswith(":Wait")
        return self.transition is Transition.TERMINATE and not is_waiting

    @property
    def is_open(self) -> bool:
        return self.phase is not Phase.DONE

    @property
    def is_forced(self) -> bool:
        return self.drain.forced_at is not None

    @property
    def is_planned(self) -> bool:
        """A departure that Spot has not hurried. The drain timeout's alarm and policy are its."""
        return self.transition is not Transition.LAUNCH and self.hook.reclaim_at is None

    @property
    def is_routine(self) -> bool:
        return self.is_planned and not self.is_forced

    @property
    def gives_up_place(self) -> bool:
        """Its group launches another instance, and there is time to wait for that."""
        return self.is_planned and not self.hook.wait_state.startswith("ReplacingRootVolume")

    @property
    def is_hurried(self) -> bool:
        """No time is left to wait for a replacement of any kind."""
        return self.is_forced or self.hook.reclaim_at is not None

    @property
    def next_ticket(self) -> str:
        """What the one live message of this action's chain carries."""
        return f"{self.sequence}.{self.chain.ticket}"

    def noting(self, text: str, now: float) -> Self:
        timeline = (*self.timeline, Entry(at=now, phase=self.phase, text=text))
        if len(timeline) > TIMELINE_HEAD + TIMELINE_TAIL:
            timeline = timeline[:TIMELINE_HEAD] + timeline[-TIMELINE_TAIL:]
        texts = zip(timeline, fitted([entry.text for entry in timeline]), strict=True)
        return self.but(timeline=tuple(e if t == e.text else e.but(text=t) for e, t in texts))
