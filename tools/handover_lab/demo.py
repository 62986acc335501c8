"""The demo: one scenario without hooks and then with Handover, shown as it runs."""

import asyncio
import json
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from handover_lab import report, runs
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.runs import Run
from handover_lab.scenarios import SCENARIOS

TITLES = {"without": "No hooks", "with": "With Handover"}


def demo(console: Console, name: str, report_file: Path, *, as_json: bool) -> bool:
    """True if nothing went wrong with Handover."""
    scenario = SCENARIOS[name]
    console.print(Text(f"{scenario.description}.", style="bold"))
    console.print(Text(report.WHAT_IS_REAL, style="dim"))
    with ControlPlane() as plane:
        results = {key: asyncio.run(_run(console, plane, name, key)) for key in TITLES}

    table = Table("Run", "Requests sent", "Failed", "Seconds", box=None, padding=(0, 2))
    for column in table.columns[1:]:
        column.justify = "right"
    for key, run in results.items():
        traffic = run.traffic
        failed = Text(str(traffic.failed), style="bold red" if traffic.failed else "bold green")
        table.add_row(
            TITLES[key], str(traffic.sent), failed, f"{traffic.ended_at - traffic.started_at:.0f}"
        )
    console.print("", table, "")
    for key, run in results.items():
        for violation in run.violations:
            console.print(Text(f"{TITLES[key]}: {violation}.", style="red"))
    page = report.render(scenario.description, {TITLES[key]: run for key, run in results.items()})
    report_file.write_text(page, encoding="utf-8")
    console.print(Text(f"Report: {report_file.resolve()}"), soft_wrap=True)
    if as_json:
        counts = {
            k: {"sent": r.traffic.sent, "failed": r.traffic.failed} for k, r in results.items()
        }
        print(json.dumps(counts))
    return results["with"].is_clean


async def _run(console: Console, plane: ControlPlane, name: str, key: str) -> Run:
    console.print(Text(f"\n{TITLES[key]}", style="bold"))
    said: dict[str, tuple[str, str]] = {}

    def narrate(run: Run) -> None:
        for instance_id, progress in _progress(run).items():
            if said.get(instance_id) != progress:
                said[instance_id] = progress
                console.print(
                    Text(f"  {instance_id}  {progress[0]:<11} {progress[1]}"), soft_wrap=True
                )

    if not console.is_terminal:
        return await runs.run(plane, SCENARIOS[name], hooks=key == "with", show=narrate)
    with Live(Text("  starting nodes, pods and load balancers"), console=console) as live:
        return await runs.run(
            plane, SCENARIOS[name], hooks=key == "with", show=lambda run: live.update(_board(run))
        )


def _progress(run: Run) -> dict[str, tuple[str, str]]:
    latest = {instance_id: stages[-1][1] for instance_id, stages in run.stages.items()}
    at_rest = ("booting", "in service", "detaching", "gone")
    return {
        instance_id: (stage, "" if stage in at_rest else run.reasons.get(instance_id, ""))
        for instance_id, stage in latest.items()
    }


def _board(run: Run) -> Group:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2), expand=True)
    table.add_column(width=19)
    table.add_column(width=11)
    table.add_column(ratio=1, no_wrap=True)
    for instance_id, (stage, reason) in _progress(run).items():
        table.add_row(instance_id, Text(stage, style=report.colour(stage)), Text(reason))
    failed = run.traffic.failed
    counts = Text(
        f"  {run.traffic.sent} requests sent, {failed} failed", "red" if failed else "green"
    )
    return Group(table, counts)
