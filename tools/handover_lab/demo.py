"""The demo: one scenario with no hooks, with `kubectl drain` and with Handover."""

import asyncio
import json
from functools import partial
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from handover_lab import report, results, runs
from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.runs import Run
from handover_lab.scenarios import SCENARIOS
from handover_lab.waits import NodeWaits

TITLES = results.TITLES


def demo(console: Console, name: str, report_file: Path, *, as_json: bool) -> bool:
    """True if nothing went wrong with Handover, whatever happened in the other runs."""
    scenario = SCENARIOS[name]
    console.print(Text(f"{scenario.description}."))
    with ControlPlane() as plane:
        by_key = {key: asyncio.run(_run(console, plane, name, key)) for key in TITLES}

    by_title = {TITLES[key]: run for key, run in by_key.items()}
    _print_results(console, by_title)
    _print_waits(console, by_key["with"].waits)
    console.print(Text(f"\n{report.WHAT_IS_REAL}\n{results.ABOUT_KUBECTL}", style="dim"))
    report_file.write_text(report.render(scenario.description, by_title), encoding="utf-8")
    console.print(Text(f"Report: {report_file.resolve()}"), soft_wrap=True)
    if as_json:
        print(json.dumps({key: _figures(run) for key, run in by_key.items()}))
    return by_key["with"].is_clean


async def _run(console: Console, plane: ControlPlane, name: str, key: str) -> Run:
    heading = Text(f"Run {list(TITLES).index(key) + 1} of {len(TITLES)}: {TITLES[key]}", "bold")
    start = partial(
        runs.run, plane, SCENARIOS[name], hooks=key == "with", kubectl_drain=key == "drain"
    )
    if not console.is_terminal:
        console.print(heading)
        return await start()
    # The board is erased after each run, so that the result is the first thing left to read.
    starting = Group(heading, Text("  starting nodes, pods and load balancers"))
    with Live(starting, console=console, transient=True) as live:
        return await start(show=lambda run: live.update(Group(heading, _board(run))))


def _figures(run: Run) -> dict[str, int]:
    return {"sent": run.traffic.sent, "failed": run.traffic.failed, "seconds": results.seconds(run)}


def _print_results(console: Console, by_title: dict[str, Run]) -> None:
    table = Table("Run", "Failed requests", "Sent", "Seconds", box=None, padding=(0, 0, 0, 2))
    for column in table.columns[1:]:
        column.justify = "right"
    for title, run in by_title.items():
        failed = Text(str(run.traffic.failed), "bold red" if run.traffic.failed else "bold green")
        table.add_row(title, failed, str(run.traffic.sent), str(results.seconds(run)))
    headline = " ".join(results.verdicts(by_title))
    console.print("", Text(headline, style="bold"), "", table, sep="\n")
    if remarks := results.remarks(by_title):
        console.print(Text("\n".join(["", *remarks])))


def _print_waits(console: Console, nodes: list[NodeWaits]) -> None:
    if nodes:
        console.print(Text("\nWhat each node waited for, in Handover's words:", style="bold"))
    for node in nodes:
        console.print(Text(f"  {node.instance_id}, {node.role}: {node.seconds:.1f} s"))
        for reason, seconds in node.reasons.items():
            console.print(Text(f"  {seconds:6.1f} s  {reason}"), soft_wrap=True)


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
