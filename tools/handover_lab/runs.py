"""Runs one scenario once, and records what happened."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from handover.model.action import Phase
from handover_lab.aws.basics import Unknowns
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.install import Installed, install
from handover_lab.lab import Lab
from handover_lab.network.traffic import Traffic
from handover_lab.scenarios import Scenario

# Traffic runs on after the last hook, since a dead node's failures come only then.
LEAD_SECONDS, TAIL_SECONDS = 0.5, 2
STAGES = {
    "Pending": "booting",
    "Pending:Wait": "join",
    "InService": "in service",
    "Terminating": "detaching",
    "Terminating:Wait": "cordon",
    "Terminated": "gone",
}


@dataclass
class Run:
    traffic: Traffic
    # For each instance, when it entered each stage, and what it was last waiting for.
    stages: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return not self.traffic.failed and not self.violations


async def run(
    plane: ControlPlane,
    scenario: Scenario,
    *,
    hooks: bool = True,
    removed: tuple[str, ...] = (),
    unknowns: Unknowns | None = None,
    show: Callable[[Run], None] = lambda run: None,
) -> Run:
    async with Lab(plane, unknowns) as lab:
        play = await scenario.set_up(lab)
        ready = install(lab, removed, **scenario.settings) if hooks else asyncio.sleep(0)
        installed, _ = await asyncio.gather(ready, lab.balanced())
        record = Run(lab.traffic(work_seconds=scenario.work_seconds))

        async def follow() -> None:
            while True:
                _observe(record, lab, installed)
                show(record)
                await asyncio.sleep(0.25)

        async with record.traffic:
            following = lab.tasks.start(follow())
            await asyncio.sleep(LEAD_SECONDS + scenario.work_seconds)
            await play.act()
            await asyncio.sleep(TAIL_SECONDS)
        following.cancel()
        _observe(record, lab, installed)
        record.violations = list(dict.fromkeys(play.violations))
        show(record)
    return record


def _observe(record: Run, lab: Lab, installed: Installed | None) -> None:
    stages: dict[str, list[tuple[float, str]]] = {}
    for at, instance_id, state in lab.autoscaling.history:
        if state in STAGES and (installed or not state.endswith(":Wait")):
            stages.setdefault(instance_id, []).append((at, STAGES[state]))
    for entry in lab.serverless.logs:
        if phase := entry.get("entered"):
            stages[entry["instance_id"]].append((entry["entered_at"], phase))
            record.reasons.pop(entry["instance_id"], None)
        if "reason" in entry:
            record.reasons[entry["instance_id"]] = entry["reason"]
    record.stages = {instance_id: _in_order(found) for instance_id, found in stages.items()}


def _in_order(stages: list[tuple[float, str]]) -> list[tuple[float, str]]:
    """A hook that comes after its departure has begun changes no phase."""
    ordered: list[tuple[float, str]] = []
    for at, stage in sorted(stages):
        if stage != STAGES["Terminating:Wait"] or not ordered or ordered[-1][1] not in set(Phase):
            ordered.append((at, stage))
    return ordered
