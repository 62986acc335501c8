"""Runs one scenario once, and records what happened."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from handover.model.action import Phase
from handover_lab import waits
from handover_lab.aws.basics import Unknowns
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.hook_script import HookScript
from handover_lab.install import Installed, install
from handover_lab.lab import Lab
from handover_lab.network.traffic import Traffic
from handover_lab.scenarios import Scenario
from handover_lab.waits import NodeWaits

# Traffic runs on after the last hook, since a dead node's failures come only then.
LEAD_SECONDS, TAIL_SECONDS = 0.5, 2
# A blocked kubectl gives up before the lab stops waiting for the scenario.
KUBECTL_TIMEOUT_SECONDS = 40
KUBECTL_STAGE = "kubectl"
STAGES = {
    "Pending": "booting",
    "Pending:Wait": "join",
    "InService": "in service",
    "Terminating": "detaching",
    "Terminating:Wait": "cordon",
    "Terminating:Proceed": "gone",
}


@dataclass
class Run:
    traffic: Traffic
    # These say when each instance entered each stage, and what it was last waiting for.
    stages: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)
    waits: list[NodeWaits] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return not self.traffic.failed and not self.violations


async def run(
    plane: ControlPlane,
    scenario: Scenario,
    *,
    hooks: bool = True,
    kubectl_drain: bool = False,
    removed: tuple[str, ...] = (),
    unknowns: Unknowns | None = None,
    show: Callable[[Run], None] = lambda run: None,
) -> Run:
    """With `kubectl_drain`, a scripted termination hook takes the place of Handover."""
    has_handover = hooks and not kubectl_drain
    async with Lab(plane, unknowns) as lab:
        play = await scenario.set_up(lab)
        script = HookScript(lab, drain_timeout_seconds=KUBECTL_TIMEOUT_SECONDS)
        if kubectl_drain:
            script.install([HookScript.drain])
        ready = install(lab, removed, **scenario.settings) if has_handover else asyncio.sleep(0)
        installed, _ = await asyncio.gather(ready, lab.balanced())
        record = Run(lab.traffic(work_seconds=scenario.work_seconds))

        stage_names = _stage_names(installed, kubectl_drain)

        async def follow() -> None:
            while True:
                _observe(record, lab, stage_names)
                show(record)
                await asyncio.sleep(0.25)

        async with record.traffic:
            following = lab.tasks.start(follow())
            await asyncio.sleep(LEAD_SECONDS + scenario.work_seconds)
            await play.act()
            await asyncio.sleep(TAIL_SECONDS)
        following.cancel()
        _observe(record, lab, stage_names)
        record.violations = list(dict.fromkeys(play.violations + script.errors))
        if installed:
            record.waits = waits.of_actions(installed.actions(), record.traffic.ended_at)
        show(record)
    return record


def _stage_names(installed: Installed | None, kubectl_drain: bool) -> dict[str, str]:
    if installed:
        return STAGES
    unhooked = {state: stage for state, stage in STAGES.items() if not state.endswith(":Wait")}
    return unhooked | ({"Terminating:Wait": KUBECTL_STAGE} if kubectl_drain else {})


def _observe(record: Run, lab: Lab, stage_names: dict[str, str]) -> None:
    stages: dict[str, list[tuple[float, str]]] = {}
    for at, instance_id, state in lab.autoscaling.history:
        if state in stage_names:
            stages.setdefault(instance_id, []).append((at, stage_names[state]))
    for entry in lab.serverless.logs:
        if phase := entry.get("entered"):
            stages[entry["instance_id"]].append((entry["entered_at"], phase))
            record.reasons.pop(entry["instance_id"], None)
        if "reason" in entry:
            record.reasons[entry["instance_id"]] = entry["reason"]
    record.stages = {instance_id: _in_order(entered) for instance_id, entered in stages.items()}


def _in_order(stages: list[tuple[float, str]]) -> list[tuple[float, str]]:
    """A hook that comes after its departure has begun changes no phase."""
    ordered: list[tuple[float, str]] = []
    for at, stage in sorted(stages):
        if stage != STAGES["Terminating:Wait"] or not ordered or ordered[-1][1] not in set(Phase):
            ordered.append((at, stage))
    return ordered
