"""A report as Markdown, which reads well in a terminal too. Outside text is set as code."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from handover.text import brief, printable
from handover_cli import output
from handover_cli.report import times

Facts = dict[str, Any]

MOST_NAMES = 30
LONGEST_TEXT = 5000
OTHER_COUNTS = {"rolled_back": "replaced and rolled back", "abandoned": "launched and abandoned"}
SPENT_ON = {
    times.HELD: "A launch or a drain was held",
    times.DRAINING: "Old nodes were draining",
    times.LAUNCHING: "New nodes were joining",
    times.AUTO_SCALING: "Auto Scaling was booting instances, warming up, pausing or baking",
}


def render(facts: Facts) -> str:
    sections = {
        "What was held or stopped": _holds(facts),
        "Workloads": _workloads(facts),
        "Warnings": _warnings(facts),
        "Where the time went": _times(facts),
        "Nodes": _nodes(facts["nodes"]),
        "The way back": _way_back(facts),
    }
    blocks = list(_head(facts))
    for title, section in sections.items():
        if content := list(filter(None, section)):
            blocks += [f"## {title}", *content]
    return "\n\n".join(blocks)


def code(text: object) -> str:
    """It cannot format, link or mention anyone."""
    shown = printable(str(text), LONGEST_TEXT)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence} {shown} {fence}" if "`" in shown else f"`{shown}`"


def _head(facts: Facts) -> Iterator[str]:
    yield f"# Refresh of {code(facts['group'])}: {facts['status']}"
    if reason := facts["reason"]:
        yield f"Cause: {code(reason)}"
    yield from (f"**This report is incomplete.** {code(gap)}" for gap in facts["gaps"])
    old, new = facts["old_version"], facts["new_version"]
    versions = f"{old or 'unknown'} to {new}" if new and old != new else old or "unknown"
    span = f"to {facts['ended_at']}" if facts["ended_at"] else "until now"
    counts = [f"{facts['replaced']} replaced"]
    counts += [f"{n} {words}" for key, words in OTHER_COUNTS.items() if (n := facts[key])]
    yield _bullets(
        [
            f"Refresh: {code(facts['id'])}",
            f"Cluster: {code(facts['cluster'])} (account {facts['account']}, {facts['region']})",
            f"Launch template version: {versions}",
            f"Time: {facts['started_at']} {span} ({output.duration(facts['seconds'])})",
            f"Nodes: {', '.join(counts)}",
        ]
    )


def _holds(facts: Facts) -> Iterator[str]:
    """What the cause has said already is not said again."""
    others = [o for o in facts["objections"] if o["reason"] not in (facts["reason"] or "")]
    lines = [(o["at"], f"Handover objected: {code(brief(o['reason']))}") for o in others]
    alike = defaultdict(list)
    for hold in facts["holds"]:
        alike[brief(hold["reason"])].append(hold)
    for reason, holds in alike.items():
        nodes = {hold["node"] for hold in holds}
        who = (
            f"{len(nodes)} nodes were held for up to"
            if len(nodes) > 1
            else f"{code(*nodes)} was held for"
        )
        longest = output.duration(max(hold["seconds"] for hold in holds))
        lines.append((holds[0]["at"], f"{who} {longest}: {code(reason)}"))
    yield _bullets(f"{at}: {line}" for at, line in sorted(lines))


def _workloads(facts: Facts) -> Iterator[str]:
    missing = {each["name"]: each for each in facts["not_recovered"]}
    lines = [
        f"{'Overdue' if each['overdue'] else 'Not back yet'}: {code(each['reason'])}"
        for each in missing.values()
    ]
    others = [each for each in facts["workloads"] if each["name"] not in missing]
    lines += [f"Fell short: {code(each['shortfall'])}" for each in others if each["shortfall"]]
    yield _bullets(lines)
    if moved := [each["name"] for each in others if not each["shortfall"]]:
        yield f"{len(moved)} workload(s) were affected, and did not fall short: {_names(moved)}."


def _warnings(facts: Facts) -> Iterator[str]:
    lines = [
        f"{code(each['node'])} was not seen to be drained or verified: {each['outcome']}"
        for each in facts["unconfirmed"]
    ]
    # The table of nodes has these.
    endings = {f"{node['outcome']}: {node['reason']}" for node in facts["nodes"]}
    lines += [
        f"{code(each['node'])}: {code(brief(each['text']))}"
        for each in facts["warnings"]
        if each["text"] not in endings and each["text"] not in (facts["reason"] or "")
    ]
    yield _bullets(lines)


def _times(facts: Facts) -> Iterator[str]:
    spent = [(output.duration(s), SPENT_ON[key]) for key, s in facts["seconds_spent"].items() if s]
    yield _table(["Time", "While"], spent)
    if waits := facts["slowest_waits"]:
        yield "The slowest waits:"
        yield _bullets(
            f"{output.duration(w['seconds'])}, {code(w['node'])}: {code(brief(w['reason']))}"
            for w in waits
        )


def _nodes(nodes: Sequence[Facts]) -> Iterator[str]:
    rows = []
    for node in nodes:
        is_usual = node["outcome"] in ("Launched", "Drained")
        outcome = node["outcome"] or "Under way"
        rows.append(
            [
                node["started_at"],
                "In" if node["transition"] == "launch" else "Out",
                node["instance_id"],
                "" if node["node"] == node["instance_id"] else code(node["node"]),
                str(node["version"] or ""),
                "" if node["seconds"] is None else output.duration(node["seconds"]),
                outcome if is_usual else f"{outcome}: {code(brief(node['reason']))}",
            ]
        )
    yield _table(["Began", "Way", "Instance", "Node", "Version", "Took", "Outcome"], rows)


def _way_back(facts: Facts) -> Iterator[str]:
    if later := facts["followed_by"]:
        yield f"Refresh {code(later)} has followed this one, so see the report of the latest."
    if steps := facts["way_back"]:
        version, nodes = facts["new_version"], [node["node"] for node in facts["on_new_version"]]
        what = f"are on version {version}" if version else "were launched by this refresh"
        yield f"{len(nodes)} node(s) {what}{': ' if nodes else ''}{_names(nodes)}."
        yield f"To go back to version {steps['version']}:" if steps["version"] else "To go back:"
        words, _, command = (steps["note"] or "").partition(": ")
        commands = _commands(steps["commands"])
        # What has to be done first stands before the commands that people paste.
        yield from (commands, f"{words}:", _commands([command])) if command else (words, commands)
    elif facts["old_version_failed"]:
        yield f"Version {facts['old_version']} failed in an earlier refresh: do not go back to it."
    elif not later:
        yield "There is nothing to undo."
    if command := facts["way_on"]:
        yield "To go on instead, once the cause is mended:"
        yield _commands([command])


def _names(names: Sequence[str]) -> str:
    rest = len(names) - MOST_NAMES
    listed = ", ".join(map(code, names[:MOST_NAMES]))
    return listed + (f" and {rest} more, which `--json` lists" if rest > 0 else "")


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _commands(commands: Iterable[str]) -> str:
    return "\n".join(f"    {printable(command, LONGEST_TEXT)}" for command in commands)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Every column but the last is padded, for a terminal."""
    cells = [[cell.replace("|", "\\|") for cell in row] for row in (headings, *rows)]
    widths = [*(max(map(len, column)) for column in list(zip(*cells, strict=True))[:-1]), 3]
    cells.insert(1, ["-" * width for width in widths])
    lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
    return "\n".join(lines) if rows else ""
